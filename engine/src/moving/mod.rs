//! Moving the filters of some slots from one group's engine to another's. Everything here blocks,
//! and nothing waits for a commit unless it says so.
//!
//! What travels is ordinary records, with the source's ids. The destination logs them under its
//! own, as filters that nobody is given until it serves their slots.

mod arrival;
mod departure;

use std::collections::BTreeMap;
use std::sync::Arc;

use maybed_types::{Slot, Slots, slot_of};
use parking_lot::Mutex;

pub use self::arrival::Arrival;
pub use self::departure::{Departure, Round};
use crate::error::Error;
use crate::namespace::{Entry, Namespace, overhead_bytes};
use crate::record::{Name, Record};
use crate::ticket::Ticket;
use crate::transfer::Copies;

/// This many filters are dropped in one frame.
const DROP_BATCH: usize = 1024;

/// Moves a namespace's filters, and takes in those of others.
pub struct Moves {
    copies: Arc<Copies>,
    /// Held while filters are dropped for their slots, so that none is dropped that has just come.
    dropping: Mutex<()>,
}

/// What the filters of one slot take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct SlotUsage {
    /// How many there are.
    pub filters: u64,
    /// The memory that they take, or would if they were paged in.
    pub bytes: u64,
    /// One of them is in a rebuild with a filter of another slot, and cannot move without that.
    pub is_tied: bool,
}

impl SlotUsage {
    /// What both take.
    #[must_use]
    pub fn plus(self, more: Self) -> Self {
        let filters = self.filters.saturating_add(more.filters);
        let bytes = self.bytes.saturating_add(more.bytes);
        Self { filters, bytes, is_tied: self.is_tied || more.is_tied }
    }
}

impl Moves {
    pub(crate) fn new(copies: Arc<Copies>) -> Self {
        Self { copies, dropping: Mutex::default() }
    }

    /// Begins to send the filters of `slots` to an engine whose clock is `shift_ms` ahead. There
    /// may be only one departure at a time.
    pub fn depart(&self, slots: Slots, shift_ms: i64) -> Departure {
        Departure::new(self.copies.clone(), slots, shift_ms)
    }

    /// Begins to take in what a [`Departure`] sends, and drops what earlier moves have left there.
    /// The map must say that the slots are on their way here.
    pub fn arrive(&self, slots: Slots, shift_ms: i64) -> Result<Arrival, Error> {
        let _dropping = self.dropping.lock();
        for batch in self.namespace().registry.in_slots(&slots).chunks(DROP_BATCH) {
            self.drop_unserved(batch, &slots)?;
        }
        Ok(Arrival::new(self.copies.clone(), slots, shift_ms))
    }

    /// Drops the filters that have moved away, and those of a move that was called off.
    pub fn drop_foreign(&self) -> Result<(), Error> {
        let foreign = || self.namespace().ownership().map(|own| own.foreign()).unwrap_or_default();
        for batch in self.namespace().registry.in_slots(&foreign()).chunks(DROP_BATCH) {
            let _dropping = self.dropping.lock();
            self.drop_unserved(batch, &foreign())?;
        }
        Ok(())
    }

    /// Drops those filters of fenced slots that may have mirrors, which ends their leases. No mirror
    /// answers for the slots once the namespace has reached the ticket.
    pub fn end_mirrors(&self, fenced: &Slots) -> Result<Ticket, Error> {
        let (namespace, _dropping) = (self.namespace(), self.dropping.lock());
        let mut filters = namespace.registry.in_slots(fenced);
        filters.retain(|(_, entry)| entry.state.read().logged.attributes.lease_ms.is_some());
        filters.chunks(DROP_BATCH).try_for_each(|batch| self.drop_unserved(batch, fenced))?;
        // A name that has lost its filter or its lease may have mirrors too, so all are waited for.
        let mirrors = namespace.feeds.ticket_for_every_name();
        Ok(Ticket { mirrors, ..Ticket::committed(namespace.journal.end()) })
    }

    /// The slots that it serves and that have filters.
    pub fn usage(&self) -> BTreeMap<Slot, SlotUsage> {
        let served = self.namespace().ownership().map_or_else(Slots::all, |own| own.served.clone());
        let mut slots = BTreeMap::<_, SlotUsage>::new();
        for (name, entry) in self.namespace().registry.in_slots(&served) {
            let (slot, state) = (slot_of(&name), entry.state.read());
            let (usage, rebuild) =
                (slots.entry(slot).or_default(), &state.logged.attributes.rebuild);
            usage.filters += 1;
            usage.bytes +=
                state.local.summary(0).bytes + overhead_bytes(&name, &entry.definition.settings);
            usage.is_tied |= rebuild.as_ref().is_some_and(|it| slot_of(it.partner()) != slot);
        }
        slots
    }

    /// Drops those of the filters that are in `slots`.
    fn drop_unserved(&self, filters: &[(Name, Arc<Entry>)], slots: &Slots) -> Result<(), Error> {
        let namespace = self.namespace();
        let mut names: Vec<_> = filters.iter().map(|(name, _)| name).collect();
        names.retain(|name| slots.contains_name(name) && !namespace.serves(name));
        let mut claim = self.copies.pager.retry_blocking(None, || namespace.claim_now(&names))?;
        namespace.require_writable_with_reserve()?;
        for name in names {
            if let Some(entry) = claim.get(name) {
                claim.log(Record::Drop { id: entry.id }, &[]);
            }
        }
        Ok(())
    }

    fn namespace(&self) -> &Arc<Namespace> {
        &self.copies.pager.namespace
    }
}
