//! A family's rule for garbage: how it is made and changed, and when it rules a cell out.

use prost::Message;
use prost_types::Duration;
use tonic::Status;

use crate::limits;
use crate::proto::garbage::gc_rule::Rule;
use crate::proto::garbage::{GcRule, GcRules};
use crate::proto::{Era, Family, Result, UNLIMITED};

const RULE_BYTES: usize = 500;
/// A family remembers up to so many earlier rules, until what they ruled out has been compacted away.
const ERAS: usize = 32;
pub const NEVER: i64 = i64::MAX;

fn any_of(mut rules: Vec<GcRule>) -> Option<GcRule> {
    if rules.len() < 2 { rules.pop() } else { Some(GcRule { rule: Some(Rule::Union(GcRules { rules })) }) }
}

/// The rule that keeps at most so many versions, of at most this age.
pub fn rule(versions: Option<i32>, age: Option<i64>) -> Option<GcRule> {
    let age = age.map(|age| Duration { seconds: age / 1_000_000, nanos: (age % 1_000_000) as i32 * 1000 });
    let rules = versions.map(Rule::MaxNumVersions).into_iter().chain(age.map(Rule::MaxAge));
    any_of(rules.map(|rule| GcRule { rule: Some(rule) }).collect())
}

pub fn micros(age: &Duration) -> i64 {
    age.seconds.saturating_mul(1_000_000).saturating_add(i64::from(age.nanos / 1000))
}

impl GcRule {
    pub fn check(&self) -> Result<()> {
        limits::check("the size of a rule for garbage", self.encoded_len(), RULE_BYTES)?;
        match &self.rule {
            Some(Rule::MaxNumVersions(..=0)) => {
                Err(Status::invalid_argument("a family must keep at least one version"))
            }
            Some(Rule::MaxAge(age)) if micros(age) < 1000 => {
                Err(Status::invalid_argument("a family must keep cells for at least a millisecond"))
            }
            Some(Rule::Intersection(parts) | Rule::Union(parts)) => {
                parts.rules.iter().try_for_each(GcRule::check)
            }
            _ => Ok(()),
        }
    }

    /// The most versions and the greatest age that it keeps, if that is all that it says.
    fn limits(&self) -> Option<(i64, i64)> {
        match &self.rule {
            None => Some((UNLIMITED, UNLIMITED)),
            Some(Rule::MaxNumVersions(most)) => Some(((*most).into(), UNLIMITED)),
            Some(Rule::MaxAge(age)) => Some((UNLIMITED, micros(age))),
            Some(Rule::Union(any)) => any.rules.iter().try_fold((UNLIMITED, UNLIMITED), |least, part| {
                part.limits().map(|(versions, age)| (versions.min(least.0), age.min(least.1)))
            }),
            Some(Rule::Intersection(_)) => None,
        }
    }

    /// The rule with other limits. One that is not given stays.
    pub fn with(&self, versions: Option<i64>, age: Option<i64>) -> Result<Option<GcRule>> {
        let (old_versions, old_age) = self.limits().unzip();
        let (Some(versions), Some(age)) = (versions.or(old_versions), age.or(old_age)) else {
            return Err(Status::invalid_argument(
                "the family's rule is an intersection; to replace it, give both MAX_VERSIONS and TTL",
            ));
        };
        let versions = (versions != UNLIMITED).then(|| versions.clamp(0, i32::MAX.into()) as i32);
        Ok(rule(versions, (age != UNLIMITED).then_some(age)))
    }

    /// From when on a cell with `newer` cells above it is garbage. Every cell below it is then too.
    pub fn garbage_from(&self, newer: usize, timestamp: i64) -> i64 {
        let each = |part: &GcRule| part.garbage_from(newer, timestamp);
        match &self.rule {
            Some(Rule::MaxNumVersions(most)) if newer >= *most as usize => i64::MIN,
            Some(Rule::MaxNumVersions(_)) | None => NEVER,
            Some(Rule::MaxAge(age)) => timestamp.saturating_add(micros(age)).saturating_add(1),
            Some(Rule::Intersection(all)) => all.rules.iter().map(each).max().unwrap_or(NEVER),
            Some(Rule::Union(any)) => any.rules.iter().map(each).min().unwrap_or(NEVER),
        }
    }

    /// When a deleted cell expires, if the rule has an age. It is no longer a version, so no count keeps or drops it.
    pub fn expiry(&self, timestamp: i64) -> Option<i64> {
        let each = |part: &GcRule| part.expiry(timestamp);
        match &self.rule {
            Some(Rule::MaxNumVersions(_)) | None => None,
            Some(Rule::MaxAge(_)) => Some(self.garbage_from(0, timestamp)),
            Some(Rule::Intersection(all)) => all.rules.iter().filter_map(each).max(),
            Some(Rule::Union(any)) => any.rules.iter().filter_map(each).min(),
        }
    }
}

impl Family {
    /// The rule that it had until now is remembered, so that what it ruled out does not come back.
    pub fn set_rule(&mut self, rule: Option<GcRule>, now: i64) {
        if rule != self.gc_rule {
            self.eras.push(Era { since: self.gc_since, gc_rule: std::mem::replace(&mut self.gc_rule, rule) });
            self.gc_since = now.max(self.gc_since);
        }
    }

    /// Makes room by forgetting rules that had ended when all of the table was last compacted.
    pub fn forget_rules(&mut self, compacted: i64) -> Result<()> {
        while self.has_many_rules() && self.eras[1].since < compacted {
            self.eras.remove(0);
        }
        if self.eras.len() > ERAS {
            return Err(Status::failed_precondition(format!(
                "the rule of the family {:?} has changed {ERAS} times since the table was compacted; run COMPACT TABLE",
                self.name
            )));
        }
        Ok(())
    }

    /// Whether its table should be compacted, so that some can be forgotten.
    pub fn has_many_rules(&self) -> bool {
        self.eras.len() > ERAS / 2
    }

    /// Each rule that it has had, oldest first, with the times at which it held.
    pub fn rules(&self) -> impl Iterator<Item = (&GcRule, std::ops::Range<i64>)> {
        let earlier = self.eras.iter().enumerate().filter_map(|(at, era)| {
            let until = self.eras.get(at + 1).map_or(self.gc_since, |next| next.since);
            Some((era.gc_rule.as_ref()?, era.since..until))
        });
        earlier.chain(self.gc_rule.iter().map(|rule| (rule, self.gc_since..NEVER)))
    }
}
