//! Merging, shrinking and comparing. Everything here blocks, and works on copies, so checks go on.
//!
//! Only one of these may run at a time: each reads filters while it holds a claim.

use std::sync::Arc;

use maybed_filter::{AlgebraError, Comparison, Filter, Union};
use maybed_protocol::{Error, ErrorCode};

use super::{Claim, Entry, Store, errors};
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
        let others = sources.iter().filter(|name| **name != destination || existing.is_none());
        let mut entries: Vec<_> = existing.iter().cloned().collect();
        for name in others {
            entries.push(self.find_complete(name, Some(&claim))?);
        }
        let Some((first, rest)) = entries.split_first() else {
            return Err(errors::no_such_filter(destination));
        };
        let refused = |error| self.refusal(error);
        let mut union = Union::new(self.copy(first, Some(&claim))?).map_err(refused)?;
        for entry in rest {
            union.add(self.copy(entry, Some(&claim))?).map_err(refused)?;
        }
        let filter = union.finish(prob).map_err(refused)?;
        let durability = existing.map_or(Durability::ServerDefault, |e| e.definition.durability);
        self.replace(claim, filter, durability, listing)
    }

    pub fn shrink(self: &Arc<Self>, name: &[u8], prob: Option<f64>) -> Result<Ticket, Error> {
        let claim = self.claim_against_writes(name)?;
        let entry = claim.listed_if_any(name)?.ok_or_else(|| errors::no_such_filter(name))?;
        let listing = entry.state.read().listing.clone();
        let filter = self.copy(&entry, Some(&claim))?.shrink(prob).map_err(|e| self.refusal(e))?;
        self.replace(claim, filter, entry.definition.durability, listing)
    }

    pub fn compare(&self, a: &[u8], b: &[u8]) -> Result<Comparison, Error> {
        let (a, b) = (self.find_complete(a, None)?, self.find_complete(b, None)?);
        self.copy(&a, None)?.compare(&self.copy(&b, None)?).map_err(|error| self.refusal(error))
    }

    /// Adds to the filter wait, since its replacement would lack them.
    fn claim_against_writes(self: &Arc<Self>, name: &[u8]) -> Result<Claim, Error> {
        let mut claim = self.persist(None, || self.claim(&[name]))?;
        claim.admit_checks();
        Ok(claim)
    }

    /// What is made from a loading filter would say No to the keys that it still lacks.
    fn find_complete(&self, name: &[u8], claim: Option<&Claim>) -> Result<Arc<Entry>, Error> {
        let claim = claim.filter(|claim| claim.names.contains_key(name));
        let (entry, listing) = self.persist(claim, || self.find(name, claim))?;
        if listing.loading { Err(errors::still_loading(name)) } else { Ok(entry) }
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
