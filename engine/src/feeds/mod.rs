//! The leader's side of mirrors: the changes that they lack, and the leases that writes wait for.
//!
//! A mirror follows a *name*, so a write to a name also waits for the mirrors of a filter that had
//! the name before. Changes are numbered in one sequence. None of this is stored: a new leader
//! waits out the leases that the last one may have granted, and its mirrors start anew.
//!
//! The table's lock comes last in the lock order.

mod feed;
mod polls;
mod subscriber;
mod table;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use self::feed::Feed;
pub use self::feed::LeaseTerms;
pub use self::polls::PollStep;
use self::subscriber::Subscriber;
use self::table::Table;
use crate::error::Error;
use crate::record::{FilterId, Name};
use crate::signal::Signal;
use crate::ticket::{MirrorTicket, Ticket, name_hash};

/// The changes that are kept for mirrors take at most this share of the memory budget.
const MEMORY_SHARE: u64 = 16;
/// A mirror that has had no lease and no reply for this long gives up its place to a new one.
const EVICTION_SILENCE_MS: u64 = 2000;

/// Stands for a mirror. Whoever knows it can speak for the mirror, so it cannot be guessed.
pub type MirrorId = u64;

/// The feeds of all filters that have mirrors.
pub struct Feeds {
    /// Fires when a write may no longer have to wait.
    pub progress: Signal,
    table: Mutex<Table>,
    /// The number of the last change. It is raised with the table locked.
    sequence: AtomicU64,
    /// Whether the table is not empty.
    is_in_use: AtomicBool,
    /// Whether mirrors may hold leases on a name whose filter does not say so.
    has_orphans: AtomicBool,
    max_kept_bytes: usize,
}

/// A filter that a mirror is to follow.
pub struct Source {
    pub filter: FilterId,
    pub name: Name,
    pub terms: LeaseTerms,
    pub size_bytes: u64,
    /// What the journal must reach before the filter's present state counts.
    pub ticket: Ticket,
}

/// What a node does for mirrors.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MirrorCounts {
    /// The mirrors that it knows, with or without a lease.
    pub mirrors: u64,
    /// Those that have a lease.
    pub leased: u64,
    /// The size of the changes that it keeps for them.
    pub kept_bytes: u64,
}

impl Feeds {
    pub fn new(budget_bytes: u64) -> Self {
        Self {
            progress: Signal::default(),
            table: Mutex::default(),
            sequence: 1.into(),
            is_in_use: false.into(),
            has_orphans: false.into(),
            max_kept_bytes: (budget_bytes / MEMORY_SHARE).try_into().unwrap_or(usize::MAX),
        }
    }

    /// Makes writes to a name, or to any, wait for leases that an earlier leader may have granted.
    pub fn inherit(&self, name: Option<&[u8]>, lease_ms: u16, now_ms: u64) {
        let mut table = self.table.lock();
        // The clock rounds down.
        let end_ms = table.inherited.entry(name.map(name_hash)).or_default();
        *end_ms = (now_ms + 1 + u64::from(lease_ms)).max(*end_ms);
        self.update_flags(&table);
    }

    /// Breaks the wait after an election, for a simulation that must notice.
    #[cfg(any(test, feature = "testing"))]
    pub fn forget_inherited(&self) {
        self.table.lock().inherited.clear();
    }

    /// Adds a mirror whose snapshot has the changes up to `sequence`, or else all so far. The
    /// caller holds the filter's write lock. `None` if the changes since then are gone. The mirror
    /// stays until [`Self::note_reading`] or [`Self::remove_mirror`], however long its snapshot takes.
    pub fn add_mirror(&self, source: Source, sequence: Option<u64>) -> Option<(MirrorId, u64)> {
        let table = &mut *self.table.lock();
        table.id_count += 1;
        let id = table.ids.hash_one(table.id_count);
        let Source { filter, name, terms, size_bytes, ticket } = source;
        let open = table.open_feed(&name, filter).map(|(key, feed)| (*key, feed));
        if sequence.is_some_and(|at| !open.as_ref().is_some_and(|(_, feed)| feed.continues(at))) {
            return None;
        }
        let key = open.map_or((name_hash(&name), id), |(key, _)| key);
        // Its start has a number of its own, so that no older snapshot can pass for one of it.
        let new = || Feed::new(filter, name, terms, self.next_sequence(), size_bytes);
        let feed = table.feeds.entry(key).or_insert_with(new);
        let sequence = sequence.unwrap_or(feed.last);
        feed.ticket.merge(ticket);
        feed.subscribers.insert(id, Subscriber::new(sequence));
        table.feed_of.insert(id, key);
        self.update_flags(table);
        Some((id, sequence))
    }

    /// Refuses a further mirror if there are `max_mirrors`, unless a silent one can go.
    pub fn make_room(&self, max_mirrors: usize, now_ms: u64) -> Result<(), Error> {
        let table = self.table.lock();
        if table.feed_of.len() < max_mirrors {
            return Ok(());
        }
        let subscribers = table.feeds.values().flat_map(|feed| &feed.subscribers);
        let longest = subscribers.filter_map(|(id, it)| Some((it.silence_ms(now_ms)?, *id))).max();
        let (_, id) = longest
            .filter(|(silence_ms, _)| *silence_ms > EVICTION_SILENCE_MS)
            .ok_or(Error::TooManyMirrors(max_mirrors))?;
        self.remove_from(table, id);
        Ok(())
    }

    pub fn knows(&self, id: MirrorId) -> bool {
        self.table.lock().feed_of.contains_key(&id)
    }

    pub fn is_of_another_name(&self, id: MirrorId, name: &[u8]) -> bool {
        let table = self.table.lock();
        table
            .feed_of
            .get(&id)
            .and_then(|key| table.feeds.get(key))
            .is_some_and(|feed| *feed.name != *name)
    }

    /// Forgets a mirror that answers no more. Returns the checks that it had reported.
    pub fn remove_mirror(&self, id: MirrorId) -> Option<u64> {
        self.remove_from(self.table.lock(), id).map(|subscriber| subscriber.checks)
    }

    /// Gives a filter's mirrors one change: its records, and the attributes that it leaves. They
    /// may see it once the journal has reached `ticket`. The caller keeps other writers of the
    /// filter out. Returns false if it has no mirrors.
    pub fn push(
        &self,
        (name, filter): (&[u8], FilterId),
        records: &[u8],
        terms: Option<LeaseTerms>,
        ticket: Ticket,
    ) -> bool {
        let records = Arc::<[u8]>::from(records);
        let table = &mut *self.table.lock();
        let Some((_, feed)) = table.open_feed(name, filter) else { return false };
        let bytes_before = feed.kept_bytes;
        feed.push(self.next_sequence(), records, ticket);
        let more_bytes = feed.kept_bytes.saturating_sub(bytes_before);
        if feed.terms != terms {
            feed.set_terms(terms);
            self.update_flags(table);
        }
        table.kept_bytes += more_bytes;
        table.shrink_to(self.max_kept_bytes);
        true
    }

    /// What a write to a filter must wait for. One that allows no mirrors pays for one load.
    #[inline]
    pub fn ticket(&self, name: &[u8], allows_mirrors: bool) -> MirrorTicket {
        if allows_mirrors {
            MirrorTicket::new(name, self.sequence.load(Relaxed))
        } else if self.has_orphans.load(Relaxed) {
            self.ticket_for_all([name].into_iter())
        } else {
            MirrorTicket::default()
        }
    }

    /// Covers all changes so far, and the leases of an earlier leader.
    pub fn ticket_for_every_name(&self) -> MirrorTicket {
        MirrorTicket::for_every_name(self.sequence.load(Relaxed))
    }

    /// What a reply about some names must wait for. Those with no lease to wait for are left out.
    pub fn ticket_for_all<'a>(&self, names: impl Iterator<Item = &'a [u8]>) -> MirrorTicket {
        let mut all = MirrorTicket::default();
        if self.is_in_use.load(Relaxed) {
            let table = self.table.lock();
            let tickets = names.map(|name| MirrorTicket::new(name, self.sequence.load(Relaxed)));
            tickets.filter(|t| table.wait_end_ms(*t) > 0).for_each(|ticket| all.merge(ticket));
        }
        all
    }

    /// Until when a mirror may answer without the changes that a ticket is for.
    #[inline]
    pub fn wait_end_ms(&self, ticket: MirrorTicket) -> u64 {
        if ticket.sequence == 0 || !self.is_in_use.load(Relaxed) {
            return 0;
        }
        self.table.lock().wait_end_ms(ticket)
    }

    /// The figures of one name, or of all.
    pub fn counts(&self, name: Option<&[u8]>, now_ms: u64) -> MirrorCounts {
        let (table, mut counts) = (self.table.lock(), MirrorCounts::default());
        let feeds = table.feeds_of(name.map(name_hash)).map(|(_, feed)| feed);
        for feed in feeds.filter(|f| f.terms.is_some() && name.is_none_or(|name| *name == *f.name))
        {
            counts.mirrors += feed.subscribers.len() as u64;
            counts.leased +=
                feed.subscribers.values().filter(|it| it.has_lease(now_ms)).count() as u64;
            counts.kept_bytes += feed.kept_bytes as u64;
        }
        counts
    }

    /// Forgets leases that have run out, and mirrors that are gone.
    pub fn sweep(&self, now_ms: u64) {
        if !self.is_in_use.load(Relaxed) {
            return;
        }
        let table = &mut *self.table.lock();
        table.inherited.retain(|_, end_ms| now_ms < *end_ms);
        table.feeds.retain(|_, feed| {
            let has_ended = feed.terms.is_none();
            let is_over = |_: &MirrorId, subscriber: &mut Subscriber| {
                subscriber.is_gone(now_ms) || has_ended && !subscriber.has_lease(now_ms)
            };
            feed.subscribers
                .extract_if(.., is_over)
                .for_each(|(id, _)| _ = table.feed_of.remove(&id));
            feed.trim();
            !feed.subscribers.is_empty()
        });
        self.update_flags(table);
    }

    fn remove_from(
        &self,
        mut table: parking_lot::MutexGuard<Table>,
        id: MirrorId,
    ) -> Option<Subscriber> {
        let key = table.feed_of.remove(&id)?;
        let feed = table.feeds.get_mut(&key)?;
        let subscriber = feed.subscribers.remove(&id);
        feed.changed.fire();
        if feed.subscribers.is_empty() {
            table.feeds.remove(&key);
            self.update_flags(&table);
        }
        drop(table);
        self.progress.fire();
        subscriber
    }

    fn next_sequence(&self) -> u64 {
        self.sequence.fetch_add(1, Relaxed) + 1
    }

    fn update_flags(&self, table: &Table) {
        let has_inherited = !table.inherited.is_empty();
        self.is_in_use.store(has_inherited || !table.feeds.is_empty(), Relaxed);
        let has_ended = table.feeds.values().any(|feed| feed.terms.is_none());
        self.has_orphans.store(has_inherited || has_ended, Relaxed);
    }
}
