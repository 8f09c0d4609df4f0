//! URLs, and the row keys that stand for them.

use std::borrow::Cow;

use url::{Host, Url};

/// Longer ones come from traps, and are not followed.
const LONGEST_URL: usize = 2048;

pub fn reverse_host(host: &str) -> String {
    host.rsplit('.').collect::<Vec<_>>().join(".")
}

/// `org.example.www/path?query`: a site's pages lie together, and a domain's sites too. It is the same for HTTP and HTTPS.
pub fn key(url: &Url) -> String {
    let host = match url.host() {
        Some(Host::Domain(name)) => reverse_host(name),
        Some(address) => address.to_string(),
        None => "file".to_owned(),
    };
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{host}{port}{}", &url[url::Position::BeforePath..url::Position::AfterQuery])
}

/// A link's target, if it is one that can be fetched.
pub fn resolve(base: &Url, link: &str) -> Option<Url> {
    let mut url = base.join(link).ok()?;
    url.set_fragment(None);
    let is_web =
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none();
    let is_file = url.scheme() == "file" && base.scheme() == "file";
    if is_file {
        // As a listing of the directory would spell it.
        url = Url::from_file_path(url.to_file_path().ok()?.components().as_path()).ok()?;
    }
    ((is_web || is_file) && url.as_str().len() <= LONGEST_URL).then_some(url)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => true,
    }
}

pub fn decoded(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

/// What follows a directory in a URL that lies in it.
fn below<'a>(directory: &Url, url: &'a Url) -> Option<&'a str> {
    let rest = url.path().strip_prefix(directory.path().trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then_some(rest)
}

/// The sites and directories that a crawl stays in.
#[derive(Clone)]
pub struct Scope(pub Vec<Url>);

impl Scope {
    /// The part of a URL whose words find it: a file's path from the folder that was given, or else its name.
    pub fn place_of(&self, url: &Url) -> String {
        let name_of = |url: &Url| url.path().rsplit('/').next().unwrap_or_default().to_owned();
        let folders = self.0.iter().filter(|seed| seed.scheme() == "file" && url.scheme() == "file");
        let places = folders.filter_map(|seed| Some(name_of(seed) + below(seed, url)?));
        decoded(&places.max_by_key(String::len).unwrap_or_else(|| name_of(url))).into_owned()
    }

    /// Whether it is a hidden file of the directories, or lies in a hidden one.
    pub fn hides(&self, url: &Url) -> bool {
        let is_below =
            |seed: &Url| [seed.scheme(), url.scheme()] == ["file"; 2] && below(seed, url).is_some();
        self.0.iter().any(is_below) && !self.holds(url)
    }

    /// A site is a host and port, with or without `www.`. A directory does not hold what is hidden in it.
    pub fn holds(&self, url: &Url) -> bool {
        fn site(url: &Url) -> Option<(&str, Option<u16>)> {
            Some((url.host_str()?.trim_start_matches("www."), url.port()))
        }
        self.0.iter().any(|seed| match (seed.scheme(), url.scheme()) {
            ("file", "file") => below(seed, url).is_some_and(|rest| !rest.contains("/.")),
            ("file", _) | (_, "file") => false,
            _ => site(seed) == site(url),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_stays_on_its_site_or_is_left() {
        let base = Url::parse("https://Docs.Example.org/a/b").unwrap();
        let scope = Scope(vec![base.clone(), Url::parse("file:///srv/docs").unwrap()]);
        let followed = |link| resolve(&base, link).filter(|url| scope.holds(url)).as_ref().map(key);
        assert_eq!(followed("../c?x=1#part").unwrap(), "org.example.docs/c?x=1");
        assert_eq!(followed("http://www.docs.example.org:80/").unwrap(), "org.example.docs.www/");
        for link in [
            "//example.org/",
            "https://docs.example.org:8443/",
            "file:///srv/docs/a",
            "javascript:go()",
            "mailto:a@docs.example.org",
        ] {
            assert_eq!(followed(link), None, "{link}");
        }
        for outside in ["file:///srv/docs-private/a", "file:///srv/docs/.git/a"] {
            assert!(!scope.holds(&Url::parse(outside).unwrap()));
        }
    }
}
