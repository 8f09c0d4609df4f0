//! When a file that has lost its last name may be freed.
//!
//! Usually that is once nobody has claimed it for a while. When space is short, it is as soon as every
//! live client has listed its open files without it. Times are the leader's ticks.

use cairn_wire::ids::{ClientId, Inode};
use std::collections::BTreeMap;

/// Long enough for a mount to find a new leader, and short enough to free space within a minute.
const SILENT_TICKS: u64 = 40;
/// A pack may hold a draft's revisions, which a mount that was cut off can still publish when it is back.
const PACK_TICKS: u64 = 1200;
/// A week, after which a quiet mount is forgotten.
const MOST_PACK_TICKS: u64 = 7 * 24 * 7200;
/// A client may open a file on what it was told under a lease, so a list says nothing until that has ended.
const LEASE_TICKS: u64 = 3;

struct Orphan {
    /// When it was first seen, or last claimed.
    claimed: u64,
    /// At this time it was open, or still had a name.
    needed: u64,
    is_pack: bool,
    /// Whether it is being freed.
    is_doomed: bool,
}

struct Client {
    heard: u64,
    /// Its last list was made after this time.
    listed: u64,
}

pub struct Orphans {
    files: BTreeMap<Inode, Orphan>,
    clients: BTreeMap<ClientId, Client>,
    /// Until then, a client of an earlier leader may yet turn up.
    all_known_at: u64,
    /// When the last look at all the files began. One that it did not see had a name then.
    looked: u64,
    /// When a mount was last known to be quiet. Any pack that nobody claims may be that mount's.
    packs_kept: u64,
    /// Every pack counts as claimed at this time.
    packs_claimed: u64,
}

impl Orphans {
    pub fn new(is_first_era: bool) -> Orphans {
        let all_known_at = if is_first_era { 0 } else { SILENT_TICKS };
        Orphans {
            files: BTreeMap::new(),
            clients: BTreeMap::new(),
            all_known_at,
            looked: 0,
            packs_kept: 0,
            packs_claimed: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn hear(&mut self, client: ClientId, now: u64) {
        self.clients.entry(client).or_insert(Client { heard: now, listed: 0 }).heard = now;
    }

    /// 0 for a client that is not known.
    pub fn last_heard(&self, client: ClientId) -> u64 {
        self.clients.get(&client).map_or(0, |client| client.heard)
    }

    /// Takes a client's list of its open files, which it made after the time `listed`.
    pub fn take_list(&mut self, client: ClientId, open: &[Inode], listed: u64, now: u64) {
        self.clients.insert(client, Client { heard: now, listed });
        for inode in open {
            if let Some(orphan) = self.files.get_mut(inode) {
                (orphan.claimed, orphan.needed) = (now, orphan.needed.max(listed));
            }
        }
    }

    /// Keeps a file for a client that may be about to open it. Says whether it is still there to keep.
    pub fn claim(&mut self, inode: Inode, now: u64) -> bool {
        let Some(orphan) = self.files.get_mut(&inode) else { return true };
        orphan.claimed = now;
        !orphan.is_doomed
    }

    /// Starts the time of every pack afresh. A shortage of space still frees them.
    pub fn keep_packs(&mut self, now: u64) {
        self.packs_kept = now;
    }

    /// Keeps every pack, even from a shortage of space.
    pub fn claim_packs(&mut self, now: u64) {
        self.packs_claimed = now;
    }

    /// If the file loses its name again, its time starts afresh.
    pub fn forget(&mut self, inode: Inode) {
        self.files.remove(&inode);
    }

    /// The time after which every live client has made a list. Forgets the clients that are gone.
    pub fn all_listed(&mut self, now: u64) -> u64 {
        self.clients.retain(|_, client| now < client.heard + SILENT_TICKS);
        if now < self.all_known_at {
            return 0;
        }
        self.clients.values().map(|client| client.listed).min().unwrap_or(now)
    }

    /// Every file without a name has been judged, in a look that began at this time.
    pub fn finish_look(&mut self, began: u64) {
        self.looked = began;
    }

    /// Dooms a file if its time has come, and otherwise returns when it was last known to be needed.
    /// `all_listed` is given when space is short.
    pub fn judge(
        &mut self,
        inode: Inode,
        is_pack: impl FnOnce() -> bool,
        all_listed: Option<u64>,
        now: u64,
    ) -> Option<u64> {
        let orphan = self.files.entry(inode).or_insert_with(|| Orphan {
            claimed: now,
            needed: self.looked,
            is_pack: is_pack(),
            is_doomed: false,
        });
        let kept_until = if orphan.is_pack {
            orphan.claimed = orphan.claimed.max(self.packs_claimed);
            orphan.needed = orphan.needed.max(self.packs_claimed);
            (orphan.claimed.max(self.packs_kept) + PACK_TICKS).min(orphan.claimed + MOST_PACK_TICKS)
        } else {
            orphan.claimed + SILENT_TICKS
        };
        orphan.is_doomed =
            now >= kept_until || all_listed.is_some_and(|listed| listed >= orphan.claimed + LEASE_TICKS);
        (!orphan.is_doomed).then_some(orphan.needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: Inode = Inode(7);
    const CLIENTS: [ClientId; 2] = [ClientId(1), ClientId(2)];

    fn is_freed_early(orphans: &mut Orphans, now: u64) -> bool {
        let all_listed = orphans.all_listed(now);
        orphans.judge(FILE, || false, Some(all_listed), now).is_none()
    }

    #[test]
    fn a_file_goes_early_only_once_every_live_client_has_left_it_out() {
        let mut orphans = Orphans::new(true);
        CLIENTS.into_iter().for_each(|client| orphans.hear(client, 0));
        assert!(!is_freed_early(&mut orphans, 1));
        orphans.take_list(CLIENTS[0], &[], 5, 6);
        assert!(!is_freed_early(&mut orphans, 6), "the second has not spoken");
        orphans.take_list(CLIENTS[1], &[], 1, 7);
        assert!(!is_freed_early(&mut orphans, 7), "its list is older than the deletion");
        orphans.take_list(CLIENTS[1], &[FILE], 7, 8);
        assert!(!is_freed_early(&mut orphans, 8), "it has the file open");
        CLIENTS.into_iter().for_each(|client| orphans.take_list(client, &[], 11, 12));
        assert!(orphans.judge(FILE, || false, None, 12).is_some(), "there is no hurry");
        assert!(is_freed_early(&mut orphans, 12));
        assert!(!orphans.claim(FILE, 12));
    }

    #[test]
    fn a_pack_outlasts_a_quiet_mount_unless_space_is_short() {
        let (mut orphans, pack, late) = (Orphans::new(true), Inode(8), 100 * PACK_TICKS);
        assert!(orphans.judge(pack, || true, None, 0).is_some());
        assert!(orphans.judge(FILE, || false, None, 0).is_some());
        orphans.keep_packs(late);
        assert!(orphans.judge(FILE, || false, None, late).is_none());
        assert!(orphans.judge(pack, || true, None, late + PACK_TICKS - 1).is_some());
        assert!(orphans.judge(pack, || true, Some(late), late).is_none());
        assert!(orphans.judge(pack, || true, None, late + PACK_TICKS).is_none());
        orphans.keep_packs(MOST_PACK_TICKS);
        assert!(orphans.judge(pack, || true, None, MOST_PACK_TICKS).is_none());
    }

    #[test]
    fn a_file_that_is_seen_late_does_not_count_as_needed_until_then() {
        let mut orphans = Orphans::new(true);
        orphans.finish_look(4);
        assert_eq!(orphans.judge(FILE, || false, None, 6), Some(4));
    }

    #[test]
    fn a_new_leader_waits_for_the_clients_that_it_does_not_know() {
        let mut orphans = Orphans::new(false);
        assert!(!is_freed_early(&mut orphans, 0));
        assert!(!is_freed_early(&mut orphans, SILENT_TICKS - 1));
        assert!(is_freed_early(&mut orphans, SILENT_TICKS));
    }
}
