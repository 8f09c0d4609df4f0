//! The little that is known without a leader: which masters answer, and what to do about the others.

use super::Admin;
use cairn_wire::status::{MasterStatus, Status};
use futures::future::join_all;
use std::time::Duration;
use tokio::time::timeout;

/// As long as a leader waits before it calls a master down.
const IDENTIFY_TIME: Duration = Duration::from_secs(1);

/// A status with nothing but the masters at `addresses`, and problems. `error` is why there is no other.
pub async fn status(admin: &Admin, addresses: &[String], error: &anyhow::Error) -> Status {
    let mut masters = join_all(addresses.iter().map(|address| ask(admin, address))).await;
    // As a leader lists them, whichever list they were taken from.
    masters.sort_by(|a, b| a.address.cmp(&b.address));
    let problems = advice(&masters).into_iter().chain([format!("{error:#}")]).collect();
    Status { masters, problems, ..Status::default() }
}

async fn ask(admin: &Admin, address: &str) -> MasterStatus {
    let down = MasterStatus { address: address.into(), voter: true, ..MasterStatus::default() };
    let Ok(Ok(found)) = timeout(IDENTIFY_TIME, admin.identify(address)).await else { return down };
    MasterStatus { up: true, pid: found.pid, version: Some(found.version), room: Some(found.room), ..down }
}

/// If none answers, the fault may as well be the caller's, and the error says more.
fn advice(masters: &[MasterStatus]) -> Option<String> {
    let missing: Vec<&str> =
        masters.iter().filter(|master| !master.up).map(|master| master.address.as_str()).collect();
    let (all, needed) = (masters.len(), masters.len() / 2 + 1);
    let running = all - missing.len();
    if running == 0 {
        return None;
    }
    if running >= needed {
        return Some(format!(
            "no leader answers, although enough masters run ({running} of {all}). An election takes seconds; if \
             this lasts, read the masters' logs, and check that they can reach each other. If masters have been \
             removed, check that this is the present cluster file"
        ));
    }
    Some(format!(
        "a leader needs {needed} of the {all} masters; start {} with cairn up, or with the cairn master command. \
         Only if too many are gone for good, rebuild them with cairn recover-master",
        missing.join(" and ")
    ))
}
