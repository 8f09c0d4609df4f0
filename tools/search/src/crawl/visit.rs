//! One visit to one URL, and what it changes in the repository.

use std::collections::BTreeMap;

use anyhow::Result;
use cairn_tabled::{Client, Mutation, Query};
use url::Url;

use super::fetch::Fetcher;
use super::fetched::{Body, Fetched};
use crate::address::{Scope, key};
use crate::read::{Document, Format, READING, read};
use crate::repository::{Kind, Meta, PAGES, piece_name};
use crate::store::now;
use crate::text::pieces;
use crate::words;

/// A page's links past this many are not followed.
const MOST_LINKS: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Changed,
    Unchanged,
    Removed,
    /// With why. It was never a page.
    Absent(String),
    /// With why. What was stored before stays.
    Skipped(String),
}

pub struct Visit {
    pub key: String,
    pub url: Url,
    pub outcome: Outcome,
    pub links: Vec<Url>,
    /// For the page's own row.
    pub mutations: Vec<Mutation>,
    /// For the rows that it links to, or did.
    pub anchors: Vec<(String, Mutation)>,
    pub bytes: usize,
}

/// What is stored of a URL.
#[derive(Default)]
struct Stored {
    meta: Meta,
    links: Vec<Url>,
}

pub async fn visit(client: &Client, fetcher: &Fetcher, scope: &Scope, url: Url) -> Result<Visit> {
    let (key, mut stored) = (key(&url), Stored::default());
    if let Some(row) = client.get(PAGES, Query::row(&key).family("meta").family("links")).await? {
        stored.meta = Meta::of(&row)?.unwrap_or_default();
        stored.links = String::from_utf8_lossy(row.value("links", "").map_or(&[][..], |links| links))
            .lines()
            .flat_map(Url::parse)
            .collect();
    }
    if stored.meta.reading < READING {
        (stored.meta.etag, stored.meta.last_modified, stored.meta.version) = Default::default();
    }
    let fetched = if scope.hides(&url) {
        Ok(Fetched::Gone("it is hidden".to_owned()))
    } else {
        fetcher.fetch(&url, &stored.meta).await
    };
    let scope = scope.clone();
    let judge = move || {
        let mut visit = Visit {
            key,
            url: url.clone(),
            outcome: Outcome::Unchanged,
            links: stored.links.clone(),
            mutations: Vec::new(),
            anchors: Vec::new(),
            bytes: 0,
        };
        if let Err(error) = fetched.and_then(|fetched| visit.take(&url, fetched, &stored, &scope)) {
            visit.outcome = Outcome::Skipped(format!("{error:#}"));
        }
        visit
    };
    Ok(tokio::task::spawn_blocking(judge).await?)
}

fn hash(parts: &[&[u8]]) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(part).update(&[0]);
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

impl Visit {
    fn take(&mut self, url: &Url, fetched: Fetched, stored: &Stored, scope: &Scope) -> Result<()> {
        let mut meta = Meta { url: url.to_string(), reading: READING, ..Meta::default() };
        if url.scheme() == "file" {
            meta.place = scope.place_of(url);
        }
        let (mut document, mut contents) = (Document::default(), None);
        let mut absence = "it is not HTML, plain text, PDF or .docx".to_owned();
        match fetched {
            Fetched::Unchanged => return Ok(()),
            Fetched::Other => {}
            Fetched::Gone(why) => absence = why,
            Fetched::Redirect(target) => document.refresh = Some(target),
            Fetched::Directory(entries) => {
                meta.kind = Kind::Unlisted;
                meta.version = hash(&entries.iter().map(|url| url.as_str().as_bytes()).collect::<Vec<_>>());
                document.links = entries.into_iter().map(|url| (url, None)).collect();
            }
            Fetched::Body(body) => {
                let Body { url, format, content_type, bytes, robots, etag, last_modified } = *body;
                meta = Meta {
                    url: url.to_string(),
                    version: hash(&[&bytes, content_type.as_bytes(), robots.as_bytes()]),
                    etag,
                    last_modified,
                    ..meta
                };
                if meta.version == stored.meta.version {
                    let renewed =
                        Meta { etag: meta.etag, last_modified: meta.last_modified, ..stored.meta.clone() };
                    if renewed != stored.meta {
                        self.mutations.push(Mutation::set("meta", "", serde_json::to_vec(&renewed)?));
                    }
                    return Ok(());
                }
                document = read(format, &content_type, &url, &bytes)?;
                for header in robots.lines() {
                    document.obey(header);
                }
                if format != Format::Html {
                    meta.place = scope.place_of(&url);
                }
                if document.nofollow {
                    document.links.clear();
                }
                meta.kind = if document.noindex { Kind::Unlisted } else { Kind::Page };
                contents = Some(bytes);
            }
        }
        let is_elsewhere = |target: &Url| key(target) != self.key;
        let redirect = document.refresh.take().filter(is_elsewhere);
        if redirect.is_some() {
            meta.kind = Kind::Redirect;
        }
        let target = redirect.or(document.canonical.take().filter(is_elsewhere));
        if meta.kind == Kind::Redirect {
            document.links.clear();
            if let Some(target) = target.as_ref().filter(|target| !scope.holds(target)) {
                meta.kind = Kind::Gone;
                absence = format!(
                    "it redirects to {target}, which is outside the sites and directories that were given"
                );
            }
        }
        if let Some(target) = target.filter(|target| scope.holds(target)) {
            meta.points_to = Some(key(&target));
            document.links.insert(0, (target, None));
        }
        match (meta.kind, stored.meta.kind) {
            (Kind::Gone, Kind::Gone) => self.outcome = Outcome::Absent(absence),
            _ if meta.kind != Kind::Page && meta == (Meta { changed: 0, ..stored.meta.clone() }) => {}
            _ => self.change(meta, document, contents, stored, scope)?,
        }
        Ok(())
    }

    fn change(
        &mut self,
        mut meta: Meta,
        document: Document,
        contents: Option<Vec<u8>>,
        stored: &Stored,
        scope: &Scope,
    ) -> Result<()> {
        let mut targets: BTreeMap<String, (Url, Option<String>)> = BTreeMap::new();
        let followed = document.links.into_iter().filter(|(url, _)| scope.holds(url));
        for (url, text) in followed.take(if meta.kind == Kind::Page { MOST_LINKS } else { usize::MAX }) {
            let (_, known) = targets.entry(key(&url)).or_insert((url, None));
            if meta.kind == Kind::Page
                && let Some(text) = text
            {
                *known = Some(match known.take() {
                    Some(earlier) => format!("{earlier}\n{text}"),
                    None => text,
                });
            }
        }
        targets.remove(&self.key);
        if stored.meta.kind == Kind::Page {
            let dropped = stored
                .links
                .iter()
                .map(key)
                .filter(|old| targets.get(old).is_none_or(|(_, text)| text.is_none()));
            self.anchors.extend(dropped.map(|old| (old, Mutation::delete("anchor", self.key.clone()))));
            self.mutations.push(Mutation::delete_family("text"));
        }
        self.links.clear();
        for (target, (url, text)) in targets {
            self.anchors.extend(text.map(|text| (target, Mutation::set("anchor", self.key.clone(), text))));
            self.links.push(url);
        }
        if meta.kind == Kind::Page
            && let Some(contents) = contents
        {
            let (pieces, words) = pieces(&document.text);
            meta.title = document.title;
            meta.words = words as u32;
            meta.hash = hash(&[document.text.as_bytes()]);
            meta.menu_at = document.menu_at.map(|at| words::spans(&document.text[..at]).count() as u32);
            self.bytes = contents.len() + document.text.len();
            self.mutations.push(Mutation::set("contents", "", contents));
            self.mutations.extend(
                pieces
                    .into_iter()
                    .enumerate()
                    .map(|(number, piece)| Mutation::set("text", piece_name(number), piece)),
            );
        }
        meta.changed = now();
        self.mutations.push(Mutation::set(
            "links",
            "",
            self.links.iter().map(Url::as_str).collect::<Vec<_>>().join("\n"),
        ));
        self.mutations.push(Mutation::set("meta", "", serde_json::to_vec(&meta)?));
        self.outcome = if meta.kind == Kind::Gone { Outcome::Removed } else { Outcome::Changed };
        Ok(())
    }
}
