//! Checks every shard of a chunk, and works out which of its bytes can no longer be had.

use super::{
    Admin,
    harm::{Harm, ask, harm_of},
};
use cairn_wire::{
    chunk_api::{Fault, Op, Reply, ShardCall},
    ids::ChunkId,
    location::Location,
    stripe::{Manifest, Stripe},
};
use futures::future::join_all;
use std::{
    cell::{Cell, RefCell},
    collections::{BTreeSet, HashMap},
    ops::Range,
};

#[derive(Clone)]
pub struct Flaw {
    pub harm: Harm,
    /// Of the chunk. Any shard's flaw leaves all of it less safe.
    pub part: Range<u32>,
    pub holder: Option<Location>,
    pub detail: String,
}

pub struct Stripes<'a> {
    admin: &'a Admin,
    /// By their first ids, with the digest of where the shards were. The many files that may share one need not read it again.
    checked: RefCell<HashMap<ChunkId, (bytes::Bytes, Vec<Flaw>)>>,
    pub shards_read: Cell<u64>,
}

impl<'a> Stripes<'a> {
    pub fn new(admin: &'a Admin) -> Stripes<'a> {
        Stripes { admin, checked: RefCell::default(), shards_read: Cell::new(0) }
    }

    pub async fn check(&self, chunk: ChunkId, stripe: &Stripe) -> Vec<Flaw> {
        let digest = stripe.digest();
        if let Some((known, flaws)) = self.checked.borrow().get(&stripe.first)
            && (*known == digest || flaws.is_empty() && stripe.shards.iter().all(|shard| shard.location.up))
        {
            return flaws.clone();
        }
        let flaws = self.read(chunk, stripe).await;
        self.checked.borrow_mut().insert(stripe.first, (digest, flaws.clone()));
        flaws
    }

    /// The manifest, and the pages that are damaged.
    async fn read_shard(
        &self,
        chunk: ChunkId,
        id: ChunkId,
        holder: &Location,
    ) -> Result<(Manifest, BTreeSet<u32>), Fault> {
        match ask(self.admin, holder, chunk, Op::Shard { id, call: ShardCall::Verify }).await? {
            (Reply::Verified { damaged }, manifest) => {
                self.shards_read.set(self.shards_read.get() + 1);
                Ok((Manifest::decode(&manifest)?, damaged))
            }
            (other, _) => Err(other.unexpected()),
        }
    }

    async fn read(&self, chunk: ChunkId, stripe: &Stripe) -> Vec<Flaw> {
        let holders = || stripe.shards.iter().map(|shard| &shard.location).enumerate();
        let answers =
            join_all(holders().map(|(number, holder)| self.read_shard(chunk, stripe.id(number), holder)))
                .await;
        let all = 0..stripe.ends.last().copied().unwrap_or(0);
        let mut flaws = Vec::new();
        for ((number, holder), answer) in holders().zip(&answers) {
            let (harm, why) = match answer {
                Ok((_, damaged)) if damaged.is_empty() => continue,
                Ok(_) => (Harm::Damaged, "it is damaged".into()),
                Err(fault) => {
                    let harm = harm_of(self.admin, fault, holder, chunk, Some(stripe.id(number))).await;
                    let why = match fault {
                        Fault::Missing => "it is missing".into(),
                        Fault::Damaged => "it is damaged".into(),
                        other => other.to_string(),
                    };
                    (harm, why)
                }
            };
            let detail = format!("shard {} of {}: {why}", number + 1, stripe.code);
            flaws.push(Flaw { harm, part: all.clone(), holder: Some(holder.clone()), detail });
        }
        let lost = match answers.iter().flatten().next() {
            Some((manifest, _)) => {
                let lacking = answers.iter().zip(&manifest.bodies).map(|(answer, body)| match answer {
                    Ok((_, damaged)) => damaged.clone(),
                    Err(_) => body.pages().collect(),
                });
                manifest.lost(&lacking.collect::<Vec<_>>())
            }
            None => vec![all],
        };
        let detail = "too few sound shards can be reached";
        flaws.extend(lost.into_iter().map(|part| Flaw {
            harm: Harm::Lost,
            part,
            holder: None,
            detail: detail.into(),
        }));
        flaws
    }
}
