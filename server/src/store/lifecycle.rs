//! Making, renaming, rebuilding and dropping filters.
//!
//! Every name passed in must be claimed. Each operation does whatever can fail before it changes
//! anything, since a claim has no way back.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use maybed_filter::{Filter, NoMemory, Reservation};
use maybed_protocol::{Error, ExpiryConditions, Family};

use super::entry::{Body, OVERHEAD_BYTES, Presence};
use super::{Arrival, Claim, Entry, Stop, errors};
use crate::storage::record::{Definition, Listing, Name, Rebuild, Record, Row};

/// What a caller asks of a new filter.
#[derive(Clone, Copy)]
pub struct NewFilter {
    pub definition: Definition,
    pub expires_at_ms: Option<u64>,
    pub loading: bool,
}

/// The memory of a filter that is about to be made.
struct Allocation {
    definition: Definition,
    filter: Box<Filter>,
    overhead: Reservation,
}

impl Claim {
    /// As in bloomd, creating a cleared filter brings it back as it was.
    pub fn create(
        &mut self,
        name: &[u8],
        new: NewFilter,
        family: Option<Family>,
    ) -> Result<(), Stop> {
        self.rely_on_listings();
        if let Some(entry) = self.get(name) {
            let mut state = entry.state.write();
            if !state.has_expired(&self.store.clock) {
                let was = std::mem::replace(&mut state.presence, Presence::Listed);
                return match was {
                    _ if family.is_some_and(|family| family != entry.family()) => {
                        Err(errors::wrong_family(name).into())
                    }
                    Presence::Cleared => Ok(()),
                    Presence::Listed | Presence::Dropped => Err(errors::exists(name).into()),
                };
            }
        }
        let allocation = self.allocate(name, new.definition)?;
        self.install_empty(allocation, new.listing(name));
        Ok(())
    }

    pub fn drop_filter(&mut self, name: &[u8]) -> Result<(), Error> {
        self.listed(name)?;
        self.store.require_log()?;
        self.unlist(name);
        Ok(())
    }

    /// Drops whatever has the name, even if it is cleared or has expired.
    pub fn purge(&mut self, name: &[u8]) -> Result<(), Error> {
        self.rely_on_listings();
        self.store.require_log()?;
        self.unlist(name);
        Ok(())
    }

    pub(super) fn drop_if_expired(&mut self, name: &[u8]) -> Result<(), Error> {
        match self.get(name) {
            Some(entry) if entry.state.read().has_expired(&self.store.clock) => self.purge(name),
            _ => Ok(()),
        }
    }

    /// Hides a closed filter. Nothing is logged, so a restart brings it back, as in bloomd.
    pub fn clear(&mut self, name: &[u8]) -> Result<(), Error> {
        let entry = self.listed(name)?;
        self.require_no_rebuild(name)?;
        let mut state = entry.state.write();
        if !entry.is_durable() || matches!(state.body, Body::Loaded(_)) {
            return Err(errors::not_closed(name));
        }
        state.presence = Presence::Cleared;
        Ok(())
    }

    pub fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> Result<(), Error> {
        let entry = self.listed(from)?;
        if from != to {
            if !replace && self.listed_if_any(to)?.is_some() {
                return Err(errors::exists(to));
            }
            self.require_no_rebuild(from)?;
            self.require_no_rebuild(to)?;
            self.purge(to)?;
            self.rebind(&entry, to.into());
        }
        Ok(())
    }

    /// Sets or cancels the expiry. Returns false if a condition does not hold.
    pub fn expire(
        &mut self,
        name: &[u8],
        at_ms: Option<u64>,
        conditions: ExpiryConditions,
    ) -> Result<bool, Error> {
        let entry = self.listed(name)?;
        let present = entry.state.read().listing.expires_at_ms;
        let (old, new) = (present.unwrap_or(u64::MAX), at_ms.unwrap_or(u64::MAX));
        if conditions.unset && present.is_some()
            || conditions.set && present.is_none()
            || conditions.later && new <= old
            || conditions.earlier && new >= old
        {
            return Ok(false);
        }
        self.store.require_log()?;
        self.relist(&entry, |listing| listing.expires_at_ms = at_ms);
        if new <= self.store.clock.now_ms() {
            self.unlist(name);
        }
        Ok(true)
    }

    pub fn ready(&mut self, name: &[u8]) -> Result<(), Error> {
        let entry = self.listed(name)?;
        if entry.is_placeholder() {
            return Err(errors::awaits_chunks(name));
        }
        if entry.state.read().listing.loading {
            self.store.require_log()?;
            self.relist(&entry, |listing| listing.loading = false);
        }
        Ok(())
    }

    pub fn unready(&mut self, name: &[u8]) -> Result<(), Error> {
        let entry = self.listed(name)?;
        if !entry.state.read().listing.loading {
            self.store.require_log()?;
            self.relist(&entry, |listing| listing.loading = true);
        }
        Ok(())
    }

    /// Puts a new, empty filter in the old one's place.
    pub fn reset(&mut self, name: &[u8]) -> Result<(), Stop> {
        let old = self.listed(name)?;
        let listing = old.state.read().listing.clone();
        if matches!(listing.rebuild, Some(Rebuild::Of(_))) {
            return Err(errors::in_rebuild(name).into());
        }
        let allocation = self.allocate(name, old.definition)?;
        self.install_empty(allocation, listing);
        Ok(())
    }

    /// `plan` is given the live filter's definition and size.
    pub fn rebuild(
        &mut self,
        live: &[u8],
        next: &[u8],
        plan: impl FnOnce(&Definition, u64) -> Result<NewFilter, Error>,
    ) -> Result<(), Stop> {
        let live_entry = self.listed(live)?;
        if self.listed_if_any(next)?.is_some() {
            return Err(errors::exists(next).into());
        }
        self.require_no_rebuild(live)?;
        if live_entry.is_placeholder() {
            return Err(errors::awaits_chunks(live).into());
        }
        let size = live_entry.state.read().summary(self.store.clock.now_ms()).size;
        let new = plan(&live_entry.definition, size)?;
        let allocation = self.allocate(next, new.definition)?;
        self.unlist(next);
        let rebuild = Some(Rebuild::Of(live.into()));
        self.install_empty(allocation, Listing { loading: true, rebuild, ..new.listing(next) });
        self.relist(&live_entry, |listing| listing.rebuild = Some(Rebuild::Into(next.into())));
        Ok(())
    }

    pub fn promote(&mut self, next: &[u8]) -> Result<(), Stop> {
        let entry = self.listed(next)?;
        let state = entry.state.read();
        let Some(Rebuild::Of(live)) = state.listing.rebuild.clone() else {
            return Err(errors::not_a_rebuild(next).into());
        };
        // The live filter is about to go, so its successor had better be sound.
        match &state.body {
            Body::Damaged(_) => return Err(entry.unavailable(&state)),
            Body::Unloaded(unloaded) if !unloaded.verified => return Err(entry.unverified(&state)),
            Body::Unloaded(_) | Body::Loaded(_) => drop(state),
        }
        let live_expiry = self.listed(&live)?.state.read().listing.expires_at_ms;
        self.purge(&live)?;
        self.relist(&entry, |listing| {
            listing.loading = false;
            listing.expires_at_ms = listing.expires_at_ms.or(live_expiry);
        });
        self.rebind(&entry, live);
        Ok(())
    }

    /// The filter that callers know by this name.
    fn listed(&mut self, name: &[u8]) -> Result<Arc<Entry>, Error> {
        self.rely_on_listings();
        self.get(name)
            .filter(|entry| !entry.state.read().is_hidden(&self.store.clock))
            .ok_or_else(|| errors::no_such_filter(name))
    }

    /// `None` if the name is free. A cleared filter still takes it up.
    pub(super) fn listed_if_any(&self, name: &[u8]) -> Result<Option<Arc<Entry>>, Error> {
        match self.get(name).filter(|entry| !entry.state.read().has_expired(&self.store.clock)) {
            Some(entry) if entry.state.read().presence == Presence::Cleared => {
                Err(errors::exists(name))
            }
            other => Ok(other),
        }
    }

    pub(super) fn require_room_for(&self, arrival: &Arrival) -> Result<(), Error> {
        let name = &arrival.listing.name;
        match self.listed_if_any(name) {
            Ok(None) => Ok(()),
            _ if arrival.replace => self.require_no_rebuild(name),
            _ => Err(errors::exists(name)),
        }
    }

    fn require_no_rebuild(&self, name: &[u8]) -> Result<(), Error> {
        match self.get(name) {
            Some(entry) if entry.state.read().listing.rebuild.is_some() => {
                Err(errors::in_rebuild(name))
            }
            _ => Ok(()),
        }
    }

    fn allocate(&self, name: &[u8], definition: Definition) -> Result<Allocation, Stop> {
        self.store.require_log()?;
        let budget = &self.store.budget;
        let overhead_bytes = OVERHEAD_BYTES + name.len() as u64;
        let make_room = |short: NoMemory| {
            let bytes = short.needed_bytes.saturating_add(overhead_bytes);
            Stop::MakeRoom { bytes, growing: None }
        };
        let overhead = budget.reserve(overhead_bytes).map_err(make_room)?;
        let filter = Box::new(Filter::new(&definition.settings, budget).map_err(make_room)?);
        Ok(Allocation { definition, filter, overhead })
    }

    fn install_empty(&mut self, allocation: Allocation, listing: Listing) {
        let Allocation { definition, filter, overhead } = allocation;
        let id = self.store.next_id.fetch_add(1, Ordering::Relaxed);
        let summary = filter.summary(self.store.clock.now_ms());
        let row = Row { id, definition, listing, saved: None, summary, lost: false };
        self.install(Arc::new(Entry::new(row, Body::Loaded(filter), 0, Some(overhead))));
    }

    /// Lists a new filter in place of whatever has its name. If it has the old one's part in a
    /// rebuild, the rebuild goes on.
    pub(super) fn install(&mut self, entry: Arc<Entry>) {
        let row = entry.row(&entry.state.read(), self.store.clock.now_ms());
        let name = row.listing.name.clone();
        let same_part = |old: &Arc<Entry>| old.state.read().listing.rebuild == row.listing.rebuild;
        match self.get(&name).filter(same_part) {
            Some(old) => self.retire(&old),
            None => self.unlist(&name),
        }
        entry.touch(self.store.coarse_now_ms());
        self.hold(entry.clone());
        self.record(entry.id, &Record::Create(Box::new(row)));
        self.bind(name, Some(entry));
    }

    /// Drops what has the name, if anything does, and calls off its rebuild.
    fn unlist(&mut self, name: &[u8]) {
        let Some(entry) = self.get(name) else { return };
        let link = entry.state.read().listing.rebuild.clone();
        if let Some(partner) = link.and_then(|link| self.get(link.partner())) {
            self.relist(&partner, |listing| listing.rebuild = None);
        }
        self.retire(&entry);
    }

    fn retire(&mut self, entry: &Entry) {
        let mut state = entry.state.write();
        state.presence = Presence::Dropped;
        self.bind(state.listing.name.clone(), None);
        self.record(entry.id, &Record::Drop { id: entry.id });
    }

    fn rebind(&mut self, entry: &Arc<Entry>, to: Name) {
        self.bind(entry.state.read().listing.name.clone(), None);
        self.bind(to.clone(), Some(entry.clone()));
        self.relist(entry, |listing| listing.name = to);
    }

    fn relist(&mut self, entry: &Entry, change: impl FnOnce(&mut Listing)) {
        let mut state = entry.state.write();
        change(&mut state.listing);
        self.record(entry.id, &Record::Relist { id: entry.id, listing: state.listing.clone() });
    }

    fn bind(&mut self, name: Name, entry: Option<Arc<Entry>>) {
        // Putting the name in anew leaves one copy of it, shared with the listing.
        let claimed = self.names.remove(&name).is_some();
        debug_assert!(claimed, "only claimed names may be bound");
        self.names.insert(name, entry);
    }
}

impl NewFilter {
    pub fn listing(&self, name: &[u8]) -> Listing {
        Listing {
            expires_at_ms: self.expires_at_ms,
            loading: self.loading,
            ..Listing::new(name.into())
        }
    }
}
