//! A summary of each of a caller's filters, made without paging any in.

use std::cmp::Ordering;

use maybed_filter::Summary;
use maybed_protocol::{Kind, State};

use maybed_engine::{Name, Namespace};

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
    pub prob: f64,
    pub grown_from: Option<u64>,
    pub summary: Summary,
    /// If it is ready only for a time: how long ago it was known to have all its keys.
    pub lag_ms: Option<u64>,
    /// If it allows mirrors: how many it has, and the keys that they have answered for.
    pub mirrors: Option<(u64, u64)>,
}

impl FilterList {
    /// Its time grows with the number of filters, so it is not for a runtime thread.
    pub fn collect(namespace: &Namespace, caller: &Caller) -> Self {
        let (mut rows, mut cursor) = (Vec::new(), Some(0));
        while let Some(from) = cursor {
            let (page, next) =
                namespace.page_of(|name| caller.sees(name), from, STEP_FILTERS, None);
            rows.extend(page.into_iter().map(|(name, entry)| {
                let found = namespace.describe_entry(&entry);
                FilterRow {
                    name,
                    kind: found.definition.settings.kind.name(),
                    state: found.state,
                    loaded: found.in_memory,
                    prob: found.definition.settings.prob,
                    grown_from: found.summary.grown_from(&found.definition.settings),
                    summary: found.summary,
                    lag_ms: (found.attributes.ready_time)
                        .map(|time| namespace.clock.now_ms().saturating_sub(time.since_ms)),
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
