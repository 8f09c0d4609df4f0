//! HTML.

use std::collections::HashMap;
use std::convert::Infallible;

use html5gum::emitters::callback::{CallbackEmitter, CallbackEvent};
use html5gum::{Span, Tokenizer};
use url::Url;

use super::document::{AGENT, Document};
use super::menus::Texts;
use crate::address::resolve;
use crate::text::Prominence;

const LINK_TEXT_BYTES: usize = 200;
/// Of the different texts with which a page links to one target, so many are kept.
const TEXTS_OF_A_LINK: usize = 4;

fn is_among(name: &[u8], names: &str) -> bool {
    names.split(' ').any(|known| known.as_bytes() == name)
}

/// Elements that may stand inside a word.
fn is_inline(name: &[u8]) -> bool {
    matches!(
        name,
        b"a" | b"span"
            | b"code"
            | b"wbr"
            | b"em"
            | b"b"
            | b"i"
            | b"u"
            | b"s"
            | b"strong"
            | b"small"
            | b"mark"
            | b"abbr"
            | b"tt"
            | b"var"
            | b"kbd"
            | b"samp"
            | b"cite"
            | b"font"
            | b"ins"
            | b"del"
    )
}

/// An element whose end is awaited, and how many of its name are open.
#[derive(Default)]
struct Region(Option<(Vec<u8>, usize)>);

impl Region {
    fn open(&mut self, name: &[u8], begins: bool) {
        match &mut self.0 {
            Some((own, depth)) => *depth += usize::from(own == name),
            None if begins => self.0 = Some((name.to_vec(), 1)),
            None => {}
        }
    }

    fn close(&mut self, name: &[u8]) {
        if let Some((own, depth)) = &mut self.0
            && own == name
        {
            *depth -= 1;
            if *depth == 0 {
                self.0 = None;
            }
        }
    }

    fn is_open(&self) -> bool {
        self.0.is_some()
    }
}

#[derive(Default)]
struct Reader {
    document: Document,
    base: Option<Url>,
    tag: Vec<u8>,
    attributes: Vec<(&'static str, String)>,
    /// Whether the attribute that is being read is the last of those.
    keeps_value: bool,
    title: String,
    texts: Texts,
    in_title: Region,
    unseen: Region,
    menu: Region,
    bold: Region,
    /// Its level, as a digit.
    heading: Option<u8>,
    /// Also in one that is not followed.
    in_link: bool,
    /// Each link as it is spelled, less its fragment, with its texts.
    links: HashMap<String, Option<Vec<String>>>,
    link: Option<(String, String)>,
    canonical: Option<String>,
    refresh: Option<String>,
}

impl Reader {
    fn attribute(&self, name: &str) -> &str {
        self.attributes.iter().find(|(own, _)| *own == name).map_or("", |(_, value)| value.trim())
    }

    fn target(&self, name: &str) -> Option<String> {
        self.attribute(name).split('#').next().filter(|target| !target.is_empty()).map(str::to_owned)
    }

    fn end_link(&mut self) {
        self.in_link = false;
        if let Some((target, text)) = self.link.take() {
            let texts = self.links.entry(target).or_default().get_or_insert_default();
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            if texts.len() < TEXTS_OF_A_LINK && !texts.contains(&text) {
                texts.push(text);
            }
        }
    }

    /// Notes a link that is followed and has no text.
    fn follow(&mut self, attribute: &str) {
        if let Some(target) = self.target(attribute) {
            self.links.entry(target).or_default();
        }
    }

    fn start(&mut self, url: &Url, is_closed: bool) {
        let tag = std::mem::take(&mut self.tag);
        let relation = self.attribute("rel").to_ascii_lowercase();
        let relates = |names: &str| relation.split_whitespace().any(|own| is_among(own.as_bytes(), names));
        match &tag[..] {
            b"a" | b"area" => {
                self.end_link();
                self.in_link = !self.attribute("href").is_empty();
                if !relates("nofollow")
                    && let Some(target) = self.target("href")
                {
                    self.link = Some((target, self.attribute("alt").to_owned()));
                }
            }
            b"img" => {
                let alternative = format!(" {} ", self.attribute("alt"));
                if let Some((_, text)) = &mut self.link {
                    text.push_str(&alternative);
                }
            }
            b"frame" | b"iframe" => self.follow("src"),
            b"link" if relates("canonical") => self.canonical = self.target("href"),
            b"link"
                if relates("next prev previous up index contents search author copyright help license") =>
            {
                self.follow("href");
            }
            b"base" if self.base.is_none() => self.base = url.join(self.attribute("href")).ok(),
            b"meta"
                if ["robots", AGENT].iter().any(|name| self.attribute("name").eq_ignore_ascii_case(name)) =>
            {
                let directives = self.attribute("content").to_owned();
                self.document.obey(&directives);
            }
            b"meta"
                if self.attribute("http-equiv").eq_ignore_ascii_case("refresh") && !self.unseen.is_open() =>
            {
                let (delay, target) = self.attribute("content").split_once([';', ',']).unwrap_or_default();
                let target = target
                    .split_once('=')
                    .map_or(target, |(_, target)| target)
                    .trim()
                    .trim_matches(['"', '\'']);
                self.refresh =
                    delay.trim().parse::<u8>().is_ok_and(|seconds| seconds <= 5).then(|| target.to_owned());
            }
            [b'h', level @ b'1'..=b'6'] => self.heading = Some(*level),
            _ => {}
        }
        if tag == b"area" {
            self.end_link();
        }
        if !is_inline(&tag) {
            self.texts.end_block();
        }
        if !is_closed {
            let role = self.attribute("role").to_ascii_lowercase();
            if !self.unseen.is_open() && self.texts.note_element(&tag, &role) {
                self.menu = Region::default();
            }
            let names = self.attribute("class").split_whitespace().chain([self.attribute("id")]);
            let is_menu = self.texts.is_menu(&tag, &role, names);
            self.in_title.open(&tag, tag == b"title" && self.title.is_empty() && !self.unseen.is_open());
            self.unseen.open(
                &tag,
                matches!(
                    &tag[..],
                    b"script"
                        | b"style"
                        | b"template"
                        | b"noscript"
                        | b"svg"
                        | b"button"
                        | b"select"
                        | b"iframe"
                ),
            );
            self.menu.open(&tag, is_menu);
            self.bold.open(&tag, matches!(&tag[..], b"b" | b"strong" | b"th"));
        }
        self.tag = tag;
    }

    fn take(&mut self, url: &Url, event: CallbackEvent<'_>) {
        match event {
            CallbackEvent::OpenStartTag { name } => {
                name.clone_into(&mut self.tag);
                self.attributes.clear();
            }
            CallbackEvent::AttributeName { name } => {
                let known =
                    ["href", "rel", "src", "alt", "name", "content", "http-equiv", "role", "class", "id"]
                        .into_iter()
                        .find(|known| known.as_bytes() == name);
                self.keeps_value = known.is_some();
                self.attributes.extend(known.map(|name| (name, String::new())));
            }
            CallbackEvent::AttributeValue { value } if self.keeps_value => {
                if let Some((_, own)) = self.attributes.last_mut() {
                    own.push_str(&String::from_utf8_lossy(value));
                }
            }
            CallbackEvent::CloseStartTag { self_closing } => self.start(url, self_closing),
            CallbackEvent::EndTag { name } => {
                for region in [&mut self.in_title, &mut self.unseen, &mut self.menu, &mut self.bold] {
                    region.close(name);
                }
                if matches!(name, [b'h', b'1'..=b'6']) {
                    self.heading = None;
                }
                match name {
                    b"a" => self.end_link(),
                    _ if !is_inline(name) => self.texts.end_block(),
                    _ => {}
                }
            }
            CallbackEvent::String { value } if self.in_title.is_open() => {
                self.title.push_str(&String::from_utf8_lossy(value))
            }
            CallbackEvent::String { value } if !self.unseen.is_open() => {
                let prominence = match (self.menu.is_open(), self.heading, self.bold.is_open()) {
                    (_, Some(b'1'), _) | (false, Some(_), _) => Prominence::Heading,
                    (false, _, true) => Prominence::Bold,
                    _ => Prominence::Body,
                };
                let value = String::from_utf8_lossy(value);
                if self.menu.is_open() {
                    self.texts.menus.push(&value, prominence);
                } else {
                    self.texts.push_own(&value, prominence, self.in_link);
                }
                if let Some((_, text)) = self.link.as_mut().filter(|(_, text)| text.len() < LINK_TEXT_BYTES) {
                    text.push_str(&value[..value.floor_char_boundary(LINK_TEXT_BYTES)]);
                }
            }
            _ => {}
        }
    }
}

pub fn read(url: &Url, html: &str) -> Document {
    let mut reader = Reader::default();
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| -> Option<Infallible> {
        reader.take(url, event);
        None
    });
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(html, emitter).for_each(drop);
    reader.end_link();
    let Reader { mut document, base, title, texts, links, canonical, refresh, .. } = reader;
    // A page on the web cannot lead to a file by naming one as its base.
    let base = base
        .filter(|base| (base.scheme() == "file") == (url.scheme() == "file"))
        .unwrap_or_else(|| url.clone());
    let place = |link: &str| resolve(&base, link);
    document.links = links
        .into_iter()
        .filter_map(|(link, texts)| Some((place(&link)?, texts.map(|texts| texts.join("\n")))))
        .collect();
    document.links.sort();
    document.canonical = canonical.as_deref().and_then(place);
    document.refresh = refresh.as_deref().and_then(place);
    document.set_text(&title, url, &texts.own.marked);
    if !texts.menus.marked.is_empty() {
        if !texts.own.marked.is_empty() {
            document.menu_at = Some(document.text.len());
        }
        document.text = format!("{} {}", document.text, texts.menus.marked);
    }
    document
}
