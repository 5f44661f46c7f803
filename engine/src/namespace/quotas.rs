//! Limits on the memory of the filters whose names have some prefixes.
//!
//! A quota is a part of the node's budget, and each filter in memory has a part of its own within
//! that. So every allocation meets the limit, and a filter's charge can follow it to another name.

use std::sync::Arc;

use maybed_filter::Budget;

use super::entry::overhead_bytes;
use super::{Claim, Entry, Namespace, State};
use crate::error::Error;

/// A node's quotas.
#[derive(Default)]
pub struct Quotas {
    /// Sorted by prefix. None begins with another.
    by_prefix: Vec<(Box<[u8]>, Budget)>,
    each: Vec<Budget>,
}

impl Quotas {
    /// Adds one of `bytes` within `whole`. No name may have one of its prefixes and another's.
    pub fn add<'a>(
        &mut self,
        whole: &Budget,
        prefixes: impl Iterator<Item = &'a [u8]>,
        bytes: u64,
    ) {
        let quota = whole.part(bytes);
        self.by_prefix.extend(prefixes.map(|prefix| (prefix.into(), quota.clone())));
        self.by_prefix.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.each.push(quota);
    }

    pub(crate) fn of(&self, name: &[u8]) -> Option<&Budget> {
        let end = self.by_prefix.partition_point(|(prefix, _)| **prefix <= *name);
        let (prefix, quota) = self.by_prefix[..end].last()?;
        name.starts_with(prefix).then_some(quota)
    }

    /// Those that a rename or a new limit has left with too much in memory.
    pub(crate) fn exceeded(&self) -> impl Iterator<Item = &Budget> {
        self.each.iter().filter(|quota| quota.used() > quota.limit())
    }
}

impl Claim {
    /// Refuses to move a filter to a name whose quota cannot hold it in place of what has that name.
    pub(super) fn require_room_in_quota(
        &self,
        entry: &Entry,
        from: &[u8],
        to: &[u8],
    ) -> Result<(), Error> {
        let quota = self.namespace.budget_for(to);
        if !quota.is_part() || quota == self.namespace.budget_for(from) {
            return Ok(());
        }
        let bytes = entry.state.read().local.summary(0).bytes
            + overhead_bytes(to, &entry.definition.settings);
        let replaced_bytes = self.get(to).map_or(0, |replaced| replaced.charged_bytes());
        // Only a filter that can be paged out may take a quota past its limit for a moment.
        let others =
            if entry.is_durable() { 0 } else { quota.used().saturating_sub(replaced_bytes) };
        match bytes.saturating_add(others) > quota.limit() {
            true => Err(Error::out_of_memory(bytes, &quota)),
            false => Ok(()),
        }
    }
}

impl Namespace {
    /// The quota that a name is under, or else the whole budget.
    pub fn budget_for(&self, name: &[u8]) -> Budget {
        self.registry.budget_for(name)
    }

    /// What a new filter with this name, or a copy of one, is to take its memory from.
    pub fn filter_budget(&self, name: &[u8]) -> Budget {
        self.budget_for(name).part(u64::MAX)
    }

    /// The most memory that the filters with some prefixes may use.
    pub fn limit_for<'a>(&self, prefixes: impl Iterator<Item = &'a [u8]>) -> u64 {
        let mut budgets = Vec::new();
        for budget in prefixes.map(|prefix| self.budget_for(prefix)) {
            if !budgets.contains(&budget) {
                budgets.push(budget);
            }
        }
        budgets.iter().map(Budget::limit).fold(0, u64::saturating_add).min(self.budget().limit())
    }

    pub(crate) fn quotas(&self) -> Arc<Quotas> {
        self.registry.quotas.read().clone()
    }

    /// Filters that come into memory meanwhile are charged as they arrive.
    pub(crate) fn set_quotas(&self, quotas: Arc<Quotas>) {
        *self.registry.quotas.write() = quotas;
        for entry in self.registry.entries() {
            self.registry.charge(&mut entry.state.write());
        }
    }
}

impl super::Registry {
    pub fn budget_for(&self, name: &[u8]) -> Budget {
        self.quotas.read().of(name).unwrap_or(&self.budget).clone()
    }

    /// Charges a filter's memory to the quota that its name is under now. That never fails: the
    /// quota's filters are paged out later until they fit.
    pub fn charge(&self, State { logged, local }: &mut State) {
        let budget = self.budget_for(&logged.attributes.name);
        local.overhead.iter_mut().for_each(|overhead| overhead.move_to(&budget));
        local.filter().iter().for_each(|filter| filter.budget().move_to(&budget));
    }
}
