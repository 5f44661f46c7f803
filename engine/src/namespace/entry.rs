//! One named filter, whether or not it is in memory.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use maybed_filter::{Settings, Summary};
use maybed_types::{Counters, Family, KindSettings, Layout, SyncMode};
use parking_lot::RwLock;

use super::state::State;
use crate::clock::Clock;
use crate::record::{Definition, FilterId, Name, Row};

/// A filter of the namespace. Whatever replaces a filter's contents as a whole gets a new entry.
pub struct Entry {
    /// Stands for it in records and paths.
    pub id: FilterId,
    /// What never changes about it.
    pub definition: Definition,
    /// When its writes are acknowledged, or `None` if its keys are never saved.
    pub sync: Option<SyncMode>,
    pub(crate) state: RwLock<State>,
    pub(crate) usage: Usage,
    pins: AtomicU32,
}

/// How this node's callers have used a filter. None of it is stored.
#[derive(Default)]
pub struct Usage {
    pub checks: Tally,
    /// Those of the checks that got Yes only because the filter was loading.
    pub loading_checks: AtomicU64,
    /// The keys that its mirrors have answered for.
    pub mirror_checks: AtomicU64,
    pub adds: Tally,
    pub page_ins: AtomicU64,
    pub page_outs: AtomicU64,
    /// 0 until it is first used.
    pub used_at: Timestamp,
    pub added_at: Timestamp,
    /// When it last had no room for a key, or no memory to grow. 0 once it has changed since.
    pub full_at: Timestamp,
}

#[derive(Default)]
pub struct Tally {
    yes: AtomicU64,
    no: AtomicU64,
}

#[derive(Default)]
pub struct Timestamp(AtomicU64);

/// What a filter is charged against the memory budget besides its bits. A tiny one takes a little
/// less until it grows, and up to a quarter more afterwards.
pub fn overhead_bytes(name: &[u8], settings: &Settings) -> u64 {
    let bookkeeping_bytes = match settings.kind {
        // It has some for each generation.
        KindSettings::Window { .. } => 3584,
        // These grow by layers, each of which has some.
        KindSettings::Bloom { layout: Layout::Standard | Layout::Partitioned, .. }
        | KindSettings::Counting { .. } => 2048,
        KindSettings::Bloom { .. } | KindSettings::Cuckoo { .. } | KindSettings::Recent => 1280,
    };
    bookkeeping_bytes + name.len() as u64
}

impl Entry {
    pub(super) fn new(row: Row, sync: Option<SyncMode>) -> Self {
        Self {
            id: row.id,
            definition: row.definition,
            sync,
            state: RwLock::new(State::new(row)),
            usage: Usage::default(),
            pins: AtomicU32::new(0),
        }
    }

    /// Which Redis commands serve it.
    pub fn family(&self) -> Family {
        self.definition.settings.family()
    }

    /// Its name just now. This takes its lock.
    pub(crate) fn name(&self) -> Name {
        self.state.read().logged.attributes.name.clone()
    }

    /// Whether it has been dropped or replaced.
    pub fn is_dropped(&self) -> bool {
        self.state.read().logged.dropped
    }

    /// What it takes of the memory budget.
    pub fn charged_bytes(&self) -> u64 {
        let local = &self.state.read().local;
        local.overhead_bytes() + local.resident_bytes()
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.sync.is_some()
    }

    /// How long it remembers a key, if it is a window filter.
    pub(crate) fn window_ms(&self) -> Option<u64> {
        match self.definition.settings.kind {
            KindSettings::Window { span_ms } => Some(span_ms),
            _ => None,
        }
    }

    /// Whether it has refused an add for want of room, and has got none since. A window gets room
    /// as its keys age.
    pub(crate) fn is_full(&self, clock: &Clock) -> bool {
        let at_ms = self.usage.full_at.ms();
        let is_recent = |span_ms| clock.now_ms().saturating_sub(at_ms) < span_ms;
        at_ms != 0 && self.window_ms().is_none_or(is_recent)
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pins.load(Relaxed) > 0
    }

    /// The filter as a start is to find it.
    pub(crate) fn row(&self, state: &State, now_ms: u64) -> Row {
        let summary = match self.is_durable() {
            true => state.local.summary(now_ms),
            false => empty_summary(&self.definition),
        };
        Row {
            id: self.id,
            definition: self.definition,
            attributes: state.logged.attributes.clone(),
            base: state.local.base.clone(),
            unsaved: state.local.unsaved.clone(),
            summary,
        }
    }
}

/// The figures of a filter whose contents are gone or unknown.
pub fn empty_summary(definition: &Definition) -> Summary {
    Summary { capacity: definition.settings.capacity, ..Summary::default() }
}

impl Usage {
    pub fn counters(&self) -> Counters {
        Counters {
            check_hits: self.checks.yes.load(Relaxed),
            check_misses: self.checks.no.load(Relaxed),
            set_hits: self.adds.yes.load(Relaxed),
            set_misses: self.adds.no.load(Relaxed),
            page_ins: self.page_ins.load(Relaxed),
            page_outs: self.page_outs.load(Relaxed),
        }
    }
}

impl Tally {
    #[inline]
    pub fn count<'a>(&self, answers: impl IntoIterator<Item = &'a bool>) {
        let add = |(yes, all), answer: &bool| (yes + u32::from(*answer), all + 1);
        let (yes, all) = answers.into_iter().fold((0, 0), add);
        for (counter, count) in [(&self.yes, yes), (&self.no, all - yes)] {
            if count > 0 {
                counter.fetch_add(count.into(), Relaxed);
            }
        }
    }
}

impl Timestamp {
    pub fn ms(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, ms: u64) {
        // Reading first keeps the cache line shared between cores.
        if self.ms() != ms {
            self.0.store(ms, Relaxed);
        }
    }
}

/// Keeps a filter from being evicted, so that the request that paged it in gets to use it.
pub struct Pin(Arc<Entry>);

impl Pin {
    pub(crate) fn new(entry: &Arc<Entry>) -> Self {
        entry.pins.fetch_add(1, Relaxed);
        Self(entry.clone())
    }
}

impl Deref for Pin {
    type Target = Arc<Entry>;

    fn deref(&self) -> &Arc<Entry> {
        &self.0
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.0.pins.fetch_sub(1, Relaxed);
    }
}
