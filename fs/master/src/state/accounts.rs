//! Each node's account: the directories that name it, and the totals of all that is in it.
//!
//! The rules of the namespace only note what they touch. The accounts are brought up to date once, at the end of
//! each command, from the rows as they then are. A cluster that had files before `Level::SHARING` counts their
//! names in steps, and until then follows only those that it has passed.

use super::{
    State,
    names::is_directory,
    rows::{ACCOUNTS, Above, Account, BORROWED, CHUNKS, Counting, Gate, INLINE, NAMES, Node, Slice},
    totals::Totals,
};
use bytes::Bytes;
use cairn_wire::{ids::Inode, node::Place};
use std::collections::{BTreeMap, BTreeSet};

/// The names in one step of the count, which then takes a few milliseconds.
const STEP_NAMES: usize = 256;
/// Every change alters all the accounts above it, so up to this many are kept decoded.
const MOST_DECODED: usize = 256;
/// Below more closed directories than this, a file that has lost its name is for root alone.
const MOST_REMEMBERED: usize = 32;

#[derive(Default)]
pub struct Books {
    /// They stand in for their rows. `None` is one that has been removed.
    decoded: BTreeMap<Inode, Option<Account>>,
    /// The rest is what the present command has done.
    nodes: BTreeSet<Inode>,
    slices: Vec<(Inode, SliceChange)>,
    /// A directory, a node, and whether the one has gained a name for the other or lost one.
    names: Vec<(Inode, Inode, bool)>,
}

pub enum SliceChange {
    Added(Slice),
    Removed(Slice),
    /// Its chunk has been sealed, so it is now known what it takes.
    Measured(Slice),
}

impl State {
    fn keeps_accounts(&self) -> bool {
        self.meta.sharing.counting != Counting::NotBegun
    }

    pub fn has_counted_all(&self) -> bool {
        self.meta.sharing.counting == Counting::Done
    }

    pub(super) fn note_node(&mut self, inode: Inode) {
        if self.keeps_accounts() {
            self.books.nodes.insert(inode);
        }
    }

    pub(super) fn note_slice(&mut self, inode: Inode, change: SliceChange) {
        if self.keeps_accounts() {
            self.books.slices.push((inode, change));
        }
    }

    pub(super) fn note_name(&mut self, place: &Place, inode: Inode, is_gained: bool) {
        let is_followed = match &self.meta.sharing.counting {
            Counting::NotBegun => false,
            Counting::Before(next) => place < next,
            Counting::Done => true,
        };
        if is_followed {
            self.books.names.push((place.parent, inode, is_gained));
        }
    }

    /// Takes the next step of the count, or the first.
    pub(super) fn count_names(&mut self) {
        let from = match &self.meta.sharing.counting {
            Counting::NotBegun => (Inode(0), Bytes::new()),
            Counting::Before(next) => (next.parent, next.name.clone()),
            Counting::Done => return,
        };
        let mut names: Vec<_> = self.kv.all(NAMES, from).take(STEP_NAMES + 1).collect();
        self.meta.sharing.counting = match names.split_off(names.len().min(STEP_NAMES)).pop() {
            Some(((parent, name), _)) => Counting::Before(Place { parent, name }),
            None => Counting::Done,
        };
        self.note_node(Inode::ROOT);
        for ((parent, _), (inode, _)) in names {
            if self.kv.get(BORROWED, &(inode, parent)).is_none() {
                self.books.names.push((parent, inode, true));
            }
        }
    }

    pub fn account(&self, inode: Inode) -> Option<Account> {
        match self.books.decoded.get(&inode) {
            Some(decoded) => decoded.clone(),
            None => self.kv.get(ACCOUNTS, &inode),
        }
    }

    fn decoded(&mut self, inode: Inode) -> &mut Option<Account> {
        self.books.decoded.entry(inode).or_insert_with(|| self.kv.get(ACCOUNTS, &inode))
    }

    /// Makes it if need be. `None` if there is no such node.
    pub(super) fn account_to_change(&mut self, inode: Inode) -> Option<&mut Account> {
        if self.decoded(inode).is_none() {
            let node = self.node(inode).ok()?;
            self.open_account(&node);
        }
        self.decoded(inode).as_mut()
    }

    /// Call it before a checkpoint.
    pub fn store_accounts(&mut self) {
        for (inode, account) in std::mem::take(&mut self.books.decoded) {
            match account {
                Some(account) => self.kv.put(ACCOUNTS, &inode, &account),
                None => self.kv.remove(ACCOUNTS, &inode),
            }
        }
    }

    /// Call it once the command's new chunks have their rows, and before those that it has emptied lose theirs.
    pub(super) fn settle_accounts(&mut self) {
        let mut nodes = std::mem::take(&mut self.books.nodes);
        for (inode, change) in std::mem::take(&mut self.books.slices) {
            let (more, less) = match change {
                SliceChange::Added(slice) => (self.stored_size(slice), 0),
                SliceChange::Removed(slice) => (0, self.stored_size(slice)),
                SliceChange::Measured(slice) => (self.stored_size(slice), slice.len.into()),
            };
            if let Some(account) = self.decoded(inode) {
                account.slice_bytes = account.slice_bytes.wrapping_add(more).wrapping_sub(less);
            }
            nodes.insert(inode);
        }
        for inode in nodes {
            match self.node(inode) {
                Ok(node) if self.decoded(inode).is_some() => self.reweigh(&node),
                Ok(node) => self.open_account(&node),
                Err(_) => self.close_account(inode),
            }
        }
        for (parent, inode, is_gained) in std::mem::take(&mut self.books.names) {
            if is_gained { self.count_name(parent, inode) } else { self.uncount_name(parent, inode) }
        }
        if self.books.decoded.len() > MOST_DECODED {
            self.store_accounts();
        }
    }

    /// Its share of what one replica of its chunk takes. While that is not known, it counts at full size.
    pub fn stored_size(&self, slice: Slice) -> u64 {
        match self.kv.get(CHUNKS, &slice.chunk) {
            Some(row) if row.stored > 0 && !row.is_open() => {
                u64::from(slice.len) * u64::from(row.stored) / u64::from(row.len)
            }
            _ => slice.len.into(),
        }
    }

    fn open_account(&mut self, node: &Node) {
        let mut account = Account::default();
        if is_directory(node) {
            account.totals = node.totals(0);
        } else if node.stored_len() > node.inline_len() {
            account.slice_bytes =
                self.slices(node.attr.inode, 0).map(|(_, slice)| self.stored_size(slice)).sum();
        }
        self.books.decoded.insert(node.attr.inode, Some(account));
        self.reweigh(node);
    }

    fn reweigh(&mut self, node: &Node) {
        let inode = node.attr.inode;
        let Some(mut account) = self.decoded(inode).take() else { return };
        if is_directory(node) {
            account.gate = Some((node.attr.uid, node.attr.gid, node.attr.mode));
        } else {
            let inline = if node.stored_len() > 0 { node.inline.map(|inline| inline.id) } else { None };
            if inline != account.inline.map(|(id, _)| id) {
                let len = |id| self.kv.get(INLINE, &id).map_or(0, |blocks| blocks.len() as u64);
                account.inline = inline.map(|id| (id, len(id)));
            }
            let totals = node.totals(account.slice_bytes + account.inline.map_or(0, |(_, len)| len));
            if totals != account.totals {
                let mut difference = totals;
                difference.add(&account.totals, -1);
                for (parent, names) in &account.parents {
                    self.add_upwards(*parent, &difference, (*names).into());
                }
                account.totals = totals;
            }
        }
        self.books.decoded.insert(inode, Some(account));
    }

    /// A file in a snapshot that is being dismantled may go before all its names have.
    fn close_account(&mut self, inode: Inode) {
        let Some(account) = self.decoded(inode).take() else { return };
        for (parent, names) in account.parents {
            self.add_upwards(parent, &account.totals, -i64::from(names));
        }
        if account.is_fence {
            self.remove_quota(inode);
        }
    }

    fn add_upwards(&mut self, directory: Inode, totals: &Totals, times: i64) {
        let mut next = Some(directory);
        while let Some(account) = next.and_then(|directory| self.decoded(directory).as_mut()) {
            account.totals.add(totals, times);
            next = account.parents.first().map(|(parent, _)| *parent);
        }
    }

    fn count_name(&mut self, parent: Inode, inode: Inode) {
        if self.account_to_change(parent).is_none() {
            return;
        }
        let Some(account) = self.account_to_change(inode) else { return };
        match account.parents.iter_mut().find(|(known, _)| *known == parent) {
            Some((_, names)) => *names += 1,
            None => account.parents.push((parent, 1)),
        }
        assert!(account.gate.is_none() || account.parents == [(parent, 1)], "a directory has one name");
        account.last_line.clear();
        let totals = account.totals;
        self.add_upwards(parent, &totals, 1);
    }

    fn uncount_name(&mut self, parent: Inode, inode: Inode) {
        let Some(account) = self.decoded(inode) else { return };
        let Some((_, names)) = account.parents.iter_mut().find(|(known, _)| *known == parent) else { return };
        *names -= 1;
        account.parents.retain(|(_, names)| *names > 0);
        let (totals, is_nameless) = (account.totals, account.parents.is_empty());
        self.add_upwards(parent, &totals, -1);
        if is_nameless && self.meta.sharing.has_fences() {
            self.remember_line(inode, self.line_from(parent));
        }
    }

    /// Says where a node that has no name belongs.
    pub(super) fn remember_line(&mut self, inode: Inode, mut line: Vec<Above>) {
        line.retain(|above| above.is_fence || !above.gate.lets_everyone_through());
        if line.len() > MOST_REMEMBERED {
            line.retain(|above| above.is_fence);
            line.insert(0, Above { gate: Gate::shut(), is_fence: false });
        }
        if self.keeps_accounts()
            && let Some(account) = self.account_to_change(inode)
        {
            account.last_line = line;
        }
    }

    /// A directory and those above it. Of those above one that has been deleted, only some are known.
    pub fn line_from(&self, directory: Inode) -> Vec<Above> {
        let (mut line, mut inode) = (Vec::new(), directory);
        while let Some(Account { gate: Some((uid, gid, mode)), is_fence, parents, last_line, .. }) =
            self.account(inode)
        {
            line.push(Above { gate: Gate { inode, uid, gid, mode }, is_fence });
            let Some((parent, _)) = parents.first() else {
                line.extend(last_line);
                break;
            };
            inode = *parent;
        }
        line
    }

    /// The fences on all of a node's lines.
    pub fn fences_above(&self, inode: Inode) -> BTreeSet<Inode> {
        let all = self.lines_above(inode).flat_map(|(line, _)| line);
        all.filter(|above| above.is_fence).map(|above| above.gate.inode).collect()
    }

    /// The same as one line, without the gates between them.
    pub(super) fn line_of_fences(&self, inode: Inode) -> Vec<Above> {
        let open = |inode| Above { gate: Gate { inode, uid: 0, gid: 0, mode: 0o111 }, is_fence: true };
        self.fences_above(inode).into_iter().map(open).collect()
    }

    /// The line from each directory that names a node, with the number of names there. A node without a name has
    /// the line that it had last.
    pub fn lines_above(&self, inode: Inode) -> impl Iterator<Item = (Vec<Above>, u32)> {
        let Account { parents, last_line, .. } = self.account(inode).unwrap_or_default();
        let last = parents.is_empty().then_some((last_line, 1));
        parents.into_iter().map(|(parent, names)| (self.line_from(parent), names)).chain(last)
    }
}
