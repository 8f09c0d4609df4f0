//! A gardener, who takes snapshots of a tree while changing it. The tree's files have so many slices that a
//! snapshot of it takes several steps.

use super::Actor;
use crate::history::{
    Moment,
    files::{Edit, Tree, TreeState, noise},
};
use cairn_client::{Client, File, Kind, Result};
use cairn_wire::{ids::Inode, master_api::Change, node::Place};
use tokio::time::sleep;

pub const GARDEN: &str = "garden";
/// A snapshot comes to this directory's names only after the slices of the files beside it.
const FAR_BED: &str = "z";
const PLANTS: usize = 5;
/// Each is a slice, and the holes between them keep them from being merged.
const ISLANDS: usize = 130;
const SPACING: usize = 8;

/// What the gardener has in hand. It is dropped at the first failure, after which the tree is not known.
pub struct Beds {
    inode: Inode,
    tree: Tree,
    /// The files' paths, and their drafts.
    plants: Vec<(String, File)>,
}

/// Every file below a directory, by its path from there.
pub async fn walk(client: &Client, top: &str) -> Result<Vec<(String, Inode)>> {
    let (mut files, mut directories) = (Vec::new(), vec![String::new()]);
    while let Some(directory) = directories.pop() {
        for entry in client.list(format!("{top}/{directory}")).await? {
            let path = format!("{directory}{}", String::from_utf8_lossy(&entry.name));
            match entry.kind {
                Kind::Directory => directories.push(path + "/"),
                _ => files.push((path, entry.inode)),
            }
        }
    }
    Ok(files)
}

async fn read_tree(client: &Client, top: &str) -> Result<Tree> {
    let mut tree = Tree::new();
    for (path, inode) in walk(client, top).await? {
        tree.insert(path, client.nodes().open(inode).read(0, usize::MAX).await?.to_vec());
    }
    Ok(tree)
}

impl Actor {
    /// Makes one change, after which the tree is to be `tree`.
    async fn step(&self, tree: &Tree, change: impl Future<Output = Result<()>>) -> Result<()> {
        let state = TreeState { tree: tree.clone(), begun: self.now(), ended: None };
        self.stage.history.lock().garden.states.push(state);
        change.await?;
        let ended = Some(self.now());
        let states = &mut self.stage.history.lock().garden.states;
        tracing::info!("has taken step {} in the garden", states.len() - 1);
        states.last_mut().expect("it was begun").ended = ended;
        Ok(())
    }

    fn new_path(&mut self) -> String {
        let name = self.now().count;
        if self.dice.one_in(3) { format!("{FAR_BED}/{name}") } else { name.to_string() }
    }

    async fn plant(&mut self, beds: &mut Beds) -> Result<()> {
        let path = self.new_path();
        let whole_path = format!("{GARDEN}/{path}");
        beds.tree.insert(path.clone(), Vec::new());
        self.step(&beds.tree, async { self.client.create(&whole_path).await.map(drop) }).await?;
        let file = self.client.open(&whole_path).await?;
        file.join_draft(false).await?;
        beds.plants.push((path, file));
        self.revise(beds, beds.plants.len() - 1).await
    }

    /// Writes all the islands of a file that is empty, and otherwise a few.
    async fn revise(&mut self, Beds { tree, plants, .. }: &mut Beds, plant: usize) -> Result<()> {
        let (path, file) = &plants[plant];
        let mut islands = vec![0, self.dice.below(ISLANDS), ISLANDS - 1];
        if tree[path].is_empty() {
            tree.insert(path.clone(), vec![0; ISLANDS * SPACING]);
            self.step(tree, file.truncate((ISLANDS * SPACING) as u64)).await?;
            islands = (0..ISLANDS).collect();
        }
        let writes: Vec<_> =
            islands.iter().map(|island| (island * SPACING, noise(&mut self.dice, 2))).collect();
        let apply = |tree: &mut Tree, writes: &[(usize, Vec<u8>)]| {
            for (at, bytes) in writes.iter().cloned() {
                Edit::Write { at, bytes }.apply(tree.get_mut(path).expect("it was planted"));
            }
        };
        let (mut partial, mut accepted) = (tree.clone(), 0);
        apply(tree, &writes);
        let revise = async {
            for (at, bytes) in &writes {
                file.write_from(Some(*at as u64), bytes).await?;
                accepted += 1;
            }
            file.sync().await
        };
        let revised = self.step(tree, revise).await;
        if accepted < writes.len() {
            // The writes before the one that was refused are published when the file is closed.
            apply(&mut partial, &writes[..accepted]);
            let state = TreeState { tree: partial, begun: self.now(), ended: None };
            self.stage.history.lock().garden.states.push(state);
        }
        revised
    }

    async fn change_tree(&mut self, beds: &mut Beds) -> Result<()> {
        let plant = self.dice.below(beds.plants.len());
        let old = beds.plants[plant].0.clone();
        match self.dice.below(8) {
            0..3 => self.revise(beds, plant).await,
            3 => {
                beds.tree.insert(old, Vec::new());
                self.step(&beds.tree, beds.plants[plant].1.truncate(0)).await
            }
            4 => {
                beds.tree.remove(&old);
                beds.plants.swap_remove(plant);
                self.step(&beds.tree, self.client.remove_file(format!("{GARDEN}/{old}"))).await?;
                self.plant(beds).await
            }
            _ => {
                let (new, content) = (self.new_path(), beds.tree.remove(&old).expect("it was planted"));
                beds.tree.insert(new.clone(), content);
                let rename = self.client.rename(format!("{GARDEN}/{old}"), format!("{GARDEN}/{new}"));
                beds.plants[plant].0 = new;
                self.step(&beds.tree, rename).await
            }
        }
    }

    async fn lay_out_garden(&mut self) -> Result<Beds> {
        self.client.create_dir(GARDEN).await?;
        self.client.create_dir(format!("{GARDEN}/{FAR_BED}")).await?;
        let inode = self.client.stat(GARDEN).await?.inode;
        let mut beds = Beds { inode, tree: Tree::new(), plants: Vec::new() };
        self.step(&beds.tree, async { Ok(()) }).await?;
        for _ in 0..PLANTS {
            self.plant(&mut beds).await?;
        }
        Ok(beds)
    }

    /// Only the first client to come here gets the garden.
    pub(super) async fn tend_garden(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.stage.history.lock().garden.is_taken, true) {
            self.beds = Some(self.lay_out_garden().await?);
        }
        let Some(mut beds) = self.beds.take() else { return Ok(()) };
        let (begun, delay) = (self.now(), self.dice.millis(1..20));
        let name = format!("{GARDEN}.{}", begun.count);
        let change = Change::Snapshot { inode: beds.inode, to: Place::new(Inode::ROOT, &name) };
        let (stage, host, nodes) = (self.stage.clone(), self.host.clone(), self.client.nodes());
        let snapshot = async {
            sleep(delay).await;
            let begun = stage.history.lock().moment(host.elapsed());
            nodes.change(change).await?;
            Result::Ok((begun, stage.history.lock().moment(host.elapsed())))
        };
        let changes = async {
            for _ in 0..self.dice.within(2..7) {
                self.change_tree(&mut beds).await?;
            }
            Ok(())
        };
        let (taken, changed) = tokio::join!(biased; snapshot, changes);
        self.beds = changed.is_ok().then_some(beds);
        let (begun, ended) = taken?;
        self.stage.history.lock().garden.snapshots.push((name, begun, ended));
        let doomed = {
            let snapshots = &mut self.stage.history.lock().garden.snapshots;
            (snapshots.len() > 1).then(|| snapshots.remove(self.dice.below(2)))
        };
        match doomed {
            Some(doomed) => self.read_and_delete(doomed).await.and(changed),
            None => changed,
        }
    }

    async fn read_and_delete(&self, (name, begun, ended): (String, Moment, Moment)) -> Result<()> {
        let tree = read_tree(&self.client, &name).await?;
        self.stage.history.lock().garden.sightings.push(TreeState { tree, begun, ended: Some(ended) });
        self.client
            .nodes()
            .change(Change::DeleteSnapshot { place: Place::new(Inode::ROOT, name) })
            .await
            .map(drop)
    }
}
