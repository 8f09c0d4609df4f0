//! Reads of a moment in the past, which get all that was there then or an error.
//!
//! What has left a column that still has cells is noted in the column (`store::history`). What has left no trace is
//! noted for the tablet, or for the table, as a time before which the past is incomplete.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cairn_tabled_client::limits::micros;
use cairn_tabled_client::proto::{Family, Read, aggregate};
use tonic::Status;

use super::call::{Call, Stop};
use super::transactions::check_age;
use crate::store::history::View;
use crate::store::item::{Action, Item};

/// A read of a time that is no further ahead waits for it, since the reader's clock may be fast.
const AHEAD: Duration = Duration::from_secs(2);

impl Call<'_> {
    fn incomplete(&self, read: &Read, why: &str) -> Status {
        let table = &self.table.name;
        if read.in_transaction {
            Status::aborted(format!("since the transaction began, table {table} has {why}"))
        } else {
            Status::out_of_range(format!(
                "table {table} cannot be read as of that time: since then it has {why}"
            ))
        }
    }

    /// What the read is to see. From here on, no write counts as made at or before its time.
    pub fn view(&self, read: &Read) -> Result<View, Stop> {
        let now = self.tablet.now();
        let horizon = now.saturating_sub(self.table.retention) + 1;
        let present = View { horizon, deleted: read.deleted, ..View::present(now) };
        let Some(time) = read.as_of else { return Ok(present) };
        if read.in_transaction {
            check_age(time)?;
            if time < self.table.made {
                return Err(self.incomplete(read, "been made").into());
            }
        } else if time > now.saturating_add(micros(AHEAD)) {
            return Err(Status::out_of_range("a table cannot be read as of a time that has not come").into());
        } else if time > now {
            return Err(Stop::Busy("the time to read has not come"));
        } else if time < horizon - 1 {
            let retention = jiff::SignedDuration::from_micros(self.table.retention);
            let why = format!("table {} keeps its past for only {retention:#}", self.table.name);
            return Err(Status::out_of_range(why).into());
        } else if time < self.table.past_from {
            return Err(self.incomplete(read, "had a shorter retention").into());
        }
        if read.columns.is_empty() && time < self.table.family_dropped {
            return Err(self.incomplete(read, "dropped a family; name the families to read").into());
        }
        self.tablet.clock.fetch_max(time, SeqCst);
        self.tablet.read_until.fetch_max(time, SeqCst);
        // To a transaction, cells do not age while it runs.
        let now = if read.in_transaction { time } else { now };
        Ok(View { now, horizon: horizon.min(time + 1), as_of: time, ..present })
    }

    /// Call it after the layers have been taken, so that it knows of all that they lack.
    pub fn check_family_is_whole(&self, read: &Read, family: &Family) -> Result<(), Status> {
        let Some(time) = read.as_of else { return Ok(()) };
        if family.is_internal() {
            return Ok(());
        }
        let stored = &self.tablet.state.read().stored;
        if time < stored.rows_dropped {
            return Err(self.incomplete(read, "dropped a range of rows"));
        }
        // The name may have been that of a family that has been dropped.
        if time < family.added && !read.columns.is_empty() {
            return Err(self.incomplete(read, &format!("been given the family {:?}", family.name)));
        }
        let replaces_cells = family.rules().next().is_some() || family.aggregate != aggregate::NONE;
        if time < stored.forgotten_until(family.id) || replaces_cells && Some(time) < stored.losses_noted_from
        {
            return Err(self.incomplete(read, &format!("given up cells of the family {:?}", family.name)));
        }
        Ok(())
    }

    /// `column` is resolved. A loss does not matter if it lies below all the versions that the read wants.
    pub fn check_column_is_whole(
        &self,
        read: &Read,
        view: &View,
        versions: Option<usize>,
        family: &Family,
        column: &[Item],
    ) -> Result<(), Status> {
        let [Item { key, entry: loss }, cells @ ..] = column else { return Ok(()) };
        if !matches!(loss.action, Action::Lost(_)) || loss.written.0 > view.as_of {
            return Ok(());
        }
        let above =
            cells.iter().filter(|cell| cell.entry.timestamp > loss.timestamp && view.shows(&cell.entry));
        if versions.is_some_and(|versions| above.count() >= versions) {
            return Ok(());
        }
        let (row, qualifier) = (key.0.escape_ascii(), key.1.as_deref().unwrap_or_default().escape_ascii());
        let why =
            format!("replaced, erased or expired a cell of {}:{qualifier} in row \"{row}\"", family.name);
        Err(self.incomplete(read, &why))
    }
}
