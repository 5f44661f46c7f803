//! What mirrors' leases mean for writes: a reply waits until no mirror can contradict it.
//!
//! A new leader does not know the leases that the last one granted, but a filter's attributes say
//! how long they can be. When a name loses its lease, they no longer do. So a record says that
//! leases are *orphaned*, and another that they have run out. In between, a new leader holds every write.

use std::sync::Arc;
use std::time::Duration;

use maybed_types::LEASE_MS;
use tokio::time::timeout;

use super::{Claim, Entry, Namespace, Role};
use crate::error::Error;
use crate::feeds::LeaseTerms;
use crate::record::{FilterId, Name, Record};
use crate::ticket::Ticket;

/// What a claim has to tell the mirrors of one filter.
pub struct MirrorChange {
    entry: Arc<Entry>,
    /// The name that they follow.
    name: Name,
    records: Vec<u8>,
}

impl Namespace {
    /// Whether a reply with this ticket may be sent.
    #[inline]
    pub fn has_reached(&self, ticket: Ticket) -> bool {
        self.journal.has_reached(ticket) && self.mirror_wait(ticket).is_none()
    }

    /// Waits until a reply with this ticket may be sent, or the journal has failed short of it.
    pub async fn wait(&self, ticket: Ticket) {
        self.journal.wait(ticket).await;
        while self.journal.has_reached(ticket) {
            let count = self.feeds.progress.count();
            let Some(wait) = self.mirror_wait(ticket) else { return };
            // Boxed, so that a connection does not carry a timer for mirrors that it never meets.
            let _ = Box::pin(timeout(wait, self.feeds.progress.fired_since(count))).await;
        }
    }

    /// Asks the journal for a ticket, and waits for it. Returns false if the journal has failed.
    pub async fn reach(&self, ticket: Ticket) -> bool {
        self.journal.request(ticket);
        self.wait(ticket).await;
        self.has_reached(ticket)
    }

    /// Breaks the wait after an election, for a simulation that must notice.
    #[cfg(any(test, feature = "testing"))]
    pub fn forget_inherited_leases(&self) {
        self.feeds.forget_inherited();
    }

    pub(super) fn inherit_leases(&self) {
        let (entries, globals) = self.registry.entries_and_globals();
        let now_ms = self.clock.now_ms();
        if globals.orphaned_leases.is_some() {
            self.feeds.inherit(None, *LEASE_MS.end(), now_ms);
        }
        for entry in entries {
            let attributes = &entry.state.read().logged.attributes;
            if let Some(lease_ms) = attributes.lease_ms {
                self.feeds.inherit(Some(&attributes.name), lease_ms, now_ms);
            }
        }
    }

    pub(crate) fn sweep_leases(self: &Arc<Self>) {
        self.feeds.sweep(self.clock.now_ms());
        let orphaned = self.registry.table.read().orphaned_leases;
        let Some(position) = orphaned.filter(|_| self.role() == Role::Leader) else { return };
        // The clock is read after the position, so every orphaned lease began before this time.
        let (seen, now_ms) = (&mut *self.orphans_seen.lock(), self.clock.now_ms());
        if seen.0 != position {
            *seen = (position, now_ms);
        } else if now_ms > seen.1 + u64::from(*LEASE_MS.end()) && self.require_writable().is_ok() {
            self.journal.request(self.log(Record::ForgetLeases { position }, &[]));
        }
    }

    /// How much longer mirrors can hold up a reply.
    #[inline]
    fn mirror_wait(&self, ticket: Ticket) -> Option<Duration> {
        let end_ms = Some(self.feeds.wait_end_ms(ticket.mirrors)).filter(|ms| *ms > 0)?;
        Some(end_ms.saturating_sub(self.clock.now_ms()))
            .filter(|ms| *ms > 0)
            .map(Duration::from_millis)
    }
}

impl Claim {
    /// Allows mirrors and sets the length of their leases, or with `None` ends them.
    pub fn set_lease(&mut self, name: &[u8], lease_ms: Option<u16>) -> Result<(), Error> {
        let entry = self.visible(name)?;
        if entry.state.read().logged.attributes.lease_ms != lease_ms {
            self.namespace.require_writable()?;
            self.set_attributes(&entry, |attributes| attributes.lease_ms = lease_ms);
        }
        Ok(())
    }

    /// The lease of the filter that has a name. What replaces that filter keeps it, unless it
    /// brings its own, so that the name's mirrors go on.
    pub(super) fn lease_of(&self, name: &[u8]) -> Option<u16> {
        let entry = self.get(name)?;
        let state = entry.state.read();
        state.logged.attributes.lease_ms.filter(|_| !self.namespace.is_hidden(&state))
    }

    /// Notes how a filter is before a record changes its attributes or drops it.
    pub(super) fn note_lease(&mut self, id: FilterId) {
        let Some(entry) = self.pending.held.get(&id).map(|held| &held.entry) else { return };
        let state = entry.state.read();
        let attributes = &state.logged.attributes;
        self.leases.extend(attributes.lease_ms.map(|ms| (attributes.name.clone(), ms)));
        let followed = state.local.has_mirrors.then(|| (entry.clone(), attributes.name.clone()));
        drop(state);
        followed.into_iter().for_each(|(entry, name)| self.tell_mirrors(&entry, &name, &[]));
    }

    /// Keeps key records for a filter's mirrors, which get all of a claim's changes as one.
    pub(crate) fn tell_mirrors(&mut self, entry: &Arc<Entry>, name: &Name, records: &[u8]) {
        let new = || MirrorChange { entry: entry.clone(), name: name.clone(), records: Vec::new() };
        self.mirror_changes.entry(entry.id).or_insert_with(new).records.extend_from_slice(records);
    }

    /// Adds a record to the frame if the claim leaves a name with less of a lease than it had.
    pub(super) fn log_orphaned_leases(&mut self) {
        let lease_now = |name: &Name| self.get(name)?.state.read().logged.attributes.lease_ms;
        if self.leases.iter().any(|(name, lease_ms)| lease_now(name) < Some(*lease_ms)) {
            self.log(Record::OrphanLeases, &[]);
        }
    }

    /// Hands its changes to the feeds. That comes before the names are released, so that the next
    /// write to one of them waits for its old mirrors.
    pub(super) fn publish_to_mirrors(&self, frame_end: u64) {
        let (feeds, ticket) = (&self.namespace.feeds, Ticket::committed(frame_end));
        for MirrorChange { entry, name, records } in self.mirror_changes.values() {
            let logged = &entry.state.read().logged;
            let keeps_name = !logged.dropped && logged.attributes.name == *name;
            let terms = LeaseTerms::of(&logged.attributes).filter(|_| keeps_name);
            feeds.push((name, entry.id), records, terms, ticket);
        }
    }
}
