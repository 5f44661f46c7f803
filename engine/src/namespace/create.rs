//! Making filters, under a claim on their names.
//!
//! A filter is first prepared, which can fail, and then installed, which cannot.

use std::num::NonZeroU64;

use maybed_filter::{Filter, ReplayError, Reservation};
use maybed_types::Family;

use super::entry::overhead_bytes;
use super::state::Body;
use super::{Blocked, Claim};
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
        if let Some(entry) = self.unexpired(name).cloned() {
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

    pub(super) fn prepare_empty(
        &self,
        name: &[u8],
        definition: Definition,
    ) -> Result<Prepared, Blocked> {
        self.namespace.require_writable()?;
        let budget = &self.namespace.budget_for(name);
        let overhead_bytes = overhead_bytes(name, &definition.settings);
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
            self.namespace.touch(entry);
            entry.usage.added_at.set(self.namespace.coarse_now_ms());
            let state = &mut *entry.state.write();
            (state.local.body, state.local.overhead) = (Body::from(filter), Some(overhead));
            state.local.may_have_file = !matches!(state.local.base, Base::Empty(_));
            self.namespace.registry.charge(entry, state);
        }
    }
}
