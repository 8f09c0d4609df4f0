//! Checks the accounts against a count from the names and slices, through random commands and an upgrade.

use super::{
    State,
    command::{Command, Move, NewChunk},
    names::is_directory,
    rows::{ACCOUNTS, CHUNKS, INLINE, NAMES, NODES, OPEN, ORPHANS, Slice, TRASH},
    totals::Totals,
};
use crate::storage::{database::Database, kv::Kv};
use bytes::Bytes;
use cairn_wire::{
    block::{self, Origin},
    chunk_api::{Summary, Tail},
    draft::{Piece, Right},
    ids::{ChunkId, ClientId, Inode, ServerId},
    master_api::{Change, RequestId},
    node::{AttrChange, INLINE_CHUNK, Kind, NewNode, Place, RenameMode},
    os::OsDisk,
    redundancy::Redundancy,
    time::Time,
    trash::{Action, Asker, Restoring},
    version::Level,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

const REPLICAS: Redundancy = Redundancy::of_copies(3);

struct Game {
    state: State,
    dice: StdRng,
    steps: u64,
}

fn recount(state: &State, inode: Inode) -> Totals {
    let node = state.node(inode).unwrap();
    if is_directory(&node) {
        let mut totals = node.totals(0);
        for (_, (below, _)) in state.kv.under(NAMES, inode, Bytes::new()) {
            totals.add(&recount(state, below), 1);
        }
        assert_eq!(state.account(inode).unwrap().totals, totals, "directory {inode}");
        return totals;
    }
    let inline = node.inline.map_or(0, |inline| state.kv.get(INLINE, &inline.id).unwrap().len() as u64);
    node.totals(inline + state.slices(inode, 0).map(|(_, slice)| state.stored_size(slice)).sum::<u64>())
}

impl Game {
    fn any_of(&mut self, kind: Kind) -> Inode {
        let tries = (0..20).map(|_| Inode(self.dice.random_range(1..=self.state.meta.last_inode)));
        let mut found = tries.flat_map(|inode| self.state.node(inode)).filter(|node| node.attr.kind == kind);
        found.next().map_or(Inode::ROOT, |node| node.attr.inode)
    }

    fn new_place(&mut self) -> Place {
        Place::new(self.any_of(Kind::Directory), self.dice.random_range(0..30).to_string())
    }

    fn taken_place(&mut self) -> Place {
        let (parent, from) = (self.any_of(Kind::Directory), self.dice.random_range(0..30).to_string());
        let next = self.state.kv.all(NAMES, (parent, from.into())).next();
        next.map_or(Place::new(Inode::ROOT, "none"), |((parent, name), _)| Place { parent, name })
    }

    fn change(&mut self) -> Change {
        let (inode, len) = (self.any_of(Kind::File), self.dice.random_range(1..900));
        let new = |kind| NewNode { kind, mode: 0o755, ..NewNode::default() };
        match self.dice.random_range(0..24) {
            0..6 => Change::Create { place: self.new_place(), node: new(Kind::File) },
            6..8 => Change::Create { place: self.new_place(), node: new(Kind::Directory) },
            8 => Change::Link { inode, place: self.new_place() },
            9 => Change::Unlink { place: self.taken_place() },
            10 => Change::RemoveDirectory { place: self.taken_place() },
            11 => {
                Change::Rename { from: self.taken_place(), to: self.new_place(), mode: RenameMode::Replace }
            }
            12 => Change::Rename {
                from: self.taken_place(),
                to: self.taken_place(),
                mode: RenameMode::Exchange,
            },
            13 => {
                let blocks =
                    block::encode_placed(INLINE_CHUNK, Origin::default(), &vec![1; len as usize]).into();
                Change::WriteInline { inode, blocks, change: AttrChange::default() }
            }
            14 => Change::Truncate { inode, size: *[0, len].choose(&mut self.dice).unwrap() },
            15 => Change::Replace { inode, with: self.any_of(Kind::File), must_cover: false },
            16 => {
                let setting = ["unset", "1", "2", "4", "4+2", "3+1"][self.dice.random_range(0..6)];
                Change::SetReplicas { inode, replicas: setting.parse().unwrap_or_default() }
            }
            17 => Change::Rotate { inode, to: self.new_place() },
            18 => Change::DeleteSnapshot { place: self.taken_place() },
            19 => Change::CreatePack { replicas: REPLICAS },
            20 => {
                let (id, _) = self.state.kv.all(TRASH, Default::default()).next().unzip();
                let to = self.steps.to_string().into();
                let action = Action::Restore(vec![Restoring {
                    id: id.unwrap_or_default(),
                    to,
                    rewinds_parent: false,
                }]);
                Change::Trash {
                    asker: Asker { top: Inode::ROOT, uid: 0, groups: Vec::new(), fence: None },
                    action,
                }
            }
            _ => {
                let pack = self.state.kv.all(ORPHANS, Inode(0)).map(|(inode, ())| inode).last();
                let source =
                    *[pack.unwrap_or(inode), self.any_of(Kind::File)].choose(&mut self.dice).unwrap();
                let at = self.state.node(inode).map_or(0, |node| node.attr.size);
                let pieces = [Piece { at, len, from: Some((source, 7)) }].into();
                Change::Publish { inode, pieces, right: Right::Vacancy, change: AttrChange::default() }
            }
        }
    }

    fn command(&mut self) -> Command {
        let (chunk, replicas) = (ChunkId(self.steps), vec![ServerId(1)]);
        let orphans: Vec<Inode> = self.state.kv.all(ORPHANS, Inode(0)).map(|(inode, ())| inode).collect();
        match self.dice.random_range(0..40) {
            0..4 => Command::AddChunk { inode: self.any_of(Kind::File), chunk, replicas, wanted: REPLICAS },
            4 => Command::AddChunk {
                inode: orphans.last().copied().unwrap_or_default(),
                chunk,
                replicas,
                wanted: REPLICAS,
            },
            5..10 => {
                let (chunk, ()) = self.state.kv.all(OPEN, ChunkId(0)).next().unwrap_or_default();
                let tail = Tail { len: 5000, time: Time::default() };
                let summary = Summary { tail, stored: self.dice.random_range(1..5000), ..Summary::default() };
                Command::Seal { chunk, summary, replicas, whole: true, in_doubt: false }
            }
            10 if self.state.meta.nodes < 1000 => {
                let (inode, to) = (self.any_of(Kind::Directory), self.new_place());
                Command::BeginSnapshot { id: None, inode, to, replicas: REPLICAS }
            }
            10 | 11 => Command::ContinueSnapshot { why_not: None },
            12 => Command::Dismantle,
            13 => Command::Reap { inodes: orphans.into_iter().take(2).collect() },
            14 => Command::Purge {
                items: self.state.kv.all(TRASH, Default::default()).take(1).map(|(id, _)| id).collect(),
            },
            15 => {
                let inode = self.any_of(Kind::File);
                let is_sealed =
                    |slice: &Slice| self.state.kv.get(CHUNKS, &slice.chunk).is_some_and(|row| !row.is_open());
                let slices = self.state.slices(inode, 0).filter(|(_, slice)| is_sealed(slice)).take(3);
                let moves = slices.zip(0..).map(|((end, from), place)| Move {
                    inode,
                    end,
                    from,
                    offset: place * 5000,
                });
                let to = NewChunk { chunk, len: 15_000, blocks: 1, replicas, stored: 999 };
                Command::Move { to, moves: moves.collect(), replicas: REPLICAS }
            }
            _ => {
                let id = Some(RequestId { client: ClientId(1), slot: 0, seq: self.steps, program: 0 });
                Command::Change {
                    id,
                    guard: None,
                    change: self.change(),
                    replicas: REPLICAS,
                    to_trash: self.dice.random(),
                }
            }
        }
    }

    fn apply(&mut self, command: Command) {
        drop(self.state.apply(Time::default(), command));
    }

    fn play(&mut self, steps: u64) {
        for _ in 0..steps {
            self.steps += 1;
            let command = self.command();
            self.apply(command);
        }
    }
}

#[test]
fn the_accounts_are_what_a_count_finds_even_if_names_change_while_they_are_first_counted() {
    for seed in 0..6 {
        println!("seed {seed}");
        let directory = tempfile::tempdir().unwrap();
        let database = Database::create(&*OsDisk::shared(directory.path()).unwrap(), 1 << 20).unwrap();
        let mut state = State::new(Kv::new(database.rows().unwrap()));
        state.begin(Time::default(), 1, (0, 0));
        let mut game = Game { state, dice: StdRng::seed_from_u64(seed), steps: 0 };
        game.apply(Command::RaiseLevel { level: Level::CACHING });
        game.play(3000);
        game.apply(Command::RaiseLevel { level: Level::SHARING });
        assert!(!game.state.has_counted_all());
        while !game.state.has_counted_all() {
            game.play(300);
            game.apply(Command::CountNames);
        }
        for _ in 0..10 {
            let totals = recount(&game.state, Inode::ROOT);
            assert!(totals.files > 100 && totals.stored.total(REPLICAS) > 0);
            game.play(200);
        }
        game.state.store_accounts();
        let kv = &game.state.kv;
        assert!(kv.all(ACCOUNTS, Inode(0)).all(|(inode, _)| kv.get(NODES, &inode).is_some()));
    }
}
