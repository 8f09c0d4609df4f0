//! The query language: words, "phrases", -words, -"phrases", site: and -site:, which may be quoted.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::address::{decoded, reverse_host};
use crate::words::{capitalisation, folded, spans, stands_alone};

const LONGEST: usize = 2048;
const MOST_WORDS: usize = 64;

/// Words that must follow each other.
#[derive(Debug, PartialEq)]
pub struct Clause {
    pub words: Vec<String>,
    pub capitalisations: Vec<u8>,
    pub is_excluded: bool,
    /// Whether it is a name such as `os.path`, which a page also matches whose title has all its parts.
    pub is_name: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Request {
    pub clauses: Vec<Clause>,
    /// Each site, and whether it is excluded.
    sites: Vec<(Site, bool)>,
}

#[derive(Debug, PartialEq)]
struct Site {
    host: String,
    path: String,
}

impl Site {
    fn parse(text: &str) -> Site {
        let text = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (authority, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (host, port) = authority
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .unwrap_or((authority, ""));
        let host = match url::Host::parse(host) {
            Ok(url::Host::Domain(name)) => reverse_host(&name),
            Ok(address) => address.to_string(),
            Err(_) if host.is_empty() => "file".to_owned(),
            Err(_) => host.to_owned(),
        };
        Site { host: if port.is_empty() { host } else { format!("{host}:{port}") }, path: path.to_owned() }
    }

    /// A domain holds its subdomains, and a host all its ports.
    fn holds(&self, key: &str) -> bool {
        let (authority, path) = key.split_at(key.find('/').unwrap_or(key.len()));
        authority.strip_prefix(&self.host).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', ':']))
            && [&self.path[..], &decoded(&self.path)].iter().any(|start| self.begins(&decoded(path), start))
    }

    /// A folder is named whole, where on the web a path may end anywhere.
    fn begins(&self, path: &str, start: &str) -> bool {
        if self.host == "file" { Path::new(path).starts_with(start) } else { path.starts_with(start) }
    }
}

impl Request {
    pub fn parse(query: &str) -> Result<Request> {
        ensure!(query.len() <= LONGEST, "a query has at most {LONGEST} bytes");
        let (mut request, query) = (Request::default(), query.replace(['“', '”', '„', '«', '»'], "\""));
        let mut rest = query.trim_start();
        while !rest.is_empty() {
            let (is_excluded, term) = rest
                .strip_prefix('-')
                .filter(|term| !term.starts_with('-'))
                .map_or((false, rest), |term| (true, term));
            let site = term.split_at_checked(5).filter(|(name, site)| {
                name.eq_ignore_ascii_case("site:") && site.starts_with(|c: char| !c.is_whitespace())
            });
            let term = site.map_or(term, |(_, site)| site);
            let (is_quoted, (text, after)) = match term.strip_prefix('"') {
                Some(phrase) => (true, phrase.split_once('"').unwrap_or((phrase, ""))),
                None => (
                    false,
                    term.split_at(term.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(term.len())),
                ),
            };
            rest = after.trim_start();
            if site.is_some() {
                request.sites.push((Site::parse(text), is_excluded));
                continue;
            }
            let (words, capitalisations): (Vec<_>, _) =
                spans(text).map(|span| (folded(&text[span.clone()]), capitalisation(&text[span]))).unzip();
            let is_name = !is_quoted && !is_excluded && !text.contains(stands_alone);
            if !words.is_empty() {
                request.clauses.push(Clause { words, capitalisations, is_excluded, is_name });
            }
        }
        ensure!(
            request.clauses.iter().map(|clause| clause.words.len()).sum::<usize>() <= MOST_WORDS,
            "a query has at most {MOST_WORDS} words"
        );
        ensure!(request.wanted().next().is_some(), "the query has no word to look for");
        Ok(request)
    }

    /// The words to find, in order, each with its capitalisation.
    pub fn wanted(&self) -> impl Iterator<Item = (&String, u8)> {
        let clauses = self.clauses.iter().filter(|clause| !clause.is_excluded);
        clauses.flat_map(|clause| clause.words.iter().zip(clause.capitalisations.iter().copied()))
    }

    pub fn allows(&self, key: &str) -> bool {
        let sites = |excluded: bool| {
            self.sites
                .iter()
                .filter(move |(_, is_excluded)| *is_excluded == excluded)
                .map(|(site, _)| site.holds(key))
        };
        (sites(false).next().is_none() || sites(false).any(|holds| holds)) && !sites(true).any(|holds| holds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_holds_its_subdomains_and_nothing_that_merely_starts_alike() {
        let allows = |query: &str, key| Request::parse(&format!("word {query}")).unwrap().allows(key);
        assert!(allows("site:Example.org", "org.example.docs:8080/a"));
        assert!(allows("SITE:https://example.org/a/ site:other.org", "org.example/a/b"));
        assert!(
            allows(r#"site:"/srv/my docs/""#, "file/srv/my%20docs/a.txt")
                && allows("site:file:///srv/my%20docs", "file/srv/my%20docs/a.txt")
                && !allows("site:/srv/my", "file/srv/my%20docs/a.txt")
                && allows("site:127.0.0.1:80", "127.0.0.1:80/")
        );
        assert!(
            !allows("site:example.org", "org.examples/") && !allows("site:example.org/a", "org.example/b")
        );
        assert!(!allows("-site:docs.example.org", "org.example.docs/"));
    }
}
