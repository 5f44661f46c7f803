//! Making, renaming and dropping filters, under a claim on every name passed in.
//!
//! These only decide which records to log. Each does whatever can fail before its first record,
//! since a claim has no way back.

use std::num::NonZeroU64;
use std::sync::Arc;

use maybed_filter::{Filter, ReplayError, Reservation};
use maybed_types::{ExpiryConditions, Family, Slots};

use super::entry::overhead_bytes;
use super::state::Body;
use super::{Blocked, Claim, Entry};
use crate::error::Error;
use crate::record::{Attributes, Base, Definition, FilterId, Rebuild, Record, Row, Status};

/// What a caller asks of a new filter.
#[derive(Clone, Copy, Debug)]
pub struct NewFilter {
    /// What never changes about it.
    pub definition: Definition,
    /// When it is dropped, on the engine's clock.
    pub expires_at_ms: Option<u64>,
    /// Whether it may say No from the start.
    pub status: Status,
    /// The length of its mirrors' leases, if it may have mirrors.
    pub lease_ms: Option<u16>,
    /// A change feed's mark.
    pub tag: Option<NonZeroU64>,
}

/// A filter that has its memory and its id, and only lacks its record.
pub struct Prepared {
    pub id: FilterId,
    pub definition: Definition,
    pub base: Base,
    pub filter: Filter,
    pub overhead: Reservation,
}

impl NewFilter {
    /// Its attributes under a name.
    pub fn attributes(&self, name: &[u8]) -> Attributes {
        Attributes {
            expires_at_ms: self.expires_at_ms,
            status: self.status,
            lease_ms: self.lease_ms,
            tag: self.tag,
            ..Attributes::new(name)
        }
    }
}

impl Claim {
    /// Makes an empty filter. As in bloomd, creating a cleared filter brings it back as it was,
    /// except that it is loading if the caller asks for that.
    pub fn create(
        &mut self,
        name: &[u8],
        new: NewFilter,
        family: Option<Family>,
    ) -> Result<(), Blocked> {
        self.read_names();
        if let Some(entry) = self.unexpired(name) {
            if family.is_some_and(|family| family != entry.family()) {
                return Err(Error::WrongFamily(name.into()).into());
            }
            if !entry.state.read().logged.attributes.cleared {
                return Err(Error::Exists(name.into()).into());
            }
            self.namespace.require_writable()?;
            self.set_attributes(&entry, |attributes| {
                attributes.cleared = false;
                if attributes.status.is_complete() && new.status == Status::Loading {
                    attributes.status = Status::Loading;
                    attributes.remove_tag();
                }
            });
            return Ok(());
        }
        // Programs create their filters at every start, and an empty one would deny a lost one's keys.
        if new.status == Status::Ready {
            self.require_not_lost(name)?;
        }
        let prepared = self.prepare_empty(name, new.definition)?;
        self.install(prepared, new.attributes(name));
        Ok(())
    }

    /// Drops a filter, which must exist.
    pub fn drop_filter(&mut self, name: &[u8]) -> Result<(), Error> {
        self.visible(name)?;
        self.purge(name)
    }

    /// Drops those of the named filters that exist, and returns their number.
    pub fn drop_existing<'a>(
        &mut self,
        names: impl Iterator<Item = &'a [u8]>,
    ) -> Result<u64, Error> {
        self.drop_existing_with(names, |_| {})
    }

    /// Does the same, and calls `dropped` with the name of each.
    pub fn drop_existing_with<'a>(
        &mut self,
        names: impl Iterator<Item = &'a [u8]>,
        dropped: impl Fn(&[u8]),
    ) -> Result<u64, Error> {
        self.read_names();
        self.namespace.require_writable_with_reserve()?;
        let mut count = 0;
        for name in names {
            if self.get(name).is_some_and(|entry| !self.namespace.is_hidden(&entry.state.read())) {
                self.remove(name);
                dropped(name);
                count += 1;
            }
        }
        Ok(count)
    }

    /// Drops every claimed filter, even if it is cleared or has expired.
    pub fn drop_all(&mut self) -> Result<(), Error> {
        self.drop_all_in(&Slots::all())
    }

    /// Does the same for those in some slots.
    pub fn drop_all_in(&mut self, slots: &Slots) -> Result<(), Error> {
        self.read_names();
        self.namespace.require_writable_with_reserve()?;
        let names = self.names();
        names.iter().filter(|name| slots.contains_name(name)).for_each(|name| self.remove(name));
        Ok(())
    }

    /// Hides a filter that is paged out, until it is created again or the server restarts.
    pub fn clear(&mut self, name: &[u8]) -> Result<(), Error> {
        let entry = self.visible(name)?;
        self.require_no_rebuild(name)?;
        if !entry.is_durable() || entry.state.read().local.filter().is_some() {
            return Err(Error::NotClosed(name.into()));
        }
        self.namespace.require_writable()?;
        self.set_attributes(&entry, |attributes| attributes.cleared = true);
        Ok(())
    }

    /// Gives a filter another name. With `replace`, a filter that has that name is dropped.
    pub fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> Result<(), Error> {
        let entry = self.visible(from)?;
        if from != to {
            self.require_no_rebuild(from)?;
            self.require_replaceable(to, replace)?;
            self.require_room_in_quota(&entry, from, to)?;
            self.namespace.require_writable()?;
            let replaced_lease_ms = self.lease_of(to);
            self.remove(to);
            self.set_attributes(&entry, |attributes| {
                (attributes.name, attributes.tag, attributes.former_tag) = (to.into(), None, None);
                attributes.lease_ms = attributes.lease_ms.or(replaced_lease_ms);
            });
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
        let entry = self.visible(name)?;
        let present = entry.state.read().logged.attributes.expires_at_ms;
        let (old, new) = (present.unwrap_or(u64::MAX), at_ms.unwrap_or(u64::MAX));
        if conditions.unset && present.is_some()
            || conditions.set && present.is_none()
            || conditions.later && new <= old
            || conditions.earlier && new >= old
        {
            return Ok(false);
        }
        if new <= self.namespace.now_ms() {
            self.purge(name)?;
        } else {
            self.namespace.require_writable()?;
            self.set_attributes(&entry, |attributes| attributes.expires_at_ms = at_ms);
        }
        Ok(true)
    }

    /// Puts a new, empty filter in the old one's place.
    pub fn reset(&mut self, name: &[u8]) -> Result<(), Blocked> {
        let old = self.visible(name)?;
        let mut attributes = old.state.read().logged.attributes.clone();
        if matches!(attributes.rebuild, Some(Rebuild::Of(..))) {
            return Err(Error::InRebuild(name.into()).into());
        }
        // A change feed has vouched only for the keys that go.
        if attributes.status == Status::FromBackup || attributes.ready_time.is_some() {
            attributes.status = Status::Loading;
        }
        attributes.remove_tag();
        let prepared = self.prepare_empty(name, old.definition)?;
        self.install(prepared, attributes);
        Ok(())
    }

    /// Lets unknown names read as missing again, after a repair that may have lost filters.
    pub fn accept_loss(&mut self) -> Result<(), Error> {
        self.read_names();
        if self.namespace.has_lost_names() {
            self.namespace.require_writable()?;
            self.log(Record::AcceptLoss, &[]);
        }
        Ok(())
    }

    /// The filter that has a name, and its attributes. `None` if the name is free. A cleared
    /// filter still takes up its name, which is an error.
    pub fn occupant(&mut self, name: &[u8]) -> Result<Option<(Arc<Entry>, Attributes)>, Error> {
        self.read_names();
        let Some(entry) = self.unexpired(name) else { return Ok(None) };
        let attributes = entry.state.read().logged.attributes.clone();
        if attributes.cleared {
            Err(Error::Exists(name.into()))
        } else {
            Ok(Some((entry, attributes)))
        }
    }

    pub(crate) fn drop_if_expired(&mut self, name: &[u8]) -> Result<(), Error> {
        if self.unexpired(name).is_none() { self.purge(name) } else { Ok(()) }
    }

    /// Brings back every claimed filter that is cleared.
    pub(crate) fn restore_cleared(&mut self) {
        for entry in self.names().iter().filter_map(|name| self.get(name)).collect::<Vec<_>>() {
            if entry.state.read().logged.attributes.cleared {
                self.set_attributes(&entry, |attributes| attributes.cleared = false);
            }
        }
    }

    /// Refuses to give a name to a filter if that would destroy another without leave.
    pub(crate) fn require_replaceable(&mut self, name: &[u8], replace: bool) -> Result<(), Error> {
        self.read_names();
        match self.unexpired(name) {
            None => Ok(()),
            Some(_) if replace => self.require_no_rebuild(name),
            Some(_) => Err(Error::Exists(name.into())),
        }
    }

    /// Refuses to move a filter to a name whose quota cannot hold it in place of what has that name.
    pub(super) fn require_room_in_quota(
        &self,
        entry: &Entry,
        from: &[u8],
        to: &[u8],
    ) -> Result<(), Error> {
        let quota = self.namespace.budget_for(to);
        if !quota.is_part() || quota == self.namespace.budget_for(from) {
            return Ok(());
        }
        let bytes = entry.state.read().local.summary(0).bytes + overhead_bytes(to);
        let replaced_bytes = self.get(to).map_or(0, |replaced| replaced.charged_bytes());
        // Only a filter that can be paged out may take a quota past its limit for a moment.
        let others =
            if entry.is_durable() { 0 } else { quota.used().saturating_sub(replaced_bytes) };
        match bytes.saturating_add(others) > quota.limit() {
            true => Err(Error::out_of_memory(bytes, &quota)),
            false => Ok(()),
        }
    }

    pub(crate) fn require_not_lost(&self, name: &[u8]) -> Result<(), Error> {
        match self.get(name).is_none() && self.namespace.has_lost_names() {
            true => Err(Error::NameMayBeLost(name.into())),
            false => Ok(()),
        }
    }

    /// Creates a filter in place of whatever has its name. If it takes over the old one's part in
    /// a rebuild, the rebuild goes on.
    pub(crate) fn install(&mut self, prepared: Prepared, mut attributes: Attributes) {
        let Prepared { id, definition, base, filter, overhead } = prepared;
        let name = attributes.name.clone();
        attributes.lease_ms = attributes.lease_ms.or(self.lease_of(&name));
        match self.get(&name).filter(|_| attributes.rebuild.is_some()) {
            Some(old) => self.log(Record::Drop { id: old.id }, &[]),
            None => self.remove(&name),
        }
        let summary = filter.summary(self.namespace.now_ms());
        let row = Row { id, definition, attributes, base, unsaved: Vec::new(), summary };
        self.log(Record::Create(Box::new(row)), &[]);
        // The record leaves the filter paged out. This node has its bits at hand.
        if let Some(entry) = self.get(&name) {
            self.namespace.touch(&entry);
            entry.usage.added_at.set(self.namespace.coarse_now_ms());
            let state = &mut *entry.state.write();
            (state.local.body, state.local.overhead) = (Body::from(filter), Some(overhead));
            self.namespace.registry.charge(state);
        }
    }

    /// The filter that callers know by this name.
    pub(super) fn visible(&mut self, name: &[u8]) -> Result<Arc<Entry>, Error> {
        self.read_names();
        let entry = self.get(name).ok_or_else(|| self.namespace.unknown(name))?;
        let is_hidden = self.namespace.is_hidden(&entry.state.read());
        if is_hidden { Err(Error::NoSuchFilter(name.into())) } else { Ok(entry) }
    }

    pub(super) fn require_no_rebuild(&self, name: &[u8]) -> Result<(), Error> {
        match self.get(name).is_some_and(|e| e.state.read().logged.attributes.rebuild.is_some()) {
            true => Err(Error::InRebuild(name.into())),
            false => Ok(()),
        }
    }

    pub(super) fn prepare_empty(
        &self,
        name: &[u8],
        definition: Definition,
    ) -> Result<Prepared, Blocked> {
        self.namespace.require_writable()?;
        let (budget, overhead_bytes) = (&self.namespace.budget_for(name), overhead_bytes(name));
        let no_memory =
            |bytes: u64| Blocked::no_memory(bytes.saturating_add(overhead_bytes), budget);
        let overhead = budget.reserve(overhead_bytes).map_err(|_| no_memory(0))?;
        let layer = Filter::first_layer(&definition.settings);
        let filter = Filter::with_first_layer(
            &definition.settings,
            &layer,
            &self.namespace.filter_budget(name),
        );
        let filter = filter.map_err(|error| match error {
            ReplayError::NoMemory(short) => no_memory(short.needed_bytes),
            // A layer that was sized just now is refused only if no memory could hold it.
            ReplayError::Diverged(_) => no_memory(u64::MAX),
        })?;
        let id = self.namespace.registry.allocate_id();
        Ok(Prepared { id, definition, base: Base::Empty(layer), filter, overhead })
    }

    /// Drops what has the name, if anything does, and calls off its rebuild.
    pub(super) fn remove(&mut self, name: &[u8]) {
        let Some(entry) = self.get(name) else { return };
        let rebuild = entry.state.read().logged.attributes.rebuild.clone();
        if let Some(partner) = rebuild.and_then(|rebuild| self.get(rebuild.partner())) {
            self.set_attributes(&partner, |attributes| attributes.rebuild = None);
        }
        self.log(Record::Drop { id: entry.id }, &[]);
    }

    pub(super) fn set_attributes(&mut self, entry: &Entry, change: impl FnOnce(&mut Attributes)) {
        let mut attributes = entry.state.read().logged.attributes.clone();
        change(&mut attributes);
        debug_assert!(self.has_name(&attributes.name), "only claimed names may be given");
        self.log(Record::SetAttributes { id: entry.id, attributes }, &[]);
    }

    fn purge(&mut self, name: &[u8]) -> Result<(), Error> {
        self.namespace.require_writable_with_reserve()?;
        self.remove(name);
        Ok(())
    }

    fn unexpired(&self, name: &[u8]) -> Option<Arc<Entry>> {
        self.get(name).filter(|entry| !self.namespace.has_expired(&entry.state.read()))
    }
}
