//! Moments, as people type and read them.

use crate::units;
use jiff::{Timestamp, ZonedDateTime, civil, tz::TimeZone};
use std::time::SystemTime;

const EXPECTED: &str = "expected an age such as 90m or 2d, or a date such as '2026-03-01 14:05'";

/// A date, a time of today, or an age. Without an offset it is in this machine's time zone.
pub fn parse(text: &str) -> Result<SystemTime, String> {
    SystemTime::try_from(parse_at(text, &ZonedDateTime::now())?).map_err(|error| error.to_string())
}

fn parse_at(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let text = text.trim().to_uppercase();
    if text.parse::<f64>().is_ok() {
        return Err(format!("a bare number could be either; {EXPECTED}"));
    }
    if let Ok(age) = units::duration(text.trim_end_matches("AGO")) {
        return now.timestamp().checked_sub(age).map_err(|error| error.to_string());
    }
    // The year comes first, since 03/01/2026 is another day in another country.
    let text = text.replace('/', "-").replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
    if let Ok(moment) = text.parse::<Timestamp>() {
        return Ok(moment);
    }
    let local = match (text.parse::<civil::DateTime>(), text.parse::<civil::Time>()) {
        (Ok(local), _) => local,
        (_, Ok(time)) if text.contains(':') => now.date().to_datetime(time),
        _ => return Err(EXPECTED.into()),
    };
    now.time_zone().to_timestamp(local).map_err(|error| error.to_string())
}

/// To the second, in this machine's time zone. `parse` reads it back.
pub fn show(time: SystemTime) -> String {
    let moment = Timestamp::try_from(time).unwrap_or_default();
    moment.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// For programs: as RFC 3339 has it, in UTC.
pub fn show_exactly(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or_default().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_local_unless_they_say_otherwise() {
        let now: ZonedDateTime = "2026-03-01T12:00:00+02:00[+02:00]".parse().unwrap();
        let spellings = [
            "90m",
            "1h 30m ago",
            "10:30",
            "2026-03-01 10:30",
            "2026/03/01 10:30:00",
            "2026-03-01t08:30:00z",
            "2026-03-01 08:30:00 UTC",
            "2026-03-01 03:30:00 -0500",
            "2026-03-01T09:30:00.000+01:00",
        ];
        for text in spellings {
            assert_eq!(parse_at(text, &now).unwrap().to_string(), "2026-03-01T08:30:00Z", "{text}");
        }
        assert_eq!(parse_at("2026-03-01", &now).unwrap().to_string(), "2026-02-28T22:00:00Z");
        for text in ["", "5", "20260301", "03/01/2026", "2026-02-30", "soon"] {
            assert!(parse_at(text, &now).is_err(), "{text}");
        }
    }
}
