//! Renaming, expiring and dropping filters, under a claim on every name passed in.
//!
//! These only decide which records to log. Each does whatever can fail before its first record,
//! since a claim has no way back.

use std::sync::Arc;

use maybed_types::{ExpiryConditions, Slots};

use super::{Blocked, Claim, Entry};
use crate::error::Error;
use crate::record::{Attributes, Record};

impl Claim {
    /// Drops a filter, which must exist.
    pub fn drop_filter(&mut self, name: &[u8]) -> Result<(), Error> {
        self.visible(name)?;
        self.purge(name)
    }

    /// Drops those of the named filters that exist, calls `dropped` with the name of each, and
    /// returns their number.
    pub fn drop_existing<'a>(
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

    /// Drops every claimed filter in some slots, even if it is cleared or has expired.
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
    pub fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> Result<(), Blocked> {
        let entry = self.visible(from)?;
        if from == to {
            return Ok(());
        }
        self.require_no_rebuild(from)?;
        self.require_replaceable(to, replace)?;
        self.replace_with(&entry, [from, to], |attributes| {
            attributes.remove_tag();
            attributes.former_tag = None;
        })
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
            // Programs repeat it after each add. The reply still waits for the earlier record.
            if present != at_ms {
                self.set_attributes(&entry, |attributes| attributes.expires_at_ms = at_ms);
            }
        }
        Ok(true)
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
        let Some(entry) = self.unexpired(name).cloned() else { return Ok(None) };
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
        for entry in Vec::from_iter(self.pending.names.values().flatten().cloned()) {
            if entry.state.read().logged.attributes.cleared {
                self.set_attributes(&entry, |attributes| attributes.cleared = false);
            }
        }
    }

    /// Refuses to give a filter a name that another has, unless it is to `replace` that one.
    pub(crate) fn require_replaceable(&mut self, name: &[u8], replace: bool) -> Result<(), Error> {
        self.read_names();
        match self.unexpired(name) {
            None => Ok(()),
            Some(_) if replace => self.require_no_rebuild(name),
            Some(_) => Err(Error::Exists(name.into())),
        }
    }

    pub(crate) fn require_not_lost(&self, name: &[u8]) -> Result<(), Error> {
        match self.get(name).is_none() && self.namespace.has_lost_names() {
            true => Err(Error::NameMayBeLost(name.into())),
            false => Ok(()),
        }
    }

    /// The filter that callers know by this name.
    pub(super) fn visible(&mut self, name: &[u8]) -> Result<Arc<Entry>, Error> {
        self.read_names();
        let entry = self.get(name).ok_or_else(|| self.namespace.unknown(name))?;
        let is_hidden = self.namespace.is_hidden(&entry.state.read());
        if is_hidden { Err(Error::NoSuchFilter(name.into())) } else { Ok(entry.clone()) }
    }

    pub(super) fn require_no_rebuild(&self, name: &[u8]) -> Result<(), Error> {
        match self.get(name).is_some_and(|e| e.state.read().logged.attributes.rebuild.is_some()) {
            true => Err(Error::InRebuild(name.into())),
            false => Ok(()),
        }
    }

    /// Drops what has the name, if anything does, and calls off its rebuild.
    pub(super) fn remove(&mut self, name: &[u8]) {
        let Some(entry) = self.get(name) else { return };
        let (id, rebuild) = (entry.id, entry.state.read().logged.attributes.rebuild.clone());
        if let Some(partner) = rebuild.and_then(|rebuild| self.get(rebuild.partner()).cloned()) {
            self.set_attributes(&partner, |attributes| attributes.rebuild = None);
        }
        self.log(Record::Drop { id }, &[]);
    }

    /// Moves a filter to a name, whose mirrors' lease it takes over, and drops what had that name.
    pub(super) fn replace_with(
        &mut self,
        entry: &Entry,
        names @ [_, to]: [&[u8]; 2],
        change: impl FnOnce(&mut Attributes),
    ) -> Result<(), Blocked> {
        self.namespace.require_writable()?;
        self.if_room_in_quota(entry, names, |claim| {
            let replaced_lease_ms = claim.lease_of(to);
            claim.remove(to);
            claim.set_attributes(entry, |attributes| {
                change(attributes);
                attributes.name = to.into();
                attributes.lease_ms = attributes.lease_ms.or(replaced_lease_ms);
            });
        })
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

    pub(super) fn unexpired(&self, name: &[u8]) -> Option<&Arc<Entry>> {
        self.get(name).filter(|entry| !self.namespace.has_expired(&entry.state.read()))
    }
}
