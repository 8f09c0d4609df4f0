//! Sizes and durations, as people type and read them.

use std::time::Duration;

use bytesize::ByteSize;

/// Longer than anyone waits, yet safe to add to a clock.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// A size above zero. As for `dd`, `1G` and `1GiB` are powers of 1024, and `1GB` is a power of 1000.
pub fn size(text: &str) -> Result<u64, String> {
    size_or_zero(text)
        .ok()
        .filter(|&bytes| bytes > 0)
        .ok_or("expected a size above zero, such as 500MiB or 2T".into())
}

pub fn size_or_zero(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let binary = if text.to_lowercase().ends_with(['k', 'm', 'g', 't', 'p']) { "iB" } else { "" };
    match format!("{text}{binary}").parse() {
        Ok(ByteSize(bytes)) if bytes < u64::MAX => Ok(bytes),
        _ => Err("expected a size, such as 500MiB or 2T".into()),
    }
}

/// A duration. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    // The parser takes `M` for months, which whoever types `5M` hardly means.
    let spelled = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_lowercase() };
    match humantime::parse_duration(&spelled) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the longest duration is 100 years".into()),
        Err(_) => Err("expected a duration, such as 500ms, 30s, 5m, 1h or 7d".into()),
    }
}

/// A duration above zero.
pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|period| !period.is_zero()).ok_or("it must be above zero".into())
}

pub fn show_size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn show_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_dd_reads_them() {
        let sizes = [("4096", 4096), ("1k", 1024), ("1.5G", 3 << 29), ("2 MiB", 2 << 20), ("2mb", 2_000_000)];
        for (text, bytes) in sizes {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1", "1,5G", "big", "99999999999P"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_take_any_case_and_default_to_seconds() {
        for (text, millis) in [("90", 90_000), ("0.5", 500), ("5M", 300_000), ("1h 30m", 5_400_000), ("0", 0)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "-1", "soon", "inf", "101years"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
