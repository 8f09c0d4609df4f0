//! What monitoring asks: the servers, their status, and alarms.

use tonic::Status;

use super::context::Context;
use super::term::State;
use super::{Node, member_id};
use crate::proto::etcd::*;
use crate::store::Result;

/// The release of etcd whose behaviour lockd follows. Clients choose features by it.
const ETCD_VERSION: &str = "3.4.23";
/// What a store with no keys counts as. Clients divide by the size, and take 0 for a fault.
const EMPTY_BYTES: usize = 4096;
/// From etcd's `AlarmAction` and `AlarmType`.
const LIST_ALARMS: i32 = 0;
const NO_SPACE: i32 = 1;

impl Context {
    pub async fn members(self, node: &Node) -> Result<MemberListResponse> {
        let member = |url: &String| Member {
            id: member_id(url),
            name: url.rsplit('/').next().unwrap_or(url).to_owned(),
            peer_urls: vec![url.clone()],
            client_urls: vec![url.clone()],
        };
        let list = self.execute(|state| {
            let standbys = state.standbys.iter().filter(|&url| *url != node.url);
            Ok(MemberListResponse {
                header: None,
                members: [&node.url].into_iter().chain(standbys).map(member).collect(),
            })
        });
        list.await
    }

    pub async fn status(self, node: &Node) -> Result<StatusResponse> {
        let status = self.execute(|State { store, .. }| {
            Ok(StatusResponse {
                header: None,
                version: ETCD_VERSION.to_owned(),
                db_size: (EMPTY_BYTES + store.size() + store.history.kept_bytes()) as i64,
                db_size_in_use: (EMPTY_BYTES + store.size()) as i64,
                leader: node.member,
                raft_term: self.term.header.raft_term,
                raft_index: store.history.revision as u64,
                raft_applied_index: store.history.revision as u64,
            })
        });
        status.await
    }

    pub async fn alarms(self, node: &Node, request: AlarmRequest) -> Result<AlarmResponse> {
        if request.action != LIST_ALARMS {
            let why = "lockd raises and clears its alarm by itself; delete keys, or raise --quota-mb";
            return Err(Status::failed_precondition(why));
        }
        let alarms = self.execute(|State { store, .. }| {
            let alarm = store.is_full().then_some(AlarmMember { member_id: node.member, alarm: NO_SPACE });
            Ok(AlarmResponse { header: None, alarms: Vec::from_iter(alarm) })
        });
        alarms.await
    }
}
