//! What every change of keys goes through on the leader: admission, the journal, and the ticket
//! that its reply waits for.

use maybed_filter::Change;
use maybed_types::Family;

use super::locked::{self, Changed, Locked};
use crate::error::Error;
use crate::namespace::{Blocked, Claim, Gate, Lookup, Namespace, State};
use crate::record::Status;
use crate::ticket::Ticket;

/// During a snapshot, writes wait once the lines that they made it copy pass this share of the
/// filter's size...
const COPY_SHARE: u64 = 10;
/// ...or this, for a small filter.
const MIN_COPY_BYTES: u64 = 8 << 20;
/// A request that has begun logs this much before it waits for the journal again, so that most
/// requests are either refused whole or applied whole.
const CREDIT_BYTES: usize = 256 << 10;

/// Writes for one request.
pub struct Writer<'a> {
    pub namespace: &'a Namespace,
    pub claim: Option<&'a mut Claim>,
    /// What the request may still log before it looks at the journal's backlog again.
    pub credit_bytes: &'a mut usize,
    pub ticket: &'a mut Ticket,
}

impl Writer<'_> {
    #[inline]
    pub fn gate(&self) -> Gate<'_> {
        Gate::new(self.namespace, self.claim.as_deref())
    }

    pub fn admit(
        &mut self,
        lookup: &Lookup,
        change: Change,
        locked: &Locked,
    ) -> Result<(), Blocked> {
        self.gate().admit_write(lookup, locked.entry, &locked.state)?;
        if change == Change::Remove && locked.entry.family() != Family::Cuckoo {
            return Err(Error::NoRemoval((&locked.state.logged.attributes.name).into()).into());
        }
        self.require_writable(locked)
    }

    /// Refuses or delays a run before any of it is applied.
    pub fn require_writable(
        &mut self,
        Locked { entry, state, .. }: &Locked,
    ) -> Result<(), Blocked> {
        let filter = Blocked::unless_in_memory(entry, state)?;
        if state.logged.attributes.status == Status::Restoring {
            return Err(Error::Restoring((&state.logged.attributes.name).into()).into());
        }
        if entry.is_durable() {
            self.namespace.require_writable()?;
        }
        // A transaction is bounded, and others wait for it, so it waits for nothing.
        if self.claim.is_some() {
            return Ok(());
        }
        if entry.is_durable() && *self.credit_bytes == 0 {
            self.namespace.require_no_backlog()?;
            *self.credit_bytes = CREDIT_BYTES;
        }
        let copied_bytes = filter.frozen_copy_bytes();
        let copies_too_much =
            copied_bytes > MIN_COPY_BYTES && copied_bytes > filter.summary(0).bytes / COPY_SHARE;
        if state.local.evicting || copies_too_much { Err(Blocked::Busy) } else { Ok(()) }
    }

    /// Gives the frame to the journal and the mirrors, or to the transaction that it is part of.
    pub fn append<'f>(&mut self, frame: &[u8], filters: impl IntoIterator<Item = Changed<'f>>) {
        let Some(claim) = &mut self.claim else {
            *self.credit_bytes = self.credit_bytes.saturating_sub(frame.len());
            return locked::append(self.namespace, frame, filters);
        };
        claim.log_keys(frame);
        for Changed { entry, state, records } in filters {
            if records.is_logged {
                claim.note_keys(entry);
            }
            if !records.for_mirrors.is_empty() {
                claim.tell_mirrors(entry, &state.logged.attributes.name, &records.for_mirrors);
            }
        }
    }

    /// "Already present" is an acknowledgement too, so every answer waits for the filter's last
    /// record, whoever wrote that.
    pub fn acknowledge(&mut self, Locked { entry, state, .. }: &Locked) {
        self.ticket.merge(locked::ticket(entry.sync, state.logged.position));
        self.await_mirrors(state);
    }

    /// Makes the reply wait until a filter's mirrors have its changes so far.
    pub fn await_mirrors(&mut self, state: &State) {
        let attributes = &state.logged.attributes;
        let mirrors = self.namespace.feeds.ticket(&attributes.name, attributes.lease_ms.is_some());
        self.ticket.mirrors.merge(mirrors);
    }
}
