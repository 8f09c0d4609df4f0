//! Times as people and servers write them.

use std::cell::Cell;

use anyhow::Result;
use jiff::Timestamp;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::number::{is_missing, quoted};

/// None of these can be taken for another. 01/02/2024 can, so it needs `--time-format`.
const DATES: [&str; 13] = [
    "%d/%b/%Y",
    "%Y/%m/%d",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%b %d %Y",
    "%b %d, %Y",
    "%B %d %Y",
    "%B %d, %Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%a, %d %b %Y",
];
const TIMES: [&str; 8] = [
    ":%H:%M:%S %z",
    "",
    " %H:%M",
    " %H:%M:%S%.f",
    " %H:%M:%S%.f %z",
    " %H:%M:%S%.f %:z",
    " %I:%M %p",
    " %I:%M:%S %p",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Period {
    Minute,
    Hour,
    Day,
    Month,
    Year,
}

impl Period {
    pub const ALL: [(&str, Period); 5] = [
        ("minute", Period::Minute),
        ("hour", Period::Hour),
        ("day", Period::Day),
        ("month", Period::Month),
        ("year", Period::Year),
    ];

    pub fn named(name: &str) -> Option<Period> {
        Period::ALL.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, period)| period)
    }
}

pub struct Clock {
    given: Option<String>,
    zone: TimeZone,
    formats: Vec<String>,
    /// The format that fitted last, which is tried first.
    last: Cell<usize>,
}

impl Clock {
    pub fn new(given: Option<String>, zone: Option<&str>) -> Result<Clock> {
        let formats = DATES.iter().flat_map(|date| TIMES.map(|time| [date, time].concat())).collect();
        Ok(Clock { given, zone: zone.map_or(Ok(TimeZone::UTC), TimeZone::get)?, formats, last: Cell::new(0) })
    }

    /// `None` for a missing value.
    pub fn parse(&self, bytes: &[u8]) -> Result<Option<Timestamp>, String> {
        let bytes = bytes.trim_ascii();
        if is_missing(bytes) {
            return Ok(None);
        }
        if let Some(time) = self.given.as_ref().and_then(|format| self.with_format(format, bytes, None)) {
            return Ok(Some(time));
        }
        let time = str::from_utf8(bytes).ok().and_then(|text| self.detect(text));
        time.map(Some).ok_or_else(|| match &self.given {
            Some(format) => format!("{} is not a time of the form {format}", quoted(bytes)),
            None => format!(
                "{} is not a time in an unambiguous form; say --time-format, such as '%d/%m/%Y', '%Y%m%d%H' or '%s'",
                quoted(bytes)
            ),
        })
    }

    /// A date and a time without separators, or a count since 1970. `None` if it could be both.
    fn detect_digits(&self, whole: &str, fraction: &str) -> Option<Timestamp> {
        if !fraction.bytes().skip(1).all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let fraction = format!("0{fraction}").parse::<f64>().ok()?;
        let compact = |format| {
            let is_plausible = whole.starts_with("19") || whole.starts_with("20");
            self.with_format(format, &whole.as_bytes()[..whole.len().min(14)], None).filter(|_| is_plausible)
        };
        let (count, nanoseconds_each) = match whole.len() {
            // Such counts of seconds lie in the 2030s, and of milliseconds in the 1970s.
            10 if compact("%Y%m%d%H").is_some() => return None,
            12 if compact("%Y%m%d%H%M").is_some() => return None,
            14 => (compact("%Y%m%d%H%M%S")?.as_second().into(), 1_000_000_000),
            17 => (
                i128::from(compact("%Y%m%d%H%M%S")?.as_millisecond()) + whole[14..].parse::<i128>().ok()?,
                1_000_000,
            ),
            9 | 10 => (whole.parse().ok()?, 1_000_000_000),
            12 | 13 => (whole.parse().ok()?, 1_000_000),
            15 | 16 => (whole.parse().ok()?, 1_000),
            18 | 19 => (whole.parse().ok()?, 1),
            _ => return None,
        };
        Timestamp::from_nanosecond(count * nanoseconds_each + (fraction * nanoseconds_each as f64) as i128)
            .ok()
    }

    fn detect(&self, text: &str) -> Option<Timestamp> {
        let whole = text.split('.').next()?;
        if whole.len() >= 9 && whole.bytes().all(|byte| byte.is_ascii_digit()) {
            return self.detect_digits(whole, &text[whole.len()..]);
        }
        let utc = text.strip_suffix(" UTC").or_else(|| text.strip_suffix(" GMT"));
        let (text, zone) = utc.map_or((text, None), |text| (text, Some(TimeZone::UTC)));
        if text.as_bytes().get(2) != Some(&b'/')
            && let Ok(pieces) = Pieces::parse(text)
        {
            let zone = pieces.to_numeric_offset().map(TimeZone::fixed).or(zone);
            let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            return zone.as_ref().unwrap_or(&self.zone).to_timestamp(civil).ok();
        }
        std::iter::once(self.last.get()).chain(0..self.formats.len()).find_map(|at| {
            let time = self.with_format(&self.formats[at], text.as_bytes(), zone.as_ref())?;
            self.last.set(at);
            Some(time)
        })
    }

    fn with_format(&self, format: &str, text: &[u8], zone: Option<&TimeZone>) -> Option<Timestamp> {
        let parsed = BrokenDownTime::parse(format, text).ok()?;
        match parsed.year() {
            // Else 01/02/24 would be a day of the year 1.
            Some(..1000) => None,
            _ if parsed.offset().is_some() || parsed.timestamp().is_some() => parsed.to_timestamp().ok(),
            _ => zone.unwrap_or(&self.zone).to_timestamp(parsed.to_datetime().ok()?).ok(),
        }
    }

    /// Labels sort as their periods do.
    pub fn label(&self, time: Timestamp, period: Period) -> String {
        let format = match period {
            Period::Minute => "%Y-%m-%d %H:%M",
            Period::Hour => "%Y-%m-%d %H:00",
            Period::Day => "%Y-%m-%d",
            Period::Month => "%Y-%m",
            Period::Year => "%Y",
        };
        self.zone.to_datetime(time).strftime(format).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_minute() {
        let clock = Clock::new(None, None).unwrap();
        for text in [
            "2024-03-05T13:07:09Z",
            "2024-03-05 14:07:09.5+01:00",
            "2024-03-05 13:07",
            "2024-03-05 13:07:09 UTC",
            "2024-03-05 06:07:09 -0700",
            "05/Mar/2024:06:07:09 -0700",
            "2024/3/5 13:07",
            "5.3.2024 13:07:09",
            "March 5, 2024 1:07 PM",
            "Tue, 05 Mar 2024 13:07:09 GMT",
            "20240305130709",
            "20240305130709123",
            "20240305T130709Z",
            "1709644029",
            "1709644029.25",
            "1709644029123",
        ] {
            let time = clock.parse(text.as_bytes()).unwrap().unwrap();
            assert_eq!(clock.label(time, Period::Minute), "2024-03-05 13:07", "{text}");
        }
    }

    #[test]
    fn an_ambiguous_date_needs_a_format() {
        for text in [
            "01/02/2024",
            "01/02/24",
            "01-02-24",
            "1.2.24",
            "12",
            "2024030513",
            "202403051307",
            "20241305130709",
        ] {
            assert!(
                Clock::new(None, None).unwrap().parse(text.as_bytes()).unwrap_err().contains("--time-format")
            );
        }
        let clock = Clock::new(Some("%d/%m/%Y".into()), None).unwrap();
        assert_eq!(clock.label(clock.parse(b"01/02/2024").unwrap().unwrap(), Period::Day), "2024-02-01");
    }
}
