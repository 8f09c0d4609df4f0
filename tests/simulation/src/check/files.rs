//! Whether a file that began as a draft only ever showed what its author had published.

use super::logs::Risks;
use crate::history::{
    Moment,
    files::{Intrusion, Sighting, Story},
};

/// A version that others may see, whole or cut off anywhere from `shortest` on.
#[derive(Clone, Copy)]
struct Shown {
    version: usize,
    shortest: usize,
}

struct Judge<'a> {
    story: &'a Story,
    risks: &'a Risks,
    /// Of each version.
    contents: Vec<Vec<u8>>,
}

fn is_before(then: Option<Moment>, moment: Moment) -> bool {
    then.is_some_and(|then| then < moment)
}

pub fn check(story: &Story, risks: &Risks) -> Result<(), String> {
    let mut content = Vec::new();
    let contents = story.versions.iter().map(|version| {
        version.edit.apply(&mut content);
        content.clone()
    });
    let judge = Judge { story, risks, contents: contents.collect() };
    for sighting in &story.sightings {
        judge.check(sighting).map_err(|fault| {
            let edits: Vec<_> = story.versions.iter().map(|version| version.edit.to_string()).collect();
            let (len, time) = (sighting.bytes.len(), sighting.begun.time);
            format!("the read of {len} bytes at {time:?} {fault}; the edits: {}", edits.join(" "))
        })?;
    }
    Ok(())
}

impl Judge<'_> {
    fn check(&self, sighting: &Sighting) -> Result<(), String> {
        let Sighting { begun, ended, bytes, is_by_author } = sighting;
        let intrusion = self.story.intrusion.as_ref().filter(|intrusion| intrusion.begun < *ended);
        if *is_by_author {
            return self.check_read_back(sighting, intrusion.is_some());
        }
        let (owed, shown) = (self.owed(*begun), self.shown(*ended, intrusion));
        let record = intrusion.map_or(&[][..], |intrusion| &intrusion.record);
        let place = (!record.is_empty()).then(|| bytes.windows(record.len()).position(|part| part == record));
        if place == Some(None) && is_before(intrusion.and_then(|intrusion| intrusion.ended), *begun) {
            return Err("lacks a record that was appended and synced".into());
        }
        let fits = |owed: usize| {
            shown.iter().any(|shown| match place {
                Some(Some(at)) => self.fits_ended(*shown, at, record, owed, sighting),
                // The draft may have ended for a record that has not landed.
                Some(None)
                    if self.fits_ended(*shown, self.contents[shown.version].len(), &[], owed, sighting) =>
                {
                    true
                }
                _ => {
                    self.may_be_cut(*shown, bytes.len(), owed)
                        && shown.version >= owed
                        && self.contents[shown.version].starts_with(bytes)
                }
            })
        };
        if fits(owed) {
            Ok(())
        } else if fits(0) {
            Err(format!("is older than version {owed}, which was closed or synced"))
        } else {
            Err(format!("is no published state: {}", self.describe(bytes)))
        }
    }

    /// An author reads what it wrote, unless that was taken back or someone else has written too.
    fn check_read_back(
        &self,
        Sighting { begun, ended, bytes, .. }: &Sighting,
        is_intruded: bool,
    ) -> Result<(), String> {
        let last = self.story.versions.iter().rposition(|version| is_before(version.accepted, *begun));
        let last = last.unwrap_or(0);
        if *bytes == self.contents[last] || is_intruded || self.is_at_risk(last, *ended) {
            return Ok(());
        }
        Err(format!("by its author is not version {last}: {}", self.describe(bytes)))
    }

    /// Whether power loss may have taken back something of a version that landed at `landed`.
    fn is_at_risk(&self, version: usize, landed: Moment) -> bool {
        let versions = &self.story.versions[..=version];
        let stable = versions.iter().rposition(|version| is_before(version.synced, landed)).unwrap_or(0);
        versions.get(stable + 1).is_some_and(|first| self.risks.excuse(first.begun.time, landed.time))
    }

    /// The oldest version that a read may find if it begins at `moment`.
    fn owed(&self, moment: Moment) -> usize {
        let binds = |number: &usize| {
            let version = &self.story.versions[*number];
            is_before(version.synced, moment)
                || version
                    .flushed
                    .is_some_and(|flushed| flushed < moment && !self.is_at_risk(*number, flushed))
        };
        (0..self.contents.len()).rfind(binds).unwrap_or(0)
    }

    /// What may have been published by `moment`, or added to the end of that.
    fn shown(&self, moment: Moment, intrusion: Option<&Intrusion>) -> Vec<Shown> {
        let (versions, mut shown) = (&self.story.versions, Vec::<Shown>::new());
        for (number, version) in versions.iter().enumerate().filter(|(_, version)| version.begun < moment) {
            let replaced = versions.get(number + 1).and_then(|next| next.accepted);
            let is_recalled = intrusion.is_some_and(|intrusion| {
                !is_before(replaced, intrusion.begun) && !is_before(intrusion.ended, version.begun)
            });
            let before = shown.last().filter(|last| last.version + 1 == number);
            match before.map(|before| self.contents[before.version].len()) {
                Some(size) if version.edit.only_adds(size) => {
                    shown.push(Shown { version: number, shortest: size })
                }
                _ if is_recalled || is_before(version.offered, moment) => {
                    shown.push(Shown { version: number, shortest: self.contents[number].len() });
                }
                _ => {}
            }
        }
        shown
    }

    fn may_be_cut(&self, Shown { version, shortest }: Shown, len: usize, owed: usize) -> bool {
        let whole = self.contents[version].len();
        len == whole || (shortest..whole).contains(&len) && version > owed
    }

    /// Whether the draft can have ended with `len` bytes of a version, which `record` then followed. Later edits
    /// can only have filled holes and added to the end, and those up to `owed` must have.
    fn fits_ended(&self, shown: Shown, len: usize, record: &[u8], owed: usize, sighting: &Sighting) -> bool {
        if !self.may_be_cut(shown, len, owed) {
            return false;
        }
        let mut expected = [&self.contents[shown.version][..len], record].concat();
        let (certain, possible) =
            self.story.versions[shown.version + 1..].split_at(owed.saturating_sub(shown.version));
        for version in certain {
            if !version.edit.suits_finished(&expected) {
                return false;
            }
            version.edit.apply(&mut expected);
        }
        let is_explained = |(offset, byte): (usize, &u8)| match expected.get(offset).copied().unwrap_or(0) {
            0 if *byte != 0 => possible.iter().any(|version| version.edit.byte_at(offset) == Some(*byte)),
            stored => stored == *byte,
        };
        sighting.bytes.len() >= expected.len() && sighting.bytes.iter().enumerate().all(is_explained)
    }

    fn describe(&self, bytes: &[u8]) -> String {
        let shared = |content: &Vec<u8>| content.iter().zip(bytes).take_while(|(a, b)| a == b).count();
        let (len, version) = self.contents.iter().map(shared).zip(0..).max().unwrap_or_default();
        let zeros = bytes[len..].iter().take_while(|byte| **byte == 0).count();
        format!("it is like version {version} for {len} bytes, and {zeros} zeros follow")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        history::files::{Edit, Version},
        world::Machine,
    };
    use std::time::Duration;

    fn at(seconds: u64) -> Moment {
        Moment { time: Duration::from_secs(seconds), count: 0 }
    }

    /// The author closed "abcd", revised that to "XbcY" in two writes and closed it, added "ef", and revised again.
    fn verdict(read: &str, record: Option<&str>) -> String {
        let mut story = Story::new("draft".into(), Machine(0), at(0));
        let writes = [
            (0, "abcd", true),
            (0, "X", false),
            (3, "Y", true),
            (4, "ef", false),
            (1, "Z", false),
            (2, "W", false),
        ];
        for ((offset, bytes, is_closed), time) in writes.into_iter().zip(1..) {
            let closed = is_closed.then_some(at(time));
            let version = Version::new(Edit::Write { at: offset, bytes: bytes.into() }, at(time));
            story.versions.push(Version {
                accepted: Some(at(time)),
                offered: closed,
                flushed: closed,
                ..version
            });
        }
        story.intrusion =
            record.map(|record| Intrusion { begun: at(10), ended: Some(at(11)), record: record.into() });
        story.sightings.push(Sighting {
            begun: at(20),
            ended: at(20),
            bytes: read.into(),
            is_by_author: false,
        });
        check(&story, &Risks { absences: Vec::new(), min_replicas: 2 }).err().unwrap_or_default()
    }

    #[test]
    fn a_read_finds_a_published_state_and_perhaps_more_at_its_end() {
        for read in ["XbcY", "XbcYe", "XbcYef"] {
            assert_eq!(verdict(read, None), "");
        }
        assert!(verdict("abcd", None).contains("is older than version 3"));
        for read in ["Xbcd", "XZcYef", "XZWYef", "XbcY\0\0", "XbcYeg"] {
            assert!(verdict(read, None).contains("no published state"), "{read}");
        }
    }

    #[test]
    fn a_record_follows_a_whole_revision_and_stays() {
        assert_eq!(verdict("XZWYef12", Some("12")), "");
        assert!(verdict("XZcYef12", Some("12")).contains("no published state"));
        assert!(verdict("abcd12", Some("12")).contains("is older"));
        assert!(verdict("XZWYef", Some("12")).contains("lacks a record"));
    }
}
