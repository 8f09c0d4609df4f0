//! Answering a backup's questions, and letting go of the hidden trees of clients that are gone.

use super::{Leader, PAGE_ROWS, Result, ticks};
use crate::state::{
    State,
    rows::{DATED_ERAS, HIDDEN, NODES, SCHEDULES},
};
use cairn_wire::{
    backup::{
        BackupChange, BackupQuestion, BackupReply, BackupStatus, Outline, SMALL_FILES, ScheduleByPath,
        SnapshotEntry,
    },
    ids::{Era, Inode},
    master_api::Change,
    refusal::Refusal,
    status::Status,
};
use std::{collections::BTreeMap, time::Duration};

/// A backup outlasts a short break in the network, and the space that a killed one holds is soon free.
const HIDDEN_TICKS: u64 = ticks(Duration::from_secs(30));
/// The nodes that one question looks through for snapshots, which takes a few milliseconds.
const SEARCHED_ROWS: usize = 8 * PAGE_ROWS;

/// For each hidden tree, the tick at which its holder was last heard, or at which this leader first saw it.
pub type Holders = BTreeMap<Inode, u64>;

pub(super) fn answer(state: &State, question: BackupQuestion) -> Result<BackupReply> {
    Ok(match question {
        BackupQuestion::Outline { inode } => BackupReply::Outline(outline(state, inode)?),
        BackupQuestion::Walk { tree, cursor } => {
            let (steps, next) = state.walk_hidden(tree, cursor)?;
            BackupReply::Walk { steps, next }
        }
        BackupQuestion::Small { inodes } => {
            if inodes.len() > SMALL_FILES {
                return Err(Refusal::Invalid(format!("at most {SMALL_FILES} files can be asked for")).into());
            }
            let mut blocks = Vec::new();
            for inode in inodes {
                blocks.push(state.small_blocks(inode)?);
            }
            BackupReply::Small(blocks)
        }
        BackupQuestion::Snapshots { under, from } => snapshots(state, under, from),
    })
}

fn outline(state: &State, inode: Inode) -> Result<Outline> {
    state.node(inode)?;
    let mut schedules = Vec::new();
    for (directory, schedule) in state.kv.all(SCHEDULES, Inode(0)) {
        schedules.push(ScheduleByPath {
            source: state.path(schedule.source),
            directory: state.path(directory),
            every_seconds: schedule.every_seconds,
            keep: schedule.keep,
        });
    }
    let dated_eras = state.kv.all(DATED_ERAS, 0).map(|(era, time)| (Era(era), time)).collect();
    Ok(Outline { namespace: state.meta.namespace, path: state.path(inode), schedules, dated_eras })
}

/// Earlier releases kept no list of their snapshots, so this looks at every node.
fn snapshots(state: &State, under: Inode, from: Inode) -> BackupReply {
    let mut found = Vec::new();
    for (searched, (inode, node)) in state.kv.all(NODES, from).enumerate() {
        if searched == SEARCHED_ROWS || found.len() == PAGE_ROWS {
            return BackupReply::Snapshots { found, next: Some(inode) };
        }
        if state.is_snapshot_under(&node, under) {
            found.push(SnapshotEntry {
                path: state.path(inode),
                inode,
                taken: state.time_of_snapshot(&node),
            });
        }
    }
    BackupReply::Snapshots { found, next: None }
}

impl Leader {
    pub(super) fn report_backups(&self, state: &State, status: &mut Status) {
        for record in state.backups() {
            let age_seconds = self.master.host.now().since(record.taken).as_secs();
            status.backups.push(BackupStatus {
                source: record.source,
                destination: record.destination,
                age_seconds,
            });
        }
    }

    pub(super) async fn expire_hidden(&self, holders: &mut Holders) -> Result<usize> {
        let trees: Vec<_> = self.state().await.kv.all(HIDDEN, Inode(0)).collect();
        let (before, now, mut expired) = (std::mem::take(holders), self.tick(), 0);
        for (tree, holder) in trees {
            let heard = self.orphans.lock().last_heard(holder).max(*before.get(&tree).unwrap_or(&now));
            holders.insert(tree, heard);
            if now >= heard + HIDDEN_TICKS {
                self.change(None, None, Change::Backup(BackupChange::LetGo { tree }), Vec::new()).await?;
                expired += 1;
            }
        }
        Ok(expired)
    }
}
