//! The metadata table: a row for each table, tablet and server. It changes only by edits, which are its journal's records.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use cairn_journal::Replay;
use cairn_tabled_client::proto::{Edit, Member, Result, Settings, Table, Tablet};
use prost::Message;
use tonic::Status;

/// Version 1 lacks some fields, which a release that knows only that version would drop.
const FORMAT: u64 = 2;
/// So many orders are remembered, so that one which is sent again takes effect once.
const ORDERS: usize = 1024;

/// A tablet's table and first row.
pub type Key = (u64, Bytes);

pub fn key(tablet: &Tablet) -> Key {
    (tablet.table, tablet.start.clone())
}

#[derive(Default)]
pub struct Catalog {
    version: u64,
    /// The last number given to a table or an assignment.
    pub last_id: u64,
    pub orders: VecDeque<i64>,
    pub settings: Settings,
    pub tables: BTreeMap<String, Table>,
    pub tablets: BTreeMap<Key, Tablet>,
    pub servers: BTreeMap<u64, String>,
}

impl Catalog {
    pub fn table(&self, name: &str) -> Result<&Table> {
        self.tables.get(name).ok_or_else(|| Status::not_found(format!("there is no table {name:?}")))
    }

    pub fn tablets_of(&self, table: u64) -> impl Iterator<Item = &Tablet> {
        self.tablets.range((table, Bytes::new())..(table + 1, Bytes::new())).map(|(_, tablet)| tablet)
    }

    /// Applies the edit, and returns its record.
    pub fn edit(&mut self, edit: Edit) -> Bytes {
        let edit = Edit {
            format: FORMAT,
            version: self.version + 1,
            last_id: self.last_id.max(edit.last_id),
            ..edit
        };
        let record = edit.encode_to_vec().into();
        self.take(edit);
        record
    }

    fn take(&mut self, edit: Edit) {
        (self.version, self.last_id) = (edit.version, edit.last_id);
        if let Some(settings) = edit.settings {
            self.settings = settings;
        }
        self.orders.extend(edit.orders);
        self.orders.drain(..self.orders.len().saturating_sub(ORDERS));
        edit.dropped.iter().for_each(|table| drop(self.tables.remove(&table.name)));
        edit.removed.iter().for_each(|tablet| drop(self.tablets.remove(&key(tablet))));
        edit.left.iter().for_each(|server| drop(self.servers.remove(&server.id)));
        self.tables.extend(edit.tables.into_iter().map(|table| (table.name.clone(), table)));
        self.tablets.extend(edit.tablets.into_iter().map(|tablet| (key(&tablet), tablet)));
        self.servers.extend(edit.joined.into_iter().map(|server| (server.id, server.url)));
    }

    /// One record that makes all of it from nothing.
    pub fn checkpoint(&self) -> Bytes {
        let whole = Edit {
            format: FORMAT,
            version: self.version,
            last_id: self.last_id,
            orders: self.orders.iter().copied().collect(),
            settings: Some(self.settings.clone()),
            tables: self.tables.values().cloned().collect(),
            tablets: self.tablets.values().cloned().collect(),
            joined: self.servers.iter().map(|(id, url)| Member { id: *id, url: url.clone() }).collect(),
            ..Edit::default()
        };
        whole.encode_to_vec().into()
    }
}

impl Replay for Catalog {
    fn reset(&mut self) {
        *self = Catalog::default();
    }

    fn apply(&mut self, record: &[u8]) -> std::result::Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let edit = Edit::decode(record)?;
        if !(1..=FORMAT).contains(&edit.format) {
            return Err(format!(
                "it has metadata version {}, which this release cannot read; upgrade",
                edit.format
            )
            .into());
        }
        if edit.version > self.version {
            self.take(edit);
        }
        Ok(())
    }
}
