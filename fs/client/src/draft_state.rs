//! What a client records of a draft. `draft` has its life.

use crate::revision::Revision;
use cairn_wire::ids::ClientId;

#[derive(Default)]
pub struct Draft {
    /// As its handles see it.
    pub size: u64,
    /// The stream's when it began. It is lost if the file's handles are broken.
    pub epoch: u64,
    pub lease: Lease,
    /// Set once others may write to the file. It is then kept only for stores through its mappings.
    pub ended_at: Option<u64>,
    /// Whether its last handle has gone. Whoever has the file's turn next finishes it.
    pub is_released: bool,
    /// Set from its first revision on. Nothing of it is streamed then, so that no half revision shows.
    pub revision: Option<Revision>,
    /// How often it has been streamed on after a hole since it was empty.
    pub skips: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Lease {
    #[default]
    Unclaimed,
    Held {
        is_mappable: bool,
    },
    /// The draft was begun or held by this client of an earlier process.
    Inherited(ClientId),
}

impl Draft {
    pub fn is_open(&self) -> bool {
        self.ended_at.is_none()
    }

    pub fn is_changed(&self) -> bool {
        self.revision.as_ref().is_some_and(Revision::is_changed)
    }
}
