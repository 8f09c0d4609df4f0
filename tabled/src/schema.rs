//! Tables and families: what makes them valid, and how they change.

use std::sync::LazyLock;

use prost::Message;
use tonic::Status;

use crate::limits;
use crate::proto::admin::{GcRule, gc_rule, gc_rule::Rule};
use crate::proto::{Family, FamilyChange, Result, Table};

pub const DEFAULT_RETENTION: i64 = 7 * 24 * 3600 * 1_000_000;
const GC_RULE_BYTES: usize = 500;

/// Two families that every table has and no user sees. Their cells expire, unless their timestamp is `FOR_EVER`.
pub static LOCKS: LazyLock<Family> = LazyLock::new(|| hidden_family(0));
pub static RECEIPTS: LazyLock<Family> = LazyLock::new(|| hidden_family(1));
pub const FOR_EVER: i64 = i64::MAX - 1;

fn hidden_family(id: u64) -> Family {
    Family { id, gc_rule: gc_rule(Some(1), Some(limits::micros(limits::MEMORY))), ..Family::default() }
}

/// The rule that keeps at most so many versions, of at most this age.
pub fn gc_rule(versions: Option<i32>, age: Option<i64>) -> Option<GcRule> {
    let age = age.map(|age| prost_types::Duration {
        seconds: age / 1_000_000,
        nanos: (age % 1_000_000) as i32 * 1000,
    });
    let rules = versions.map(Rule::MaxNumVersions).into_iter().chain(age.map(Rule::MaxAge));
    let mut rules: Vec<GcRule> = rules.map(|rule| GcRule { rule: Some(rule) }).collect();
    if rules.len() < 2 {
        rules.pop()
    } else {
        Some(GcRule { rule: Some(Rule::Union(gc_rule::Union { rules })) })
    }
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

fn check_rule(rule: &GcRule) -> Result<()> {
    limits::check("the size of a rule for garbage", rule.encoded_len(), GC_RULE_BYTES)?;
    match &rule.rule {
        Some(Rule::MaxNumVersions(..=0)) => {
            Err(Status::invalid_argument("a family must keep at least one version"))
        }
        Some(Rule::MaxAge(age)) if (age.seconds, age.nanos) < (0, 1_000_000) => {
            Err(Status::invalid_argument("a family must keep cells for at least a millisecond"))
        }
        Some(Rule::Intersection(gc_rule::Intersection { rules }) | Rule::Union(gc_rule::Union { rules })) => {
            rules.iter().try_for_each(check_rule)
        }
        _ => Ok(()),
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
        family.gc_rule.iter().try_for_each(check_rule)?;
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
            return self.insert(Family { id: self.last_family, gc_since: 0, ..family });
        }
        let old =
            self.families.remove(self.place(change.update.as_ref().map_or(&change.drop, |new| &new.name))?);
        match change.update {
            Some(new) => {
                let gc_since = if new.gc_rule == old.gc_rule { old.gc_since } else { now };
                self.insert(match change.only_gc {
                    true => Family { gc_rule: new.gc_rule, gc_since, ..old },
                    false => Family { id: old.id, aggregate: old.aggregate, gc_since, ..new },
                })
            }
            None if change.rename.is_empty() => Ok(()),
            None => self.insert(Family { name: change.rename, ..old }),
        }
    }
}
