//! What a leader keeps for as long as it takes writes, and the right to make one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use maybed_engine::{Engine, Error, Journal, Ticket};
use maybed_types::{GroupNumber, ShardMap};
use tokio::time::sleep;

use super::POLL_INTERVAL;
use super::admission::{Admissions, Served};
use super::moves::{Arrivals, Outgoing};
use crate::replica::Generation;

/// The time in which one engine takes writes.
pub struct Epoch {
    pub generation: Generation,
    pub admissions: Admissions,
    pub outgoing: Outgoing,
    pub arrivals: Arrivals,
    writers: AtomicUsize,
    is_draining: AtomicBool,
}

/// The right to change the filters. A planned handover waits for its end.
pub struct Writing(Arc<Epoch>, Served);

impl Epoch {
    pub fn new(generation: Generation) -> Self {
        let (admissions, outgoing, arrivals, writers, is_draining) = Default::default();
        Self { generation, admissions, outgoing, arrivals, writers, is_draining }
    }

    /// `None` once the epoch drains or has ended. `joins` is as for [`Served`].
    pub fn begin_write(self: Arc<Self>, joins: bool) -> Option<Writing> {
        self.writers.fetch_add(1, SeqCst);
        let is_open = !self.is_draining.load(SeqCst) && !self.generation.journal.has_ended();
        let served = Served::new(self.engine(), joins, Some(self.admissions.current()));
        Some(Writing(self, served)).filter(|_| is_open)
    }

    /// Takes no more writes, and waits until those under way are committed or have failed.
    pub async fn drain(&self) {
        self.is_draining.store(true, SeqCst);
        while self.writers.load(SeqCst) > 0 {
            sleep(POLL_INTERVAL).await;
        }
        let journal: &dyn Journal = &*self.generation.journal;
        let all = Ticket::committed(journal.end() + 1);
        journal.request(all);
        journal.wait(all).await;
    }

    pub fn engine(&self) -> &Arc<Engine> {
        &self.generation.engine
    }

    /// Waits until all that has been logged is committed.
    pub async fn commit(&self) -> Result<(), String> {
        self.reach(Ticket::committed(self.generation.journal.end())).await
    }

    pub async fn reach(&self, ticket: Ticket) -> Result<(), String> {
        let namespace = &self.engine().namespace;
        match namespace.reach(ticket).await {
            true => Ok(()),
            false => Err(namespace.journal.failure().unwrap_or_default()),
        }
    }

    /// Logs a change of the map, and does not wait for its commit.
    pub fn change_map<T>(
        &self,
        change: impl FnOnce(&mut ShardMap, GroupNumber) -> Result<T, String>,
    ) -> Result<T, String> {
        let change = |map: &mut ShardMap, own| change(map, own).map_err(Error::MoveFailed);
        self.engine().namespace.change_map(change).map_err(|error| error.to_string())
    }
}

impl Writing {
    /// The engine to write to.
    pub fn engine(&self) -> &Arc<Engine> {
        &self.0.generation.engine
    }

    /// The slots that it may change. None of them moves away while it lasts.
    pub fn served(&self) -> &Served {
        &self.1
    }

    /// What the reply must wait for: the commit of an entry that is yet to be proposed. A reply
    /// such as "already present" has no record, but needs the same proof that this node leads.
    pub fn finish(self) -> Ticket {
        Ticket::committed(self.0.generation.journal.end() + 1)
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.0.writers.fetch_sub(1, SeqCst);
    }
}
