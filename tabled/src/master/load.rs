//! Loads that are all or nothing.
//!
//! A client writes into a *staging table*, which has the families of its target and which no list shows. To commit, both
//! tables are brought to rest, and one edit adds the staged files to the target's tablets. No data is copied. Each such
//! file is marked with the time of the commit, and its items count as written then, so that a read of the past sees
//! the whole load or none of it.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use cairn_tabled_client::access::User;
use cairn_tabled_client::limits;
use cairn_tabled_client::order::Load;
use cairn_tabled_client::proto::{
    Acl, Content, Create, Edit, Family, FileRef, Range, Result, Staging, Table, Tablet, aggregate, now,
};
use tonic::Status;

use super::catalog::{Catalog, Key, key};
use super::tables::{check_new, create, drop_tables, owned};
use super::{Master, plan};

/// A staging table is dropped if its client has not renewed it for this long.
const ABANDONED: Duration = Duration::from_secs(10 * 60);

fn expiry() -> i64 {
    now() + limits::micros(ABANDONED)
}

fn empty_tablet(table: u64) -> Tablet {
    Tablet { table, content: Some(Content { compacted: now(), ..Content::default() }), ..Tablet::default() }
}

/// The user's staging table, and what it is for.
fn staged<'a>(catalog: &'a Catalog, user: &User, name: &str) -> Result<(&'a Table, &'a Staging)> {
    let found = catalog.tables.get(name).and_then(|table| Some((table, table.staging.as_ref()?)));
    found
        .filter(|(_, staging)| User::decode(&staging.user) == *user)
        .ok_or_else(|| Status::aborted("the load was silent for too long, and has been given up"))
}

fn begin(catalog: &Catalog, user: &User, name: &str, target_name: &str) -> Result<Edit> {
    if !name.starts_with(Staging::PREFIX) || catalog.tables.contains_key(name) {
        return Err(Status::invalid_argument("a staging table needs a new name of its own kind"));
    }

    let (mut table, target_id) = match catalog.table(target_name) {
        Ok(target) => {
            if !target.has_writer(user) {
                owned(catalog, user, target_name)?;
            }
            (target.clone(), target.id)
        }
        Err(_) => (create(catalog, user, target_name, &Create::default())?.tables.remove(0), 0),
    };
    // The target's rules apply from the commit on. Until then every cell stays, and the client can check them.
    for family in &mut table.families {
        (family.gc_rule, family.eras, family.aggregate) = (None, Vec::new(), aggregate::NONE);
        family.readers = Some(Acl { users: vec![user.encode()] });
    }
    let id = catalog.last_id + 1;
    let staging = Staging {
        target: target_name.to_owned(),
        target_id,
        user: user.encode(),
        expires: expiry(),
        last_family: table.last_family,
    };
    let table = Table { id, name: name.to_owned(), staging: Some(staging), ..table };
    Ok(Edit { last_id: id, tables: vec![table], tablets: vec![empty_tablet(id)], ..Edit::default() })
}

fn renew(catalog: &Catalog, user: &User, name: &str) -> Result<Edit> {
    let (table, staging) = staged(catalog, user, name)?;
    let staging = Some(Staging { expires: expiry(), ..staging.clone() });
    Ok(Edit { tables: vec![Table { staging, ..table.clone() }], ..Edit::default() })
}

fn abandoned(catalog: &Catalog, now: i64) -> impl Iterator<Item = &Table> {
    catalog.tables.values().filter(move |table| table.staging.as_ref().is_some_and(|it| it.expires < now))
}

/// The target with the families that the load has added. Files know a family by its id, so those must still agree.
fn with_families(target: &Table, staged: &Table, staging: &Staging) -> Result<Table> {
    let mut table = target.clone();
    let user = &User::decode(&staging.user);
    for family in &staged.families {
        let was_there = family.id <= staging.last_family;
        let is_same = |own: &Family| own.id == family.id && (was_there || own.aggregate == aggregate::NONE);
        match target.family(&family.name) {
            Ok(own) if staged.may_write(family, user) && !target.may_write(own, user) => {
                return Err(Status::permission_denied(format!(
                    "{user} may not change the column family {:?}",
                    own.name
                )));
            }
            Ok(own) if is_same(own) => {}
            Err(_) if family.id > target.last_family => table.families.push(family.clone()),
            _ => {
                let why = format!("the families of table {} changed meanwhile; try again", target.name);
                return Err(Status::aborted(why));
            }
        }
    }
    limits::check("the number of families", table.families.len(), limits::FAMILIES)?;
    table.families.sort_by(|a, b| a.name.cmp(&b.name));
    table.last_family = table.last_family.max(staged.last_family);
    Ok(table)
}

/// The target's tablets with the staged files. They are cut wherever the staged tablets were, so that none grows past
/// twice the usual size.
fn absorb(targets: &[Tablet], staged: &[&Tablet], time: i64) -> Vec<Tablet> {
    let clocks = targets.iter().filter_map(|tablet| tablet.content.as_ref()).map(|content| content.clock + 1);
    let written = clocks.fold(time, i64::max);
    let starts: BTreeSet<&Bytes> = targets.iter().chain(staged.iter().copied()).map(|it| &it.start).collect();
    let ends = starts.iter().skip(1).map(|&end| end.clone()).chain([Bytes::new()]);
    let mut tablets = Vec::new();
    for (&start, end) in starts.iter().zip(ends) {
        let target = &targets[targets.partition_point(|tablet| tablet.start <= start) - 1];
        let source = staged[staged.partition_point(|tablet| tablet.start <= start) - 1];
        let rows = Range::new(start.clone(), end.clone());
        let [mut tablet, added] = [target, source].map(|it| plan::trim(it, |file| [file.intersect(&rows)]));
        let content = tablet.content.get_or_insert_default();
        let stamp = |(file, rank): (&FileRef, u64)| FileRef { written, rank, ..file.clone() };
        content.files.extend(added.files().iter().zip(0..).map(stamp));
        content.clock = written;
        tablets.push(Tablet {
            start: start.clone(),
            end,
            pinned: target.pinned && target.start == start,
            ..tablet
        });
    }
    tablets
}

/// Both tables must be at rest.
fn commit(catalog: &Catalog, user: &User, name: &str, time: i64) -> Result<Edit> {
    let (staged, staging) = staged(catalog, user, name)?;
    let mut edit = drop_tables(catalog, [staged]);
    let (table, targets) = match (catalog.table(&staging.target), staging.target_id) {
        (Err(_), 0) => {
            check_new(catalog, user, &staging.target)?;
            edit.last_id = catalog.last_id + 1;
            let table =
                Table { id: edit.last_id, name: staging.target.clone(), staging: None, ..staged.clone() };
            (table, vec![empty_tablet(edit.last_id)])
        }
        (Ok(target), id) if id == 0 || id == target.id => {
            if id == 0 {
                owned(catalog, user, &target.name)?;
            }
            (with_families(target, staged, staging)?, catalog.tablets_of(target.id).cloned().collect())
        }
        _ => return Err(Status::not_found(format!("table {} was dropped meanwhile", staging.target))),
    };
    edit.tablets = absorb(&targets, &catalog.tablets_of(staged.id).collect::<Vec<_>>(), time);
    edit.tables.push(table);
    Ok(edit)
}

/// The tablets of the staging table, and those of its target.
fn tablets_to_hold(catalog: &Catalog, user: &User, name: &str) -> Result<[Vec<Key>; 2]> {
    let (staged, staging) = staged(catalog, user, name)?;
    let of = |table: &Table| catalog.tablets_of(table.id).map(key).collect();
    Ok([of(staged), catalog.table(&staging.target).map_or_else(|_| Vec::new(), of)])
}

impl Master {
    pub(super) async fn load(&self, id: i64, user: &User, name: &str, step: &Load) -> Result<()> {
        let _alone = self.reshaping.lock().await;
        if self.has_obeyed(id) {
            return Ok(());
        }
        let once = |edit: Edit| Edit { orders: vec![id], ..edit };
        match step {
            Load::Begin { target } => self.edit(|catalog| begin(catalog, user, name, target).map(once)),
            Load::Renew => self.edit(|catalog| renew(catalog, user, name)),
            Load::Discard => self.edit(|catalog| Ok(drop_tables(catalog, [staged(catalog, user, name)?.0]))),
            Load::Commit => {
                let [staged, target] = tablets_to_hold(&self.state.lock().catalog, user, name)?;
                // The target goes on serving while the load's last cells are stored.
                let _staged = self.hold(staged).await?;
                let _target = self.hold(target).await?;
                let time = self.timestamp().await?.max(now());
                self.edit(|catalog| commit(catalog, user, name, time).map(once))
            }
        }
    }

    pub(super) async fn drop_abandoned_loads(&self) -> Result<()> {
        if abandoned(&self.state.lock().catalog, now()).next().is_none() {
            return Ok(());
        }
        let _alone = self.reshaping.lock().await;
        self.edit(|catalog| Ok(drop_tables(catalog, abandoned(catalog, now()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_is_not_renewed_leaves_nothing() {
        let mut catalog = Catalog::default();
        catalog.edit(begin(&catalog, &User::Root, "~1", "t").unwrap());
        assert_eq!(abandoned(&catalog, now()).count(), 0);
        catalog.edit(drop_tables(&catalog, abandoned(&catalog, expiry() + 1)));
        assert!(catalog.tables.is_empty() && catalog.tablets.is_empty());
        assert!(commit(&catalog, &User::Root, "~1", now()).is_err());
    }
}
