//! Groups with numbered views, and barriers.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::{Client, Error, Result, Session, Watch};
use crate::layout::{self, KeyRange};
use crate::proto::etcd::*;
use crate::proto::lockd::ArriveRequest;

/// Who is in a group. All who see a view with one number see the same members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct View {
    /// 0 before anyone has joined, and one more with each change.
    pub number: u64,
    /// Each member's name, and the value that it joined with.
    pub members: BTreeMap<String, Bytes>,
}

/// Every view of a group from one on, in order.
pub struct Views {
    client: Client,
    group: String,
    watch: Watch,
    /// The revisions of the views that are known and not yet returned.
    revisions: VecDeque<i64>,
}

fn range(KeyRange { key, end }: KeyRange, revision: i64) -> RequestOp {
    RequestOp {
        range: Some(RangeRequest { key, range_end: end, revision, ..Default::default() }),
        ..Default::default()
    }
}

fn view_key(group: &str) -> KeyRange {
    KeyRange::single([layout::VIEW, group].concat())
}

fn member_key(group: &str, member: &str) -> Bytes {
    format!("{}{group}/{member}", layout::MEMBERS).into()
}

impl Session {
    /// Joins `group` under a name that no other member has, until the session ends or leaves.
    pub async fn join(&self, group: &str, member: &str, value: impl Into<Bytes>) -> Result<()> {
        if member.is_empty() || member.contains('/') {
            return Err(Error::Invalid(format!(
                "a member's name cannot be empty or have a slash: {member:?}"
            )));
        }
        let key = member_key(group, member);
        let put =
            PutRequest { key: key.clone(), value: value.into(), lease: self.id(), ..Default::default() };
        let absent = Compare { key, target: target::VERSION, version: Some(0), ..Default::default() };
        match self.when(absent, RequestOp { put: Some(put), ..Default::default() }).await? {
            true => Ok(()),
            false => Err(Error::Exists(format!("{group} already has a member {member}"))),
        }
    }

    /// Leaves a group, if this session is in it under that name.
    pub async fn leave(&self, group: &str, member: &str) -> Result<()> {
        let key = member_key(group, member);
        let delete = DeleteRangeRequest { key: key.clone(), ..Default::default() };
        let ours = Compare { key, target: target::LEASE, lease: Some(self.id()), ..Default::default() };
        self.when(ours, RequestOp { delete: Some(delete), ..Default::default() }).await.map(drop)
    }

    async fn when(&self, condition: Compare, then: RequestOp) -> Result<bool> {
        let txn = TxnRequest { compare: vec![condition], success: vec![then], failure: Vec::new() };
        Ok(self.client().call(txn).await?.succeeded)
    }

    /// Waits until `parties` sessions have arrived. One that ends first no longer counts. It can be used again.
    pub async fn barrier(&self, name: &str, parties: u64) -> Result<()> {
        let client = self.client();
        let arrival = client.call(ArriveRequest { name: name.to_owned(), lease: self.id(), parties }).await?;
        if arrival.open {
            return Ok(());
        }
        let waiting = RangeRequest { key: arrival.key.clone(), ..Default::default() };
        let gone = || async { Ok((client.call(waiting.clone()).await?.count == 0).then_some(())) };
        client.until(KeyRange::single(arrival.key), gone).await?;
        // The end of the lease removes the key too.
        let lease = client.call(LeaseTimeToLiveRequest { id: self.id(), keys: false }).await?;
        if lease.ttl < 0 { Err(Error::SessionEnded) } else { Ok(()) }
    }
}

impl Client {
    /// A group's present view.
    pub async fn view(&self, group: &str) -> Result<View> {
        Ok(self.view_at(group, 0).await?.0)
    }

    /// A group's present view and all later ones.
    pub async fn views(&self, group: &str) -> Result<Views> {
        let (_, revision) = self.view_at(group, 0).await?;
        let watch = self.watch_range(view_key(group), revision + 1).await?;
        Ok(Views { client: self.clone(), group: group.to_owned(), watch, revisions: [revision].into() })
    }

    /// Also returns the present revision.
    async fn view_at(&self, group: &str, revision: i64) -> Result<(View, i64)> {
        let prefix = member_key(group, "");
        let success =
            vec![range(view_key(group), revision), range(KeyRange::prefix(prefix.clone()), revision)];
        let reply = self.call(TxnRequest { success, ..Default::default() }).await?;
        let mut ranges = reply.responses.into_iter().map(|response| response.range.unwrap_or_default().kvs);
        let number = ranges.next().unwrap_or_default().first().map_or(0, |kv| kv.version.unsigned_abs());
        let member = |kv: KeyValue| (String::from_utf8_lossy(&kv.key[prefix.len()..]).into_owned(), kv.value);
        let members = ranges.flatten().map(member).filter(|(name, _)| !name.contains('/')).collect();
        Ok((View { number, members }, reply.header.unwrap_or_default().revision))
    }
}

impl Views {
    /// The next view. Dropping the future loses none. It fails with [`Error::Compacted`] if it is too far behind.
    pub async fn next(&mut self) -> Result<View> {
        loop {
            if let Some(&revision) = self.revisions.front() {
                let (view, _) = self.client.view_at(&self.group, revision).await?;
                self.revisions.pop_front();
                return Ok(view);
            }
            let events = self.watch.next().await?;
            self.revisions.extend(events.into_iter().filter_map(|event| Some(event.kv?.mod_revision)));
        }
    }
}
