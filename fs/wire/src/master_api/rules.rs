//! What each change touches, and what the leader must see to before it logs one.
//!
//! It is all in one exhaustive match, so a new change does not compile until it has its rules.

use super::Change;
use crate::{
    backup::BackupChange,
    draft::{Demand, Piece, Right},
    ids::Inode,
    node::{LockMode, Place, RenameMode},
    redundancy::Redundancy,
    trash::{Action, ItemId},
    version::Level,
};

/// The default is a change that touches nothing and needs nothing.
#[derive(Default)]
pub struct Rules<'a> {
    /// The level that a cluster must be at before it is logged.
    pub level: Level,
    /// The names that it may take away, each with the place that its node moves to, if any.
    pub names_left: Vec<(&'a Place, Option<&'a Place>)>,
    /// The directories in which it may add a name or take one away.
    pub entries_altered: Directories,
    /// The nodes that it alters, besides those at `names_left`. A directory that merely gains or loses
    /// a name is not one of them: its entries have a lease of their own, and its times may be a second old.
    pub nodes_altered: Vec<Inode>,
    /// What it does with the trash, which may alter more nodes.
    pub trash_action: Option<&'a Action>,
    /// Whether a mount asks for it through an `ioctl`, so that its kernel does not see what changes.
    pub is_by_ioctl: bool,
    /// The file whose draft is in its way if that is another client's, and what that client must do.
    pub draft_demand: Option<(Inode, Demand)>,
    pub sealing: Sealing<'a>,
    pub slices: SliceWork<'a>,
    /// Whether the trash gets the slices that it removes.
    pub trashes_slices: bool,
    pub growth: Growth,
    /// Whether a large step may use the masters' reserves. Deleting may, and so may writes that have been accepted.
    pub may_use_reserve: bool,
    /// The file that it fills or names, which a grant's holder may not do past a quota's ceiling.
    pub fills: Option<Inode>,
    /// Whether it may bring a file that is open under another quota, or change what that file's bytes cost there.
    pub may_requota: bool,
}

pub enum Directories {
    These(Vec<Inode>),
    Any,
}

impl Default for Directories {
    fn default() -> Directories {
        Directories::These(Vec::new())
    }
}

impl Directories {
    fn of(place: &Place) -> Directories {
        Directories::These(vec![place.parent])
    }

    pub fn include(&self, directory: Inode) -> bool {
        match self {
            Directories::These(these) => these.contains(&directory),
            Directories::Any => true,
        }
    }
}

/// The files that must have no open chunk.
#[derive(Default)]
pub enum Sealing<'a> {
    #[default]
    Nothing,
    Files(Vec<Inode>),
    /// The file, if it is shorter than `end`.
    IfExtended {
        inode: Inode,
        end: u64,
    },
    /// The file, unless the change will be refused because `to` is taken.
    IfFree {
        inode: Inode,
        to: &'a Place,
    },
    /// The same, for all the files below `top`.
    TreeIfFree {
        top: Inode,
        to: &'a Place,
    },
    /// The file at `from`, if `to` is taken. Sealing is what syncs a file before it takes another's name.
    IfReplacing {
        from: &'a Place,
        to: &'a Place,
    },
    Named([&'a Place; 2]),
}

/// The slices that a change adds, removes or looks at, all in one step.
#[derive(Default)]
pub enum SliceWork<'a> {
    #[default]
    None,
    /// All those of each of these files, so many times.
    Files(Vec<(Inode, usize)>),
    /// One for each piece, and those that a revision removes.
    Pieces { inode: Inode, pieces: &'a [Piece], right: Right },
    /// All those of an item in the trash.
    Item(ItemId),
    /// All those of a snapshot, though from `Level::SLICES` on they go in steps.
    Tree,
}

/// What a change can add to the state.
#[derive(Default)]
pub enum Growth {
    #[default]
    None,
    /// A little, which programs need in order to clear up. It may come out of the reserve.
    Slight,
    Lasting,
}

fn level_for(replicas: Redundancy, without_code: Level) -> Level {
    if replicas.code().is_some() { Level::CODING } else { without_code }
}

impl Change {
    pub fn rules(&self) -> Rules<'_> {
        let none = Rules::default();
        let altering = |inode: Inode| Rules { nodes_altered: vec![inode], ..Rules::default() };
        match *self {
            Change::Create { ref place, .. } => {
                Rules { entries_altered: Directories::of(place), growth: Growth::Lasting, ..none }
            }
            Change::CreateUnnamed { .. } => Rules { growth: Growth::Lasting, ..none },
            Change::Link { inode, ref place } => Rules {
                entries_altered: Directories::of(place),
                growth: Growth::Lasting,
                may_requota: true,
                ..altering(inode)
            },
            Change::GiveName { inode, ref place } => Rules {
                entries_altered: Directories::of(place),
                sealing: Sealing::IfFree { inode, to: place },
                growth: Growth::Lasting,
                fills: Some(inode),
                may_requota: true,
                ..altering(inode)
            },
            Change::Unlink { ref place } | Change::RemoveDirectory { ref place } => {
                Rules { names_left: vec![(place, None)], entries_altered: Directories::of(place), ..none }
            }
            Change::Rename { ref from, ref to, mode } => {
                let (other_moves_to, sealing) = match mode {
                    RenameMode::NoReplace => (None, Sealing::Nothing),
                    RenameMode::Replace => (None, Sealing::IfReplacing { from, to }),
                    RenameMode::Exchange => (Some(from), Sealing::Named([from, to])),
                };
                Rules {
                    names_left: vec![(from, Some(to)), (to, other_moves_to)],
                    entries_altered: Directories::These(vec![from.parent, to.parent]),
                    sealing,
                    growth: Growth::Slight,
                    may_requota: true,
                    ..none
                }
            }
            Change::SetAttr { inode, .. }
            | Change::SetLostWrite { inode, .. }
            | Change::SetXattr { inode, value: None, .. } => altering(inode),
            Change::SetXattr { inode, value: Some(_), .. } => {
                Rules { growth: Growth::Lasting, ..altering(inode) }
            }
            Change::WriteInline { inode, .. } => Rules {
                draft_demand: Some((inode, Demand::End)),
                growth: Growth::Lasting,
                fills: Some(inode),
                ..altering(inode)
            },
            Change::Truncate { inode, size } => Rules {
                draft_demand: Some((inode, Demand::End)),
                sealing: Sealing::Files(vec![inode]),
                slices: if size == 0 { SliceWork::Files(vec![(inode, 1)]) } else { SliceWork::None },
                trashes_slices: size == 0,
                may_use_reserve: true,
                ..altering(inode)
            },
            Change::Replace { inode, with, .. } => Rules {
                nodes_altered: vec![inode, with],
                draft_demand: Some((inode, Demand::End)),
                sealing: Sealing::Files(vec![inode, with]),
                slices: SliceWork::Files(vec![(inode, 1), (with, 2)]),
                trashes_slices: true,
                fills: Some(inode),
                ..none
            },
            Change::SetReplicas { inode, replicas } => Rules {
                level: level_for(replicas, Level::FIRST),
                slices: SliceWork::Files(vec![(inode, 1)]),
                growth: Growth::Slight,
                may_requota: true,
                ..altering(inode)
            },
            Change::MakeImmutable { inode } => Rules {
                draft_demand: Some((inode, Demand::Surrender)),
                sealing: Sealing::Files(vec![inode]),
                ..altering(inode)
            },
            Change::Rotate { inode, ref to } => Rules {
                entries_altered: Directories::of(to),
                is_by_ioctl: true,
                draft_demand: Some((inode, Demand::Surrender)),
                sealing: Sealing::IfFree { inode, to },
                slices: SliceWork::Files(vec![(inode, 2)]),
                growth: Growth::Lasting,
                fills: Some(inode),
                ..altering(inode)
            },
            Change::Snapshot { inode, ref to } => Rules {
                entries_altered: Directories::of(to),
                sealing: Sealing::TreeIfFree { top: inode, to },
                slices: SliceWork::Tree,
                growth: Growth::Lasting,
                ..none
            },
            Change::DeleteSnapshot { ref place } => Rules {
                names_left: vec![(place, None)],
                entries_altered: Directories::of(place),
                is_by_ioctl: true,
                slices: SliceWork::Tree,
                may_use_reserve: true,
                ..none
            },
            Change::SetSchedule { schedule: Some(_), .. } => Rules { growth: Growth::Lasting, ..none },
            Change::SetSchedule { schedule: None, .. } | Change::SetRole { .. } => none,
            Change::Lock { lock, .. } if lock.mode == LockMode::Unlocked => none,
            Change::Lock { .. } | Change::OpenSession { .. } => Rules { growth: Growth::Slight, ..none },
            Change::CreatePack { replicas } => {
                Rules { level: level_for(replicas, Level::SLICES), growth: Growth::Slight, ..none }
            }
            Change::ReleasePack { inode } => {
                Rules { level: Level::SLICES, sealing: Sealing::Files(vec![inode]), ..none }
            }
            Change::ClaimDraft { inode, size, is_writing, .. } => Rules {
                level: Level::SLICES,
                draft_demand: match (is_writing, size) {
                    (true, _) => Some((inode, Demand::End)),
                    (false, Some(_)) => Some((inode, Demand::CatchUp)),
                    (false, None) => None,
                },
                // Only a seal shows who has written to a file, and how much.
                sealing: Sealing::Files(vec![inode]),
                growth: Growth::Slight,
                ..altering(inode)
            },
            Change::EndDraft { inode, keeps_mapping, .. } => Rules {
                level: Level::SLICES,
                sealing: if keeps_mapping { Sealing::Files(vec![inode]) } else { Sealing::Nothing },
                ..altering(inode)
            },
            Change::Publish { inode, ref pieces, right, .. } => {
                let end = pieces.last().map_or(0, Piece::end);
                let (draft_demand, sealing) = match right {
                    Right::Vacancy => (Some((inode, Demand::End)), Sealing::IfExtended { inode, end }),
                    Right::Revision { .. } => (None, Sealing::Files(vec![inode])),
                    Right::Mapping => (None, Sealing::Nothing),
                };
                Rules {
                    level: Level::SLICES,
                    draft_demand,
                    sealing,
                    slices: SliceWork::Pieces { inode, pieces, right },
                    // Its writes have been accepted.
                    growth: Growth::Slight,
                    may_use_reserve: true,
                    fills: Some(inode),
                    ..altering(inode)
                }
            }
            Change::Backup(ref change) => Rules { level: Level::RECOVERY, ..rules_of_backup(change) },
            Change::Trash { ref action, .. } => Rules {
                level: Level::RECOVERY,
                trash_action: Some(action),
                is_by_ioctl: true,
                may_requota: true,
                ..rules_of_trash(action)
            },
            Change::SetKeep { inode, .. } => {
                Rules { level: Level::RECOVERY, growth: Growth::Slight, ..altering(inode) }
            }
            Change::SetQuota { .. } | Change::Grant(_) => {
                Rules { level: Level::SHARING, growth: Growth::Slight, ..none }
            }
            Change::Revoke { .. } => Rules { level: Level::SHARING, ..none },
        }
    }

    /// The change as a cluster at this level logs it. A client gives a pack its cluster file's default, which may be a
    /// code that the cluster does not have yet. A code that a user sets is refused instead.
    pub fn at_level(mut self, level: Level) -> Change {
        if let Change::CreatePack { replicas } = &mut self {
            *replicas = replicas.at_level(level);
        }
        self
    }

    /// The names that it may take away.
    pub fn places_left(&self) -> Vec<&Place> {
        self.rules().names_left.into_iter().map(|(place, _)| place).collect()
    }

    pub fn entries_altered(&self) -> Directories {
        self.rules().entries_altered
    }

    pub fn nodes_altered(&self) -> Vec<Inode> {
        self.rules().nodes_altered
    }
}

fn rules_of_backup(change: &BackupChange) -> Rules<'_> {
    let none = Rules::default();
    match *change {
        BackupChange::HideCopy { .. } | BackupChange::HideScratch => {
            Rules { growth: Growth::Lasting, ..none }
        }
        BackupChange::WriteInlineLike { inode, .. } => {
            Rules { nodes_altered: vec![inode], growth: Growth::Lasting, ..none }
        }
        BackupChange::DateSnapshot { .. } | BackupChange::Record(_) => {
            Rules { growth: Growth::Slight, ..none }
        }
        BackupChange::LetGo { .. } => none,
    }
}

/// Restoring grows the state only slightly, since an item takes more room than the name that it gets.
fn rules_of_trash(action: &Action) -> Rules<'_> {
    let none = Rules::default();
    match *action {
        // It names the directories by paths, which are followed only when it is applied.
        Action::Restore(_) => Rules { entries_altered: Directories::Any, growth: Growth::Slight, ..none },
        Action::Refill { id, inode } => Rules {
            nodes_altered: vec![inode],
            draft_demand: Some((inode, Demand::End)),
            sealing: Sealing::Files(vec![inode]),
            slices: SliceWork::Item(id),
            growth: Growth::Slight,
            ..none
        },
        Action::Discard(_) => none,
    }
}
