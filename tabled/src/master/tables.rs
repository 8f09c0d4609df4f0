//! The edits that make, change and drop tables, and who may ask for them. These only decide.

use bytes::Bytes;
use cairn_tabled_client::access::User;
use cairn_tabled_client::limits;
use cairn_tabled_client::order::Change;
use cairn_tabled_client::proto::{
    Alter, Configure, Content, Create, Edit, FamilyChange, Range, Result, Table, Tablet, now,
};
use cairn_tabled_client::schema::{DEFAULT_RETENTION, check_instance_name, check_table_name};
use tonic::Status;

use super::catalog::{Catalog, Key, key};

/// Whether the user may make a table of this name.
pub fn check_new(catalog: &Catalog, user: &User, name: &str) -> Result<()> {
    check_table_name(name)?;
    let may_create = catalog.settings.may_create(user);
    match catalog.table(name) {
        Ok(table) if may_create || table.admits(user) => {
            Err(Status::already_exists(format!("there is already a table {name:?}")))
        }
        _ if may_create => Ok(()),
        _ => Err(Status::permission_denied(format!(
            "{user} may not make tables; root allows it with GRANT CREATE TO {user}"
        ))),
    }
}

/// The table, if the user may change it.
pub fn owned<'a>(catalog: &'a Catalog, user: &User, name: &str) -> Result<&'a Table> {
    let table = catalog.table(name)?;
    if table.is_owned_by(user) {
        return Ok(table);
    }
    Err(Status::permission_denied(format!(
        "only root and the user who made table {} may do that",
        table.name
    )))
}

pub fn create(catalog: &Catalog, user: &User, name: &str, create: &Create) -> Result<Edit> {
    check_new(catalog, user, name)?;
    limits::check("the number of splits", create.splits.len(), limits::SPLITS)?;
    create.splits.iter().try_for_each(|split| limits::check_row_key(split))?;
    let (id, retention) = (catalog.last_id + 1, create.retention.unwrap_or(DEFAULT_RETENTION).max(0));
    let mut table = Table {
        id,
        name: name.to_owned(),
        retention,
        owner: user.encode(),
        micros: create.micros,
        made: now(),
        ..Table::default()
    };
    for family in &create.families {
        table.change(FamilyChange { add: Some(family.clone()), ..FamilyChange::default() }, 0)?;
    }
    let mut starts = [&[Bytes::new()], &create.splits[..]].concat();
    starts.sort();
    starts.dedup();
    let ends = starts[1..].iter().cloned().chain([Bytes::new()]);
    let content = Some(Content { compacted: now(), ..Content::default() });
    let tablet = |(start, end)| Tablet {
        table: id,
        start,
        end,
        content: content.clone(),
        pinned: true,
        ..Tablet::default()
    };
    Ok(Edit {
        last_id: id,
        tablets: starts.iter().cloned().zip(ends).map(tablet).collect(),
        tables: vec![table],
        ..Edit::default()
    })
}

pub fn alter(catalog: &Catalog, mut table: Table, alter: &Alter) -> Result<Edit> {
    alter.changes.iter().try_for_each(|change| table.change(change.clone(), now()))?;
    let compacted =
        catalog.tablets_of(table.id).map(|tablet| tablet.content.as_ref().map_or(0, |it| it.compacted));
    let compacted = compacted.min().unwrap_or(0);
    for family in &mut table.families {
        family.forget_rules(compacted)?;
        if family.has_many_rules() {
            table.compact_before = now();
        }
    }
    if let Some(retention) = alter.retention {
        // A longer retention does not bring back what the shorter one let go.
        table.past_from = table.past_from.max(now().saturating_sub(table.retention));
        table.retention = retention.max(0);
    }
    Ok(Edit { tables: vec![table], ..Edit::default() })
}

pub fn configure(catalog: &Catalog, user: &User, change: &Configure) -> Result<Edit> {
    if *user != User::Root {
        return Err(Status::permission_denied("only root may do that"));
    }
    let mut settings = catalog.settings.clone();
    if !change.instance.is_empty() {
        check_instance_name(&change.instance)?;
        settings.instance.clone_from(&change.instance);
    }
    settings.creators.extend_from_slice(&change.grant);
    settings.creators.retain(|user| !change.revoke.contains(user));
    settings.creators.sort();
    settings.creators.dedup();
    Ok(Edit { settings: Some(settings), ..Edit::default() })
}

pub fn drop_tables<'a>(catalog: &Catalog, tables: impl IntoIterator<Item = &'a Table>) -> Edit {
    let mut edit = Edit::default();
    for table in tables {
        edit.removed
            .extend(catalog.tablets_of(table.id).map(|tablet| Tablet { content: None, ..tablet.clone() }));
        edit.dropped.push(table.clone());
    }
    edit
}

/// The table's tablets must be at rest.
pub fn snapshot<'a>(
    catalog: &Catalog,
    table: &Table,
    name: &str,
    tablets: impl Iterator<Item = &'a Tablet>,
) -> Edit {
    let id = catalog.last_id + 1;
    Edit {
        last_id: id,
        tables: vec![Table { id, name: name.to_owned(), ..table.clone() }],
        tablets: tablets.map(|tablet| Tablet { table: id, epoch: 0, ..tablet.clone() }).collect(),
        ..Edit::default()
    }
}

/// The tablets that must be at rest for a change. It fails before any is held if the user may not make that change.
pub fn tablets_to_hold(catalog: &Catalog, user: &User, name: &str, change: &Change) -> Result<Vec<Key>> {
    let rows = match change {
        Change::Create(_) | Change::Alter(_) | Change::Drop => return Ok(Vec::new()),
        Change::DropRows(rows) => rows.clone(),
        Change::SnapshotTo(copy) => {
            check_new(catalog, user, copy)?;
            Range::default()
        }
    };
    let tablets = catalog.tablets_of(owned(catalog, user, name)?.id);
    Ok(tablets.filter(|tablet| tablet.rows().intersect(&rows).is_some()).map(key).collect())
}
