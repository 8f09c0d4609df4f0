//! Where tablets go, and which to split, merge or move. These only decide.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use cairn_tabled_client::proto::{Content, Edit, FileRef, Range, Size, Tablet};

use super::catalog::{Catalog, Key, key};

/// The tablets of one round stop serving together, for as long as the slowest takes to flush.
const STEPS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Split(Key, Bytes),
    Merge(Key, Key),
    /// Once it is released, it goes to the server with the fewest.
    Move(Key),
}

impl Step {
    pub fn keys(&self) -> Vec<Key> {
        match self {
            Step::Split(key, _) | Step::Move(key) => vec![key.clone()],
            Step::Merge(left, right) => vec![left.clone(), right.clone()],
        }
    }
}

/// Whether no server has it, and all of it is in files.
pub fn is_at_rest(tablet: &Tablet) -> bool {
    tablet.server == 0 && tablet.old_logs.is_empty()
}

fn counts(catalog: &Catalog) -> BTreeMap<u64, usize> {
    let mut counts: BTreeMap<u64, usize> = catalog.servers.keys().map(|server| (*server, 0)).collect();
    catalog
        .tablets
        .values()
        .for_each(|tablet| _ = counts.entry(tablet.server).and_modify(|count| *count += 1));
    counts
}

/// Gives each tablet that lacks a server the one with the fewest, or among those with the fewest of its table.
pub fn assign(catalog: &Catalog, held: &BTreeSet<Key>) -> Option<Edit> {
    let is_wanted =
        |(key, tablet): &(&Key, &Tablet)| tablet.server == 0 && !(held.contains(*key) && is_at_rest(tablet));
    let mut waiting = catalog.tablets.iter().filter(is_wanted).peekable();
    waiting.peek()?;
    let (mut counts, mut of_table) = (counts(catalog), HashMap::<(u64, u64), usize>::new());
    catalog
        .tablets
        .values()
        .for_each(|tablet| *of_table.entry((tablet.server, tablet.table)).or_default() += 1);
    let mut edit = Edit { last_id: catalog.last_id, ..Edit::default() };
    for (_, tablet) in waiting {
        let (server, count) = counts
            .iter_mut()
            .min_by_key(|(server, count)| (**count, of_table.get(&(**server, tablet.table)).copied()))?;
        *count += 1;
        *of_table.entry((*server, tablet.table)).or_default() += 1;
        edit.last_id += 1;
        edit.tablets.push(Tablet { server: *server, epoch: edit.last_id, ..tablet.clone() });
    }
    Some(edit)
}

/// `sizes` are by epoch. Two tablets merge if together they are a quarter full, so the result is far from splitting.
pub fn steps(catalog: &Catalog, sizes: &HashMap<u64, Size>, tablet_bytes: u64) -> Vec<Step> {
    let size = |tablet: &Tablet| if tablet.server == 0 { None } else { sizes.get(&tablet.epoch) };
    let (mut steps, mut tablets) = (Vec::new(), catalog.tablets.values().peekable());
    while steps.len() < STEPS_AT_ONCE
        && let Some(tablet) = tablets.next()
    {
        let Some(own) = size(tablet) else { continue };
        let is_small = |next: &&Tablet| {
            next.table == tablet.table
                && !next.pinned
                && size(next).is_some_and(|size| own.bytes + size.bytes < tablet_bytes / 4)
        };
        if own.bytes > tablet_bytes && own.middle > tablet.start && tablet.rows().contains(&own.middle) {
            steps.push(Step::Split(key(tablet), own.middle.clone()));
        } else if let Some(next) = tablets.next_if(is_small) {
            steps.push(Step::Merge(key(tablet), key(next)));
        }
    }
    let counts = counts(catalog);
    if let (true, Some((fullest, most)), Some(fewest)) =
        (steps.is_empty(), counts.iter().max_by_key(|(_, count)| **count), counts.values().min())
    {
        let surplus = ((most - fewest) / 2).min(STEPS_AT_ONCE);
        let its = catalog.tablets.values().filter(|tablet| tablet.server == *fullest);
        steps.extend(
            its.step_by((most / surplus.max(1)).max(1)).take(surplus).map(|tablet| Step::Move(key(tablet))),
        );
    }
    steps
}

/// The tablet with each file cut down to the ranges that `cut` leaves of it. No file is rewritten.
pub fn trim<R: IntoIterator<Item = Option<Range>>>(tablet: &Tablet, cut: impl Fn(&Range) -> R) -> Tablet {
    let parts = |file: &FileRef| -> Vec<FileRef> {
        cut(&file.range())
            .into_iter()
            .flatten()
            .map(|rows| FileRef { rows: Some(rows), ..file.clone() })
            .collect()
    };
    let files = tablet.files().iter().flat_map(parts).collect();
    Tablet {
        content: Some(Content { files, settled: false, ..tablet.content.clone().unwrap_or_default() }),
        ..tablet.clone()
    }
}

/// The tablet without these rows, and so without its past.
pub fn drop_rows(tablet: &Tablet, hole: &Range, now: i64) -> Tablet {
    let mut tablet = trim(tablet, |rows| rows.without(hole));
    let content = tablet.content.get_or_insert_default();
    content.rows_dropped = now.max(content.clock + 1);
    tablet
}

/// The edit for a step whose tablets are at rest.
pub fn take_step(catalog: &Catalog, step: &Step, edit: &mut Edit) {
    for key in step.keys() {
        assert!(is_at_rest(&catalog.tablets[&key]), "a tablet is reshaped with changes that are in no file");
    }
    match step {
        Step::Move(_) => {}
        Step::Split(key, middle) => {
            let whole = &catalog.tablets[key];
            assert!(
                whole.start < middle && whole.rows().contains(middle),
                "a tablet is split outside its rows"
            );
            let left = Tablet { end: middle.clone(), ..whole.clone() };
            let right = Tablet { start: middle.clone(), pinned: false, ..whole.clone() };
            edit.tablets.extend([left, right].map(|half| trim(&half, |rows| [rows.intersect(&half.rows())])));
        }
        Step::Merge(left, right) => {
            let (left, right) = (&catalog.tablets[left], &catalog.tablets[right]);
            assert!(
                left.table == right.table && left.end == right.start,
                "merged tablets are not neighbours"
            );
            let [mut content, other] = [left, right].map(|tablet| tablet.content.clone().unwrap_or_default());
            content.files.extend(other.files);
            other.forgotten.iter().for_each(|lost| content.forget(lost.family, lost.until));
            content.rows_dropped = content.rows_dropped.max(other.rows_dropped);
            content.losses_noted_from = content.losses_noted_from.max(other.losses_noted_from);
            (content.clock, content.compacted, content.settled) =
                (content.clock.max(other.clock), content.compacted.min(other.compacted), false);
            edit.tablets.push(Tablet { end: right.end.clone(), content: Some(content), ..left.clone() });
            edit.removed.push(Tablet { content: None, ..right.clone() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use cairn_tabled_client::proto::Member;

    #[test]
    fn moves_end_with_the_servers_even() {
        let mut catalog = Catalog::default();
        let tablets =
            (0..100u8).map(|at| Tablet { table: 1, start: vec![at].into(), ..Tablet::default() }).collect();
        let member = |id| vec![Member { id, url: String::new() }];
        catalog.edit(Edit { tablets, joined: member(1), ..Edit::default() });
        catalog.edit(assign(&catalog, &BTreeSet::new()).unwrap());
        (2..4).for_each(|id| drop(catalog.edit(Edit { joined: member(id), ..Edit::default() })));
        let mut moves = 0;
        while let steps @ [_, ..] = &steps(&catalog, &HashMap::new(), 1)[..] {
            moves += steps.len();
            assert!(moves < 100);
            let tablets = steps
                .iter()
                .flat_map(Step::keys)
                .map(|key| Tablet { server: 0, ..catalog.tablets[&key].clone() })
                .collect();
            catalog.edit(Edit { tablets, ..Edit::default() });
            catalog.edit(assign(&catalog, &BTreeSet::new()).unwrap());
        }
        assert!(counts(&catalog).values().all(|count| (33..=34).contains(count)));
    }
}
