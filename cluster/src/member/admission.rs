//! Which slots a request may use, and how a move gets the writes to some slots to end.
//!
//! A write is never cut off in the middle, since a half-done removal could not be sent on. Each
//! keeps the *admission* that was in force when it began. A move puts a new one in force, which
//! lacks its slots, and waits until nobody has an earlier one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use maybed_engine::{Engine, Ownership, group_of_transfer};
use maybed_types::{Slot, Slots};
use parking_lot::Mutex;

const DRAIN_INTERVAL: Duration = Duration::from_millis(1);

/// The slots that a request may use, as of one moment.
pub struct Served {
    ownership: Option<Arc<Ownership>>,
    /// The group is to be part of a cluster, so without a map it has no slot.
    joins: bool,
    admission: Option<Arc<Admission>>,
}

#[derive(Default)]
pub struct Admission {
    closed: Option<Slots>,
}

#[derive(Default)]
pub struct Admissions {
    current: Mutex<Arc<Admission>>,
    earlier: Mutex<Vec<Weak<Admission>>>,
}

/// Keeps new writes away from some slots until it is dropped.
pub struct Closed<'a>(&'a Admissions);

impl Served {
    /// A write must take its admission first. A move fences its slots before it opens them again.
    #[inline]
    pub(crate) fn new(engine: &Engine, joins: bool, admission: Option<Arc<Admission>>) -> Self {
        Self { ownership: engine.namespace.ownership(), joins, admission }
    }

    /// Whether the group is a cluster by itself, so that no request needs a look at its names.
    #[inline]
    pub fn is_everything(&self) -> bool {
        self.ownership.as_ref().map_or(!self.joins, |own| own.is_alone) && self.closed().is_none()
    }

    /// Whether it has this slot.
    #[inline]
    pub fn has(&self, slot: Slot) -> bool {
        self.ownership.as_ref().map_or(!self.joins, |own| own.served.contains(slot))
            && !self.closed().is_some_and(|closed| closed.contains(slot))
    }

    /// Whether it has all these slots.
    pub fn covers(&self, slots: &Slots) -> bool {
        self.ownership.as_ref().map_or(!self.joins, |own| own.served.covers(slots))
            && self.closed().is_none_or(|closed| closed.intersection(slots).is_empty())
    }

    /// Whether it may go on with an export or an import. Their pieces name no filter, so none may
    /// come while any slot is closed.
    pub fn has_transfer(&self, id: u64) -> bool {
        let own = self.ownership.as_ref().map(|own| own.number);
        own.is_some() && own == group_of_transfer(id) && self.closed().is_none()
    }

    /// Whether both go by the same map.
    #[inline]
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.ownership.as_ref().map(Arc::as_ptr) == other.ownership.as_ref().map(Arc::as_ptr)
    }

    /// Whether a slot that both have may have been another group's in between. `earlier` is of the
    /// same engine.
    #[inline]
    pub fn may_have_regained(&self, earlier: &Self) -> bool {
        self.ownership
            .as_ref()
            .is_some_and(|own| own.may_have_regained(earlier.ownership.as_deref()))
    }

    #[inline]
    fn closed(&self) -> Option<&Slots> {
        self.admission.as_ref()?.closed.as_ref()
    }
}

impl Admissions {
    pub fn current(&self) -> Arc<Admission> {
        self.current.lock().clone()
    }

    /// Only one move at a time may call this.
    pub fn close(&self, slots: &Slots) -> Closed<'_> {
        self.replace(Some(slots.clone()));
        Closed(self)
    }

    /// Waits until every write that began before the last closing has ended.
    pub async fn drain(&self) {
        let earlier = self.earlier.lock().clone();
        while earlier.iter().any(|admission| admission.upgrade().is_some()) {
            tokio::time::sleep(DRAIN_INTERVAL).await;
        }
    }

    fn replace(&self, closed: Option<Slots>) {
        let old = std::mem::replace(&mut *self.current.lock(), Arc::new(Admission { closed }));
        let mut earlier = self.earlier.lock();
        earlier.retain(|admission| admission.strong_count() > 0);
        earlier.push(Arc::downgrade(&old));
    }
}

impl Drop for Closed<'_> {
    fn drop(&mut self) {
        self.0.replace(None);
    }
}
