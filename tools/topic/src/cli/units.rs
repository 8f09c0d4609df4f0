//! Sizes and ages on the command line.

use std::time::Duration;

const SIZES: [(&str, u64); 5] = [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10), ("", 1)];
const AGES: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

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

fn parse(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, scale) = units.iter().find(|(name, _)| *name == unit)?;
    let value = number.trim().parse::<f64>().ok()? * *scale as f64;
    (0.0..1e18).contains(&value).then_some(value as u64)
}

fn show(value: u64, units: &[(&str, u64)]) -> String {
    let (name, scale) = units.iter().find(|(_, scale)| value.is_multiple_of(*scale)).unwrap_or(&("", 1));
    format!("{}{name}", value / scale)
}

pub fn size(text: &str) -> Result<u64, String> {
    let text = text.to_uppercase();
    let bare = text.strip_suffix("IB").or(text.strip_suffix('B')).unwrap_or(&text);
    parse(bare, &SIZES).ok_or("expected a size such as 512K, 64M or 1.5G".to_owned())
}

/// A publisher reads the newest segment when it starts, so that must stay quick.
pub fn segment_size(text: &str) -> Result<u64, String> {
    Some(size(text)?)
        .filter(|size| (4 << 10..=1 << 30).contains(size))
        .ok_or("it must be from 4K to 1G".to_owned())
}

/// Units are in lower case only, since `1M` could be meant as a month.
pub fn age(text: &str) -> Result<Duration, String> {
    parse(text, &AGES)
        .map(Duration::from_millis)
        .ok_or("expected an age such as 90s, 15m, 12h or 7d".to_owned())
}

pub fn show_size(size: u64) -> String {
    show(size, &SIZES)
}

pub fn show_age(age: Duration) -> String {
    show(age.as_millis() as u64, &AGES)
}
