//! One filter's mirrors, and the changes that some of them lack.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use maybed_types::MAX_PIECE_BYTES;

use super::MirrorId;
use super::subscriber::Subscriber;
use crate::record::{Attributes, FilterId, Name};
use crate::signal::Signal;
use crate::ticket::Ticket;

/// What a change takes besides its records.
const CHANGE_BYTES: usize = 64;
/// A mirror that is further behind than its filter is large gets a snapshot instead, unless it is
/// only this far behind.
const MIN_KEPT_BYTES: usize = 4 << 20;

pub struct Feed {
    pub filter: FilterId,
    pub name: Name,
    /// `None` once the name has lost the filter or its lease. Its mirrors must then start anew.
    pub terms: Option<LeaseTerms>,
    pub subscribers: BTreeMap<MirrorId, Subscriber>,
    /// The change that set the terms.
    pub terms_sequence: u64,
    /// The last change. A change of the terms, and the feed's end, count as changes.
    pub last: u64,
    /// What must be committed before a mirror may see it. Adds need not be: a Yes is never wrong.
    pub ticket: Ticket,
    /// Fires when there is a change.
    pub changed: Arc<Signal>,
    /// The size of `changes`.
    pub kept_bytes: usize,
    filter_bytes: usize,
    /// All changes after this one that have records are in `changes`.
    kept_after: u64,
    changes: VecDeque<(u64, Arc<[u8]>)>,
}

/// The attributes that decide what leases a filter's mirrors get.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaseTerms {
    pub lease_ms: u16,
    /// No mirror may answer from then on. That is at once, if the filter is not ready.
    pub answers_end_ms: u64,
}

impl LeaseTerms {
    /// `None` if the filter may have no mirrors.
    pub fn of(attributes: &Attributes) -> Option<Self> {
        let lease_ms = attributes.lease_ms.filter(|_| !attributes.cleared)?;
        let expires_at_ms = attributes.expires_at_ms.unwrap_or(u64::MAX);
        Some(Self { lease_ms, answers_end_ms: attributes.ready_until_ms().min(expires_at_ms) })
    }
}

impl Feed {
    /// One that begins after the change `last`.
    pub fn new(
        filter: FilterId,
        name: Name,
        terms: LeaseTerms,
        last: u64,
        filter_bytes: u64,
    ) -> Self {
        Self {
            filter,
            name,
            terms: Some(terms),
            subscribers: BTreeMap::new(),
            terms_sequence: last,
            last,
            ticket: Ticket::default(),
            changed: Arc::default(),
            kept_bytes: 0,
            filter_bytes: filter_bytes.try_into().unwrap_or(usize::MAX),
            kept_after: last,
            changes: VecDeque::new(),
        }
    }

    pub fn push(&mut self, sequence: u64, records: Arc<[u8]>, ticket: Ticket) {
        self.last = sequence;
        self.ticket.merge(ticket);
        if !records.is_empty() {
            self.kept_bytes += CHANGE_BYTES + records.len();
            self.changes.push_back((sequence, records));
        }
        self.shrink_to(self.filter_bytes.max(MIN_KEPT_BYTES));
        self.changed.fire();
    }

    /// Sets the terms as of the last change.
    pub fn set_terms(&mut self, terms: Option<LeaseTerms>) {
        (self.terms, self.terms_sequence) = (terms, self.last);
        self.subscribers.values_mut().for_each(|subscriber| subscriber.granted_at_ms = None);
        if terms.is_none() {
            self.shrink_to(0);
        }
    }

    /// Whether a mirror that has the changes up to `sequence` can be given the rest.
    pub fn continues(&self, sequence: u64) -> bool {
        self.terms.is_some() && sequence >= self.kept_after
    }

    /// The records that follow `sequence`, up to about a piece, and the change that they reach.
    pub fn records_after(&self, sequence: u64) -> (Vec<Arc<[u8]>>, u64) {
        let first = self.changes.partition_point(|(change, _)| *change <= sequence);
        let (mut records, mut bytes, mut reached) = (Vec::new(), 0, sequence);
        for (change, more) in self.changes.range(first..) {
            if bytes >= MAX_PIECE_BYTES {
                return (records, reached);
            }
            records.push(more.clone());
            (bytes, reached) = (bytes + more.len(), *change);
        }
        (records, self.last)
    }

    /// Until when one of its mirrors may answer without the changes up to `sequence`.
    pub fn may_lack_until_ms(&self, sequence: u64) -> u64 {
        let ends =
            self.subscribers.values().map(|it| it.may_lack_until_ms(sequence.min(self.last)));
        ends.max().unwrap_or(0)
    }

    /// Frees the changes that no mirror can use.
    pub fn trim(&mut self) {
        let positions = self.subscribers.values().map(|subscriber| subscriber.applied);
        let applied = positions.filter(|at| *at >= self.kept_after).min().unwrap_or(self.last);
        while self.changes.front().is_some_and(|(change, _)| *change <= applied) {
            self.forget_first();
        }
        if self.changes.is_empty() {
            self.changes.shrink_to(16);
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        while self.kept_bytes > bytes {
            self.forget_first();
        }
    }

    fn forget_first(&mut self) {
        if let Some((change, records)) = self.changes.pop_front() {
            self.kept_after = change;
            self.kept_bytes -= CHANGE_BYTES + records.len();
        }
    }
}
