//! The lines that are shown under a result.

use std::ops::Range;

use crate::text::{Prominence, plain, words};
use crate::words::{folded, spans};

/// The words that are shown before the match.
const WORDS_BEFORE: usize = 6;
const WORDS_IN_ALL: usize = 32;
const LONGEST: usize = 400;

/// Text from around the word at `position` of a piece, and where in it the wanted words are. It ends before the
/// word at `menu_at`.
pub fn snippet(
    piece: &str,
    position: usize,
    is_first: bool,
    menu_at: Option<usize>,
    wanted: &[String],
) -> (String, Vec<Range<usize>>) {
    let menu = menu_at.and_then(|at| words(piece).nth(at));
    let piece = menu.map_or(piece, |(word, _)| &piece[..word.start]);
    let all: Vec<_> = words(piece).collect();
    let title = all.iter().take_while(|(_, prominence)| *prominence == Prominence::Title).count();
    let first = position.saturating_sub(WORDS_BEFORE).max(title);
    let shown = all.get(first..all.len().min(first + WORDS_IN_ALL)).unwrap_or_default();
    let (Some((start, _)), Some((end, _))) = (shown.first(), shown.last()) else { return Default::default() };
    let is_last = first + shown.len() == all.len() && all.len() < crate::text::PIECE_WORDS;
    let mut text =
        plain(&piece[start.start..if is_last { piece.len() } else { end.end }]).trim_end().to_owned();
    let is_cut = text.len() > LONGEST || !is_last;
    text.truncate(text.floor_char_boundary(LONGEST));
    let text = format!(
        "{}{text}{}",
        if is_first && first == title { "" } else { "… " },
        if is_cut { " …" } else { "" }
    );
    let marks = spans(&text).filter(|span| wanted.contains(&folded(&text[span.clone()]))).collect();
    (text, marks)
}
