//! The state machine: the namespace, the chunk map and locks.
//!
//! It knows no socket and no clock, so every master that applies the same log has the same state.
//! A command that is refused changes nothing: each rule checks first and writes afterwards.

mod accounts;
mod attributes;
mod checks;
mod chunks;
mod clock;
pub mod command;
mod content;
mod decoded;
mod drafts;
mod fences;
mod gains;
mod hidden;
pub mod history;
mod locks;
mod moves;
mod names;
mod needs;
#[cfg(test)]
mod recount;
mod rights;
mod rotations;
pub mod rows;
mod schedules;
mod slices;
mod snapshots;
pub mod steps;
mod stripes;
mod totals;
mod trash;
mod walk;
mod whole_snapshots;

pub use checks::check_no_other_draft;
pub use fences::Quotas;
pub use gains::Shift;
pub use moves::{TINY_BYTES, TINY_RUN};
pub use needs::FEW_SLICES;
pub use rights::Rights;
pub use slices::{Placed, start_of};
pub use snapshots::nowhere;
pub use trash::item_at;

use crate::storage::kv::Kv;
use cairn_wire::{
    draft::DraftLease,
    ids::{ClientId, Era, Inode},
    master_api::{Change, Changed, Guard, RequestId},
    node::{Kind, NewNode},
    redundancy::Redundancy,
    refusal::Refusal,
    time::Time,
    version::Level,
};
use command::{Applied, Command, Outcome};
use rows::{
    FRAGMENTED, GARBAGE, HOLDS, META, MOUNTS, Meta, MountRow, NODES, Node, SERVERS, SLOTS, Server, Slot,
    Unfinished,
};

type Result<T> = std::result::Result<T, Refusal>;

pub struct State {
    pub kv: Kv,
    pub meta: Meta,
    /// When the entry that is being applied was made.
    now: Time,
    tally: slices::Tally,
    books: accounts::Books,
    decoded_nodes: decoded::DecodedNodes,
    /// Whose change is being applied, if what it takes away goes to the trash.
    deleter: Option<u64>,
}

impl State {
    pub fn new(mut kv: Kv) -> State {
        let meta: Meta = kv.get(META, &0).unwrap_or_default();
        if let Some(Unfinished::Copying(copying)) = &meta.snapshot {
            kv.keep_past(Some(copying.last_inode));
        }
        State {
            meta,
            kv,
            now: Time::default(),
            tally: slices::Tally::new(),
            books: accounts::Books::default(),
            decoded_nodes: decoded::DecodedNodes::default(),
            deleter: None,
        }
    }

    pub fn node(&self, inode: Inode) -> Result<Node> {
        if let Some(node) = self.decoded_nodes.get(inode) {
            return Ok(node);
        }
        let node = self.kv.get(NODES, &inode).ok_or(Refusal::NotFound)?;
        if node.attr.kind == Kind::Directory {
            self.decoded_nodes.keep(&node);
        }
        Ok(node)
    }

    /// Stops the master before it stores a state that would corrupt data. A row that the disk has damaged reads as
    /// missing, which can break any invariant. That is an error of its own, which `Kv::check` gives.
    #[track_caller]
    fn assert_invariant(&self, holds: bool, invariant: &str) {
        assert!(holds || self.kv.check().is_err(), "broken invariant: {invariant}");
    }

    fn put(&mut self, node: &Node) {
        self.kv.put(NODES, &node.attr.inode, node);
        self.decoded_nodes.keep(node);
        self.note_node(node.attr.inode);
    }

    fn remove_node(&mut self, inode: Inode) {
        self.kv.remove(NODES, &inode);
        self.decoded_nodes.forget(inode);
        self.note_node(inode);
        self.meta.nodes -= 1;
    }

    /// Stores a node that has changed just now.
    fn touch(&mut self, mut node: Node) -> Changed {
        node.attr.ctime = self.now;
        self.put(&node);
        Changed::of(node.attr)
    }

    fn set_time(&mut self, now: Time) {
        self.now = now;
        self.meta.clock.advance(now);
    }

    /// Opens the next era. Its number is at least the time, so that masters which were restored
    /// from an old copy do not give out the ids of chunks that exist.
    pub fn begin(&mut self, now: Time, namespace: u64, (uid, gid): (u32, u32)) {
        self.set_time(now);
        if self.meta.last_inode == 0 {
            self.meta.namespace = namespace;
            let root = NewNode { kind: Kind::Directory, mode: 0o755, uid, gid, ..NewNode::default() };
            let root = self.new_node(&root, Redundancy::UNSET);
            self.put(&root);
        }
        self.meta.era = Era((self.meta.era.0 + 1).max(now.seconds.clamp(0, 1 << 33) as u64));
    }

    pub fn apply(&mut self, now: Time, command: Command) -> Outcome {
        self.set_time(now);
        self.take_step();
        let outcome = self.carry_out(command);
        self.settle_accounts();
        self.write_tally();
        self.deleter = None;
        outcome
    }

    fn carry_out(&mut self, command: Command) -> Outcome {
        match command {
            Command::Change { id, guard, change, replicas, to_trash } => {
                if to_trash && let Some(id) = id {
                    self.deleter = Some(id.client.0.wrapping_add(id.program.into()));
                }
                return self.change_once(id, guard, change, replicas);
            }
            Command::AddChunk { inode, chunk, replicas, wanted } => {
                self.add_chunk(inode, chunk, replicas, wanted)?
            }
            Command::Seal { chunk, summary, replicas, whole, in_doubt } => {
                self.seal(chunk, &summary, replicas, whole, in_doubt)?
            }
            Command::Discard { replicas } => {
                for (server, chunk) in replicas {
                    self.discard(server, chunk);
                }
            }
            Command::Deleted { server, chunks } => {
                for chunk in chunks {
                    self.kv.remove(GARBAGE, &(server, chunk));
                }
            }
            Command::Damaged { server, chunks } => {
                for chunk in chunks {
                    self.suspect(server, chunk);
                }
            }
            Command::Repaired { chunk, whole, dropped } => self.repaired(chunk, &whole, &dropped),
            Command::Salvaged { chunk, server } => self.salvaged(chunk, server),
            Command::Encoded { chunk, shards } => self.adopt_shards(chunk, shards),
            Command::Decoded { chunk, replicas } => self.replace_shards(chunk, replicas),
            Command::Rebuilt { chunk, id, shard } => self.place_shard(chunk, id, shard),
            Command::SetExtra { chunk, extra } => {
                self.edit_chunk(chunk, |row| row.extra = if row.shards.is_some() { 0 } else { extra });
            }
            Command::Merge { inode, parts, chunk, blocks, replicas } => {
                self.merge(inode, &parts, chunk, blocks, replicas)?;
            }
            Command::Move { to, moves, replicas } => self.move_slices(to, &moves, replicas),
            Command::Reviewed { chunk, number, wanted } => self.end_review(chunk, number, wanted),
            Command::BeginSnapshot { id, inode, to, replicas } => {
                return self.begin_snapshot(id, inode, Some(to), replicas).map(Applied::from);
            }
            Command::BeginHiddenCopy { id, inode, replicas } => {
                return self.begin_snapshot(id, inode, None, replicas).map(Applied::from);
            }
            Command::ContinueSnapshot { why_not } => {
                return self.continue_snapshot(why_not).map(Applied::from);
            }
            Command::Dismantle => self.dismantle_some(),
            Command::Purge { items } => {
                for item in items {
                    self.purge(item);
                }
            }
            Command::Merged { inode } => self.kv.remove(FRAGMENTED, &inode),
            Command::Register { id, server } => {
                let role = self.kv.get(SERVERS, &id).unwrap_or_default().role;
                self.kv.put(SERVERS, &id, &Server { role, ..server });
            }
            Command::Forget { id } => {
                if self.kv.under(HOLDS, id, Default::default()).next().is_none() {
                    self.kv.remove(SERVERS, &id);
                }
            }
            Command::RaiseLevel { level } => self.raise_level(level),
            Command::CountNames => self.count_names(),
            Command::Reap { inodes } => {
                for inode in inodes {
                    self.reap(inode);
                }
            }
            Command::Expire { session } => self.expire(session),
            Command::Release { session, inode } => self.release(session, inode),
            Command::ForgetSlots { slots } => {
                for slot in &slots {
                    self.kv.remove(SLOTS, slot);
                }
            }
            Command::RecordMount { client, grant, record } => {
                self.kv.put(MOUNTS, &client, &MountRow { record, grant, renewed: self.meta.clock.now() });
            }
            Command::ForgetMounts { clients } => {
                for client in &clients {
                    self.kv.remove(MOUNTS, client);
                }
            }
        }
        Ok(Applied::default())
    }

    /// A new cluster's count of names ends with its first step.
    fn raise_level(&mut self, level: Level) {
        self.meta.level = self.meta.level.max(level);
        if self.has_level(Level::SHARING) {
            self.count_names();
        }
    }

    /// What came of a request, if it has been applied.
    pub fn earlier_outcome(&self, id: RequestId) -> Option<Result<Changed>> {
        let slot = self.kv.get(SLOTS, &(id.client, id.slot.into())).filter(|slot| slot.seq >= id.seq)?;
        Some(if slot.seq == id.seq {
            slot.outcome
        } else {
            Err(Refusal::Invalid("the request is stale".into()))
        })
    }

    fn change_once(
        &mut self,
        id: Option<RequestId>,
        guard: Guard,
        change: Change,
        replicas: Redundancy,
    ) -> Outcome {
        if let Some(outcome) = id.and_then(|id| self.earlier_outcome(id)) {
            return outcome.map(|changed| Applied { changed, affected: Vec::new() });
        }
        let affected = self.affected_by(&change);
        let client = id.map(|id| id.client);
        let outcome = self.check_guard(guard).and_then(|()| self.change(client, change, replicas));
        self.remember_outcome(id, &outcome);
        outcome.map(|changed| Applied { changed, affected })
    }

    /// The request must have none yet.
    fn remember_outcome(&mut self, id: Option<RequestId>, outcome: &Result<Changed>) {
        if let Some(id) = id
            && !matches!(outcome, Err(Refusal::Later(_)))
        {
            let slot = Slot { seq: id.seq, time: self.meta.clock.now(), outcome: outcome.clone() };
            self.kv.put(SLOTS, &(id.client, id.slot.into()), &slot);
        }
    }

    fn change(
        &mut self,
        client: Option<ClientId>,
        change: Change,
        default_replicas: Redundancy,
    ) -> Result<Changed> {
        match change {
            Change::Create { place, node } => self.create(&place, &node),
            Change::CreateUnnamed { like, node } => self.create_unnamed(like, &node),
            Change::Link { inode, place } => self.link(inode, &place),
            Change::GiveName { inode, place } => self.give_name(inode, &place),
            Change::Unlink { place } => self.remove(&place, false),
            Change::RemoveDirectory { place } => self.remove(&place, true),
            Change::Rename { from, to, mode } => self.rename(&from, &to, mode),
            Change::SetAttr { inode, change, size } => self.set_attr(inode, &change, size),
            Change::WriteInline { inode, blocks, change } => {
                self.write_inline(client, inode, &blocks, &change)
            }
            Change::Truncate { inode, size } => self.truncate(client, inode, size),
            Change::Replace { inode, with, must_cover } => self.replace(client, inode, with, must_cover),
            Change::SetXattr { inode, name, value, exists } => self.set_xattr(inode, name, value, exists),
            Change::SetReplicas { inode, replicas } => self.set_replicas(inode, replicas, default_replicas),
            Change::MakeImmutable { inode } => self.make_immutable(client, inode),
            Change::SetLostWrite { inode, lost } => self.set_lost_write(inode, lost),
            Change::Rotate { inode, to } => self.rotate(client, inode, &to),
            Change::Snapshot { inode, to } => self.snapshot_whole(inode, &to),
            Change::DeleteSnapshot { place } if self.has_level(Level::SLICES) => self.delete_snapshot(&place),
            Change::DeleteSnapshot { place } => self.delete_snapshot_whole(&place),
            Change::CreatePack { replicas } => self.create_pack(client, replicas),
            Change::ReleasePack { inode } => self.release_pack(inode),
            Change::ClaimDraft { inode, author, size, is_mappable, is_writing: _ } => {
                let lease = DraftLease {
                    holder: client.unwrap_or(author),
                    is_mappable,
                    ended_at: None,
                    filled: None,
                };
                self.claim_draft(inode, author, size, lease)
            }
            Change::EndDraft { inode, holder, keeps_mapping } => self.end_draft(inode, holder, keeps_mapping),
            Change::Publish { inode, pieces, right, change } => {
                self.publish(client, inode, (&pieces, right), &change, default_replicas)
            }
            Change::SetSchedule { directory, schedule } => self.set_schedule(client, directory, schedule),
            Change::Backup(change) => self.change_for_backup(client, change),
            Change::Trash { asker, action } => self.change_trash(client, &asker, &action),
            Change::SetKeep { inode, seconds } => self.set_keep(inode, seconds),
            Change::SetQuota { inode, quota } => self.set_quota(inode, quota),
            Change::Grant(grant) => self.add_grant(grant),
            Change::Revoke { name } => self.revoke(&name),
            Change::OpenSession { session } => self.open_session(session),
            Change::Lock { inode, lock } => self.lock(inode, lock),
            Change::SetRole { server, role } => {
                let row = self.kv.get(SERVERS, &server).ok_or(Refusal::NotFound)?;
                self.kv.put(SERVERS, &server, &Server { role, ..row });
                Ok(Changed::default())
            }
        }
    }
}
