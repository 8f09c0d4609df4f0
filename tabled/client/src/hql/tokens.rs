//! The words of HQL, and a cursor over them whose errors point at the place.

use jiff::tz::TimeZone;

use crate::{Error, Result};

const SYMBOLS: [&str; 13] = ["=^", "<=", ">=", "(", ")", ",", ";", "*", ":", "=", "<", ">", "^"];
/// How much of a long line an error shows, on each side of the place.
const SHOWN: usize = 60;

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Word(String),
    Text(Vec<u8>),
    Pattern(Vec<u8>),
    Symbol(&'static str),
    /// The quote of a text or a pattern that does not end.
    Unclosed(char),
    /// A character that means nothing.
    Stray(&'static str),
    End,
}

/// The text up to the closing quote, and how many bytes that took.
fn quoted(text: &[u8], quote: u8) -> Option<(Vec<u8>, usize)> {
    let (mut out, mut at) = (Vec::new(), 0);
    loop {
        let hex = || u8::from_str_radix(str::from_utf8(text.get(at + 2..at + 4)?).ok()?, 16).ok();
        let (byte, len) = match (*text.get(at)?, text.get(at + 1)) {
            (first, Some(second)) if (first == b'\\' || first == quote) && *second == quote => (quote, 2),
            (byte, _) if byte == quote => return Some((out, at + 1)),
            (byte, _) if quote == b'/' => (byte, 1),
            (b'\\', Some(b'n')) => (b'\n', 2),
            (b'\\', Some(b'r')) => (b'\r', 2),
            (b'\\', Some(b't')) => (b'\t', 2),
            (b'\\', Some(byte @ (b'\\' | b'\'' | b'"'))) => (*byte, 2),
            (b'\\', Some(b'x')) => hex().map_or((b'\\', 1), |byte| (byte, 4)),
            (byte, _) => (byte, 1),
        };
        out.push(byte);
        at += len;
    }
}

/// Each token with its offset.
fn split(source: &str) -> Vec<(usize, Token)> {
    let (mut tokens, mut rest) = (Vec::new(), source);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let (at, Some(first)) = (source.len() - rest.len(), rest.chars().next()) else { break };
        if rest.starts_with("--") || first == '#' {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
            continue;
        }
        let word =
            &rest[..rest.find(|c: char| !c.is_alphanumeric() && !"_-+.".contains(c)).unwrap_or(rest.len())];
        let word = word.split("--").next().unwrap_or_default();
        let (token, len) = match (first, SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol))) {
            ('\'' | '"' | '/', _) => match quoted(&rest.as_bytes()[1..], first as u8) {
                Some((text, len)) => {
                    (if first == '/' { Token::Pattern(text) } else { Token::Text(text) }, len + 1)
                }
                None => (Token::Unclosed(first), rest.len()),
            },
            (_, Some(symbol)) => (Token::Symbol(symbol), symbol.len()),
            ('‘' | '“', _) => (Token::Stray("a curly quote; use ' or \""), first.len_utf8()),
            _ if word.is_empty() => (Token::Stray("a character that needs quotes"), first.len_utf8()),
            _ => (Token::Word(word.to_owned()), word.len()),
        };
        tokens.push((at, token));
        rest = &rest[len..];
    }
    tokens.push((source.trim_end().len(), Token::End));
    tokens
}

/// The lines that a shell has read and not yet run. Each is looked at once, however long a statement grows.
#[derive(Default)]
pub struct Pending {
    pub text: String,
    last_token: Option<Token>,
}

impl Pending {
    pub fn add_line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
        let mut tokens = match self.last_token {
            Some(Token::Unclosed(quote)) => split(&format!("{quote}{line}\n")),
            _ => split(line),
        };
        tokens.retain(|(_, token)| *token != Token::End);
        if let Some((_, last)) = tokens.pop() {
            self.last_token = Some(last);
        }
    }

    /// Whether the text ends with the end of a statement, or has none begun.
    pub fn is_complete(&self) -> bool {
        matches!(self.last_token, None | Some(Token::Symbol(";")))
    }

    pub fn take(&mut self) -> String {
        std::mem::take(self).text
    }
}

/// Microseconds since 1970. A time with no offset is in this machine's zone.
pub fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim();
    let local = || {
        text.replace('/', "-")
            .parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(TimeZone::system())
            .ok()
    };
    let exact = || text.parse::<jiff::Timestamp>().ok().or_else(|| Some(local()?.timestamp()));
    text.parse().ok().or_else(|| Some(exact()?.as_microsecond()))
}

pub struct Tokens<'a> {
    source: &'a str,
    first_line: usize,
    tokens: Vec<(usize, Token)>,
    at: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str, first_line: usize) -> Tokens<'a> {
        Tokens { source, first_line, tokens: split(source), at: 0 }
    }

    pub fn peek(&self) -> &Token {
        self.ahead(0)
    }

    pub fn ahead(&self, by: usize) -> &Token {
        &self.tokens[(self.at + by).min(self.tokens.len() - 1)].1
    }

    pub fn offset(&self) -> usize {
        self.tokens[self.at].0
    }

    /// `message` about the place at `offset`.
    pub fn point(&self, offset: usize, message: &str) -> String {
        let (before, after) = self.source.split_at(offset);
        let (line, start) =
            (self.first_line + before.matches('\n').count(), before.rsplit('\n').next().unwrap_or_default());
        let plain = |c: char| if c.is_control() { ' ' } else { c };
        let column = start.chars().count();
        let start: String = start.chars().skip(column.saturating_sub(SHOWN)).map(plain).collect();
        let end: String = after.lines().next().unwrap_or_default().chars().take(SHOWN).map(plain).collect();
        let indent = " ".repeat(unicode_width::UnicodeWidthStr::width(&start[..]));
        format!("line {line}, column {}: {message}\n  {start}{end}\n  {indent}^", column + 1)
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.peek() {
            Token::Word(word) => format!("{word:?}"),
            Token::Symbol(symbol) => format!("{symbol:?}"),
            Token::Text(_) | Token::Pattern(_) => "this text".to_owned(),
            Token::Unclosed(_) => "a quote that is not closed".to_owned(),
            Token::Stray(what) => (*what).to_owned(),
            Token::End => "the end".to_owned(),
        };
        Err(Error::Invalid(self.point(self.offset(), &format!("expected {what}, but found {found}"))))
    }

    /// Takes the next token if `accept` makes something of it.
    pub fn take<T>(&mut self, what: &str, accept: impl FnOnce(&Token) -> Option<T>) -> Result<T> {
        let Some(value) = accept(self.peek()) else { return self.expected(what) };
        self.at += 1;
        Ok(value)
    }

    /// Takes a run of keywords and symbols, given with spaces between them, if it comes next.
    pub fn eat(&mut self, words: &str) -> bool {
        let is_next = |(at, wanted): (usize, &str)| match self.ahead(at) {
            Token::Word(word) => word.eq_ignore_ascii_case(wanted),
            Token::Symbol(symbol) => *symbol == wanted,
            _ => false,
        };
        let found = words.split(' ').enumerate().all(is_next);
        self.at += if found { words.split(' ').count() } else { 0 };
        found
    }

    pub fn expect(&mut self, words: &str) -> Result<()> {
        words.split(' ').try_for_each(|word| if self.eat(word) { Ok(()) } else { self.expected(word) })
    }

    /// A keyword and the equals sign that may follow it.
    pub fn setting(&mut self, name: &str) -> bool {
        self.eat(&format!("{name} =")) || self.eat(name)
    }

    pub fn text(&mut self, what: &str) -> Result<Vec<u8>> {
        self.take(what, |token| match token {
            Token::Word(word) => Some(word.clone().into_bytes()),
            Token::Text(text) => Some(text.clone()),
            _ => None,
        })
    }

    pub fn name(&mut self, what: &str) -> Result<String> {
        self.text(what).map(|name| String::from_utf8_lossy(&name).into_owned())
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        self.take(
            "a whole number",
            |token| if let Token::Word(word) = token { word.parse().ok() } else { None },
        )
    }

    pub fn time(&mut self) -> Result<i64> {
        self.take("a time such as '2024-05-01 23:59:59', from 1970 on", |token| {
            match token {
                Token::Word(word) => word.parse().ok(),
                Token::Text(text) => parse_time(str::from_utf8(text).ok()?),
                _ => None,
            }
            .filter(|time| (0..i64::MAX).contains(time))
        })
    }

    /// One or more, with commas between.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The same in brackets, or none.
    pub fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect(")").map(|()| items)
    }
}
