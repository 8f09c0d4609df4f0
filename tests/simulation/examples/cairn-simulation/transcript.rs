//! Prints a run: what is done to the world, what the processes log, and what they say to each other.

use crate::cluster::Sim;
use bytes::Buf;
use cairn_simulation::world::whereabouts;
use cairn_wire::{chunk_api, codec, master_api};
use serde::de::DeserializeOwned;
use std::fmt::{self, Debug};
use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt::format::Writer, prelude::*};

pub fn print_logs() {
    let place: fn(&mut Writer<'_>) -> fmt::Result = |out| {
        let (time, machine) = whereabouts();
        write!(out, "{:10.6} {machine:8}", time.as_secs_f64())
    };
    let lines = tracing_subscriber::fmt::layer().with_timer(place).with_target(false).with_level(false);
    let ours = Targets::new().with_target("cairn", Level::DEBUG);
    tracing_subscriber::registry().with(lines.log_internal_errors(false).with_filter(ours)).init();
}

fn show<T: DeserializeOwned + Debug>(message: &[u8]) -> Option<String> {
    codec::decode::<T>(message).ok().map(|message| format!("{message:?}"))
}

/// Raft's messages, which go from master to master, are left out.
pub fn print_messages(sim: &mut Sim) {
    let masters = sim.masters.clone();
    let names: Vec<String> =
        sim.machines().iter().map(|machine| sim.world.name(*machine).to_owned()).collect();
    sim.world.set_tap(Box::new(move |from, to, is_call, mut frames| {
        while let Some((mut head, rest)) = frames.split_at_checked(16) {
            let (call, len, payload) =
                (head.get_u64_le(), head.get_u32_le() as usize, head.get_u32_le() as usize);
            let Some(later) = rest.get(len + payload..) else { return };
            let message = &rest[..len];
            frames = later;
            let shown = match (masters.contains(&from), masters.contains(&to), is_call) {
                (true, true, _) => None,
                (_, true, true) => show::<master_api::Request>(message),
                (true, _, false) => show::<master_api::Answer>(message),
                (_, _, true) => show::<chunk_api::Request>(message),
                (_, _, false) => show::<Result<chunk_api::Reply, chunk_api::Fault>>(message),
            };
            if let Some(shown) = shown {
                let verb = if is_call { "calls" } else { "answers" };
                tracing::debug!("{verb} {} #{call} {shown} +{payload}", names[to.0]);
            }
        }
    }));
}
