//! Sets of bytes, and RE2's ways to write them.

use regex_syntax::hir::{self, HirKind};

use super::{Parsed, eat, literal, take_until};

/// Each class of POSIX, as the first and last bytes of its ranges.
const NAMED: [(&str, &[u8]); 14] = [
    ("alnum", b"09AZaz"),
    ("alpha", b"AZaz"),
    ("ascii", b"\0\x7f"),
    ("blank", b"\t\t  "),
    ("cntrl", b"\0\x1f\x7f\x7f"),
    ("digit", b"09"),
    ("graph", b"!~"),
    ("lower", b"az"),
    ("print", b" ~"),
    ("punct", b"!/:@[`{~"),
    ("space", b"\t\r  "),
    ("upper", b"AZ"),
    ("word", b"09AZ__az"),
    ("xdigit", b"09AFaf"),
];
const CATEGORIES: &str = "Any C Cc Cf Co Cs L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm So Z Zl Zp Zs";

pub struct Class([bool; 256]);

/// The same letter in its other case, or else the byte itself. Over bytes, RE2 knows the cases only of ASCII.
fn other_case(byte: u8) -> u8 {
    if byte.is_ascii_alphabetic() { byte ^ 0x20 } else { byte }
}

/// The byte for which what follows a backslash stands.
pub fn take_escaped_byte(rest: &mut &[u8]) -> Parsed<u8> {
    let number = |digits: Option<&[u8]>, radix| {
        let digits = digits.filter(|digits| digits.iter().all(u8::is_ascii_hexdigit));
        let value = digits.and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok());
        value.ok_or("a code must be that of one byte")
    };
    let octal = rest.iter().take(3).take_while(|byte| matches!(byte, b'0'..=b'7')).count();
    if octal > 1 || rest.starts_with(b"0") {
        return number(rest.split_off(..octal), 8);
    }
    match *rest.split_off_first().ok_or("it ends with a backslash")? {
        b'x' if eat(rest, b"{") => number(take_until(rest, b"}"), 16),
        b'x' => number(rest.split_off(..2), 16),
        b'a' => Ok(0x07),
        b'f' => Ok(0x0c),
        b'n' => Ok(b'\n'),
        b'r' => Ok(b'\r'),
        b't' => Ok(b'\t'),
        b'v' => Ok(0x0b),
        byte if byte.is_ascii() && !byte.is_ascii_alphanumeric() => Ok(byte),
        _ => Err("RE2 has no such escape"),
    }
}

/// One byte between square brackets.
fn take_member(rest: &mut &[u8]) -> Parsed<u8> {
    match *rest.split_off_first().ok_or("a square bracket is not closed")? {
        b'\\' => take_escaped_byte(rest),
        byte => Ok(byte),
    }
}

impl Class {
    fn of(has: impl Fn(u8) -> bool, any_case: bool) -> Class {
        Class(std::array::from_fn(|byte| has(byte as u8) || any_case && has(other_case(byte as u8))))
    }

    fn ranges(ends: &[u8], any_case: bool) -> Class {
        let has = |byte| ends.chunks(2).any(|range| (range[0]..=range[1]).contains(&byte));
        Class::of(has, any_case)
    }

    pub fn range(first: u8, last: u8, any_case: bool) -> Class {
        Class::ranges(&[first, last], any_case)
    }

    fn negated_if(self, negated: bool) -> Class {
        Class(self.0.map(|has| has != negated))
    }

    /// What follows `\p`: one of Unicode's categories or scripts, of which a byte is one of the first 256 characters.
    fn take_unicode(rest: &mut &[u8], any_case: bool) -> Parsed<Class> {
        const UNKNOWN: &str = "Unicode has no such category or script";
        let name = if eat(rest, b"{") { take_until(rest, b"}") } else { rest.split_off(..1) };
        let mut name = name.ok_or(UNKNOWN)?;
        let negated = eat(&mut name, b"^");
        let name = str::from_utf8(name).map_err(|_| UNKNOWN)?;
        let is_script = name.starts_with(|first: char| first.is_ascii_uppercase())
            && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_');
        let property = match name {
            // Surrogates are no characters to the `regex` crate.
            "Cs" => return Ok(Class([negated; 256])),
            _ if CATEGORIES.split(' ').any(|category| category == name) => name.to_owned(),
            _ if is_script => format!("Script={name}"),
            _ => return Err(UNKNOWN),
        };
        let members = regex_syntax::parse(&format!(r"\p{{{property}}}")).map_err(|_| UNKNOWN)?;
        let ranges = match members.kind() {
            HirKind::Class(hir::Class::Unicode(class)) => class.ranges(),
            // Zl and Zp have one character each, which is not among the first 256.
            _ => &[],
        };
        let ends = ranges.iter().map_while(|range| {
            Some([u8::try_from(range.start()).ok()?, u8::try_from(range.end()).unwrap_or(u8::MAX)])
        });
        Ok(Class::ranges(&ends.flatten().collect::<Vec<_>>(), any_case).negated_if(negated))
    }

    /// The class for which what follows a backslash stands, if it is one.
    pub fn take_escaped(rest: &mut &[u8], any_case: bool) -> Parsed<Option<Class>> {
        let Some((letter, mut after)) = rest.split_first() else { return Ok(None) };
        let class = match letter.to_ascii_lowercase() {
            b'd' => Class::ranges(b"09", any_case),
            b's' => Class::ranges(b"\t\n\x0c\r  ", any_case),
            b'w' => Class::ranges(b"09AZ__az", any_case),
            b'p' => Class::take_unicode(&mut after, any_case)?,
            _ => return Ok(None),
        };
        *rest = after;
        Ok(Some(class.negated_if(letter.is_ascii_uppercase())))
    }

    /// One named class, range or byte between square brackets.
    fn take_part(rest: &mut &[u8], any_case: bool) -> Parsed<Class> {
        if let Some(mut after) = rest.strip_prefix(b"[:")
            && let Some(mut name) = take_until(&mut after, b":]")
        {
            let negated = eat(&mut name, b"^");
            let known = NAMED.iter().find(|(known, _)| known.as_bytes() == name);
            *rest = after;
            return Ok(
                Class::ranges(known.ok_or("there is no class of that name")?.1, any_case).negated_if(negated)
            );
        }
        if let Some(mut after) = rest.strip_prefix(b"\\")
            && let Some(class) = Class::take_escaped(&mut after, any_case)?
        {
            *rest = after;
            return Ok(class);
        }
        let first = take_member(rest)?;
        let last = if !rest.starts_with(b"-]") && eat(rest, b"-") { take_member(rest)? } else { first };
        if last < first {
            return Err("a range ends before it starts");
        }
        Ok(Class::range(first, last, any_case))
    }

    /// What follows an opening square bracket. A closing one that comes first is a member.
    pub fn take_bracketed(rest: &mut &[u8], any_case: bool) -> Parsed<Class> {
        let negated = eat(rest, b"^");
        let mut class = Class::take_part(rest, any_case)?;
        while !eat(rest, b"]") {
            let part = Class::take_part(rest, any_case)?;
            class = Class(std::array::from_fn(|byte| class.0[byte] || part.0[byte]));
        }
        Ok(class.negated_if(negated))
    }

    /// As the `regex` crate takes it.
    pub fn spell(&self) -> String {
        let members: Vec<u8> = (0..=u8::MAX).filter(|byte| self.0[usize::from(*byte)]).collect();
        match members.len() {
            0 => r"[^\x00-\xff]".to_owned(),
            1 => literal(&members),
            _ => {
                let runs = members.chunk_by(|a, b| a + 1 == *b);
                let ranges = runs.map(|run| format!(r"\x{:02x}-\x{:02x}", run[0], run[run.len() - 1]));
                format!("[{}]", ranges.collect::<String>())
            }
        }
    }
}
