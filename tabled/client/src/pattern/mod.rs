//! RE2's patterns over raw bytes, which is its Latin-1 mode.
//!
//! The `regex` crate spells many things as RE2 does and means something else by them. So a pattern is parsed here by
//! RE2's rules, and the crate is given only sets of bytes, anchors, groups and counts.

mod class;

use std::sync::{Arc, LazyLock};

use regex::bytes::{Regex, RegexBuilder};
use tonic::Status;

use crate::cache::Cache;
use crate::proto::Result;
use class::Class;

/// Clients send the same few patterns with every read, and compiling one takes longer than the read.
static COMPILED: LazyLock<Cache<Vec<u8>, Arc<Regex>>> = LazyLock::new(|| Cache::new(64));
const COMPILED_BYTES: usize = 2 << 20;
/// RE2's bound on a count, and on the product of counts that are inside each other.
const MOST_REPEATS: u32 = 1000;

type Parsed<T> = std::result::Result<T, &'static str>;

fn invalid(pattern: &[u8], why: &str) -> Status {
    Status::invalid_argument(format!("the pattern \"{}\" is not valid: {why}", pattern.escape_ascii()))
}

/// A pattern that must match the whole text.
pub fn compile(pattern: &[u8]) -> Result<Arc<Regex>> {
    COMPILED.get_or(pattern.to_vec(), || {
        let respelled = Parser::new(pattern).parse().map_err(|why| invalid(pattern, why))?;
        let built =
            RegexBuilder::new(&format!(r"\A{respelled}\z")).unicode(false).size_limit(COMPILED_BYTES).build();
        Ok((Arc::new(built.map_err(|_| invalid(pattern, "it is too large, or nested too deep"))?), 1))
    })
}

/// A pattern for the texts that hold a match of this one.
pub fn anywhere(pattern: &[u8]) -> Result<Vec<u8>> {
    let mut parser = Parser::new(pattern);
    parser.parse().map_err(|why| invalid(pattern, why))?;
    let unquote: &[u8] = if parser.ends_quoted { br"\E" } else { b"" };
    Ok([br"\C*(?:", pattern, unquote, br")\C*"].concat())
}

/// A pattern that matches just these bytes.
pub fn literal(bytes: &[u8]) -> String {
    let spell = |byte: &u8| {
        if byte.is_ascii_alphanumeric() { char::from(*byte).to_string() } else { format!(r"\x{byte:02x}") }
    };
    bytes.iter().map(spell).collect()
}

fn eat(rest: &mut &[u8], start: &[u8]) -> bool {
    let found = rest.starts_with(start);
    if found {
        *rest = &rest[start.len()..];
    }
    found
}

/// Takes what comes before `end`, and `end` too.
fn take_until<'a>(rest: &mut &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    let at = rest.windows(end.len()).position(|window| window == end)?;
    let before = &rest[..at];
    *rest = &rest[at + end.len()..];
    Some(before)
}

/// Takes `{2}`, `{2,}` or `{2,5}`. Any other brace stands for itself.
fn take_counts(rest: &mut &[u8]) -> Option<(u32, Option<u32>)> {
    let number = |digits: &str| {
        let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit())
            && digits.len() <= 9
            && (digits == "0" || !digits.starts_with('0'));
        digits.parse::<u32>().ok().filter(|_| is_plain)
    };
    let mut after = rest.strip_prefix(b"{")?;
    let inside = str::from_utf8(take_until(&mut after, b"}")?).ok()?;
    let counts = match inside.split_once(',') {
        None => (number(inside)?, number(inside)),
        Some((least, "")) => (number(least)?, None),
        Some((least, most)) => (number(least)?, Some(number(most)?)),
    };
    *rest = after;
    Some(counts)
}

#[derive(Clone, Copy, Default)]
struct Flags {
    any_case: bool,
    lines: bool,
    dot_is_any: bool,
}

/// What a repetition would apply to.
struct Atom {
    /// Its place in the group's text.
    start: usize,
    /// The largest product of the counts in it.
    repeats: u32,
    is_repetition: bool,
}

/// A group that is still open, or the whole pattern.
#[derive(Default)]
struct Group {
    text: String,
    flags: Flags,
    last: Option<Atom>,
    repeats: u32,
}

impl Group {
    fn push(&mut self, text: &str, repeats: u32) {
        self.last = Some(Atom { start: self.text.len(), repeats, is_repetition: false });
        self.repeats = self.repeats.max(repeats);
        self.text.push_str(text);
    }

    fn push_class(&mut self, class: &Class) {
        self.push(&class.spell(), 1);
    }

    fn push_byte(&mut self, byte: u8) {
        self.push_class(&Class::range(byte, byte, self.flags.any_case));
    }

    fn repeat(&mut self, least: u32, most: Option<u32>) -> Parsed<()> {
        let atom = self.last.as_mut().ok_or("a repetition has nothing to repeat")?;
        atom.repeats = atom.repeats.saturating_mul(most.unwrap_or(least).max(1));
        if most.is_some_and(|most| most < least) || atom.repeats > MOST_REPEATS {
            return Err("the counts of a repetition must rise, and be at most 1000");
        }
        if std::mem::replace(&mut atom.is_repetition, true) {
            self.text.insert_str(atom.start, "(?:");
            self.text.push(')');
        }
        self.repeats = self.repeats.max(atom.repeats);
        self.text += &format!("{{{least},{}}}", most.map(|most| most.to_string()).unwrap_or_default());
        Ok(())
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    group: Group,
    outer: Vec<Group>,
    /// Whether a `\Q` runs to the end.
    ends_quoted: bool,
}

impl<'a> Parser<'a> {
    fn new(pattern: &'a [u8]) -> Parser<'a> {
        Parser { rest: pattern, group: Group::default(), outer: Vec::new(), ends_quoted: false }
    }

    fn parse(&mut self) -> Parsed<String> {
        let mut has_just_repeated = false;
        while !self.rest.is_empty() {
            let counts = self.repetition();
            match counts {
                Some(_) if has_just_repeated => return Err("one repetition follows another"),
                Some((least, most)) => self.group.repeat(least, most)?,
                None => self.element()?,
            }
            has_just_repeated = counts.is_some();
        }
        if !self.outer.is_empty() {
            return Err("a bracket is not closed");
        }
        Ok(format!("(?:{})", self.group.text))
    }

    fn repetition(&mut self) -> Option<(u32, Option<u32>)> {
        let signs = [(b"*", (0, None)), (b"+", (1, None)), (b"?", (0, Some(1)))];
        let counts = match signs.into_iter().find(|(sign, _)| eat(&mut self.rest, *sign)) {
            Some((_, counts)) => counts,
            None => take_counts(&mut self.rest)?,
        };
        // Greed makes no difference to whether a text matches.
        eat(&mut self.rest, b"?");
        Some(counts)
    }

    fn element(&mut self) -> Parsed<()> {
        let Some(&byte) = self.rest.split_off_first() else { return Ok(()) };
        let flags = self.group.flags;
        match byte {
            b'(' => self.open()?,
            b')' => {
                let outer = self.outer.pop().ok_or("a bracket was never opened")?;
                let inner = std::mem::replace(&mut self.group, outer);
                self.group.push(&format!("(?:{})", inner.text), inner.repeats.max(1));
            }
            b'|' => {
                self.group.text.push('|');
                self.group.last = None;
            }
            b'^' => self.group.push(if flags.lines { "(?m:^)" } else { r"\A" }, 1),
            b'$' => self.group.push(if flags.lines { "(?m:$)" } else { r"\z" }, 1),
            b'.' => self.group.push(if flags.dot_is_any { "(?s:.)" } else { "." }, 1),
            b'[' => self.group.push_class(&Class::take_bracketed(&mut self.rest, flags.any_case)?),
            b'\\' => self.escape()?,
            _ => self.group.push_byte(byte),
        }
        Ok(())
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Parsed<()> {
        let same = [(b"A", r"\A"), (b"z", r"\z"), (b"b", r"(?:\b)"), (b"B", r"\B"), (b"C", "(?s:.)")];
        if let Some((_, text)) = same.into_iter().find(|(letter, _)| eat(&mut self.rest, *letter)) {
            self.group.push(text, 1);
        } else if eat(&mut self.rest, b"Q") {
            let quoted = take_until(&mut self.rest, br"\E");
            self.ends_quoted = quoted.is_none();
            for byte in quoted.unwrap_or_else(|| std::mem::take(&mut self.rest)) {
                self.group.push_byte(*byte);
            }
        } else if let Some(class) = Class::take_escaped(&mut self.rest, self.group.flags.any_case)? {
            self.group.push_class(&class);
        } else {
            self.group.push_byte(class::take_escaped_byte(&mut self.rest)?);
        }
        Ok(())
    }

    /// What follows an opening bracket: a group, or flags for the rest of this one.
    fn open(&mut self) -> Parsed<()> {
        let mut flags = self.group.flags;
        if eat(&mut self.rest, b"?P<") || eat(&mut self.rest, b"?<") {
            let name = take_until(&mut self.rest, b">").unwrap_or_default();
            if name.is_empty()
                || !name.iter().all(|byte| *byte == b'_' || char::from(*byte).is_alphanumeric())
            {
                return Err("a group's name is malformed; RE2 cannot look behind");
            }
        } else if eat(&mut self.rest, b"?") {
            let (mut value, mut needs_flag) = (true, false);
            loop {
                let letter = self.rest.split_off_first();
                match letter {
                    Some(b'i') => flags.any_case = value,
                    Some(b'm') => flags.lines = value,
                    Some(b's') => flags.dot_is_any = value,
                    Some(b'U') => {}
                    Some(b'-') if value => value = false,
                    Some(b':') if !needs_flag => break,
                    Some(b')') if !needs_flag => {
                        self.group.flags = flags;
                        return Ok(());
                    }
                    _ => return Err("after (? RE2 takes only the flags i, m, s and U, or a group's name"),
                }
                needs_flag = letter == Some(&b'-');
            }
        }
        self.outer.push(std::mem::replace(&mut self.group, Group { flags, ..Group::default() }));
        Ok(())
    }
}
