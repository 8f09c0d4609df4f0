//! What clients and servers ask of the master.

use bytes::Bytes;
use tonic::Status;

use super::catalog::{Catalog, Key, key};
use super::{Master, plan};
use crate::access::EVERYBODY;
use crate::limits;
use crate::proto::{
    Alter, Answer, Configure, Content, Create, Edit, FamilyChange, Location, Order, Result, Settings, Store,
    Table, Tablet, now,
};
use crate::schema::{DEFAULT_RETENTION, check_instance_name, check_table_name};

/// Whether the user may make a table of this name.
pub(super) fn check_new(catalog: &Catalog, user: &str, name: &str) -> Result<()> {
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

/// The table, if the order's user may change it.
pub(super) fn owned<'a>(catalog: &'a Catalog, order: &Order) -> Result<&'a Table> {
    let table = catalog.table(&order.table)?;
    if table.is_owned_by(&order.user) {
        return Ok(table);
    }
    Err(Status::permission_denied(format!(
        "only root and the user who made table {} may do that",
        table.name
    )))
}

pub(super) fn create(catalog: &Catalog, order: &Order, create: &Create) -> Result<Edit> {
    check_new(catalog, &order.user, &order.table)?;
    limits::check("the number of splits", create.splits.len(), limits::SPLITS)?;
    create.splits.iter().try_for_each(|split| limits::check_row_key(split))?;
    let (id, retention) = (catalog.last_id + 1, create.retention.unwrap_or(DEFAULT_RETENTION).max(0));
    let mut table = Table {
        id,
        name: order.table.clone(),
        retention,
        owner: order.user.clone(),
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

fn alter(catalog: &Catalog, mut table: Table, alter: &Alter) -> Result<Edit> {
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

fn configure(catalog: &Catalog, user: &str, change: &Configure) -> Result<Edit> {
    if !user.is_empty() {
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

impl Master {
    /// Even a refusal is given only once the journal shows that this is still the master.
    pub async fn obey(&self, order: Order) -> Result<Answer> {
        let answer = tokio::select! {
            answer = Box::pin(self.carry_out(order)) => answer,
            why = self.log.ended() => Err(Status::unavailable(why)),
        };
        self.log.confirm().await.and(answer)
    }

    async fn carry_out(&self, order: Order) -> Result<Answer> {
        match &order {
            Order { store: Some(store), .. } => self.store(store).map(|()| Answer::default()),
            Order { load: Some(load), .. } => {
                self.load(&order, load).await?;
                self.heard_by_all().await;
                Ok(Answer::default())
            }
            Order { timestamp: true, .. } => {
                Ok(Answer { timestamp: self.timestamp().await?, ..Answer::default() })
            }
            Order { list: true, .. } | Order { locate: true, .. } => self.describe(&order),
            Order { claim_instance: name, .. } if !name.is_empty() => {
                self.claim_instance(&order.user, name).map(|()| Answer::default())
            }
            Order { compact: true, .. } => self.compact(&order).await.map(|()| Answer::default()),
            _ => {
                self.change(&order).await?;
                self.heard_by_all().await;
                Ok(self.describe(&Order { locate: true, ..order }).unwrap_or_default())
            }
        }
    }

    /// A store is one instance. It takes the first name by which a user with any right calls it.
    fn claim_instance(&self, user: &str, name: &str) -> Result<()> {
        check_instance_name(name)?;
        let state = &mut *self.state.lock();
        let (settings, mut tables) = (&state.catalog.settings, state.catalog.tables.values());
        if settings.instance.is_empty() {
            if settings.may_create(user) || tables.any(|table| table.admits(user)) {
                let settings = Some(Settings { instance: name.to_owned(), ..settings.clone() });
                self.log.append(state.catalog.edit(Edit { settings, ..Edit::default() }));
                self.announce(state);
            }
        } else if settings.instance != name {
            return Err(Status::not_found(format!(
                "there is no instance {name}: this store is {}; ALTER INSTANCE in tabled shell renames it",
                settings.instance
            )));
        }
        Ok(())
    }

    fn describe(&self, order: &Order) -> Result<Answer> {
        let state = self.state.lock();
        let catalog = &state.catalog;
        let mut answer = Answer {
            servers: catalog.servers.values().cloned().collect(),
            master: self.node.url.clone(),
            ..Answer::default()
        };
        if order.list {
            answer.tables = catalog
                .tables
                .values()
                .filter(|table| table.staging.is_none() && table.admits(&order.user))
                .cloned()
                .collect();
            let mut settings = catalog.settings.clone();
            settings.creators.retain(|creator| {
                order.user.is_empty() || [&order.user, EVERYBODY].contains(&creator.as_str())
            });
            answer.settings = Some(settings);
            return Ok(answer);
        }
        let table = catalog.table(&order.table)?;
        table.check_admits(&order.user)?;
        answer.tables.push(table.clone());
        answer.locations.extend(catalog.tablets_of(table.id).map(|tablet| Location {
            start: tablet.start.clone(),
            end: tablet.end.clone(),
            url: catalog.servers.get(&tablet.server).cloned().unwrap_or_default(),
            bytes: state.sizes.get(&tablet.epoch).map_or(0, |size| size.bytes),
            files: tablet.files().len() as u64,
        }));
        Ok(answer)
    }

    /// A server's change to a tablet's files counts only while its assignment stands, and in order.
    fn store(&self, store: &Store) -> Result<()> {
        let (state, new) = (&mut *self.state.lock(), store.tablet.clone().unwrap_or_default());
        let old = state
            .catalog
            .tablets
            .get(&key(&new))
            .filter(|old| (old.server, old.epoch) == (new.server, new.epoch));
        let old =
            old.ok_or_else(|| Status::failed_precondition("the tablet has another server, or is gone"))?;
        let revision = |tablet: &Tablet| tablet.content.as_ref().map_or(0, |content| content.revision);
        if revision(&new) <= revision(old) {
            return Ok(());
        }
        let old_logs = if store.flushed { Vec::new() } else { old.old_logs.clone() };
        let tablet = Tablet {
            content: new.content,
            old_logs,
            server: if store.release { 0 } else { old.server },
            ..old.clone()
        };
        self.log.append(state.catalog.edit(Edit { tablets: vec![tablet], ..Edit::default() }));
        if store.release && !state.held.contains(&(new.table, new.start)) {
            self.announce(state);
        }
        self.changes.send_replace(());
        Ok(())
    }

    async fn compact(&self, order: &Order) -> Result<()> {
        let (time, id) = (now(), owned(&self.state.lock().catalog, order)?.id);
        self.edit(|catalog| {
            Ok(Edit {
                tables: vec![Table { compact_before: time, ..owned(catalog, order)?.clone() }],
                ..Edit::default()
            })
        })?;
        let is_done =
            |tablet: &Tablet| tablet.content.as_ref().is_some_and(|content| content.compacted >= time);
        self.until(|state| state.catalog.tablets_of(id).all(is_done)).await;
        Ok(())
    }

    async fn change(&self, order: &Order) -> Result<()> {
        let _alone = self.reshaping.lock().await;
        let mut keys: Vec<Key> = Vec::new();
        {
            let catalog = &self.state.lock().catalog;
            if catalog.orders.contains(&order.id) {
                return Ok(());
            }
            if !order.snapshot_to.is_empty() {
                check_new(catalog, &order.user, &order.snapshot_to)?;
            }
            if order.drop_rows.is_some() || !order.snapshot_to.is_empty() {
                let rows = order.drop_rows.clone().unwrap_or_default();
                keys.extend(
                    catalog
                        .tablets_of(owned(catalog, order)?.id)
                        .filter(|tablet| tablet.rows().intersect(&rows).is_some())
                        .map(key),
                );
            }
        }
        let _hold = self.hold(keys.clone()).await?;
        self.edit(|catalog| {
            let (held, mut edit) = (keys.iter().map(|key| &catalog.tablets[key]), Edit::default());
            match order {
                Order { create: Some(what), .. } => edit = create(catalog, order, what)?,
                Order { alter: Some(how), .. } => edit = alter(catalog, owned(catalog, order)?.clone(), how)?,
                Order { configure: Some(change), .. } => edit = configure(catalog, &order.user, change)?,
                Order { drop_rows: Some(hole), .. } => {
                    edit.tablets = held.map(|tablet| plan::drop_rows(tablet, hole, now())).collect()
                }
                Order { drop: true, .. } => {
                    let table = owned(catalog, order)?;
                    edit.removed = catalog
                        .tablets_of(table.id)
                        .map(|tablet| Tablet { content: None, ..tablet.clone() })
                        .collect();
                    edit.dropped.push(table.clone());
                }
                Order { snapshot_to: name, .. } if !name.is_empty() => {
                    edit.last_id = catalog.last_id + 1;
                    edit.tables.push(Table {
                        id: edit.last_id,
                        name: name.clone(),
                        ..owned(catalog, order)?.clone()
                    });
                    edit.tablets = held
                        .map(|tablet| Tablet { table: catalog.last_id + 1, epoch: 0, ..tablet.clone() })
                        .collect();
                }
                _ => return Err(Status::unimplemented("this server does not know the order; upgrade it")),
            }
            Ok(Edit { orders: vec![order.id], ..edit })
        })
    }
}
