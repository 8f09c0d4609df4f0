//! Typed, ordered tables: the last checkpoint, under the changes made since, which are in memory.
//!
//! A row that cannot be read looks absent and spoils the store for good. Whoever acts on what it
//! read calls `check` first, so the rules of the namespace need not handle disk errors.

use super::{
    backend::PAGE_BYTES,
    database::{Layer, Rows},
};
use bytes::{Buf, Bytes};
use cairn_wire::{
    codec,
    ids::{ChunkId, ClientId, Inode, ServerId, SessionId},
};
use redb::ReadableTable;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io,
    iter::Peekable,
    marker::PhantomData,
    sync::{Arc, OnceLock},
};

/// What a change costs in memory beyond its key and value.
const CHANGE_BYTES: usize = 128;

/// Keys sort as their bytes do.
pub trait Key: Sized {
    fn write(&self, out: &mut Vec<u8>);
    fn read(from: &mut &[u8]) -> Option<Self>;
}

impl Key for u64 {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }

    fn read(from: &mut &[u8]) -> Option<u64> {
        from.try_get_u64().ok()
    }
}

macro_rules! id_keys {
    ($($id:ident),*) => {$(
        impl Key for $id {
            fn write(&self, out: &mut Vec<u8>) {
                self.0.write(out);
            }

            fn read(from: &mut &[u8]) -> Option<$id> {
                u64::read(from).map($id)
            }
        }
    )*};
}
id_keys!(Inode, ChunkId, ServerId, ClientId, SessionId);

/// Only as the last part of a key.
impl Key for Bytes {
    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn read(from: &mut &[u8]) -> Option<Bytes> {
        Some(Bytes::copy_from_slice(std::mem::take(from)))
    }
}

impl<A: Key, B: Key> Key for (A, B) {
    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(from: &mut &[u8]) -> Option<(A, B)> {
        Some((A::read(from)?, B::read(from)?))
    }
}

/// The rows whose keys start with one byte.
pub struct Table<K, V> {
    tag: u8,
    has_past: bool,
    rows: PhantomData<fn() -> (K, V)>,
}

/// By their whole keys, what some rows were before they first changed. See `Kv::keep_past`.
pub const PAST: Table<Bytes, Option<Bytes>> = Table::new(254);

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Table<K, V> {
        *self
    }
}

impl<K, V> Copy for Table<K, V> {}

impl<K, V> Table<K, V> {
    pub const fn new(tag: u8) -> Table<K, V> {
        Table { tag, has_past: false, rows: PhantomData }
    }

    /// A table whose keys start with an inode, and that can be read as it was. See `Kv::keep_past`.
    pub const fn with_past(tag: u8) -> Table<K, V> {
        Table { tag, has_past: true, rows: PhantomData }
    }

    fn key(&self, key: &impl Key) -> Vec<u8> {
        let mut out = Vec::with_capacity(17);
        out.push(self.tag);
        key.write(&mut out);
        out
    }
}

pub struct Kv {
    recent: Layer,
    recent_bytes: usize,
    /// What the recent rows take if each is stored in a page of its own.
    recent_page_bytes: usize,
    /// On its way into the next checkpoint.
    storing: Arc<Layer>,
    /// `None` while the database is being compacted, and for good if that fails.
    stored: Option<Arc<Rows>>,
    failure: OnceLock<String>,
    past_up_to: Option<Inode>,
}

type Changes<'a> = Box<dyn Iterator<Item = (Vec<u8>, Option<Bytes>)> + 'a>;

impl Kv {
    pub fn new(stored: Arc<Rows>) -> Kv {
        Kv {
            recent: Layer::new(),
            recent_bytes: 0,
            recent_page_bytes: 0,
            storing: Arc::default(),
            stored: Some(stored),
            failure: OnceLock::new(),
            past_up_to: None,
        }
    }

    /// Fails if any read ever has.
    pub fn check(&self) -> io::Result<()> {
        self.failure.get().map_or(Ok(()), |why| Err(codec::invalid(format!("the state is damaged: {why}"))))
    }

    /// The most disk that the next checkpoint takes. It writes anew each page that it touches, but
    /// cannot touch more than the database has.
    pub fn checkpoint_cost(&self, database_bytes: u64) -> u64 {
        (self.recent_page_bytes as u64).min(database_bytes + 2 * self.recent_bytes as u64)
    }

    /// The changes for the next checkpoint, which ends with `finish_checkpoint`.
    pub fn begin_checkpoint(&mut self) -> Arc<Layer> {
        self.storing = Arc::new(std::mem::take(&mut self.recent));
        (self.recent_bytes, self.recent_page_bytes) = (0, 0);
        self.storing.clone()
    }

    pub fn finish_checkpoint(&mut self, stored: Arc<Rows>) {
        (self.storing, self.stored) = (Arc::default(), Some(stored));
    }

    pub fn stored(&self) -> io::Result<&Arc<Rows>> {
        self.stored.as_ref().ok_or_else(|| io::Error::other("the database could not be compacted"))
    }

    /// Lets go of the stored rows while `work` moves them, and goes on with those that it returns.
    pub fn move_stored(&mut self, work: impl FnOnce() -> io::Result<Arc<Rows>>) -> io::Result<()> {
        self.stored = None;
        self.stored = Some(work()?);
        Ok(())
    }

    pub fn get<K: Key, V: DeserializeOwned>(&self, table: Table<K, V>, key: &K) -> Option<V> {
        let key = table.key(key);
        match self.recent.get(&key).or_else(|| self.storing.get(&key)) {
            Some(value) => self.sound(codec::decode_checked(&key, value.as_ref()?)),
            None => {
                let value = self.sound(self.sound(self.stored())?.get(&key[..]))??;
                self.sound(codec::decode_checked(&key, value.value()))
            }
        }
    }

    pub fn put<K: Key, V: Serialize>(&mut self, table: Table<K, V>, key: &K, value: &V) {
        let key = table.key(key);
        let value = codec::encode_checked(&key, value).into_boxed_slice();
        self.save_past(table, &key);
        self.set(key, Some(value.into()));
    }

    pub fn remove<K: Key, V>(&mut self, table: Table<K, V>, key: &K) {
        let key = table.key(key);
        self.save_past(table, &key);
        self.set(key, None);
    }

    /// From now on, the rows of inodes up to this one can also be read as they are now. Before it is turned on
    /// again, `PAST` must be emptied.
    pub fn keep_past(&mut self, up_to: Option<Inode>) {
        self.past_up_to = up_to;
    }

    pub fn has_past(&self, inode: Inode) -> bool {
        self.past_up_to.is_some_and(|last| inode <= last)
    }

    fn save_past<K, V>(&mut self, table: Table<K, V>, key: &[u8]) {
        if !table.has_past || !Inode::read(&mut &key[1..]).is_some_and(|inode| self.has_past(inode)) {
            return;
        }
        let key = Bytes::copy_from_slice(key);
        if self.get(PAST, &key).is_none() {
            let row = self.raw_scan(key.to_vec(), [&key[..], &[0]].concat()).next();
            self.put(PAST, &key, &row.and_then(|(_, value)| value));
        }
    }

    pub fn past_get<K: Key, V: DeserializeOwned>(&self, table: Table<K, V>, key: &K) -> Option<V> {
        let whole_key = Bytes::from(table.key(key));
        match self.get(PAST, &whole_key) {
            Some(value) => self.sound(codec::decode_checked(&whole_key, &value?)),
            None => self.get(table, key),
        }
    }

    pub fn past_under<A: Key, B: Key, V: DeserializeOwned>(
        &self,
        table: Table<(A, B), V>,
        first: A,
        from: B,
    ) -> impl Iterator<Item = (B, V)> + use<'_, A, B, V> {
        let prefix = table.key(&first);
        let (start, end) = (table.key(&(first, from)), successor(&prefix));
        let in_past = |key: &[u8]| PAST.key(&Bytes::copy_from_slice(key));
        let past = self.scan::<Bytes, Option<Bytes>>(in_past(&start), in_past(&end), 1);
        let past: Changes<'_> = Box::new(past.map(|(key, value)| (key.to_vec(), value)));
        self.decode_rows(overlay([past, self.raw_scan(start, end)]), prefix.len())
    }

    fn set(&mut self, key: Vec<u8>, value: Option<Bytes>) {
        let fixed = CHANGE_BYTES + key.len();
        let cost = |value: &Option<Bytes>| fixed + value.as_ref().map_or(0, Bytes::len);
        let page = |bytes: usize| bytes.next_power_of_two().max(PAGE_BYTES as usize);
        self.recent_bytes += cost(&value);
        self.recent_page_bytes += page(cost(&value));
        if let Some(replaced) = self.recent.insert(key, value) {
            self.recent_bytes -= cost(&replaced);
            self.recent_page_bytes -= page(cost(&replaced));
        }
    }

    /// A table's rows, from a key on.
    pub fn all<K: Key, V: DeserializeOwned>(
        &self,
        table: Table<K, V>,
        from: K,
    ) -> impl Iterator<Item = (K, V)> + use<'_, K, V> {
        self.scan(table.key(&from), successor(&[table.tag]), 1)
    }

    /// The rows whose keys start with `first`, from a second part on.
    pub fn under<A: Key, B: Key, V: DeserializeOwned>(
        &self,
        table: Table<(A, B), V>,
        first: A,
        from: B,
    ) -> impl Iterator<Item = (B, V)> + use<'_, A, B, V> {
        let prefix = table.key(&first);
        self.scan(table.key(&(first, from)), successor(&prefix), prefix.len())
    }

    fn scan<K: Key, V: DeserializeOwned>(
        &self,
        start: Vec<u8>,
        end: Vec<u8>,
        prefix: usize,
    ) -> impl Iterator<Item = (K, V)> + use<'_, K, V> {
        self.decode_rows(self.raw_scan(start, end), prefix)
    }

    /// Rows that were removed lately come too, without a value.
    fn raw_scan(&self, start: Vec<u8>, end: Vec<u8>) -> Changes<'_> {
        let stored = self.sound(self.stored()).and_then(|rows| self.sound(rows.range(&start[..]..&end[..])));
        let stored = stored.into_iter().flatten().map_while(|row| {
            let (key, value) = self.sound(row)?;
            Some((key.value().to_vec(), Some(Bytes::copy_from_slice(value.value()))))
        });
        let owned = |(key, value): (&Vec<u8>, &Option<Bytes>)| (key.clone(), value.clone());
        overlay([
            Box::new(self.recent.range(start.clone()..end.clone()).map(owned)),
            Box::new(self.storing.range(start.clone()..end.clone()).map(owned)),
            Box::new(stored),
        ])
    }

    /// Leaves the first `prefix` bytes out of each key.
    fn decode_rows<'a, K: Key, V: DeserializeOwned>(
        &'a self,
        rows: Changes<'a>,
        prefix: usize,
    ) -> impl Iterator<Item = (K, V)> + use<'a, K, V> {
        let present = rows.filter_map(|(key, value)| Some((key, value?)));
        present.map_while(move |(key, value)| {
            let value = self.sound(codec::decode_checked(&key, &value))?;
            Some((K::read(&mut &key[prefix..])?, value))
        })
    }

    fn sound<T>(&self, read: Result<T, impl ToString>) -> Option<T> {
        read.map_err(|error| self.failure.set(error.to_string())).ok()
    }
}

/// The first key after all that start with `prefix`.
fn successor(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == u8::MAX).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

/// The rows of several layers, of which the first is the newest.
fn overlay<const N: usize>(layers: [Changes<'_>; N]) -> Changes<'_> {
    let mut layers = layers.map(Iterator::peekable);
    Box::new(std::iter::from_fn(move || merge(&mut layers)))
}

/// The next key of any layer, as the newest layer that has it says.
fn merge(layers: &mut [Peekable<Changes<'_>>]) -> Option<(Vec<u8>, Option<Bytes>)> {
    let heads = layers.iter_mut().enumerate().filter_map(|(age, layer)| Some((&layer.peek()?.0, age)));
    let (_, newest) = heads.min()?;
    let next = layers[newest].next()?;
    for layer in layers {
        layer.next_if(|(key, _)| *key == next.0);
    }
    Some(next)
}
