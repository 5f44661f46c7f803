//! The destination's side of a move: logging the source's records as its own.
//!
//! Every file is read back and every key record is replayed before the source hears that they have
//! come. So the source never gives up a filter whose copy differs.

use std::collections::HashMap;
use std::sync::Arc;

use maybed_filter::{ChangeRecord, Effects, ReplayError};
use maybed_types::Slots;

use crate::error::Error;
use crate::namespace::{Blocked, Claim, Entry, Namespace};
use crate::record::{Base, FilterId, Name, Record, Row};
use crate::transfer::Copies;

/// The filters of some slots on their way in. After any error it must not be used again.
pub struct Arrival {
    copies: Arc<Copies>,
    slots: Slots,
    shift_ms: i64,
    /// The filters that have come, by the source's ids.
    filters: HashMap<FilterId, Arc<Entry>>,
    /// The id that the chunks of the next filter have here.
    incoming: Option<FilterId>,
    unread: Vec<Arc<Entry>>,
    effects: Effects,
}

impl Arrival {
    pub(super) fn new(copies: Arc<Copies>, slots: Slots, shift_ms: i64) -> Self {
        let (filters, incoming, unread, effects) = Default::default();
        Self { copies, slots, shift_ms, filters, incoming, unread, effects }
    }

    /// Logs one of a [`Departure`](super::Departure)'s batches.
    pub fn take(&mut self, mut records: &[u8]) -> Result<(), Error> {
        let namespace = self.namespace().clone();
        while !records.is_empty() {
            namespace.require_writable()?;
            match Record::decode(&mut records).ok_or_else(invalid_records)? {
                (Record::Chunk { length, .. }, chunk) => {
                    let id = *self.incoming.get_or_insert_with(|| namespace.registry.allocate_id());
                    namespace.log(Record::Chunk { id, length }, chunk);
                }
                (Record::Create(row), _) => self.create(*row)?,
                (Record::Keys { id, change }, digests) => self.replay(id, &change, digests)?,
                (Record::SetAttributes { id, attributes }, _) => {
                    let (mut claim, id) = self.claim(id, Some(&attributes.name))?;
                    claim.log(Record::SetAttributes { id, attributes }, &[]);
                }
                (Record::Drop { id: source_id }, _) => {
                    let (mut claim, id) = self.claim(source_id, None)?;
                    claim.log(Record::Drop { id }, &[]);
                    self.filters.remove(&source_id);
                }
                _ => return Err(invalid_records()),
            }
        }
        Ok(())
    }

    /// Reads the filters that the last batch has completed. It waits for the commit of that.
    pub fn verify(&mut self) -> Result<(), Error> {
        std::mem::take(&mut self.unread)
            .iter()
            .try_for_each(|entry| self.copies.pager.require_sound(entry))
    }

    fn create(&mut self, row: Row) -> Result<(), Error> {
        let (source_id, name) = (row.id, row.attributes.name.clone());
        let mut claim = self.claim_name(&name)?;
        let id =
            self.incoming.take_if(|_| claim.get(&name).is_none()).ok_or_else(invalid_records)?;
        let row = Row { id, base: Base::Chunks, unsaved: Vec::new(), ..row };
        claim.log(Record::Create(Box::new(row)), &[]);
        let entry = claim.get(&name).cloned().ok_or_else(invalid_records)?;
        self.filters.insert(source_id, entry.clone());
        self.unread.push(entry);
        Ok(())
    }

    /// Repeats a change on the source's clock, where its result can be compared, and logs it on
    /// this one's.
    fn replay(
        &mut self,
        source_id: FilterId,
        record: &ChangeRecord,
        digests: &[u8],
    ) -> Result<(), Error> {
        let entry = self.filters.get(&source_id).ok_or_else(invalid_records)?.clone();
        let shift_ms = entry.window_ms().map_or(0, |_| self.shift_ms);
        self.copies.pager.clone().retry_blocking(None, || {
            let (mut claim, id) = self.claim(source_id, None)?;
            let mut state = entry.state.write();
            let Some(filter) = state.local.filter_mut() else {
                return Err(Blocked::not_in_memory(&entry, &state));
            };
            let shifted_ms = filter.shift_times(-shift_ms);
            let replayed = record.clone().replay(digests, filter, &mut self.effects);
            filter.shift_times(-shifted_ms);
            if let Err(error) = replayed {
                // The filter is half changed. Paging it in builds it again from the log.
                let held_bytes = state.local.resident_bytes();
                drop(state.local.page_out(0));
                return Err(match error {
                    ReplayError::NoMemory(short) => {
                        let budget = self.namespace().budget_for(&state.logged.attributes.name);
                        Blocked::no_memory(held_bytes + short.needed_bytes, &budget)
                    }
                    error => Error::move_failed(error).into(),
                });
            }
            let (now_ms, mut logged) = (record.now_ms.saturating_add_signed(shift_ms), Vec::new());
            let change = ChangeRecord::new(record.action, now_ms, filter, &self.effects);
            Record::Keys { id, change }.encode(&mut logged);
            logged.extend_from_slice(digests);
            drop(state);
            self.namespace().touch(&entry);
            claim.log_keys(&logged);
            claim.note_keys(&entry);
            Ok(())
        })
    }

    /// Claims a filter that has come, and gives its id here. It must have `name`, if that is given.
    fn claim(&self, source_id: FilterId, name: Option<&Name>) -> Result<(Claim, FilterId), Error> {
        let entry = self.filters.get(&source_id).ok_or_else(invalid_records)?;
        let name = name.cloned().unwrap_or_else(|| entry.name());
        let claim = self.claim_name(&name)?;
        match claim.get(&name) {
            Some(found) if found.id == entry.id => Ok((claim, entry.id)),
            _ => Err(Error::move_failed("a copy was replaced on its way")),
        }
    }

    fn claim_name(&self, name: &Name) -> Result<Claim, Error> {
        let namespace = self.namespace();
        if !self.slots.contains_name(name) || namespace.serves(name) {
            return Err(invalid_records());
        }
        self.copies.pager.retry_blocking(None, || namespace.claim_now(&[name]))
    }

    fn namespace(&self) -> &Arc<Namespace> {
        &self.copies.pager.namespace
    }
}

/// The chunks of a filter that never came whole would keep the log from being shortened.
impl Drop for Arrival {
    fn drop(&mut self) {
        if let Some(id) = self.incoming {
            self.namespace().log(Record::Drop { id }, &[]);
        }
    }
}

fn invalid_records() -> Error {
    Error::move_failed("a record from the other group makes no sense")
}
