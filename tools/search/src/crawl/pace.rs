//! When a site may be asked next: by its rate, and by its `Retry-After`.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use cairn_edge::units::show_duration;
use parking_lot::Mutex;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use tokio::time::{Instant, sleep_until};

/// A site that asks for a longer rest has its pages skipped until that is over.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// No rest is taken to be longer.
const LONGEST_REST: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Default)]
pub struct Pace {
    next_turn: Mutex<Option<Instant>>,
    rests_until: Mutex<Option<Instant>>,
}

impl Pace {
    /// Requests are `pause` apart, also just after a rest.
    pub async fn await_turn(&self, pause: Duration) -> Result<()> {
        loop {
            if let Some(left) = self.rest_left() {
                let shown = show_duration(Duration::from_secs(left.as_secs()));
                ensure!(left <= LONGEST_WAIT, "the server asks not to be called for {shown}");
                sleep_until(Instant::now() + left).await;
            }
            if !pause.is_zero() {
                sleep_until(self.take_turn(pause)).await;
            }
            if self.rest_left().is_none() {
                return Ok(());
            }
        }
    }

    fn take_turn(&self, pause: Duration) -> Instant {
        let mut next = self.next_turn.lock();
        let turn = next.map_or_else(Instant::now, |next| next.max(Instant::now()));
        *next = Some(turn + pause);
        turn
    }

    fn rest_left(&self) -> Option<Duration> {
        self.rests_until.lock().and_then(|until| until.checked_duration_since(Instant::now()))
    }

    /// Says whether the site was not resting already.
    pub fn rest(&self, time: Duration) -> bool {
        let is_new = self.rest_left().is_none();
        let mut until = self.rests_until.lock();
        *until = (*until).max(Some(Instant::now() + time));
        is_new
    }
}

/// It is given in seconds or as a date, which is by the server's own clock.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let time = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?,
    };
    Some(time.min(LONGEST_REST))
}
