//! A list of any length, stored as a tree of pages.
//!
//! Where a page ends depends on its last item and not on a count. So a change to a list changes one page at each
//! level, and the backup before has all the others.

use crate::store::{Id, Store};
use anyhow::Result;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{mem::take, vec};

/// One item in so many ends a page, which then has a KiB or two.
pub const USUAL_ITEMS: u32 = 32;
/// For a run in which no item ends a page.
const MOST_ITEMS: usize = 128;

pub trait Item: Serialize + DeserializeOwned {
    fn ends_page(&self) -> bool;
}

/// Each of `Pages` is an object that holds a `List`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum List<T> {
    Items(Vec<T>),
    Pages(Vec<Id>),
}

pub struct ListWriter<T> {
    items: Vec<T>,
    /// The pages that are in no page yet, lowest level first.
    levels: Vec<Vec<Id>>,
}

impl<T: Item> ListWriter<T> {
    pub fn new() -> ListWriter<T> {
        ListWriter { items: Vec::new(), levels: Vec::new() }
    }

    pub fn push(&mut self, store: &mut Store, item: T) -> Result<()> {
        if self.items.len() == MOST_ITEMS || self.items.last().is_some_and(Item::ends_page) {
            let page = store.put_value(&List::Items(take(&mut self.items)))?;
            self.push_page(store, page)?;
        }
        self.items.push(item);
        Ok(())
    }

    fn push_page(&mut self, store: &mut Store, mut page: Id) -> Result<()> {
        for pages in &mut self.levels {
            pages.push(page);
            let is_end = pages.len() > 1 && u32::from(page.0[0]) % USUAL_ITEMS == 0;
            if !is_end && pages.len() < MOST_ITEMS {
                return Ok(());
            }
            page = store.put_value(&List::<T>::Pages(take(pages)))?;
        }
        self.levels.push(vec![page]);
        Ok(())
    }

    /// A list of at most `most_in_place` items gets no page.
    pub fn finish(self, store: &mut Store, most_in_place: usize) -> Result<List<T>> {
        if self.levels.is_empty() && self.items.len() <= most_in_place {
            return Ok(List::Items(self.items));
        }
        let mut top = store.put_value(&List::Items(self.items))?;
        for mut pages in self.levels.into_iter().filter(|pages| !pages.is_empty()) {
            pages.push(top);
            top = store.put_value(&List::<T>::Pages(pages))?;
        }
        Ok(List::Pages(vec![top]))
    }
}

/// Gives an error for each page that cannot be read, and goes on after it.
pub struct ListReader<'a, T> {
    store: &'a Store,
    items: vec::IntoIter<T>,
    /// The next is last.
    pages: Vec<Id>,
}

impl<'a, T: Item> ListReader<'a, T> {
    pub fn new(store: &'a Store, list: List<T>) -> ListReader<'a, T> {
        let mut reader = ListReader { store, items: Vec::new().into_iter(), pages: Vec::new() };
        reader.take_up(list);
        reader
    }

    fn take_up(&mut self, list: List<T>) {
        match list {
            List::Items(items) => self.items = items.into_iter(),
            List::Pages(pages) => self.pages.extend(pages.into_iter().rev()),
        }
    }
}

impl<T: Item> Iterator for ListReader<'_, T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        loop {
            if let Some(item) = self.items.next() {
                return Some(Ok(item));
            }
            match self.store.get_value(self.pages.pop()?) {
                Ok(list) => self.take_up(list),
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::directory::{Directory, Owner};

    impl Item for u64 {
        fn ends_page(&self) -> bool {
            u32::from(Id::of(&self.to_le_bytes()).0[0]) % USUAL_ITEMS == 0
        }
    }

    #[test]
    fn a_long_list_reads_back_and_an_insertion_stores_a_few_pages() {
        let root = tempfile::tempdir().unwrap();
        let directory = Directory::open_to_write(root.path(), &Owner { namespace: 1, source: "/".into() });
        let mut store = Store::open(&directory.unwrap()).unwrap();
        let mut items: Vec<u64> = (0..200_000).collect();
        let mut added = Vec::new();
        for _ in 0..2 {
            let mut writer = ListWriter::new();
            for item in &items {
                writer.push(&mut store, *item).unwrap();
            }
            let list = writer.finish(&mut store, 0).unwrap();
            store.flush().unwrap();
            assert_eq!(ListReader::new(&store, list).collect::<Result<Vec<u64>>>().unwrap(), items);
            added.push(take(&mut store.added_bytes));
            items.insert(7, u64::MAX);
        }
        assert!(added[1] < added[0] / 100, "{added:?}");
    }
}
