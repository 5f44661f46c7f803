//! A filter under its write lock, and the records of what is done to it there.
//!
//! A change is applied first, and its record is made from what it did. Both happen under the
//! filter's lock, so the journal has the records in the order applied.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::{Action, Change, ChangeRecord, Effects};
use maybed_types::SyncMode;
use parking_lot::RwLockWriteGuard;

use crate::feeds::LeaseTerms;
use crate::namespace::{Entry, Namespace, State};
use crate::record::{Coverage, Record};
use crate::ticket::Ticket;

/// After a run this long, the lock is handed to whoever waits. Otherwise a bulk load takes it
/// again before a sleeping check has woken.
const LONG_RUN_KEYS: usize = 128;

pub struct Locked<'a> {
    pub entry: &'a Arc<Entry>,
    pub state: RwLockWriteGuard<'a, State>,
    records: Records,
}

/// What has been recorded of one filter for the next frame.
#[derive(Default)]
pub struct Records {
    /// The frame holds a key record of it.
    pub is_logged: bool,
    /// Some record may turn a Yes into a No.
    removes: bool,
    /// The same records, as its mirrors get them.
    pub for_mirrors: Vec<u8>,
}

/// A [`Locked`] filter, borrowed for appending its frame.
pub struct Changed<'a> {
    pub entry: &'a Arc<Entry>,
    pub state: &'a mut State,
    pub records: &'a Records,
}

impl<'a> Locked<'a> {
    pub fn new(entry: &'a Arc<Entry>) -> Self {
        Self { entry, state: entry.state.write(), records: Records::default() }
    }

    /// `None` if the lock would have to be waited for.
    pub fn try_new(entry: &'a Arc<Entry>) -> Option<Self> {
        Some(Self { entry, state: entry.state.try_write()?, records: Records::default() })
    }

    pub fn unlock_after(self, key_count: usize) {
        if key_count >= LONG_RUN_KEYS {
            RwLockWriteGuard::unlock_fair(self.state);
        }
    }

    pub fn changed(&mut self) -> Changed<'_> {
        Changed { entry: self.entry, state: &mut self.state, records: &self.records }
    }

    /// Makes the record of a change that the filter has just been through.
    pub fn record(&mut self, action: Action, now_ms: u64, effects: &Effects, frame: &mut Vec<u8>) {
        self.entry.usage.full_at.set(0);
        let (local, is_durable) = (&self.state.local, self.entry.is_durable());
        let Some(filter) = local.filter().filter(|_| is_durable || local.has_mirrors) else {
            return;
        };
        let change = ChangeRecord::new(action, now_ms, filter, effects);
        self.records.removes |= !action.only_adds();
        if local.has_mirrors {
            maybed_mirror::write_record(&change, effects, &mut self.records.for_mirrors);
        }
        if is_durable {
            Record::Keys { id: self.entry.id, change }.encode(frame);
            ChangeRecord::write_payload(effects, frame);
            self.records.is_logged = true;
            let has_new_shape = !effects.layers.is_empty() || action == Action::ReleaseExpired;
            if let Some(summary) = self.state.local.summary_to_log(has_new_shape, now_ms) {
                Record::SetSummary { id: self.entry.id, summary }.encode(frame);
            }
        }
    }

    /// Adds to the coverage of the rebuild of which this is the new filter.
    pub fn add_coverage(&mut self, more: Coverage, frame: &mut Vec<u8>) {
        let Some(coverage) = self.state.logged.attributes.coverage_mut() else { return };
        if more != Coverage::default() {
            coverage.loaded = coverage.loaded.saturating_add(more.loaded);
            coverage.forwarded = coverage.forwarded.saturating_add(more.forwarded);
            coverage.matched = coverage.matched.saturating_add(more.matched);
            if self.records.is_logged {
                Record::SetCoverage { id: self.entry.id, coverage: *coverage }.encode(frame);
            }
        }
    }
}

/// Counts the answers to checks, which are no `change`, or to changes.
#[inline]
pub fn count_use<'a>(
    namespace: &Namespace,
    entry: &Entry,
    change: Option<Change>,
    answers: impl IntoIterator<Item = &'a bool>,
) {
    namespace.touch(entry);
    match change {
        None => entry.usage.checks.count(answers),
        Some(Change::Add | Change::AddNew) => {
            entry.usage.adds.count(answers);
            entry.usage.added_at.set(namespace.coarse_now_ms());
        }
        Some(Change::Remove) => {}
    }
}

/// Frees the generations of a window filter that have aged out. That changes its file, so it is
/// logged like any other change.
pub fn release_expired(namespace: &Namespace, entry: &Arc<Entry>) {
    let (mut locked, now_ms) = (Locked::new(entry), namespace.now_ms());
    let may_change = locked.state.local.claim.is_none()
        && !locked.state.logged.dropped
        && (!entry.is_durable() || namespace.require_writable().is_ok());
    let Some(filter) = locked.state.local.filter_mut() else { return };
    if may_change && filter.has_expired_generations(now_ms) {
        filter.release_expired(now_ms);
        let mut frame = Vec::new();
        locked.record(Action::ReleaseExpired, now_ms, &Effects::default(), &mut frame);
        append(namespace, &frame, [locked.changed()]);
    }
}

/// Gives a frame to the journal, and its filters' records to their mirrors.
pub fn append<'a>(
    namespace: &Namespace,
    frame: &[u8],
    filters: impl IntoIterator<Item = Changed<'a>>,
) {
    let frame = if frame.is_empty() { 0..0 } else { namespace.journal.append(frame) };
    for Changed { entry, state, records } in filters {
        if records.is_logged {
            state.logged.position = frame.end;
            let checkpoint_position = namespace.registry.checkpoint_position.load(Relaxed);
            state.local.add_unsaved(frame.clone(), checkpoint_position);
        }
        if !records.for_mirrors.is_empty() {
            let ticket = ticket(entry.sync, if records.removes { frame.end } else { 0 });
            let attributes = &state.logged.attributes;
            let (filter, terms) = ((&*attributes.name, entry.id), LeaseTerms::of(attributes));
            state.local.has_mirrors =
                namespace.feeds.push(filter, &records.for_mirrors, terms, ticket);
        }
    }
}

pub fn ticket(sync: Option<SyncMode>, position: u64) -> Ticket {
    Ticket::new(position, if sync == Some(SyncMode::Disk) { position } else { 0 })
}
