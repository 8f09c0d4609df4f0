//! The values of `topic configure`.

use cairn_edge::units;

/// A value, or `unlimited`.
#[derive(Clone)]
pub struct Limit<T>(pub Option<T>);

impl<T> Limit<T> {
    pub fn parse(text: &str, value: fn(&str) -> Result<T, String>) -> Result<Limit<T>, String> {
        if text.eq_ignore_ascii_case("unlimited") {
            Ok(Limit(None))
        } else {
            value(text).map(Some).map(Limit)
        }
    }
}

/// A publisher reads the newest segment when it starts, so that must stay quick.
pub fn segment_size(text: &str) -> Result<u64, String> {
    Some(units::size(text)?)
        .filter(|size| (4000..=1 << 30).contains(size))
        .ok_or("it must be from 4K to 1G".to_owned())
}

/// An age past which messages are deleted, where a guess at the unit would lose them.
pub fn age(text: &str) -> Result<std::time::Duration, String> {
    // `1M` could be meant as a month.
    if text.trim().parse::<f64>().is_ok() || text.trim().ends_with('M') {
        return Err("expected an age such as 90s, 15m, 12h or 7d".to_owned());
    }
    units::duration(text)
}
