//! Foreseeing a handle's next sync.
//!
//! A program that keeps a journal syncs after every write. Such a write is sent at once, and asks for a sync itself. It is
//! then on its way while the program is still making its call to sync. A wrong guess costs one needless sync.

/// How many writes in a row must each have had a sync of their own.
const HABIT: u32 = 3;

#[derive(Default)]
pub struct Rhythm {
    in_a_row: u32,
    since_sync: SinceSync,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SinceSync {
    #[default]
    NoWrite,
    OneWrite,
    /// The write has asked for a sync.
    OneSyncedWrite,
    /// There is more than that write's own sync would cover.
    More,
}

impl Rhythm {
    /// Says whether this write, which could wait for more, should ask for a sync instead.
    pub fn note_write(&mut self) -> bool {
        self.since_sync = match self.since_sync {
            SinceSync::NoWrite if self.in_a_row >= HABIT => SinceSync::OneSyncedWrite,
            SinceSync::NoWrite => SinceSync::OneWrite,
            _ => SinceSync::More,
        };
        self.since_sync == SinceSync::OneSyncedWrite
    }

    /// For a write that cannot ask for a sync.
    pub fn note_other_write(&mut self) {
        self.since_sync = SinceSync::More;
    }

    /// A write's sync does not cover what is read afterwards, which may lie further on.
    pub fn note_read(&mut self) {
        if self.since_sync != SinceSync::NoWrite {
            self.since_sync = SinceSync::More;
        }
    }

    /// Says whether the last write has already asked for all that this sync must do.
    pub fn note_sync(&mut self) -> bool {
        let since_sync = std::mem::take(&mut self.since_sync);
        self.in_a_row = match since_sync {
            SinceSync::NoWrite => self.in_a_row,
            SinceSync::OneWrite | SinceSync::OneSyncedWrite => HABIT.min(self.in_a_row + 1),
            SinceSync::More => 0,
        };
        since_sync == SinceSync::OneSyncedWrite
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays writes, other writes, reads and syncs. A capital is a write that asked for a sync, or a sync that relied on it.
    fn play(calls: &str) -> String {
        let mut rhythm = Rhythm::default();
        let play_one = |call: char| {
            let is_foreseen = match call {
                'w' => rhythm.note_write(),
                's' => rhythm.note_sync(),
                'o' => {
                    rhythm.note_other_write();
                    false
                }
                'r' => {
                    rhythm.note_read();
                    false
                }
                _ => false,
            };
            if is_foreseen { call.to_ascii_uppercase() } else { call }
        };
        calls.chars().map(play_one).collect()
    }

    #[test]
    fn a_habit_is_learnt_and_one_wrong_guess_ends_it() {
        for expected in [
            "ws ws ws WS WS",
            "rws rws rws rWS rWS",
            "wws wws wws wws wws",
            "wrs wrs wrs wrs wrs",
            "ws ws ws Wwwws ws ws ws WS",
        ] {
            assert_eq!(play(&expected.to_lowercase()), expected);
        }
    }

    #[test]
    fn a_sync_relies_on_a_write_only_once_and_only_if_nothing_came_between() {
        for expected in ["ws ws ws WSs WS", "ws ws ws Wrs ws", "ws ws ws Wos ws", "ws ws ws ows ws"] {
            assert_eq!(play(&expected.to_lowercase()), expected);
        }
    }
}
