//! What the masters remember of a mount, and how another mount on its machine can tell that it has died.
//!
//! To the masters, a mount that has died is as silent as one that hangs. But only the second can still store its writes.

use crate::{codec::checksum, os::BOOT_ID, status::MountStatus, version::Level};
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use serde::{Deserialize, Serialize};
use std::fs;

/// A host's name and a mount point are cut to this length.
const NAME_CHARACTERS: usize = 256;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountRecord {
    pub host: String,
    pub point: String,
    pub pid: u32,
    pub level: Level,
    /// `None` for a mount below `Level::MOUNTS`, or one that has no `/proc` of its own.
    pub birth: Option<Birth>,
}

/// Where and when a process began. With its pid, it tells that process from any other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Birth {
    /// A checksum of the machine's id, which outlasts a restart. Many containers have none.
    pub machine: Option<u32>,
    /// A checksum of the id of this boot.
    pub boot: u32,
    /// A checksum of the namespaces in which its pid and `ticks` have their meaning.
    pub namespaces: u32,
    /// Since the boot.
    pub ticks: u64,
}

/// What `/proc` says of a process.
struct Stat {
    pid: u32,
    is_zombie: bool,
    birth_ticks: u64,
}

impl Stat {
    fn read(process: &str) -> Option<Stat> {
        let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes second, in brackets, and may hold any character.
        let (pid, _) = stat.split_once(" (")?;
        let (_, after_name) = stat.rsplit_once(") ")?;
        let fields: Vec<&str> = after_name.split(' ').collect();
        let (state, birth_ticks) = (fields.first()?, fields.get(19)?);
        Some(Stat {
            pid: pid.parse().ok()?,
            is_zombie: *state == "Z",
            birth_ticks: birth_ticks.parse().ok()?,
        })
    }
}

/// `/proc` may hide other users' processes, but a signal tells whether one exists.
fn is_unused(pid: u32) -> bool {
    let pid = i32::try_from(pid).ok().and_then(Pid::from_raw);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

impl Birth {
    pub fn own() -> Option<Birth> {
        let stat = Stat::read("self").filter(|stat| stat.pid == std::process::id())?;
        let pids = fs::read_link("/proc/self/ns/pid").ok()?.into_os_string();
        // Before Linux 5.6 there are no namespaces of time.
        let times = fs::read_link("/proc/self/ns/time").unwrap_or_default().into_os_string();
        let machine_id = fs::read("/etc/machine-id").ok().filter(|id| !id.trim_ascii().is_empty());
        Some(Birth {
            machine: machine_id.map(|id| checksum(b"machine", &id)),
            boot: checksum(b"boot", &fs::read(BOOT_ID).ok()?),
            namespaces: checksum(pids.as_encoded_bytes(), times.as_encoded_bytes()),
            ticks: stat.birth_ticks,
        })
    }
}

impl MountRecord {
    pub fn new(mount: &MountStatus, birth: Option<Birth>) -> MountRecord {
        let cut = |name: &str| name.chars().take(NAME_CHARACTERS).collect();
        let (host, point) = (cut(&mount.host), cut(&mount.point));
        MountRecord { host, point, pid: mount.pid, level: mount.version.level, birth }
    }

    pub fn boot(&self) -> Option<u32> {
        self.birth.as_ref().map(|birth| birth.boot)
    }

    /// Whether this process, which serves the mount `self`, can be sure that the other mount's is gone.
    pub fn has_outlived(&self, other: &MountRecord) -> bool {
        let (Some(ours), Some(theirs)) = (&self.birth, &other.birth) else { return false };
        if self.host != other.host {
            return false;
        }
        if theirs.boot != ours.boot {
            return ours.machine.is_some() && theirs.machine == ours.machine;
        }
        if theirs.namespaces != ours.namespaces {
            return false;
        }
        match Stat::read(&other.pid.to_string()) {
            Some(stat) => stat.is_zombie || stat.birth_ticks != theirs.ticks,
            None => is_unused(other.pid),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    fn own_record() -> MountRecord {
        let birth = Birth { machine: Some(1), ..Birth::own().unwrap() };
        let (host, point) = ("a".to_owned(), "/mnt".to_owned());
        MountRecord { host, point, pid: std::process::id(), level: Level::OWN, birth: Some(birth) }
    }

    fn with_birth(record: &MountRecord, change: impl FnOnce(&mut Birth)) -> MountRecord {
        let mut record = record.clone();
        change(record.birth.as_mut().unwrap());
        record
    }

    #[test]
    fn a_process_is_dead_only_once_it_has_exited() {
        let own = own_record();
        let mut child = Command::new("sleep").arg("600").spawn().unwrap();
        let stat = || Stat::read(&child.id().to_string()).unwrap();
        let theirs =
            MountRecord { pid: child.id(), ..with_birth(&own, |birth| birth.ticks = stat().birth_ticks) };
        assert!(!own.has_outlived(&theirs));
        assert!(own.has_outlived(&with_birth(&theirs, |birth| birth.ticks += 1)), "its pid has been reused");

        child.kill().unwrap();
        child.wait().unwrap();
        assert!(own.has_outlived(&theirs));
        assert!(!own.has_outlived(&with_birth(&theirs, |birth| birth.namespaces ^= 1)));
        assert!(!own.has_outlived(&MountRecord { birth: None, ..theirs.clone() }));
        assert!(!own.has_outlived(&MountRecord { host: "b".into(), ..theirs }));
    }

    #[test]
    fn another_boot_means_death_only_on_the_same_machine() {
        let own = own_record();
        let earlier = with_birth(&own, |birth| birth.boot ^= 1);
        assert!(own.has_outlived(&earlier));
        assert!(!own.has_outlived(&with_birth(&earlier, |birth| birth.machine = Some(2))));
        let [own, earlier] = [own, earlier].map(|record| with_birth(&record, |birth| birth.machine = None));
        assert!(!own.has_outlived(&earlier));
    }
}
