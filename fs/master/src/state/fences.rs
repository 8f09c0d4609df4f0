//! Grants and quotas. A directory that has either is a *fence*.

use super::{
    Result, State,
    names::check_not_snapshot,
    rows::{Above, GRANTS, QUOTAS, QuotaRow},
};
use cairn_wire::{
    grant::{GRANT_NAME_BYTES, Grant, MOST_GRANTS, mark_of},
    ids::{ClientId, GrantId, Inode},
    master_api::Changed,
    quota::{MOST_QUOTAS, Quota},
    refusal::Refusal,
};
use std::collections::BTreeMap;

/// Directories that have a quota, each with how often something counts there.
pub type Quotas = BTreeMap<Inode, i64>;

fn check_grant_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if is_plain && (1..=GRANT_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Refusal::Invalid(format!("a grant's name has 1 to {GRANT_NAME_BYTES} letters, digits and . _ - @")))
}

impl State {
    pub fn check_counted(&self) -> Result<()> {
        if self.has_counted_all() {
            return Ok(());
        }
        Err(Refusal::Later(
            "the masters are still counting the files that the cluster had before its upgrade".into(),
        ))
    }

    pub fn grant(&self, id: GrantId) -> Option<Grant> {
        self.kv.get(GRANTS, &id.mark()).filter(|grant| grant.id == id)
    }

    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        self.kv.all(GRANTS, 0).map(|(_, grant)| grant)
    }

    /// Those on the line from a directory, if any can matter.
    pub(super) fn fences_from(&self, directory: Inode) -> Vec<Inode> {
        if self.meta.sharing.grants == 0 {
            return Vec::new();
        }
        self.line_from(directory)
            .iter()
            .filter(|above| above.is_fence)
            .map(|above| above.gate.inode)
            .collect()
    }

    pub fn grant_of(&self, client: Option<ClientId>) -> Option<Grant> {
        self.kv.get(GRANTS, &mark_of(client?.0))
    }

    fn make_fence(&mut self, directory: Inode) -> Result<()> {
        self.account_to_change(directory).ok_or(Refusal::NotFound)?.is_fence = true;
        self.meta.sharing.has_had_fences = true;
        Ok(())
    }

    /// It takes the place of one of the same name only if the cluster's keys have been replaced since, and on the same terms.
    pub(super) fn add_grant(&mut self, grant: Grant) -> Result<Changed> {
        self.check_counted()?;
        check_grant_name(&grant.name)?;
        self.directory(grant.root)?;
        let namesake = self.grants().find(|other| other.name == grant.name);
        if namesake.as_ref().is_some_and(|other| other.issuer == grant.issuer) {
            return Err(Refusal::Invalid("a grant has that name; revoke it first, or choose another".into()));
        }
        let terms = |grant: &Grant| (grant.root, grant.read_only, grant.user);
        if namesake.as_ref().is_some_and(|other| terms(other) != terms(&grant)) {
            let why = "it had another path, user or access; give those that `cairn grants` shows, or revoke it first";
            return Err(Refusal::Invalid(why.into()));
        }
        if namesake.is_none() && self.meta.sharing.grants >= MOST_GRANTS {
            return Err(Refusal::Invalid(format!("a cluster has at most {MOST_GRANTS} grants; revoke one")));
        }
        if self.kv.get(GRANTS, &grant.id.mark()).is_some() {
            return Err(Refusal::Exists);
        }
        self.make_fence(grant.root)?;
        if namesake.is_some() {
            self.revoke(&grant.name)?;
        }
        self.kv.put(GRANTS, &grant.id.mark(), &grant);
        self.meta.sharing.grants += 1;
        self.meta.sharing.grants_digest ^= grant.id.0;
        Ok(Changed::default())
    }

    pub(super) fn revoke(&mut self, name: &str) -> Result<Changed> {
        let grant = self.grants().find(|grant| grant.name == name).ok_or(Refusal::NotFound)?;
        self.kv.remove(GRANTS, &grant.id.mark());
        self.meta.sharing.grants -= 1;
        self.meta.sharing.grants_digest ^= grant.id.0;
        Ok(Changed::default())
    }

    /// A pack is in no directory. A granted client's belongs to its grant.
    pub(super) fn note_packs_maker(&mut self, pack: Inode, maker: Option<ClientId>) {
        let Some(grant) = self.grant_of(maker) else { return };
        self.remember_line(pack, self.line_from(grant.root));
        if let Some(account) = self.account_to_change(pack) {
            account.maker = Some(grant.id);
        }
    }

    pub(super) fn set_quota(&mut self, inode: Inode, quota: Quota) -> Result<Changed> {
        self.check_counted()?;
        let directory = self.directory(inode)?;
        check_not_snapshot(&directory)?;
        if quota == Quota::default() {
            self.remove_quota(inode);
            return Ok(Changed::of(directory.attr));
        }
        let is_new = self.kv.get(QUOTAS, &inode).is_none();
        if is_new && self.meta.sharing.quotas >= MOST_QUOTAS {
            return Err(Refusal::Invalid(format!("a cluster has at most {MOST_QUOTAS} quotas")));
        }
        self.make_fence(inode)?;
        let totals_when_set = self.account(inode).unwrap_or_default().totals;
        self.kv.put(QUOTAS, &inode, &QuotaRow { quota, totals_when_set });
        self.meta.sharing.quotas += u64::from(is_new);
        Ok(Changed::of(directory.attr))
    }

    pub(super) fn remove_quota(&mut self, inode: Inode) {
        if self.kv.get(QUOTAS, &inode).is_some() {
            self.kv.remove(QUOTAS, &inode);
            self.meta.sharing.quotas -= 1;
        }
    }

    /// The grants and the quota of a directory that was deleted go on with the one that is restored.
    pub(super) fn resume_fences(&mut self, deleted: Inode, restored: Inode) -> Result<()> {
        if !self.account(deleted).is_some_and(|account| account.is_fence) {
            return Ok(());
        }
        self.make_fence(restored)?;
        if let Some(row) = self.kv.get(QUOTAS, &deleted) {
            self.kv.remove(QUOTAS, &deleted);
            self.kv.put(QUOTAS, &restored, &row);
        }
        for grant in self.grants().filter(|grant| grant.root == deleted).collect::<Vec<_>>() {
            self.kv.put(GRANTS, &grant.id.mark(), &Grant { root: restored, ..grant });
        }
        Ok(())
    }

    fn add_quotas(&self, quotas: &mut Quotas, line: &[Above], times: u32) {
        for Above { gate, is_fence } in line {
            if *is_fence && self.kv.get(QUOTAS, &gate.inode).is_some() {
                *quotas.entry(gate.inode).or_default() += i64::from(times);
            }
        }
    }

    /// Those that a new name in a directory counts against.
    pub fn quotas_in(&self, directory: Inode) -> Quotas {
        let mut quotas = Quotas::new();
        if self.meta.sharing.quotas > 0 {
            self.add_quotas(&mut quotas, &self.line_from(directory), 1);
        }
        quotas
    }

    /// Those that a node counts against.
    pub fn quotas_over(&self, inode: Inode) -> Quotas {
        let mut quotas = Quotas::new();
        if self.meta.sharing.quotas > 0 {
            for (line, names) in self.lines_above(inode) {
                self.add_quotas(&mut quotas, &line, names);
            }
        }
        quotas
    }
}
