//! What must hold of a file before its content may change.

use super::{Result, rows::Node};
use cairn_wire::{ids::ClientId, refusal::Refusal};

/// The leader seals first, so this refuses only a change that raced with a rename.
pub(super) fn check_no_open_chunk(node: &Node) -> Result<()> {
    if node.open.is_some() { Err(Refusal::Later("the file is being written".into())) } else { Ok(()) }
}

/// A shell never hears that a write was lost, so the step that takes its file for finished must fail.
pub(super) fn check_nothing_lost(node: &Node) -> Result<()> {
    if node.attr.lost_write { Err(Refusal::LostWrite) } else { Ok(()) }
}

/// The leader ends the draft first, so this refuses only a change that raced with a claim.
pub fn check_no_other_draft(node: &Node, writer: Option<ClientId>) -> Result<()> {
    match node.draft {
        Some(lease) if lease.excludes(writer) => {
            Err(Refusal::Later("the file is another mount's draft".into()))
        }
        _ => Ok(()),
    }
}
