//! The results page. All text in it is escaped.

use cairn_edge::report::printable;
use url::form_urlencoded;

use super::{Answer, files};
use crate::address::decoded;
use crate::query::{Found, MOST_RESULTS};

pub const PAGE_RESULTS: usize = 10;
pub const SCRIPT_PATH: &str = "/page.js";
/// After Back, a browser shows what was last typed, over the results for what was there before.
pub const SCRIPT: &str =
    "addEventListener('pageshow', event => event.persisted && document.forms[0].reset());\n";

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn note(text: &str) -> String {
    format!(r#"<p class="note">{}</p>"#, escape(text))
}

pub fn page(query: &str, offset: usize, answer: Option<Answer>) -> String {
    let (shown, css) = (escape(query), include_str!("page.css"));
    let (dash, focus) = if answer.is_none() { ("", " autofocus") } else { (" – ", "") };
    let main = match answer {
        None => note(
            r#"Finds pages with all the words. Also: "a phrase", -without, site:example.org, site:"/a folder"."#,
        ),
        Some(Err((_, why))) => note(&format!("Cannot search: {why}.")),
        Some(Ok((_, 0))) => note("No page matches."),
        Some(Ok((found, count))) => results(query, offset, &found, count),
    };
    format!(
        r#"<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{shown}{dash}Search</title><style>{css}</style><script src="{SCRIPT_PATH}"></script>
<form role="search" action="/" autocomplete="off"><input type="search" name="q" value="{shown}" aria-label="Query"{focus}>
<button>Search</button></form><main>{main}</main></html>
"#
    )
}

fn results(query: &str, offset: usize, found: &[Found], count: usize) -> String {
    let link = |offset: usize, name: &str| {
        let mut fields = form_urlencoded::Serializer::new(String::new());
        fields.append_pair("q", query).append_pair("offset", &offset.to_string());
        format!(r#"<a href="/?{}">{name}</a>"#, escape(&fields.finish()))
    };
    let total = match count {
        1 => "1 result".to_owned(),
        ..=MOST_RESULTS => format!("{count} results"),
        _ => format!("Over {MOST_RESULTS} results"),
    };
    let count = count.min(MOST_RESULTS);
    let pages = count.div_ceil(PAGE_RESULTS);
    if offset >= count {
        let last = link((pages - 1) * PAGE_RESULTS, "Last page");
        return format!("{}<nav>{last}</nav>", note(&format!("{total}. The last page is page {pages}.")));
    }
    let summary = note(&format!("{total}. Page {} of {pages}.", offset / PAGE_RESULTS + 1));
    let mut links = String::new();
    if offset > 0 {
        links += &link(offset.saturating_sub(PAGE_RESULTS), "Previous");
    }
    if offset + PAGE_RESULTS < count {
        links += &link(offset + PAGE_RESULTS, "Next");
    }
    format!("{summary}<ol>{}</ol><nav>{links}</nav>", found.iter().map(result).collect::<String>())
}

fn result(found: &Found) -> String {
    let (target, place) = match found.url.strip_prefix("file://") {
        Some(path) => (format!("{}{path}", files::PATH), path),
        None => (found.url.clone(), &found.url[..]),
    };
    format!(
        r#"<li><a href="{}" dir="auto">{}</a><cite>{}</cite><p dir="auto">{}</p></li>"#,
        escape(&target),
        escape(&found.title),
        escape(&printable(&*decoded(place))),
        found.marked("<mark>", "</mark>", escape)
    )
}
