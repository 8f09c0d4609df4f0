//! Tells a page's own text from the menus around it, so that no snippet shows a menu.

use crate::text::{Prominence, Text};

const ROLES: [&str; 5] = ["navigation", "banner", "contentinfo", "search", "menubar"];
/// Classes and ids.
const NAMES: [&str; 9] =
    ["nav", "navbar", "navigation", "topnav", "menu", "menubar", "sidebar", "breadcrumb", "breadcrumbs"];

#[derive(Default)]
pub struct Texts {
    pub own: Text,
    pub menus: Text,
    /// Whether a word has come that is in no menu and no link.
    has_prose: bool,
    /// Whether the element for the page's main content has begun.
    has_main: bool,
    has_article: bool,
}

impl Texts {
    /// Says whether the element is a menu. `names` are its classes and its id.
    pub fn is_menu<'a>(&self, tag: &[u8], role: &str, mut names: impl Iterator<Item = &'a str>) -> bool {
        match tag {
            b"nav" | b"footer" => true,
            b"header" | b"aside" if !self.has_main && !self.has_article && !self.has_prose => true,
            b"div" | b"ul" | b"ol" | b"aside" | b"header" | b"table" | b"form" => {
                ROLES.contains(&role)
                    || names.any(|name| NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)))
            }
            _ => false,
        }
    }

    /// Says whether this is the page's main content. All that came before it is then among the menus.
    pub fn note_element(&mut self, tag: &[u8], role: &str) -> bool {
        self.has_article |= tag == b"article";
        let is_main = (tag == b"main" || role == "main") && !self.has_main;
        if is_main {
            self.menus.append(std::mem::take(&mut self.own));
            (self.has_main, self.has_prose) = (true, false);
        }
        is_main
    }

    /// Blocks that are nothing but links are a menu, if nothing else has come before them.
    pub fn end_block(&mut self) {
        if !self.has_prose {
            self.menus.append(std::mem::take(&mut self.own));
        }
        self.own.space();
        self.menus.space();
    }

    pub fn push_own(&mut self, text: &str, prominence: Prominence, is_link: bool) {
        let is_prose = !is_link || prominence == Prominence::Heading;
        self.has_prose = self.has_prose || is_prose && text.contains(char::is_alphanumeric);
        self.own.push(text, prominence);
    }
}
