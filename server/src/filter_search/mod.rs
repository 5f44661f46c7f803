//! The status page's list: one page of the filters that match a search, in one group or several.

mod list;

use std::cmp::Ordering;

use maybed_engine::Namespace;
use maybed_protocol::{Slots, State, escape_name};
use serde_json::{Value, json};

pub use self::list::{FilterList, FilterRow};
use crate::access::Caller;

const PAGE_ROWS: usize = 50;

pub struct Query {
    /// In lower case.
    search: String,
    state: Option<State>,
    only_full: bool,
    order: fn(&FilterRow, &FilterRow) -> Ordering,
    page: usize,
}

/// What a search has found in one group.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Found {
    filters: usize,
    loading: usize,
    damaged: usize,
    full: usize,
    matches: usize,
    /// Those that may be on the page that was asked for, or before it.
    rows: Vec<FilterRow>,
}

impl Found {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("plain data always encodes into a vector")
    }
}

impl Query {
    /// Fails with what is wrong.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let mut query = Self {
            search: String::new(),
            state: None,
            only_full: false,
            order: |_, _| Ordering::Equal,
            page: 0,
        };
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match (&*name, &*value) {
                (_, "") | ("sort", "name") => {}
                ("search", text) => query.search = text.to_lowercase(),
                ("state", "full") => query.only_full = true,
                ("state", word) => {
                    query.state =
                        Some(word.parse().map_err(|_| "state is ready, loading, damaged or full")?);
                }
                ("page", number) => {
                    query.page = number.parse().map_err(|_| "page is a whole number")?
                }
                ("sort", "keys") => query.order = |a, b| b.summary.size.cmp(&a.summary.size),
                ("sort", "memory") => query.order = |a, b| b.summary.bytes.cmp(&a.summary.bytes),
                ("sort", "rate") => {
                    query.order =
                        |a, b| (b.summary.rate / b.prob).total_cmp(&(a.summary.rate / a.prob));
                }
                ("sort", "saved") => {
                    query.order = |a, b| b.counters.check_misses.cmp(&a.counters.check_misses);
                }
                ("sort", _) => return Err("sort is name, keys, rate, saved or memory"),
                _ => return Err("the parameters are search, state, sort and page"),
            }
        }
        Ok(query)
    }

    /// It looks at every filter of the caller, or at those in `scope`.
    pub fn search(&self, namespace: &Namespace, scope: Option<&Slots>, caller: &Caller) -> Found {
        let mut list = FilterList::collect(namespace, caller);
        list.rows.retain(|row| scope.is_none_or(|scope| scope.contains_name(&row.name)));
        let (filters, loading, damaged) =
            (list.rows.len(), list.count(State::Loading), list.count(State::Damaged));
        let full = list.count_full();
        list.rows.retain(|row| self.matches(row));
        let (matches, wanted) =
            (list.rows.len(), self.page.saturating_add(1).saturating_mul(PAGE_ROWS));
        Found { filters, loading, damaged, full, matches, rows: list.first(wanted, self.order) }
    }

    /// A page past the end gives the last.
    pub fn render(&self, groups: Vec<Found>) -> Value {
        let sum =
            |count: fn(&Found) -> usize| groups.iter().map(count).fold(0, usize::saturating_add);
        let [filters, loading, damaged, full, matches] = [
            sum(|it| it.filters),
            sum(|it| it.loading),
            sum(|it| it.damaged),
            sum(|it| it.full),
            sum(|it| it.matches),
        ];
        let list = FilterList { rows: groups.into_iter().flat_map(|found| found.rows).collect() };
        let page = self.page.min(list.rows.len().saturating_sub(1) / PAGE_ROWS);
        let rows = list.first((page + 1) * PAGE_ROWS, self.order);
        json!({
            "filters": filters,
            "loading": loading,
            "damaged": damaged,
            "full": full,
            "matches": matches,
            "page": page,
            "page_rows": PAGE_ROWS,
            "rows": rows[page * PAGE_ROWS..].iter().map(describe).collect::<Vec<_>>(),
        })
    }

    /// A name is found by its own text, and by the escaped form that is shown.
    fn matches(&self, row: &FilterRow) -> bool {
        let holds = |name: &str| name.to_lowercase().contains(&self.search);
        self.state.is_none_or(|state| state == row.state)
            && (row.is_full || !self.only_full)
            && (self.search.is_empty()
                || holds(&String::from_utf8_lossy(&row.name))
                || holds(&escape_name(&row.name)))
    }
}

fn describe(row: &FilterRow) -> Value {
    json!({
        "name": escape_name(&row.name),
        "kind": row.kind.to_string(),
        "state": row.state.to_string(),
        "full": row.is_full,
        "in_memory": row.loaded,
        "keys": row.summary.size,
        "capacity": row.summary.capacity,
        "grown_from": row.grown_from,
        "rate": row.summary.rate,
        "prob": row.prob,
        "bytes": row.summary.bytes,
        "layers": row.summary.layers,
        "fill": row.summary.fill,
        "grow": row.grow,
        "sync": row.sync.map(|sync| sync.to_string()),
        "ttl_ms": row.ttl_ms,
        "lag_ms": row.lag_ms,
        "being_rebuilt": row.is_being_rebuilt,
        "checks": row.checks(),
        "saved": row.counters.check_misses,
        "new_adds": row.counters.set_hits,
        "repeated_adds": row.counters.set_misses,
        "page_ins": row.counters.page_ins,
        "mirrors": row.mirrors.map(|(count, checks)| json!({ "count": count, "checks": checks })),
    })
}
