//! A clock for measuring ages in the state, which a wrong wall clock cannot turn back or far ahead.

use cairn_wire::time::Time;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The most that passes between two log entries. A longer gap is a jump, or a time in which the
/// cluster was idle or off; ages that come out too short do no harm.
const LONGEST_STEP: Duration = Duration::from_secs(3600);

/// It starts at the wall clock's time, and then adds up the steps between entries.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SteadyClock {
    time: Time,
    last_wall_time: Option<Time>,
}

impl SteadyClock {
    pub fn now(&self) -> Time {
        self.time
    }

    pub fn advance(&mut self, wall_time: Time) {
        self.time = match self.last_wall_time.replace(wall_time) {
            Some(last) => {
                let step = wall_time.since(last).min(LONGEST_STEP);
                Time::from_nanos(self.time.as_nanos() + step.as_nanos() as i128)
            }
            None => wall_time,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_either_way_counts_for_an_hour_at_most() {
        let mut clock = SteadyClock::default();
        let times = [1000, 1010, 900_000_000, 900_000_005, 50, 51].map(|seconds| {
            clock.advance(Time { seconds, nanos: 0 });
            clock.now().seconds
        });
        assert_eq!(times, [1000, 1010, 4610, 4615, 4615, 4616]);
    }
}
