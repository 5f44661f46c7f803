//! Limits on the memory of the filters whose names have some prefixes.
//!
//! A quota is a part of the node's budget, and each filter in memory has a part of its own within
//! that. So every allocation meets the limit, and a filter's charge can follow it to another name.
//! What paging cannot free is counted in a part of its own, so that no search is needed to sum it.

use std::sync::Arc;

use maybed_filter::{Budget, Filter};

use super::entry::overhead_bytes;
use super::{Blocked, Claim, Entry, Namespace, State};
use crate::error::Error;

/// A node's quotas.
#[derive(Default)]
pub struct Quotas {
    /// Sorted by prefix. None begins with another.
    by_prefix: Vec<(Box<[u8]>, SplitBudget)>,
    each: Vec<SplitBudget>,
}

/// A quota, or the whole budget.
#[derive(Clone)]
pub struct SplitBudget {
    pub budget: Budget,
    /// The part for its filters' entries, and for the bits of those that are never saved.
    pub fixed: Budget,
}

impl SplitBudget {
    pub fn new(budget: Budget) -> Self {
        Self { fixed: budget.part(u64::MAX), budget }
    }
}

impl Quotas {
    /// Adds one of `bytes` within `whole`. No name may have one of its prefixes and another's.
    pub fn add<'a>(
        &mut self,
        whole: &Budget,
        prefixes: impl Iterator<Item = &'a [u8]>,
        bytes: u64,
    ) {
        let quota = SplitBudget::new(whole.part(bytes));
        self.by_prefix.extend(prefixes.map(|prefix| (prefix.into(), quota.clone())));
        self.by_prefix.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.each.push(quota);
    }

    pub(crate) fn of(&self, name: &[u8]) -> Option<&SplitBudget> {
        let end = self.by_prefix.partition_point(|(prefix, _)| **prefix <= *name);
        let (prefix, quota) = self.by_prefix[..end].last()?;
        name.starts_with(prefix).then_some(quota)
    }

    /// Those that a rename or a new limit has left with too much in memory.
    pub(crate) fn exceeded(&self) -> impl Iterator<Item = &Budget> {
        self.each.iter().map(|quota| &quota.budget).filter(|quota| quota.used() > quota.limit())
    }
}

impl Claim {
    /// Lets `rename` move a filter to a name, unless that name's quota cannot hold it in place of
    /// what has the name now.
    pub(super) fn if_room_in_quota(
        &mut self,
        entry: &Entry,
        [from, to]: [&[u8]; 2],
        rename: impl FnOnce(&mut Self),
    ) -> Result<(), Blocked> {
        let namespace = self.namespace.clone();
        let quota = namespace.budget_for(to);
        let is_move = quota.is_part() && quota != namespace.budget_for(from);
        let _only_move = is_move.then(|| namespace.registry.quota_move.lock());
        if is_move {
            self.enter_quota(entry, to, &quota)?;
        }
        rename(self);
        Ok(())
    }

    /// This may charge the filter there, so nothing may then keep it from getting the name.
    fn enter_quota(&self, entry: &Entry, to: &[u8], quota: &Budget) -> Result<(), Blocked> {
        let bytes = bits_bytes(entry) + overhead_bytes(to, &entry.definition.settings);
        let replaced = self.get(to);
        let replaced_fixed_bytes = replaced.map_or(0, |replaced| match replaced.is_durable() {
            true => replaced.state.read().local.overhead_bytes(),
            false => replaced.charged_bytes(),
        });
        let others = self.namespace.fixed_bytes(quota).saturating_sub(replaced_fixed_bytes);
        if bytes.saturating_add(others) > quota.limit() {
            return Err(Error::out_of_memory(bytes, quota).into());
        }
        // Later paging can undo the excess of a durable filter. Any other needs its room now, since
        // memory that the team is taking meanwhile may never come free either.
        let budget = entry.state.read().local.filter().map(|filter| filter.budget().clone());
        let Some(budget) = budget.filter(|_| !entry.is_durable()) else { return Ok(()) };
        let move_over = |yielding_bytes: u64| {
            let max_used_bytes = quota.limit().saturating_add(yielding_bytes).saturating_sub(bytes);
            match budget.move_unless_over(quota, max_used_bytes) {
                true => Ok(()),
                false => Err(Blocked::no_memory(bytes.saturating_sub(yielding_bytes), quota)),
            }
        };
        // Only the second try looks at every filter of a transaction.
        move_over(replaced.map_or(0, |replaced| replaced.charged_bytes()))
            .or_else(|_| move_over(replaced_fixed_bytes + self.pageable_bytes(quota)))
    }

    /// What its filters have of a quota, and can give up only once the claim has ended.
    fn pageable_bytes(&self, quota: &Budget) -> u64 {
        let bytes_of = |entry: &Arc<Entry>| {
            let State { logged, local } = &*entry.state.read();
            let counts =
                entry.is_durable() && self.namespace.budget_for(&logged.attributes.name) == *quota;
            if counts { local.resident_bytes() } else { 0 }
        };
        self.pending.names.values().flatten().map(bytes_of).sum()
    }
}

/// The memory that a filter's bits take once it is in use.
fn bits_bytes(entry: &Entry) -> u64 {
    let bytes = entry.state.read().local.summary(0).bytes;
    if bytes > 0 {
        return bytes;
    }
    // After a start, one that is never saved has no size yet. So make one, which touches no pages.
    let empty = Filter::new(&entry.definition.settings, &Budget::unlimited());
    empty.map_or_else(|short| short.needed_bytes, |filter| filter.summary(0).bytes)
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

    /// How much of a quota, or of the whole budget, would stay in use if every filter were paged out.
    pub(crate) fn fixed_bytes(&self, budget: &Budget) -> u64 {
        let (quotas, is_whole) = (self.quotas(), budget == self.budget());
        let all = quotas.each.iter().chain([&self.registry.whole]);
        all.filter(|it| is_whole || it.budget == *budget).map(|it| it.fixed.used()).sum()
    }

    pub(crate) fn quotas(&self) -> Arc<Quotas> {
        self.registry.quotas.read().clone()
    }

    /// Filters that come into memory meanwhile are charged as they arrive.
    pub(crate) fn set_quotas(&self, quotas: Arc<Quotas>) {
        *self.registry.quotas.write() = quotas;
        for entry in self.registry.entries() {
            self.registry.charge(&entry, &mut entry.state.write());
        }
    }
}

impl super::Registry {
    pub fn budget_for(&self, name: &[u8]) -> Budget {
        self.quotas.read().of(name).unwrap_or(&self.whole).budget.clone()
    }

    /// Charges a filter's memory to the quota that its name is under now. That never fails: the
    /// quota's filters are paged out later until they fit. Call this whenever a filter comes into
    /// memory, changes its name or is dropped.
    pub fn charge(&self, entry: &Entry, State { logged, local }: &mut State) {
        let quotas = self.quotas.read();
        let SplitBudget { budget, fixed } =
            quotas.of(&logged.attributes.name).unwrap_or(&self.whole);
        // A dropped filter's memory is about to come free.
        let fixed = if logged.dropped { budget } else { fixed };
        local.overhead.iter_mut().for_each(|overhead| overhead.move_to(fixed));
        let Some(filter) = local.filter() else { return };
        filter.budget().move_to(if entry.is_durable() { budget } else { fixed });
        if entry.is_durable() && !logged.dropped {
            self.pageable.lock().insert(entry.id);
        }
    }

    /// Calls `visit` with each durable filter that is in memory, under its read lock.
    /// Those that a claim has made are left out until it ends.
    pub fn visit_pageable(&self, mut visit: impl FnMut(&Arc<Entry>, &State)) {
        let ids = Vec::from_iter(self.pageable.lock().iter().copied());
        let table = self.table.read();
        let entries = Vec::from_iter(ids.iter().filter_map(|id| table.by_id.get(id).cloned()));
        drop(table);
        for entry in entries {
            match entry.state.read() {
                state if state.local.filter().is_some() => visit(&entry, &state),
                // The lock keeps it from coming back before it is removed.
                _state => _ = self.pageable.lock().remove(&entry.id),
            }
        }
    }
}
