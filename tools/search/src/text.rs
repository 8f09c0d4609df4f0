//! A page's text as it is stored: plain, with a control character wherever its prominence changes.

use std::ops::Range;

use crate::words::spans;

/// The text is stored in pieces of so many words, so that a snippet needs only one.
pub const PIECE_WORDS: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prominence {
    #[default]
    Body,
    Bold,
    Heading,
    Title,
}

const ALL: [Prominence; 4] = [Prominence::Body, Prominence::Bold, Prominence::Heading, Prominence::Title];

impl Prominence {
    fn mark(self) -> char {
        char::from(self as u8 + 1)
    }
}

#[derive(Default)]
pub struct Text {
    pub marked: String,
    prominence: Option<Prominence>,
    wants_space: bool,
}

impl Text {
    /// Runs of white space and control characters become one space.
    pub fn push(&mut self, text: &str, prominence: Prominence) {
        for (at, run) in text.split(|c: char| c.is_whitespace() || c.is_control()).enumerate() {
            self.wants_space |= at > 0;
            if !run.is_empty() {
                if self.wants_space && !self.marked.is_empty() {
                    self.marked.push(' ');
                }
                self.wants_space = false;
                if self.prominence != Some(prominence) {
                    self.marked.push(prominence.mark());
                    self.prominence = Some(prominence);
                }
                self.marked.push_str(run);
            }
        }
    }

    pub fn append(&mut self, other: Text) {
        if !other.marked.is_empty() {
            self.marked.push(' ');
            self.marked.push_str(&other.marked);
            self.prominence = other.prominence;
        }
    }

    pub fn space(&mut self) {
        self.wants_space = true;
    }
}

pub fn plain(marked: &str) -> String {
    marked.replace(char::is_control, "")
}

/// Each word, with its prominence.
pub fn words(marked: &str) -> impl Iterator<Item = (Range<usize>, Prominence)> {
    let (mut prominence, mut looked) = (Prominence::Body, 0);
    spans(marked).map(move |span| {
        let mark = marked.as_bytes()[looked..span.start].iter().rfind(|byte| (1..=4).contains(*byte));
        (prominence, looked) = (mark.map_or(prominence, |mark| ALL[usize::from(*mark) - 1]), span.end);
        (span, prominence)
    })
}

/// The pieces, each of which starts with its prominence, and the number of words in all.
pub fn pieces(marked: &str) -> (Vec<String>, usize) {
    let (mut starts, mut count) = (Vec::new(), 0);
    for (span, prominence) in words(marked) {
        if count % PIECE_WORDS == 0 {
            starts.push((if count == 0 { 0 } else { span.start }, prominence));
        }
        count += 1;
    }
    let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([marked.len()]);
    let pieces = starts
        .iter()
        .zip(ends)
        .map(|((start, prominence), end)| format!("{}{}", prominence.mark(), &marked[*start..end]));
    (pieces.collect(), count)
}
