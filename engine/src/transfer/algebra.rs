//! Copying, merging, shrinking and comparing. These work on copies, so checks go on.

use std::cell::Cell;
use std::sync::Arc;

use maybed_filter::{AlgebraError, Comparison, Union};
use parking_lot::Mutex;

use super::copies::Copies;
use crate::error::Error;
use crate::namespace::{Blocked, Claim, Entry};
use crate::record::{Attributes, Durability, FilterId, Rebuild, Status};
use crate::ticket::Ticket;

/// Merges, shrinks and compares a namespace's filters. Every method blocks.
pub struct Algebra {
    copies: Arc<Copies>,
    /// Each operation reads other filters while it holds a claim, so two could wait for each other.
    one_at_a_time: Mutex<()>,
}

impl Algebra {
    pub(crate) fn new(copies: Arc<Copies>) -> Self {
        Self { copies, one_at_a_time: Mutex::default() }
    }

    /// Makes `destination` the union of itself and the sources. If it does not exist, it takes the
    /// settings of the first source.
    pub fn merge(
        &self,
        destination: &[u8],
        sources: &[&[u8]],
        prob: Option<f64>,
    ) -> Result<Ticket, Error> {
        let _alone = self.one_at_a_time.lock();
        let (claim, existing) = self.claim_against_writes(destination)?;
        // A new filter under a lost one's name would deny the lost one's keys.
        claim.require_not_lost(destination)?;
        let (existing, mut attributes) = match existing {
            Some((entry, attributes)) => (Some(entry), attributes),
            None => (None, Attributes::new(destination)),
        };
        if matches!(attributes.rebuild, Some(Rebuild::Into(_))) {
            return Err(Error::InRebuild(destination.into()));
        }
        let find = |name: &[u8]| self.copies.find_ready(name, Some(&claim));
        let mut others = sources.iter().filter(|name| **name != destination || existing.is_none());
        // A wrong name is refused before any work is done.
        for name in others.clone() {
            self.copies.pager.retry_blocking(Some(&claim), || find(name))?;
        }
        let first = match &existing {
            Some(entry) => self.copies.duplicate(Some(&claim), 0, || Ok(entry.clone()))?,
            None => {
                let name = others.next().ok_or_else(|| Error::NoSuchFilter(destination.into()))?;
                self.copies.duplicate(Some(&claim), 0, || find(name))?
            }
        };
        let refused = |error| self.refusal(error, destination);
        // The union takes at least the memory of its largest part.
        let (mut union_bytes, old_size) = (first.summary(0).bytes, first.size());
        let (mut union, mut part_budgets) = (Union::new(first).map_err(refused)?, Vec::new());
        for name in others {
            let part = self.copies.duplicate(Some(&claim), union_bytes, || find(name))?;
            union_bytes = union_bytes.max(part.summary(0).bytes);
            let budget = part.budget().clone();
            union.add(part).map_err(refused)?;
            part_budgets.extend((budget.used() > 0).then_some(budget));
        }
        let filter = union.finish(prob).map_err(refused)?;
        // The layers that it has kept are still charged to their sources' quotas.
        part_budgets.iter().for_each(|budget| budget.move_to(filter.budget()));
        // The live filter cannot be asked about keys that come as bits, so they all count.
        if let Some(coverage) = attributes.coverage_mut() {
            let gained = filter.size().saturating_sub(old_size);
            coverage.loaded = coverage.loaded.saturating_add(gained);
            coverage.matched = coverage.matched.saturating_add(gained);
        }
        let durability = existing.map_or(Durability::ServerDefault, |e| e.definition.durability);
        self.copies.replace(claim, filter, durability, attributes)
    }

    /// Copies a filter with its expiry. A filter called `to` is dropped with `replace`, and is
    /// otherwise an error.
    pub fn copy(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Ticket, Error> {
        let _alone = self.one_at_a_time.lock();
        let pager = &self.copies.pager;
        let (mut claim, _) = self.claim_against_writes(to)?;
        claim.require_not_lost(to)?;
        let find = |claim: &Claim| self.copies.find_ready(from, Some(claim));
        pager.retry_blocking(Some(&claim), || find(&claim))?;
        claim.require_replaceable(to, replace)?;
        // The source is not claimed, so its name may pass to another filter between two looks.
        let last_found = Cell::new((None, Durability::ServerDefault));
        let filter = self.copies.duplicate(Some(&claim), 0, || {
            let source = find(&claim)?;
            let expires_at_ms = source.state.read().logged.attributes.expires_at_ms;
            last_found.set((expires_at_ms, source.definition.durability));
            Ok(source)
        })?;
        let (expires_at_ms, durability) = last_found.get();
        let attributes = Attributes { expires_at_ms, ..Attributes::new(to) };
        self.copies.replace(claim, filter, durability, attributes)
    }

    /// Folds a Bloom filter as far as its prob, or the given one, allows.
    pub fn shrink(&self, name: &[u8], prob: Option<f64>) -> Result<Ticket, Error> {
        let _alone = self.one_at_a_time.lock();
        let (claim, existing) = self.claim_against_writes(name)?;
        let (entry, attributes) =
            existing.ok_or_else(|| self.copies.pager.namespace.unknown(name))?;
        let filter = self.copies.pager.retry_blocking(Some(&claim), || {
            let copy = self.copies.duplicate(Some(&claim), 0, || Ok(entry.clone()))?;
            let copy_bytes = copy.summary(0).bytes;
            copy.shrink(prob).map_err(|error| match error {
                // The copy is gone with the attempt, so the room must hold it again.
                AlgebraError::NoMemory(short) => {
                    let budget = self.copies.pager.namespace.budget_for(name);
                    Blocked::no_memory(copy_bytes + short.needed_bytes, &budget)
                }
                error => self.refusal(error, name).into(),
            })
        })?;
        self.copies.replace(claim, filter, entry.definition.durability, attributes)
    }

    /// Replaces a filter with a copy of itself. The copy travels in the journal, and so mends the
    /// filter on nodes where it is damaged.
    pub fn rewrite(&self, id: FilterId) -> Result<Ticket, Error> {
        let _alone = self.one_at_a_time.lock();
        let entry = self.copies.pager.namespace.registry.get_by_id(id);
        let Some(entry) = entry else { return Ok(Ticket::default()) };
        let name = entry.name();
        let (claim, existing) = self.claim_against_writes(&name)?;
        let Some((_, attributes)) = existing.filter(|(found, _)| found.id == id) else {
            return Ok(Ticket::default());
        };
        let filter = self.copies.duplicate(Some(&claim), 0, || Ok(entry.clone()))?;
        self.copies.replace(claim, filter, entry.definition.durability, attributes)
    }

    /// Estimates two filters' sizes and overlap.
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Result<Comparison, Error> {
        let _alone = self.one_at_a_time.lock();
        let (name, a) = (a, self.copies.duplicate(None, 0, || self.copies.find_ready(a, None))?);
        let b =
            self.copies.duplicate(None, a.summary(0).bytes, || self.copies.find_ready(b, None))?;
        a.compare(&b).map_err(|error| self.refusal(error, name))
    }

    /// Claims a name, and tells which filter has it. Adds to that filter wait, since its
    /// replacement would lack them.
    fn claim_against_writes(&self, name: &[u8]) -> Result<(Claim, Option<Occupant>), Error> {
        let pager = &self.copies.pager;
        let mut claim = pager.retry_blocking(None, || pager.namespace.claim(&[name]))?;
        claim.admit_checks();
        match claim.occupant(name)? {
            Some((_, found)) if found.status == Status::Restoring => {
                Err(Error::Restoring(name.into()))
            }
            occupant => Ok((claim, occupant)),
        }
    }

    fn refusal(&self, error: AlgebraError, name: &[u8]) -> Error {
        match error {
            AlgebraError::Refused(cause) => Error::Incompatible(cause),
            AlgebraError::NoMemory(short) => Error::out_of_memory(
                short.needed_bytes,
                &self.copies.pager.namespace.budget_for(name),
            ),
        }
    }
}

type Occupant = (Arc<Entry>, Attributes);
