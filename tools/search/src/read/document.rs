//! What is got out of a page, and what it asks of crawlers.

use url::Url;

use crate::address::decoded;
use crate::text::{Prominence, Text};

/// The name by which robots.txt knows the crawler.
pub const AGENT: &str = "cairn-search";
const TITLE_CHARS: usize = 200;

#[derive(Default)]
pub struct Document {
    pub title: String,
    /// With its marks of prominence, and the title first.
    pub text: String,
    /// The byte of the text at which the menus begin. They go last.
    pub menu_at: Option<usize>,
    /// Each with its text. One with none is followed, and is no part of the graph.
    pub links: Vec<(Url, Option<String>)>,
    pub canonical: Option<Url>,
    /// Where the page sends its reader at once.
    pub refresh: Option<Url>,
    pub noindex: bool,
    pub nofollow: bool,
}

impl Document {
    /// Takes the value of a robots header or meta element. What follows a crawler's name and a colon is for that one alone.
    pub fn obey(&mut self, directives: &str) {
        let mut is_for_us = true;
        for mut directive in directives.to_ascii_lowercase().split([',', ';']).map(str::trim) {
            if let Some((name, rest)) = directive.split_once(':')
                && is_a_crawler(name.trim())
            {
                (is_for_us, directive) = ([AGENT, "*", "robots"].contains(&name.trim()), rest);
            }
            for word in directive.split_whitespace().take_while(|word| is_for_us && !word.contains(':')) {
                self.noindex |= matches!(word, "noindex" | "none");
                self.nofollow |= matches!(word, "nofollow" | "none");
            }
        }
    }

    pub(super) fn set_text(&mut self, title: &str, url: &Url, body: &str) {
        let name =
            url.path().rsplit('/').find(|part| !part.is_empty()).or(url.host_str()).unwrap_or_default();
        let name = decoded(name);
        let mut text = Text::default();
        let title = if title.trim().is_empty() { &name } else { title.trim() };
        text.push(&title.chars().take(TITLE_CHARS).collect::<String>(), Prominence::Title);
        self.title = crate::text::plain(&text.marked);
        self.text = format!("{} {body}", text.marked);
    }
}

/// Not the name of a directive that has a value, nor a piece of such a value.
fn is_a_crawler(name: &str) -> bool {
    !name.starts_with("max-") && name != "unavailable_after" && !name.contains(' ')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_directives_for_this_crawler_bind_it() {
        let forbids = |directives| {
            let mut document = Document::default();
            document.obey(directives);
            document.noindex
        };
        for ours in [
            "NOINDEX",
            "nofollow noindex",
            "Cairn-Search: none",
            "slurp: nofollow, cairn-search: noindex",
            "max-snippet: 20, noindex",
            "unavailable_after: Sunday, 01-Sep-24 01:00:00 PDT, noindex",
        ] {
            assert!(forbids(ours), "{ours}");
        }
        for others in ["slurp: noindex", "baiduspider: nofollow, noindex", "max-image-preview: none", "all"] {
            assert!(!forbids(others), "{others}");
        }
    }
}
