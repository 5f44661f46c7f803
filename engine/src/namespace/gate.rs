//! The gate between a request and a filter: it finds the filter, and confirms under the filter's
//! lock that the request may use it.
//!
//! Every check gets a filter's bits from [`Gate::admit_check`], so that alone decides when a
//! filter may say No.

use std::cell::LazyCell;
use std::sync::Arc;

use maybed_filter::Filter;
use maybed_types::{Family, is_same_name};

use super::blocked::Blocked;
use super::entry::Entry;
use super::name_index::Found;
use super::registry::Names;
use super::state::{Body, ClaimId, State};
use super::{Claim, Namespace};
use crate::error::Error;

/// Lets one caller's requests through.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    namespace: &'a Namespace,
    claim: Option<&'a Claim>,
}

/// The filter that a request is aimed at.
pub struct Lookup<'a> {
    pub name: &'a [u8],
    /// Filters of the other family are refused.
    pub family: Option<Family>,
    /// Set by the first use, so that a rename cannot split a request between two filters.
    pub bound: Option<Arc<Entry>>,
}

/// How a check is to be answered.
pub enum Verdict<'a> {
    /// The filter may lack keys, so every answer is Yes.
    Loading,
    /// By these bits.
    Ready(&'a Filter),
}

impl<'a> Lookup<'a> {
    pub fn new(name: &'a [u8], family: Option<Family>) -> Self {
        Self { name, family, bound: None }
    }
}

impl<'a> Gate<'a> {
    pub fn new(namespace: &'a Namespace, claim: Option<&'a Claim>) -> Self {
        Self { namespace, claim }
    }

    /// Runs `answer` on a filter that may answer checks, under its read lock.
    #[inline]
    pub fn check<T>(
        self,
        lookup: &mut Lookup,
        answer: impl FnOnce(&Arc<Entry>, &State, Verdict) -> Result<T, Blocked>,
    ) -> Result<T, Blocked> {
        self.with_read_lock(lookup, |lookup, entry, state| {
            answer(entry, state, self.admit_check(lookup, entry, state)?)
        })
    }

    /// Runs `look` on a filter in whatever state it is, under its read lock.
    pub fn inspect<T>(
        self,
        lookup: &mut Lookup,
        look: impl FnOnce(&Arc<Entry>, &State) -> Result<T, Blocked>,
    ) -> Result<T, Blocked> {
        self.with_read_lock(lookup, |lookup, entry, state| {
            self.admit_read(lookup, entry, state)?;
            look(entry, state)
        })
    }

    /// The filter that has a name now. This may be called with other filters locked.
    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Arc<Entry>> {
        match self.claim {
            Some(claim) => claim.get(name).cloned(),
            None => self.namespace.registry.get(name),
        }
    }

    /// [`Self::get`] for each of a few names, which is quicker than one at a time.
    #[inline]
    pub fn get_each<'n>(self, mut names: impl Iterator<Item = Option<&'n [u8]>> + Clone) -> Found {
        match self.claim {
            Some(claim) => std::array::from_fn(|_| claim.get(names.next()??).cloned()),
            None => self.namespace.registry.get_each(names),
        }
    }

    /// The filter that a lookup means, as far as can be told without its lock.
    #[inline]
    pub fn find(self, lookup: &mut Lookup) -> Result<Arc<Entry>, Blocked> {
        // Once the bound filter is dropped, the request goes on with whatever has the name.
        lookup.bound.take_if(|entry| entry.is_dropped());
        if let Some(entry) = &lookup.bound {
            return Ok(entry.clone());
        }
        match self.get(lookup.name) {
            Some(entry) => Ok(entry),
            None => self.find_in(&self.namespace.registry.names.lock(), lookup.name),
        }
    }

    /// For how many of the leading names [`Self::find`] would say just now that there is no such
    /// filter. It may be called with filters locked, since it gives 0 if the names are locked.
    pub fn leading_missing<'n>(self, names: impl Iterator<Item = &'n [u8]>) -> usize {
        let locked = LazyCell::new(|| self.namespace.registry.names.try_lock());
        let is_missing = |name: &&[u8]| {
            let found = locked.as_ref().map(|locked| self.find_in(locked, name));
            matches!(found, Some(Err(Blocked::Failed(Error::NoSuchFilter(_)))))
        };
        names.take_while(is_missing).count()
    }

    #[inline]
    pub fn admit_check<'s>(
        self,
        lookup: &Lookup,
        entry: &Arc<Entry>,
        state: &'s State,
    ) -> Result<Verdict<'s>, Blocked> {
        self.admit_read(lookup, entry, state)?;
        match (&state.local.body, self.namespace.is_ready(&state.logged.attributes)) {
            (Body::InMemory(memory), true) => Ok(Verdict::Ready(&memory.filter)),
            (Body::PagedOut(_), true) | (Body::Damaged(_), _) => {
                Err(Blocked::not_in_memory(entry, state))
            }
            (_, false) => Ok(Verdict::Loading),
        }
    }

    #[inline]
    pub fn admit_write(self, lookup: &Lookup, entry: &Entry, state: &State) -> Result<(), Blocked> {
        if state.local.claim.is_some_and(|hold| Some(hold.claim) != self.claim_id()) {
            return Err(Blocked::Busy);
        }
        self.admit_read(lookup, entry, state)
    }

    /// Whether another caller's claim may have changed the filter without a record so far.
    #[inline]
    pub fn is_kept_out(self, state: &State) -> bool {
        state.local.claim.is_some_and(|h| Some(h.claim) != self.claim_id() && !h.admits_checks)
    }

    #[inline]
    fn admit_read(self, lookup: &Lookup, entry: &Entry, state: &State) -> Result<(), Blocked> {
        // A lookup goes stale only through a claim, whose end fires the progress signal.
        let is_renamed =
            lookup.bound.is_none() && !is_same_name(&state.logged.attributes.name, lookup.name);
        if state.logged.dropped || is_renamed || self.is_kept_out(state) {
            Err(Blocked::Busy)
        } else if self.namespace.is_hidden(state) {
            Err(Error::NoSuchFilter(lookup.name.into()).into())
        } else if lookup.family.is_some_and(|family| family != entry.family()) {
            Err(Error::WrongFamily(lookup.name.into()).into())
        } else {
            Ok(())
        }
    }

    #[inline]
    fn with_read_lock<T>(
        self,
        lookup: &mut Lookup,
        work: impl FnOnce(&Lookup, &Arc<Entry>, &State) -> Result<T, Blocked>,
    ) -> Result<T, Blocked> {
        let entry = self.find(lookup)?;
        let outcome = work(lookup, &entry, &entry.state.read());
        lookup.bind_after(entry, &outcome);
        outcome
    }

    /// Only with the names locked does a name that has no filter prove anything.
    fn find_in(self, locked: &Names, name: &[u8]) -> Result<Arc<Entry>, Blocked> {
        if self.claim.is_none() && locked.claimed.contains(name) {
            return Err(Blocked::Busy);
        }
        Ok(self.get(name).ok_or_else(|| locked.unknown(name))?)
    }

    fn claim_id(self) -> Option<ClaimId> {
        self.claim.map(Claim::id)
    }
}

impl Lookup<'_> {
    /// Ties the rest of the request to a filter that has been of use to it, and unties it from one
    /// that has refused it.
    #[inline]
    pub fn bind_after<T>(&mut self, entry: Arc<Entry>, outcome: &Result<T, Blocked>) {
        match outcome {
            Ok(_) | Err(Blocked::Failed(Error::Full(_)) | Blocked::Needs(_)) => {
                self.bound = Some(entry)
            }
            Err(Blocked::Failed(_)) => self.bound = None,
            Err(Blocked::Busy | Blocked::Backlog(_)) => {}
        }
    }
}
