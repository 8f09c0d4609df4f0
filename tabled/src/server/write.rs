//! Mutations, conditional ones, and those that read what they change.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use cairn_tabled_client::limits;
use cairn_tabled_client::proto::{
    Cell, Family, Mutation, Obstacle, Op, Outcome, Range, Read, Row, Write, aggregate, kind,
};
use cairn_tabled_client::schema::RECEIPTS;
use tonic::Status;

use super::call::{Call, Stop};
use super::draft::Draft;
use crate::store::item::Action;

fn invalid(why: impl Into<String>) -> Stop {
    Status::invalid_argument(why).into()
}

fn integer(value: &[u8], what: &str) -> Result<i64, Stop> {
    let bytes = value.try_into().map_err(|_| {
        invalid(format!("{what} has {} bytes, not the 8 of a big-endian integer", value.len()))
    })?;
    Ok(i64::from_be_bytes(bytes))
}

impl<'a> Call<'a> {
    /// The row must be locked.
    pub fn change(self, op: &'a Op) -> Result<Outcome, Stop> {
        limits::check_row_key(&op.row)?;
        let mut draft = Draft::new(self, &op.row);
        let outcome = match (&op.write, &op.lock, &op.step) {
            (Some(write), ..) => draft.write(write)?,
            (_, Some(lock), _) => draft.lock(lock)?,
            (.., Some(step)) => draft.step(step)?,
            _ => return Err(Status::unimplemented("this server does not know the call; upgrade it").into()),
        };
        draft.commit().map(|()| outcome)
    }

    /// The families that a mutation changes, if it is valid and allowed.
    pub fn check(&self, mutation: &Mutation) -> Result<&'a [Family], Stop> {
        let deletes = matches!(mutation.kind, kind::DELETE | kind::ERASE);
        let families = match mutation.family.as_str() {
            "" if deletes => &self.table.families[..],
            name => std::slice::from_ref(self.table.family(name)?),
        };
        for family in families {
            let reads = matches!(mutation.kind, kind::APPEND | kind::INCREMENT);
            if !self.table.may_write(family, self.user) || reads && !self.table.may_read(family, self.user) {
                return Err(Status::permission_denied(format!(
                    "{} may not change the column family {:?}",
                    self.user, family.name
                ))
                .into());
            }
            match (family.aggregate != aggregate::NONE, mutation.kind == kind::ADD) {
                (true, false) if !deletes => {
                    return Err(invalid(format!(
                        "the family {:?} is an aggregate, whose cells can only be added to",
                        family.name
                    )));
                }
                (false, true) => {
                    return Err(invalid(format!("the family {:?} is not an aggregate", family.name)));
                }
                _ => {}
            }
        }
        limits::check(
            "a qualifier's length",
            mutation.qualifier.as_ref().map_or(0, Bytes::len),
            limits::QUALIFIER,
        )?;
        limits::check("a cell's size", mutation.value.len(), limits::CELL)?;
        match (mutation.timestamp, mutation.until) {
            (Some(time @ (..0 | i64::MAX)), _) => {
                Err(invalid(format!("the timestamp {time} is before 1970 or too large")))
            }
            (from, Some(until)) if until < from.unwrap_or(0) => {
                Err(invalid("a range of timestamps ends before it starts"))
            }
            _ => Ok(families),
        }
    }
}

impl<'a> Draft<'a> {
    /// A timestamp that a client library made up is cut to the table's granularity. One that the user chose must fit.
    fn check_granularity(&self, mutation: &Mutation) -> Result<(), Stop> {
        let is_exact = self.in_millis && !mutation.made_up && matches!(mutation.kind, kind::SET | kind::ADD);
        match mutation.timestamp {
            Some(time) if is_exact && time % 1000 != 0 => {
                Err(invalid(format!("the timestamp {time} is not a whole number of milliseconds")))
            }
            _ => Ok(()),
        }
    }

    fn cut(&self, timestamp: i64) -> i64 {
        if self.in_millis { timestamp - timestamp % 1000 } else { timestamp }
    }

    /// The server's timestamp for a new cell. Once cut, it could be below that of a cell which a transaction or the
    /// shell wrote earlier in this millisecond, and so be hidden by it. It replaces that cell then.
    fn own_timestamp(&mut self, family: &Family, qualifier: &Bytes, now: i64) -> Result<i64, Stop> {
        if !self.in_millis || self.call.tablet.fine_until.load(SeqCst) <= now {
            return Ok(now);
        }
        let newest = self.find(family, qualifier, None)?.map(|(timestamp, _)| timestamp);
        Ok(newest.filter(|newest| (now..=self.time).contains(newest)).unwrap_or(now))
    }

    fn write(&mut self, write: &Write) -> Result<Outcome, Stop> {
        let mut outcome = Outcome { matched: true, ..Outcome::default() };
        (self.is_plain, self.in_millis) = (true, write.granular && !self.call.table.micros);
        let check = |mutation| self.check_granularity(mutation).and_then(|()| self.call.check(mutation));
        let [then, otherwise] = [&write.mutations, &write.otherwise].map(|mutations| {
            limits::check("the number of mutations", mutations.len(), limits::MUTATIONS)?;
            mutations.iter().map(check).collect::<Result<Vec<_>, Stop>>()
        });
        let (then, otherwise) = (then?, otherwise?);
        if then.is_empty() && otherwise.is_empty() {
            return Err(invalid("there must be at least one mutation"));
        }
        if self.is_locked()? {
            return Ok(Outcome { obstacle: Some(Obstacle { row: self.row.clone() }), ..Outcome::default() });
        }
        if let Some(predicate) = &write.predicate {
            let read = Read {
                ranges: vec![Range::single(self.row)],
                filter: Some(predicate.clone()),
                ..Read::default()
            };
            outcome.matched = !self.call.read(&read)?.rows.is_empty();
        }
        if !write.token.is_empty() {
            let receipt = [b"t", &write.token[..]].concat().into();
            if self.find(&RECEIPTS, &receipt, None)?.is_some() {
                return Ok(outcome);
            }
            self.put(&RECEIPTS, receipt, self.time, Bytes::new())?;
        }
        let (mutations, families) =
            if outcome.matched { (&write.mutations, then) } else { (&write.otherwise, otherwise) };
        let (now, mut modified) = (self.cut(self.time), BTreeMap::new());
        for (mutation, families) in mutations.iter().zip(families) {
            if let Some(cell) = self.mutate(mutation, families, now)? {
                modified.insert((cell.family.clone(), cell.qualifier.clone()), cell);
            }
        }
        if !modified.is_empty() {
            outcome.rows.push(Row { key: self.row.clone(), cells: modified.into_values().collect() });
        }
        Ok(outcome)
    }

    /// Returns the new cell of an append or an increment.
    pub fn mutate(
        &mut self,
        mutation: &Mutation,
        families: &'a [Family],
        now: i64,
    ) -> Result<Option<Cell>, Stop> {
        let Mutation { kind, timestamp, value, .. } = mutation;
        let qualifier = mutation.qualifier.clone().unwrap_or_default();
        for family in families {
            match *kind {
                kind::SET => {
                    let timestamp = match timestamp {
                        Some(given) => self.cut(*given),
                        None => self.own_timestamp(family, &qualifier, now)?,
                    };
                    self.put(family, qualifier.clone(), timestamp, value.clone())?;
                }
                kind::DELETE | kind::ERASE => {
                    let action = Action::Delete {
                        until: mutation.until.unwrap_or(i64::MAX),
                        for_good: *kind == kind::ERASE,
                    };
                    self.push(family, mutation.qualifier.clone(), timestamp.unwrap_or(0), action)?;
                }
                kind::ADD => {
                    let (timestamp, input) = (self.cut(timestamp.unwrap_or(0)), integer(value, "the input")?);
                    let old = self
                        .find(family, &qualifier, Some(timestamp))?
                        .map(|(_, old)| integer(&old, "the cell"))
                        .transpose()?;
                    let new = old.map_or(input, |old| match family.aggregate {
                        aggregate::MIN => old.min(input),
                        aggregate::MAX => old.max(input),
                        _ => old.wrapping_add(input),
                    });
                    self.put(family, qualifier.clone(), timestamp, new.to_be_bytes().to_vec().into())?;
                }
                kind::APPEND | kind::INCREMENT => {
                    let (latest, old) = self.find(family, &qualifier, None)?.unzip();
                    let value: Bytes = if *kind == kind::APPEND {
                        [&old.unwrap_or_default()[..], value].concat().into()
                    } else {
                        let old = old.map_or(Ok(0), |old| integer(&old, "the cell to increment"))?;
                        old.wrapping_add(integer(value, "the amount")?).to_be_bytes().to_vec().into()
                    };
                    let timestamp = now.max(latest.unwrap_or(0));
                    self.put(family, qualifier.clone(), timestamp, value.clone())?;
                    return Ok(Some(Cell {
                        family: family.name.clone(),
                        qualifier,
                        timestamp,
                        value,
                        ..Cell::default()
                    }));
                }
                _ => {
                    return Err(
                        Status::unimplemented("this server does not know the kind of mutation").into()
                    );
                }
            }
        }
        Ok(None)
    }
}
