//! Exclusive use of some names: how the leader changes what a name means, and how a transaction
//! is isolated.
//!
//! A claim takes all its names at once, so claims cannot deadlock. Others who want those names
//! wait. Its records reach the journal as one frame when it ends, so a crash keeps all or none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::map::Entry::Vacant;
use maybed_types::SyncMode;

use super::Namespace;
use super::apply::PendingFrame;
use super::blocked::Blocked;
use super::entry::Entry;
use super::leases::MirrorChange;
use super::name_index::NAMES_AT_ONCE;
use super::registry::Names;
use super::state::{ClaimId, State};
use crate::record::{FilterId, Name, Record};
use crate::ticket::Ticket;

/// Most records fit in this, which spares a frame several steps of growth.
const RECORD_BYTES: usize = 256;

/// Some names, and the filters that have them, kept from all other callers.
pub struct Claim {
    pub(crate) namespace: Arc<Namespace>,
    pub(super) pending: PendingFrame,
    /// The frame so far.
    records: Vec<u8>,
    /// The reply speaks of which filters exist.
    reads_names: bool,
    /// It has changed the keys of a filter with `sync=disk`.
    keys_need_commit: bool,
    /// The leases that names had before its records.
    pub(super) leases: Vec<(Name, u16)>,
    pub(super) mirror_changes: BTreeMap<FilterId, MirrorChange>,
    released: bool,
}

impl Namespace {
    /// Claims names in order to change them. It is blocked while the journal is behind.
    pub fn claim(self: &Arc<Self>, names: &[impl AsRef<[u8]>]) -> Result<Claim, Blocked> {
        self.require_no_backlog()?;
        self.claim_now(names)
    }

    /// Claims names however far behind the journal is, for work that adds little or nothing to it.
    pub fn claim_now(self: &Arc<Self>, names: &[impl AsRef<[u8]>]) -> Result<Claim, Blocked> {
        let names = names.iter().map(|name| name.as_ref().into()).collect();
        Claim::take(self, &mut self.registry.names.lock(), names)
    }

    /// Claims those of the names that are in use, as of one moment.
    pub fn claim_existing<'a>(
        self: &Arc<Self>,
        names: impl Iterator<Item = &'a [u8]>,
    ) -> Result<Claim, Blocked> {
        self.require_no_backlog()?;
        let mut locked = self.registry.names.lock();
        let in_use =
            |name: &&[u8]| locked.claimed.contains(*name) || self.registry.get(name).is_some();
        let names = names.filter(in_use).collect::<BTreeSet<_>>();
        Claim::take(self, &mut locked, names.into_iter().map(Name::from).collect())
    }

    /// Claims every wanted name that is in use as of one moment, and `more`.
    pub fn claim_all(
        self: &Arc<Self>,
        is_wanted: impl Fn(&[u8]) -> bool,
        more: &[impl AsRef<[u8]>],
    ) -> Result<Claim, Blocked> {
        self.require_no_backlog()?;
        // With the names unlocked during the search, steady changes could refuse it for good.
        let (table, mut locked) = (self.registry.table.read(), self.registry.names.lock());
        // A name that is claimed may be about to get a filter.
        if locked.claimed.iter().any(|name| is_wanted(name)) {
            return Err(Blocked::Busy);
        }
        let used = table.names().filter(|name| is_wanted(name)).cloned();
        let wanted = used.chain(more.iter().map(|name| name.as_ref().into())).collect();
        Claim::take(self, &mut locked, wanted)
    }
}

impl Claim {
    /// Claims the names, and with each the other filter of a rebuild that it is part of.
    pub(super) fn take(
        namespace: &Arc<Namespace>,
        locked: &mut Names,
        mut wanted: Vec<Name>,
    ) -> Result<Self, Blocked> {
        let mut pending = PendingFrame::default();
        pending.names.reserve(wanted.len());
        // Adds a name unless it is busy, and returns that of its filter's partner in a rebuild.
        let mut add = |name: Name, entry: Option<Arc<Entry>>| {
            if locked.claimed.contains(&name) {
                return Err(Blocked::Busy);
            }
            let Vacant(place) = pending.names.entry(name) else { return Ok(None) };
            let Some(entry) = place.insert(entry) else { return Ok(None) };
            let State { logged, local } = &*entry.state.read();
            if local.evicting || local.claim.is_some() {
                return Err(Blocked::Busy);
            }
            Ok(logged.attributes.rebuild.as_ref().map(|rebuild| rebuild.partner().clone()))
        };
        while wanted.len() > 1 {
            let some = wanted.split_off(wanted.len().saturating_sub(NAMES_AT_ONCE));
            let found = namespace.registry.get_each(some.iter().map(|it| Some(&**it)));
            for (name, entry) in some.into_iter().zip(found) {
                wanted.extend(add(name, entry)?);
            }
        }
        // A lone name is quicker by itself.
        while let Some(name) = wanted.pop() {
            let entry = namespace.registry.get(&name);
            wanted.extend(add(name, entry)?);
        }
        locked.claimed.extend(pending.names.keys().cloned());
        pending.hold_named();
        Ok(Self {
            namespace: namespace.clone(),
            pending,
            records: Vec::new(),
            reads_names: false,
            keys_need_commit: false,
            leases: Vec::new(),
            mirror_changes: BTreeMap::new(),
            released: false,
        })
    }

    /// Appends its frame and lets go of the names. Returns what a reply about it must wait for.
    pub fn release(mut self) -> Ticket {
        self.publish()
    }

    /// The names that it has claimed.
    pub fn names(&self) -> Vec<Name> {
        self.pending.names.keys().cloned().collect()
    }

    /// Lets checks go on during long work that changes nothing until its last step.
    pub fn admit_checks(&mut self) {
        for held in self.pending.held.values() {
            held.entry.state.write().local.claim.iter_mut().for_each(|h| h.admits_checks = true);
        }
        self.namespace.progress.fire();
    }

    pub(crate) fn id(&self) -> ClaimId {
        self.pending.claim
    }

    /// Whether it has claimed this name.
    pub fn has_name(&self, name: &[u8]) -> bool {
        self.pending.names.contains_key(name)
    }

    /// The filter that has a claimed name, even if it is cleared or has expired.
    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<Entry>> {
        self.pending.names.get(name)?.as_ref()
    }

    /// The bits of the durable filters that it has made, which the registry does not show yet.
    pub(crate) fn created_bytes(&self) -> u64 {
        let kept = self.pending.created.iter().filter(|it| it.is_durable() && !it.is_dropped());
        kept.map(|entry| entry.state.read().local.resident_bytes()).sum()
    }

    /// The filters that it has dropped. That cannot be undone, so their memory may be freed.
    pub(crate) fn dropped(&self) -> Vec<Arc<Entry>> {
        self.pending.dropped.iter().map(|id| self.pending.held[id].entry.clone()).collect()
    }

    /// Says that the reply will speak of which filters exist. "It exists" and "there was none to
    /// drop" acknowledge another caller's record, so they wait for it.
    pub(crate) fn read_names(&mut self) {
        self.reads_names = true;
    }

    /// Adds a record to the frame, and applies it.
    pub(crate) fn log(&mut self, record: Record, payload: &[u8]) {
        self.reads_names = true;
        if let Record::SetAttributes { id, .. } | Record::Drop { id } = record {
            self.note_lease(id);
        }
        self.records.reserve(RECORD_BYTES);
        record.encode(&mut self.records);
        self.records.extend_from_slice(payload);
        let applied = self.pending.apply(&self.namespace.registry, record, payload);
        debug_assert_eq!(applied, Ok(()), "a claim only logs records about filters that exist");
    }

    /// Adds records to the frame that the key path has applied.
    pub(crate) fn log_keys(&mut self, records: &[u8]) {
        self.records.extend_from_slice(records);
    }

    /// Says that some of those records are of this filter.
    pub(crate) fn note_keys(&mut self, entry: &Entry) {
        self.pending.note_keys(entry.id);
        self.keys_need_commit |= entry.sync == Some(SyncMode::Disk);
    }

    fn publish(&mut self) -> Ticket {
        self.released = true;
        self.log_orphaned_leases();
        let Namespace { registry, journal, progress, feeds, .. } = &*self.namespace;
        let mut table = self.pending.lock_table(registry);
        let mut locked = registry.names.lock();
        let frame = if self.records.is_empty() { 0..0 } else { journal.append(&self.records) };
        self.publish_to_mirrors(frame.end);
        let acknowledges = self.reads_names || !self.mirror_changes.is_empty();
        let names = self.pending.names.keys().filter(|_| acknowledges);
        let mirrors = feeds.ticket_for_all(names.map(|name| &**name));
        self.pending.publish(registry, table.as_deref_mut(), &mut locked, frame.clone());
        let committed = [(self.keys_need_commit, frame.end), (self.reads_names, locked.changed_at)];
        drop((locked, table));
        progress.fire();
        let committed =
            committed.iter().map(|&(needed, position)| if needed { position } else { 0 });
        Ticket { written: frame.end, committed: committed.max().unwrap_or(0), mirrors }
    }
}

/// What a claim has applied is in memory, so it must reach the journal even if its caller is gone.
impl Drop for Claim {
    fn drop(&mut self) {
        if !self.released {
            self.publish();
        }
    }
}
