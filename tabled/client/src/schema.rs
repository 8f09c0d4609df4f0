//! Tables and families: what makes them valid, and how they change.

use std::sync::LazyLock;

use tonic::Status;

use crate::proto::{Family, FamilyChange, FamilyOptions, Result, Table};
use crate::{garbage, limits};

pub const DEFAULT_RETENTION: i64 = 7 * 24 * 3600 * 1_000_000;

/// Two families that every table has and no user sees. Their cells expire, unless their timestamp is `FOR_EVER`.
pub static LOCKS: LazyLock<Family> = LazyLock::new(|| hidden_family(0));
pub static RECEIPTS: LazyLock<Family> = LazyLock::new(|| hidden_family(1));
pub const FOR_EVER: i64 = i64::MAX - 1;

fn hidden_family(id: u64) -> Family {
    Family { id, gc_rule: garbage::rule(Some(1), Some(limits::micros(limits::MEMORY))), ..Family::default() }
}

pub fn is_name(name: &str, longest: usize) -> bool {
    (1..=longest).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn check_name(what: &str, name: &str, longest: usize) -> Result<()> {
    if is_name(name, longest) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!(
        "{name:?} cannot name a {what}: use 1 to {longest} letters, digits and -_."
    )))
}

pub fn check_table_name(name: &str) -> Result<()> {
    check_name("table", name, 50)
}

pub fn check_instance_name(name: &str) -> Result<()> {
    match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "instances", instance] if !project.is_empty() && !instance.is_empty() => {
            limits::check("the length of an instance's name", name.len(), limits::INSTANCE_NAME)
        }
        _ => Err(Status::invalid_argument(format!("{name:?} is not of the form projects/P/instances/I"))),
    }
}

impl Family {
    pub fn of(options: FamilyOptions) -> Result<Family> {
        let aggregate = options.aggregate.unwrap_or_default() as i32;
        Family { name: options.name.clone(), aggregate, ..Family::default() }.with(options, 0)
    }

    /// Whether it is one that no user sees.
    pub fn is_internal(&self) -> bool {
        self.name.is_empty()
    }

    /// The family with these options changed, and the others as they are.
    fn with(mut self, options: FamilyOptions, now: i64) -> Result<Family> {
        let FamilyOptions { name, gc_rule, versions, age, uncompressed, aggregate, readers, writers } =
            options;
        if aggregate.is_some_and(|aggregate| aggregate != i64::from(self.aggregate)) {
            return Err(Status::invalid_argument(format!(
                "whether the family {name:?} is a counter, and of which kind, cannot be changed"
            )));
        }
        if let Some(rule) = gc_rule {
            self.set_rule(rule.rule.is_some().then_some(rule), now);
        }
        if versions.is_some() || age.is_some() {
            self.set_rule(self.gc_rule.clone().unwrap_or_default().with(versions, age)?, now);
        }
        Ok(Family {
            uncompressed: uncompressed.map_or(self.uncompressed, |flag| flag != 0),
            readers: readers.or(self.readers),
            writers: writers.or(self.writers),
            ..self
        })
    }
}

impl Table {
    fn place(&self, name: &str) -> Result<usize> {
        let found = self.families.binary_search_by(|family| family.name.as_str().cmp(name));
        found.map_err(|_| Status::not_found(format!("table {} has no column family {name:?}", self.name)))
    }

    pub fn family(&self, name: &str) -> Result<&Family> {
        self.place(name).map(|at| &self.families[at])
    }

    /// The hidden ones too, in the order of their ids.
    pub fn stored_families(&self) -> Vec<&Family> {
        let mut families: Vec<&Family> = self.families.iter().chain([&*LOCKS, &*RECEIPTS]).collect();
        families.sort_by_key(|family| family.id);
        families
    }

    pub fn family_by_id(&self, id: u64) -> Option<&Family> {
        self.families.iter().chain([&*LOCKS, &*RECEIPTS]).find(|family| family.id == id)
    }

    fn insert(&mut self, family: Family) -> Result<()> {
        check_name("column family", &family.name, 64)?;
        limits::check("the number of families", self.families.len() + 1, limits::FAMILIES)?;
        if let Some(rule) = &family.gc_rule {
            rule.check()?;
        }
        if self.place(&family.name).is_ok() {
            return Err(Status::already_exists(format!(
                "table {} already has a column family {:?}",
                self.name, family.name
            )));
        }
        self.families.insert(self.families.partition_point(|other| other.name < family.name), family);
        Ok(())
    }

    /// A family's id is never used again, so the cells of one that was dropped do not come back with its name.
    pub fn change(&mut self, change: FamilyChange, now: i64) -> Result<()> {
        if let Some(family) = change.add {
            self.last_family = self.last_family.max(RECEIPTS.id) + 1;
            return self.insert(Family {
                id: self.last_family,
                gc_since: 0,
                eras: Vec::new(),
                added: now,
                ..family
            });
        }
        let old =
            self.families.remove(self.place(change.update.as_ref().map_or(&change.drop, |new| &new.name))?);
        match change.update {
            Some(options) => self.insert(old.with(options, now)?),
            None if change.rename.is_empty() => {
                self.family_dropped = now;
                Ok(())
            }
            None => self.insert(Family { name: change.rename, ..old }),
        }
    }
}
