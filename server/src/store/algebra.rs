//! Merging, shrinking and comparing. Everything here blocks, and works on copies, so checks go on.
//!
//! Only one of these may run at a time: each reads filters while it holds a claim.

use std::sync::Arc;

use maybed_filter::{AlgebraError, Comparison, Filter, Union};
use maybed_protocol::{Error, ErrorCode};

use super::{Claim, Stop, Store, errors};
use crate::storage::log::Ticket;
use crate::storage::record::{Durability, Listing, Rebuild};

impl Store {
    /// A destination that does not exist takes the settings of the first source.
    pub fn merge(
        self: &Arc<Self>,
        destination: &[u8],
        sources: &[&[u8]],
        prob: Option<f64>,
    ) -> Result<Ticket, Error> {
        let claim = self.claim_against_writes(destination)?;
        let existing = claim.listed_if_any(destination)?;
        let listing = match &existing {
            Some(entry) => entry.state.read().listing.clone(),
            None => Listing::new(destination.into()),
        };
        if matches!(listing.rebuild, Some(Rebuild::Into(_))) {
            return Err(errors::in_rebuild(destination));
        }
        let mut others = sources.iter().filter(|name| **name != destination || existing.is_none());
        // A wrong name is refused before any work is done.
        for name in others.clone() {
            self.persist(Some(&claim), || self.find_complete(name, Some(&claim)))?;
        }
        let copy_source = |name: &[u8], copy_bytes| {
            self.copy(Some(&claim), copy_bytes, || self.open_named(name, Some(&claim)))
        };
        let first = match &existing {
            Some(entry) => self.copy(Some(&claim), 0, || self.open_copy(entry))?,
            None => {
                copy_source(others.next().ok_or_else(|| errors::no_such_filter(destination))?, 0)?
            }
        };
        let refused = |error| self.refusal(error);
        // The union takes at least the memory of its largest part.
        let mut union_bytes = first.summary(0).bytes;
        let mut union = Union::new(first).map_err(refused)?;
        for name in others {
            let part = copy_source(name, union_bytes)?;
            union_bytes = union_bytes.max(part.summary(0).bytes);
            union.add(part).map_err(refused)?;
        }
        let filter = union.finish(prob).map_err(refused)?;
        let durability = existing.map_or(Durability::ServerDefault, |e| e.definition.durability);
        self.replace(claim, filter, durability, listing)
    }

    pub fn shrink(self: &Arc<Self>, name: &[u8], prob: Option<f64>) -> Result<Ticket, Error> {
        let claim = self.claim_against_writes(name)?;
        let entry = claim.listed_if_any(name)?.ok_or_else(|| errors::no_such_filter(name))?;
        let listing = entry.state.read().listing.clone();
        let filter = self.persist(Some(&claim), || {
            let copy = self.copy(Some(&claim), 0, || self.open_copy(&entry))?;
            let copy_bytes = copy.summary(0).bytes;
            copy.shrink(prob).map_err(|error| match error {
                // The copy is gone with the attempt.
                AlgebraError::NoMemory(short) => {
                    Stop::MakeRoom { bytes: copy_bytes + short.needed_bytes, growing: None }
                }
                error => self.refusal(error).into(),
            })
        })?;
        self.replace(claim, filter, entry.definition.durability, listing)
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Result<Comparison, Error> {
        let a = self.copy(None, 0, || self.open_named(a, None))?;
        let b = self.copy(None, a.summary(0).bytes, || self.open_named(b, None))?;
        a.compare(&b).map_err(|error| self.refusal(error))
    }

    /// Adds to the filter wait, since its replacement would lack them.
    fn claim_against_writes(self: &Arc<Self>, name: &[u8]) -> Result<Claim, Error> {
        let mut claim = self.persist(None, || self.claim(&[name]))?;
        claim.admit_checks();
        Ok(claim)
    }

    fn replace(
        &self,
        mut claim: Claim,
        filter: Filter,
        durability: Durability,
        listing: Listing,
    ) -> Result<Ticket, Error> {
        let staged = self.stage(filter, durability, listing, Some(&claim))?;
        staged.install(&mut claim)?;
        Ok(claim.commit())
    }

    fn refusal(&self, error: AlgebraError) -> Error {
        match error {
            AlgebraError::Refused(cause) => Error::new(ErrorCode::Incompatible, cause),
            AlgebraError::NoMemory(short) => {
                errors::out_of_memory(short.needed_bytes, &self.budget)
            }
        }
    }
}
