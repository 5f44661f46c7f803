//! A summary of each of a caller's filters, made without paging any in.

use std::cmp::Ordering;

use maybed_filter::Summary;
use maybed_protocol::{Counters, Kind, State, SyncMode};

use maybed_engine::{Name, Namespace, Rebuild};

use crate::access::Caller;

/// The registry is locked for this many names at a time.
const STEP_FILTERS: usize = 1024;

pub struct FilterList {
    pub rows: Vec<FilterRow>,
}

#[derive(serde::Serialize, serde::Deserialize)]
pub struct FilterRow {
    pub name: Name,
    pub kind: Kind,
    pub state: State,
    pub loaded: bool,
    /// It refuses new keys.
    pub is_full: bool,
    pub prob: f64,
    pub grow: u16,
    /// `None` if its keys are never saved.
    pub sync: Option<SyncMode>,
    pub ttl_ms: Option<u64>,
    pub is_being_rebuilt: bool,
    pub counters: Counters,
    pub grown_from: Option<u64>,
    pub summary: Summary,
    /// If it is ready only for a time: how long ago it was known to have all its keys.
    pub lag_ms: Option<u64>,
    /// If it allows mirrors: how many it has, and the keys that they have answered for.
    pub mirrors: Option<(u64, u64)>,
}

impl FilterRow {
    pub fn checks(&self) -> u64 {
        self.counters.check_hits.saturating_add(self.counters.check_misses)
    }

    /// The share of its checks that got No, each of which saved its caller a lookup.
    pub fn saved_share(&self) -> Option<f64> {
        (self.checks() > 0).then(|| self.counters.check_misses as f64 / self.checks() as f64)
    }
}

impl FilterList {
    /// Its time grows with the number of filters, so it is not for a runtime thread.
    pub fn collect(namespace: &Namespace, caller: &Caller) -> Self {
        let (mut rows, mut cursor) = (Vec::new(), Some(0));
        while let Some(from) = cursor {
            let (page, next) =
                namespace.page_of(|name| caller.sees(name), from, STEP_FILTERS, None);
            rows.extend(page.into_iter().map(|(name, entry)| {
                let (found, now_ms) = (namespace.describe_entry(&entry), namespace.clock.now_ms());
                FilterRow {
                    name,
                    kind: found.definition.settings.kind.name(),
                    state: found.state,
                    loaded: found.in_memory,
                    is_full: found.is_full,
                    prob: found.definition.settings.prob,
                    grow: found.definition.settings.growth,
                    sync: found.sync,
                    ttl_ms: found
                        .attributes
                        .expires_at_ms
                        .map(|at_ms| at_ms.saturating_sub(now_ms)),
                    is_being_rebuilt: matches!(found.attributes.rebuild, Some(Rebuild::Into(_))),
                    counters: found.counters,
                    grown_from: found.summary.grown_from(&found.definition.settings),
                    summary: found.summary,
                    lag_ms: (found.attributes.ready_time)
                        .map(|time| now_ms.saturating_sub(time.since_ms)),
                    mirrors: found.mirrors.map(|counts| (counts.mirrors, found.mirror_checks)),
                }
            }));
            cursor = next;
        }
        Self { rows }
    }

    pub fn count(&self, state: State) -> usize {
        self.rows.iter().filter(|row| row.state == state).count()
    }

    pub fn count_full(&self) -> usize {
        self.rows.iter().filter(|row| row.is_full).count()
    }

    /// The first `count` rows by `order` and then by name, without sorting the rest.
    pub fn first(
        mut self,
        count: usize,
        order: impl Fn(&FilterRow, &FilterRow) -> Ordering,
    ) -> Vec<FilterRow> {
        let order = |a: &FilterRow, b: &FilterRow| order(a, b).then_with(|| a.name.cmp(&b.name));
        if count < self.rows.len() {
            self.rows.select_nth_unstable_by(count, order);
            self.rows.truncate(count);
        }
        self.rows.sort_unstable_by(order);
        self.rows
    }
}
