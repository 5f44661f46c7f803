//! Telling which filters there are and what they are like, without paging any in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::Summary;
use maybed_types::{Counters, Slots, SyncMode};

use super::gate::{Gate, Lookup};
use super::registry::cursor_of;
use super::state::{Body, State};
use super::{Blocked, Claim, Entry, Namespace, Role};
use crate::feeds::MirrorCounts;
use crate::record::{Attributes, Definition, Name, Snapshot};

/// Filters with their names.
pub type Page = Vec<(Name, Arc<Entry>)>;

/// A filter as of one moment.
#[expect(missing_docs, reason = "the fields' names and types describe them")]
pub struct Description {
    pub definition: Definition,
    pub attributes: Attributes,
    pub summary: Summary,
    pub state: maybed_types::State,
    pub in_memory: bool,
    /// It refuses new keys. Only the node that refused one knows, and only a leader takes adds.
    pub is_full: bool,
    /// `None` if its keys are never saved.
    pub sync: Option<SyncMode>,
    pub counters: Counters,
    /// The checks that got Yes only because it was loading.
    pub loading_checks: u64,
    /// Only the leader knows of mirrors.
    pub mirrors: Option<MirrorCounts>,
    pub mirror_checks: u64,
    pub snapshot: Option<Snapshot>,
    pub snapshot_failed: bool,
}

impl Namespace {
    /// The filter that callers know by this name.
    pub fn find(
        &self,
        name: &[u8],
        claim: Option<&Claim>,
    ) -> Result<(Arc<Entry>, Attributes), Blocked> {
        Gate::new(self, claim).inspect(&mut Lookup::new(name, None), |entry, state| {
            Ok((entry.clone(), state.logged.attributes.clone()))
        })
    }

    /// When that filter is dropped, if it expires. This is the quickest way to learn that it exists.
    pub fn expiry(&self, name: &[u8], claim: Option<&Claim>) -> Result<Option<u64>, Blocked> {
        let lookup = &mut Lookup::new(name, None);
        Gate::new(self, claim).inspect(lookup, |_, state| Ok(state.logged.attributes.expires_at_ms))
    }

    /// Describes a filter. A file that was never read is verified first, so that the state is true.
    pub fn describe(&self, name: &[u8], claim: Option<&Claim>) -> Result<Description, Blocked> {
        Gate::new(self, claim).inspect(&mut Lookup::new(name, None), |entry, state| {
            Blocked::unless_verified(entry, state)?;
            Ok(self.description(entry, state))
        })
    }

    /// Describes a filter as far as is known without reading its file.
    pub fn describe_entry(&self, entry: &Entry) -> Description {
        self.description(entry, &entry.state.read())
    }

    /// How many filters will expire.
    pub fn expiring_filter_count(&self) -> u64 {
        let now_ms = self.now_ms();
        self.registry.table.read().hidden_from_ms.values().filter(|at_ms| **at_ms > now_ms).count()
            as u64
    }

    /// How many filters all pages have together, if that can be told without making them.
    pub fn listed_count(&self) -> Option<usize> {
        if self.ownership().is_some_and(|ownership| ownership.served != Slots::all()) {
            return None;
        }
        let (now_ms, table) = (self.now_ms(), self.registry.table.read());
        Some(
            table.by_id.len()
                - table.hidden_from_ms.values().filter(|at_ms| **at_ms <= now_ms).count(),
        )
    }

    /// About `count` filters from `cursor` on, and the cursor of the next page if there is one.
    /// Its time grows with `count`.
    pub fn page(&self, cursor: u64, count: usize, claim: Option<&Claim>) -> (Page, Option<u64>) {
        self.page_of(|_| true, cursor, count, claim)
    }

    /// Does the same as if only the wanted names existed, so that its cursor tells of no other. Its
    /// time also grows with the names that it skips.
    pub fn page_of(
        &self,
        is_wanted: impl Fn(&[u8]) -> bool,
        cursor: u64,
        count: usize,
        claim: Option<&Claim>,
    ) -> (Page, Option<u64>) {
        let (mut page, next) = self.registry.page(&is_wanted, cursor, count, self.now_ms());
        if let Some(claim) = claim {
            let on_page = cursor..next.unwrap_or(u64::MAX);
            page.retain(|(name, _)| !claim.has_name(name));
            let own = claim.pending.names.iter().filter_map(|(n, e)| Some((n.clone(), e.clone()?)));
            let own = own.filter(|(name, _)| on_page.contains(&cursor_of(name)) && is_wanted(name));
            page.extend(own.filter(|(_, entry)| !self.is_hidden(&entry.state.read())));
        }
        if let Some(ownership) = self.ownership() {
            page.retain(|(name, _)| ownership.served.contains_name(name));
        }
        (page, next)
    }

    fn description(&self, entry: &Entry, State { logged, local }: &State) -> Description {
        Description {
            definition: entry.definition,
            attributes: logged.attributes.clone(),
            summary: local.summary(self.time_for(entry)),
            state: match &local.body {
                Body::Damaged(_) => maybed_types::State::Damaged,
                _ if self.is_ready(&logged.attributes) => maybed_types::State::Ready,
                _ => maybed_types::State::Loading,
            },
            in_memory: local.filter().is_some(),
            is_full: self.role() == Role::Leader && entry.is_full(&self.clock)
                || matches!(&local.body, Body::PagedOut(paged_out) if paged_out.does_not_fit),
            sync: entry.sync,
            counters: entry.usage.counters(),
            loading_checks: entry.usage.loading_checks.load(Relaxed),
            mirrors: (logged.attributes.lease_ms.is_some() && self.role() == Role::Leader)
                .then(|| self.feeds.counts(Some(&logged.attributes.name), self.clock.now_ms())),
            mirror_checks: entry.usage.mirror_checks.load(Relaxed),
            snapshot: local.base.snapshot(),
            snapshot_failed: local.snapshot_failed,
        }
    }
}
