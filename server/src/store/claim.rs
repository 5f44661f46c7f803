//! Exclusive use of some names: the one way to change what a name means, and how a transaction
//! is isolated.
//!
//! A claim takes all its names at once, so claims cannot deadlock. Others who want those names
//! wait. Its records reach the log as one frame when it ends, so a crash keeps all or none.

use std::collections::{BTreeMap, btree_map};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use maybed_protocol::SyncMode;

use super::entry::Presence;
use super::{Entry, Stop, Store};
use crate::storage::log::Ticket;
use crate::storage::record::{FilterId, Name, Record};

pub type ClaimId = NonZeroU64;

pub struct Claim {
    pub(super) store: Arc<Store>,
    pub(super) id: ClaimId,
    /// What each claimed name means by now.
    pub(super) names: BTreeMap<Name, Option<Arc<Entry>>>,
    pub(super) records: Vec<u8>,
    held: BTreeMap<FilterId, Held>,
    /// The reply speaks of which filters exist.
    needs_listings: bool,
    changed_listings: bool,
    /// The strictest mode among the filters whose keys it changed.
    keys_sync: Option<SyncMode>,
}

struct Held {
    entry: Arc<Entry>,
    changed: bool,
    changed_keys: bool,
}

impl Store {
    /// Claims the names, and with each the other filter of a rebuild that it is part of.
    pub fn claim(self: &Arc<Self>, names: &[impl AsRef<[u8]>]) -> Result<Claim, Stop> {
        static CLAIMS: AtomicU64 = AtomicU64::new(0);

        if let Some(ticket) = self.log.backlog().filter(|_| self.log.failure().is_none()) {
            return Err(Stop::Backlog(ticket));
        }
        let mut wanted: Vec<Name> = names.iter().map(|name| name.as_ref().into()).collect();
        let mut names = BTreeMap::new();
        let mut table = self.registry.lock();
        while let Some(name) = wanted.pop() {
            if table.claimed.contains(&name) {
                return Err(Stop::Wait);
            }
            if let btree_map::Entry::Vacant(vacant) = names.entry(name) {
                let entry = self.registry.get(vacant.key());
                if let Some(state) = entry.as_ref().map(|entry| entry.state.read()) {
                    if state.leaving {
                        return Err(Stop::Wait);
                    }
                    wanted.extend(state.listing.rebuild.iter().map(|link| link.partner().clone()));
                }
                vacant.insert(entry);
            }
        }
        table.claimed.extend(names.keys().cloned());
        let entries: Vec<_> = names.values().flatten().cloned().collect();
        let mut claim = Claim {
            store: self.clone(),
            id: ClaimId::MIN.saturating_add(CLAIMS.fetch_add(1, Ordering::Relaxed)),
            names,
            records: Vec::new(),
            held: BTreeMap::new(),
            needs_listings: false,
            changed_listings: false,
            keys_sync: None,
        };
        entries.into_iter().for_each(|entry| claim.hold(entry));
        Ok(claim)
    }
}

impl Claim {
    /// Makes the changes visible, and returns what a reply about them must wait for.
    pub fn commit(mut self) -> Ticket {
        self.release()
    }

    /// The filter that has a claimed name, even if it is cleared or has expired.
    pub(super) fn get(&self, name: &[u8]) -> Option<Arc<Entry>> {
        self.names.get(name).cloned().flatten()
    }

    /// Every filter that it holds, those that it has dropped too.
    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.held.values().map(|held| &held.entry)
    }

    /// Says that the reply will speak of which filters exist. "It exists" and "there was none to
    /// drop" are acknowledgements too, of another caller's record.
    pub(super) fn rely_on_listings(&mut self) {
        self.needs_listings = true;
    }

    /// Lets checks go on during long work that changes nothing until its last step.
    pub(super) fn admit_checks(&mut self) {
        self.held.values().for_each(|held| held.entry.state.write().claim_admits_checks = true);
        self.store.progress.fire();
    }

    pub(super) fn hold(&mut self, entry: Arc<Entry>) {
        entry.state.write().claim = Some(self.id);
        self.held.insert(entry.id, Held { entry, changed: false, changed_keys: false });
    }

    /// Logs a change to a filter's listing.
    pub(super) fn record(&mut self, id: FilterId, record: &Record) {
        record.encode(&[], &mut self.records);
        self.needs_listings = true;
        self.changed_listings = true;
        self.held.entry(id).and_modify(|held| held.changed = true);
    }

    /// Says that `records` has gained a key record.
    pub(super) fn note_keys(&mut self, id: FilterId, sync: SyncMode) {
        self.held.entry(id).and_modify(|held| (held.changed, held.changed_keys) = (true, true));
        if self.keys_sync != Some(SyncMode::Disk) {
            self.keys_sync = Some(sync);
        }
    }

    fn release(&mut self) -> Ticket {
        let store = &*self.store;
        // With the table locked from the append to the last change, a checkpoint that begins
        // after this frame sees all of its effects.
        let mut table = store.registry.lock();
        let end = if self.records.is_empty() { 0 } else { store.log.append(&self.records) };
        self.records = Vec::new();
        for (name, entry) in std::mem::take(&mut self.names) {
            table.claimed.remove(&name);
            if self.changed_listings {
                store.registry.bind(&mut table, name, entry);
            }
        }
        for Held { entry, changed, changed_keys } in std::mem::take(&mut self.held).into_values() {
            let mut state = entry.state.write();
            (state.claim, state.claim_admits_checks) = (None, false);
            if changed {
                state.position = end;
            }
            if changed_keys {
                state.keys_position = end;
            }
            if state.presence == Presence::Dropped {
                store.dropped.lock().push(entry.clone());
            }
        }
        if self.changed_listings {
            table.position = end;
        }
        let mut ticket = Ticket { written: end, synced: 0 };
        if self.keys_sync == Some(SyncMode::Disk) {
            ticket.synced = end;
        }
        if self.needs_listings {
            ticket.synced = ticket.synced.max(table.position);
        }
        drop(table);
        store.progress.fire();
        ticket
    }
}

/// What a claim has applied is in memory, so it must reach the log even if its caller is gone.
impl Drop for Claim {
    fn drop(&mut self) {
        if !self.names.is_empty() {
            self.release();
        }
    }
}
