//! What every call on a tablet has, whether it reads or writes.

use cairn_tabled_client::access::User;
use cairn_tabled_client::proto::Table;
use tonic::Status;

use super::tablet::{Phase, Tablet};
use super::tenure::Tenure;
use crate::store::item::{Item, Span};
use crate::store::layers::Layers;
use crate::store::memtable::Memtable;

/// One call on one tablet.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub tenure: &'a Tenure,
    pub table: &'a Table,
    pub tablet: &'a Tablet,
    pub user: &'a User,
}

/// Why a call ended with no effect.
#[derive(Debug)]
pub enum Stop {
    Moved,
    /// The call may be taken in a moment.
    Busy(&'static str),
    Refused(Status),
    Unreadable(std::io::Error),
}

impl From<Status> for Stop {
    fn from(status: Status) -> Stop {
        Stop::Refused(status)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Stop {
        Stop::Unreadable(error)
    }
}

pub struct Snapshot {
    pub layers: Layers,
    pub families: Vec<(Vec<Span>, Vec<Item>)>,
}

impl Call<'_> {
    /// The tablet's layers as they are at one moment, and the memtable's items for each list of spans. With
    /// `versions`, those need only tell the newest so many of the present.
    pub fn snapshot(
        &self,
        versions: Option<usize>,
        spans: impl FnOnce(&Memtable) -> Vec<Vec<Span>>,
    ) -> Result<Snapshot, Stop> {
        let state = self.tablet.state.read();
        if state.phase != Phase::Serving {
            return Err(Stop::Moved);
        }
        let with_items = |spans: Vec<Span>| {
            let items = match versions {
                Some(versions) => {
                    spans.iter().flat_map(|span| state.memtable.newest(span, versions)).collect()
                }
                None => spans.iter().flat_map(|span| state.memtable.items(span)).collect(),
            };
            (spans, items)
        };
        Ok(Snapshot {
            layers: state.layers.clone(),
            families: spans(&state.memtable).into_iter().map(with_items).collect(),
        })
    }
}
