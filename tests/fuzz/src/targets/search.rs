//! What `search` reads: queries, the index's postings, and pages.

use super::{pair, split_once, texts};
use crate::target::{ALLOWANCE, Target};
use bytes::Bytes;
use cairn_search::parsers::{Format, List, Posting, Request, pieces, plain, read, snippet};
use url::Url;

pub const QUERY: Target = Target {
    name: "search-query",
    examples: || {
        texts(&[
            "os.path \"Read the\" -STRASSE -“two words” 語の本 Cafe\u{301}",
            "a site:https://Docs.example.org:80/a%20b -site:\"/srv/my docs\" SITE:[::1]",
        ])
    },
    mend: |_| {},
    run: |input| {
        let query = String::from_utf8_lossy(input);
        let Ok(request) = Request::parse(&query) else { return false };
        assert!((1..=64).contains(&request.wanted().count()));
        for clause in &request.clauses {
            assert_eq!(clause.words.len(), clause.capitalisations.len());
            // The rows of the index that are not words begin so.
            assert!(clause.words.iter().all(|word| !word.is_empty() && !word.starts_with(['#', '='])));
        }
        for key in ["org.example.docs:80/a%20b", "file/srv/my%20docs/a", &query] {
            assert!(request.allows(key) || query.to_ascii_lowercase().contains("site:"));
        }
        true
    },
    allowance: ALLOWANCE,
};

/// A shard of postings, and its hits.
pub const POSTINGS: Target = Target {
    name: "search-postings",
    examples: || {
        let mut shard = Vec::new();
        Posting { page: 3, count: 2, title: 1, hit_bytes: 3, ..Posting::default() }.encode(&mut shard);
        Posting { page: 900, count: 1, first: 70_000, hit_bytes: 1, ..Posting::default() }.encode(&mut shard);
        vec![pair(shard, [0x13, 0x80, 0x05, 0x20])]
    },
    mend: |_| {},
    run: |input| {
        let ((postings, hits), mut list) = (split_once(input), List::default());
        if list.add_shard(postings, Bytes::copy_from_slice(hits), |_| true).is_err() {
            return false;
        }
        drop(list.add_fresh(u32::MAX, &Bytes::copy_from_slice(input)));
        for page in list.pages() {
            let Some(posting) = list.get(page) else { continue };
            assert!(list.positions(page).len() <= posting.hit_bytes as usize);
            let mut encoded = Vec::new();
            posting.encode(&mut encoded);
            assert_eq!(Posting::decode(&mut &encoded[..]).expect("we encoded it"), *posting);
        }
        !list.is_empty()
    },
    allowance: ALLOWANCE,
};

const HTML: &str = r#"<meta charset="utf-8"><title>A café</title><base href="/b/"><link rel=canonical href=c>
<meta name=robots content="slurp: noindex, nofollow"><meta http-equiv=refresh content="0; url='d'">
<nav class=menu><a href="//example.com/#e">Home <img alt=house></a></nav><script>a < b</script>
<main><h1>語の本</h1><p>Some <b>bo</b>ld &amp; plain text<area href="file:///etc"><iframe src=f></iframe></main>"#;

/// A content type, and a page. PDF and Word files are read by other people's code, in a process of their own.
pub const PAGE: Target = Target {
    name: "search-page",
    examples: || vec![pair("text/html", HTML), pair("text/plain; charset=latin1", b"Caf\xe9 au lait\n")],
    mend: |_| {},
    run: |input| {
        let (content_type, bytes) = split_once(input);
        let content_type = String::from_utf8_lossy(content_type);
        let url = Url::parse("http://example.org/a/page.html").expect("it is valid");
        let Some(format @ (Format::Html | Format::Plain)) = Format::of(&content_type, &url) else {
            return false;
        };
        let Ok(document) = read(format, &content_type, &url, bytes) else { return false };
        let links = document.links.iter().map(|(link, _)| link);
        for link in links.chain(&document.canonical).chain(&document.refresh) {
            assert!(matches!(link.scheme(), "http" | "https"), "a page on the web leads to {link}");
        }
        assert!(document.menu_at.is_none_or(|at| document.text.is_char_boundary(at)));
        let (pieces, words) = pieces(&document.text);
        assert!(words == 0 || plain(&pieces.concat()) == plain(&document.text));
        for piece in &pieces {
            let (text, marks) = snippet(piece, words / 2, true, Some(words * 3 / 4), &["text".into()]);
            assert!(marks.into_iter().all(|mark| text.get(mark).is_some()));
        }
        true
    },
    allowance: ALLOWANCE,
};
