//! The results page. `html!` escapes all text in it.

use cairn_edge::report::printable;
use http::StatusCode;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use url::form_urlencoded;

use super::files;
use crate::address::decoded;
use crate::query::{Found, MOST_RESULTS, Run};

pub const PAGE_RESULTS: usize = 10;
pub const SCRIPT_PATH: &str = "/page.js";
/// After Back, a browser shows what was last typed, over the results for what was there before.
pub const SCRIPT: &str =
    "addEventListener('pageshow', event => event.persisted && document.forms[0].reset());\n";
const HINT: &str =
    r#"Finds pages with all the words. Also: "a phrase", -without, site:example.org, site:"/a folder"."#;

/// The results that were asked for, and how many there are.
pub type Answer = Result<(Vec<Found>, usize), (StatusCode, String)>;

/// There is no answer if nothing was asked.
pub fn page(query: &str, offset: usize, answer: Option<Answer>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { (query) @if answer.is_some() { " – " } "Search" }
            style { (PreEscaped(include_str!("page.css"))) }
            script src=(SCRIPT_PATH) {}
            form role="search" action="/" autocomplete="off" {
                input type="search" name="q" value=(query) aria-label="Query" autofocus[answer.is_none()];
                button { "Search" }
            }
            main {
                @match &answer {
                    None => p.note { (HINT) },
                    Some(Err((_, why))) => p.note { "Cannot search: " (why) "." },
                    Some(Ok((_, 0))) => p.note { "No page matches." },
                    Some(Ok((found, count))) => (results(query, offset, found, *count)),
                }
            }
        }
    }
}

fn results(query: &str, offset: usize, found: &[Found], count: usize) -> Markup {
    let link = |offset: usize, name: &str| {
        let mut fields = form_urlencoded::Serializer::new(String::new());
        fields.append_pair("q", query).append_pair("offset", &offset.to_string());
        html! { a href={ "/?" (fields.finish()) } { (name) } }
    };
    let total = match count {
        1 => "1 result".to_owned(),
        ..=MOST_RESULTS => format!("{count} results"),
        _ => format!("Over {MOST_RESULTS} results"),
    };
    let count = count.min(MOST_RESULTS);
    let pages = count.div_ceil(PAGE_RESULTS);
    if offset >= count {
        return html! {
            p.note { (total) ". The last page is page " (pages) "." }
            nav { (link((pages - 1) * PAGE_RESULTS, "Last page")) }
        };
    }
    html! {
        p.note { (total) ". Page " (offset / PAGE_RESULTS + 1) " of " (pages) "." }
        ol { @for each in found { (result(each)) } }
        nav {
            @if offset > 0 { (link(offset.saturating_sub(PAGE_RESULTS), "Previous")) }
            @if offset + PAGE_RESULTS < count { (link(offset + PAGE_RESULTS, "Next")) }
        }
    }
}

fn result(found: &Found) -> Markup {
    let (target, place) = match found.url.strip_prefix("file://") {
        Some(path) => (format!("{}{path}", files::PATH), path),
        None => (found.url.clone(), &found.url[..]),
    };
    html! {
        li {
            a href=(target) dir="auto" { (found.title) }
            cite { (printable(&*decoded(place))) }
            p dir="auto" {
                @for run in found.runs() {
                    @match run {
                        Run::Plain(text) => (text),
                        Run::Marked(word) => mark { (word) },
                    }
                }
            }
        }
    }
}
