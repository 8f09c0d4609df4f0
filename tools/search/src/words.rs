//! Cuts text into words, in the same way for pages and for queries.
//!
//! A word is a run of letters, digits, marks and underscores. In scripts that put no spaces between words, each
//! character is one. Letter case, accents and width make no difference.

use std::ops::Range;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// What follows in a longer word is not looked at.
const LONGEST: usize = 64;
const PARTS_IN_A_RUN: usize = 4;

/// Thai and Lao, Myanmar, Khmer, kana, and Han.
pub fn stands_alone(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{1000}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}'
        | '\u{f900}'..='\u{faff}' | '\u{ff66}'..='\u{ff9d}' | '\u{20000}'..='\u{3ffff}')
}

/// A soft hyphen or a joiner, which shows nothing.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200c}' | '\u{200d}')
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Where each word lies.
pub fn spans(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut chars = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = chars.find(|(_, c)| is_letter(*c))?;
        let goes_on = |(_, c): &(usize, char)| {
            !c.is_ascii()
                && (is_combining_mark(*c) || is_invisible(*c) || matches!(c, '\u{ff9e}' | '\u{ff9f}'))
                || is_letter(*c) && !stands_alone(*c) && !stands_alone(first)
        };
        while chars.next_if(goes_on).is_some() {}
        Some(start..chars.peek().map_or(text.len(), |(end, _)| *end))
    })
}

/// What may be typed to find a word of a file's name: each run of its parts, which meet at an underscore, at a capital
/// or where digits begin or end.
pub fn parts(word: &str) -> Vec<&str> {
    let (mut starts, mut ends, mut before) = (Vec::new(), Vec::new(), '_');
    for (at, c) in word.char_indices().chain([(word.len(), '_')]) {
        let meets = before == '_'
            || c == '_'
            || before.is_lowercase() && c.is_uppercase()
            || before.is_numeric() != c.is_numeric();
        if meets && before != '_' {
            ends.push(at);
        }
        if meets && c != '_' {
            starts.push(at);
        }
        before = c;
    }
    let mut runs = vec![word];
    for (first, start) in starts.iter().enumerate() {
        runs.extend(ends[first..].iter().take(PARTS_IN_A_RUN).map(|end| &word[*start..*end]));
    }
    runs
}

/// The form under which a word is indexed.
pub fn fold(word: &str, out: &mut String) {
    out.clear();
    if word.is_ascii() {
        out.push_str(&word[..word.len().min(LONGEST)]);
        return out.make_ascii_lowercase();
    }
    for c in word.nfkd().flat_map(char::to_lowercase).take(LONGEST) {
        match c {
            'ß' => out.push_str("ss"),
            'ς' => out.push('σ'),
            'ı' => out.push('i'),
            '\u{300}'..='\u{36f}' => {}
            c if is_invisible(c) => {}
            c => out.push(c),
        }
    }
    if out.is_empty() {
        out.push('_');
    }
}

pub fn folded(word: &str) -> String {
    let mut out = String::new();
    fold(word, &mut out);
    out
}

/// 0 for lower case, 1 for a first capital alone, 2 for all capitals, and 3 for a mixture.
pub fn capitalisation(word: &str) -> u8 {
    let (first, later) = (word.starts_with(char::is_uppercase), word.chars().skip(1).any(char::is_uppercase));
    match (first, later) {
        (_, false) => first.into(),
        (true, true) if !word.chars().any(char::is_lowercase) => 2,
        _ => 3,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_word_agree() {
        let words = |text: &str| spans(text).map(|span| folded(&text[span])).collect::<Vec<_>>().join(" ");
        assert_eq!(words("os.path.join(read_to_string), C++"), "os path join read_to_string c");
        assert_eq!(
            words("STRASSE Straße Café Cafe\u{301} ＡＢＣ hy\u{ad}phen İzmir"),
            "strasse strasse cafe cafe abc hyphen izmir"
        );
        assert_eq!(words("ΟΔΌΣ ПОИСК हिन्दी"), words("οδός поиск हिन्दी"));
        assert_eq!(words("Rust語の本 ｶﾞ"), words("rust 語 の 本 ガ"));
        assert_eq!(["word", "Word", "WORD", "HashMap"].map(capitalisation), [0, 1, 2, 3]);
    }
}
