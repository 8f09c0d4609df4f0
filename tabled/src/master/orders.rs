//! What clients and servers ask of the master.

use cairn_tabled_client::access::User;
use cairn_tabled_client::order::{Change, Envelope, Order};
use cairn_tabled_client::proto::{
    Answer, Configure, Edit, Location, Result, Settings, Store, Table, Tablet, now,
};
use cairn_tabled_client::schema::check_instance_name;
use tonic::Status;

use super::catalog::{Catalog, key};
use super::tables::{alter, configure, create, drop_tables, owned, snapshot, tablets_to_hold};
use super::{Master, plan};

impl Master {
    /// Even a refusal is given only once the journal shows that this is still the master.
    pub async fn obey(&self, envelope: Envelope) -> Result<Answer> {
        let answer = tokio::select! {
            answer = Box::pin(self.carry_out(envelope)) => answer,
            why = self.log.ended() => Err(Status::unavailable(why)),
        };
        self.log.confirm().await.and(answer)
    }

    async fn carry_out(&self, Envelope { id, user, order, .. }: Envelope) -> Result<Answer> {
        match order {
            Order::List => Ok(self.list(&user)),
            Order::Locate { table } => self.locate(&user, &table),
            Order::Timestamp => Ok(Answer { timestamp: self.timestamp().await?, ..Answer::default() }),
            Order::Change { table, change } => {
                self.change(id, &user, &table, &change).await?;
                self.heard_by_all().await;
                // The change has been made, even if the table is gone by now.
                Ok(self.locate(&user, &table).unwrap_or_default())
            }
            Order::Compact { table } => self.compact(&user, &table).await.map(|()| Answer::default()),
            Order::Load { staging, step } => {
                self.load(id, &user, &staging, &step).await?;
                self.heard_by_all().await;
                Ok(Answer::default())
            }
            Order::Configure(change) => {
                self.configure(id, &user, &change).await?;
                self.heard_by_all().await;
                Ok(Answer::default())
            }
            Order::ClaimInstance(name) => self.claim_instance(&user, &name).map(|()| Answer::default()),
            Order::Store(store) => self.store(&store).map(|()| Answer::default()),
            Order::ClearRow { .. } => unreachable!("the server that gets this order does not pass it on"),
        }
    }

    /// A store is one instance. It takes the first name by which a user with any right calls it.
    fn claim_instance(&self, user: &User, name: &str) -> Result<()> {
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

    /// An answer that names the servers.
    fn answer(&self, catalog: &Catalog) -> Answer {
        Answer {
            servers: catalog.servers.values().cloned().collect(),
            master: self.node.url.clone(),
            ..Answer::default()
        }
    }

    fn list(&self, user: &User) -> Answer {
        let catalog = &self.state.lock().catalog;
        let tables = catalog.tables.values().filter(|table| table.staging.is_none() && table.admits(user));
        let mut settings = catalog.settings.clone();
        if *user != User::Root {
            settings.creators.retain(|creator| user.is_meant_by(creator));
        }
        Answer { tables: tables.cloned().collect(), settings: Some(settings), ..self.answer(catalog) }
    }

    fn locate(&self, user: &User, name: &str) -> Result<Answer> {
        let state = self.state.lock();
        let catalog = &state.catalog;
        let table = catalog.table(name)?;
        table.check_admits(user)?;
        let mut answer = self.answer(catalog);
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

    async fn compact(&self, user: &User, table: &str) -> Result<()> {
        let (time, id) = (now(), owned(&self.state.lock().catalog, user, table)?.id);
        self.edit(|catalog| {
            Ok(Edit {
                tables: vec![Table { compact_before: time, ..owned(catalog, user, table)?.clone() }],
                ..Edit::default()
            })
        })?;
        let is_done =
            |tablet: &Tablet| tablet.content.as_ref().is_some_and(|content| content.compacted >= time);
        self.until(|state| state.catalog.tablets_of(id).all(is_done)).await;
        Ok(())
    }

    /// Whether an earlier attempt at the order has taken effect. Call it while `reshaping` is held.
    pub(super) fn has_obeyed(&self, id: i64) -> bool {
        self.state.lock().catalog.orders.contains(&id)
    }

    async fn configure(&self, id: i64, user: &User, change: &Configure) -> Result<()> {
        let _alone = self.reshaping.lock().await;
        if self.has_obeyed(id) {
            return Ok(());
        }
        self.edit(|catalog| Ok(Edit { orders: vec![id], ..configure(catalog, user, change)? }))
    }

    async fn change(&self, id: i64, user: &User, name: &str, change: &Change) -> Result<()> {
        let _alone = self.reshaping.lock().await;
        if self.has_obeyed(id) {
            return Ok(());
        }
        let keys = tablets_to_hold(&self.state.lock().catalog, user, name, change)?;
        let _hold = self.hold(keys.clone()).await?;
        self.edit(|catalog| {
            let held = keys.iter().map(|key| &catalog.tablets[key]);
            assert!(held.clone().all(plan::is_at_rest), "a held tablet has changes that are in no file");
            let edit = match change {
                Change::Create(what) => create(catalog, user, name, what)?,
                Change::Alter(how) => alter(catalog, owned(catalog, user, name)?.clone(), how)?,
                Change::Drop => drop_tables(catalog, [owned(catalog, user, name)?]),
                Change::DropRows(hole) => {
                    let tablets = held.map(|tablet| plan::drop_rows(tablet, hole, now())).collect();
                    Edit { tablets, ..Edit::default() }
                }
                Change::SnapshotTo(copy) => snapshot(catalog, owned(catalog, user, name)?, copy, held),
            };
            Ok(Edit { orders: vec![id], ..edit })
        })
    }
}
