//! A second engine that is given nothing but the first one's committed records.
//!
//! It has a disk, mishaps, a memory budget and a clock of its own.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use fastrand::Rng;
use parking_lot::Mutex;

use super::process::{self, AMPLE_BYTES, Process};
use crate::engine::JournalFactory;
use crate::namespace::Body;
use crate::record::{Base, Record};
use crate::{
    Attributes, Blocked, Definition, Entry, Error, FilterId, Journal, Log, Mishap, Outage, Role,
    Signal, SimulatedDisk, StorageError, Ticket,
};

/// A fault that the comparison must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    /// The leader frees a window's old generations without a record.
    UnloggedRelease,
    /// The leader hides a filter without a record.
    UnloggedClear,
    /// The follower is given other digests than the leader applied.
    AlteredDigests,
    /// The follower is given other bytes of an import than the leader has.
    AlteredChunks,
}

/// The frames that a leader has appended, with where each lies.
#[derive(Clone, Default)]
pub struct Feed(Arc<Mutex<Vec<Frame>>>);

type Frame = (Range<u64>, Vec<u8>);

/// The local log, with a copy of each frame going to a feed.
struct TappedLog {
    log: Arc<Log>,
    feed: Feed,
}

pub struct Follower {
    pub feed: Feed,
    /// What the comparisons and the feed have met, so that a test can tell that they met enough.
    pub seen: BTreeSet<String>,
    disk: SimulatedDisk,
    process: Option<Process>,
    sabotage: Option<Sabotage>,
    rng: Rng,
}

/// All of a filter that records decide.
#[derive(Debug, PartialEq)]
struct Image {
    id: FilterId,
    definition: Definition,
    attributes: Attributes,
    file: Vec<u8>,
}

impl Follower {
    pub fn new(mut rng: Rng, sabotage: Option<Sabotage>) -> Self {
        let disk = SimulatedDisk::new(rng.u64(..));
        Self { feed: Feed::default(), seen: BTreeSet::new(), disk, process: None, sabotage, rng }
    }

    pub fn step(&mut self, leader: &Process) -> Result<(), String> {
        let process = self.boot()?;
        let entry = self.rng.choice(process.namespace.registry.entries());
        match self.rng.u8(..100) {
            0..45 => {
                let count = self.rng.usize(1..12);
                self.feed_frames(&process, leader, count)?;
            }
            45..60 => drop(process.log.flush(self.rng.bool())),
            60..67 => drop(process.checkpoints.write()),
            67..82 => drop(entry.map(|entry| page_in(&process, &entry))),
            82..87 => drop(process.pager.page_out(entry.as_slice())),
            87..90 => process.maintenance.sweep(),
            90..94 => {
                let mishap = if self.rng.bool() { Mishap::Crash } else { Mishap::Errors(3) };
                let mut platter = self.disk.platter();
                let operation = platter.operations + self.rng.u64(..30);
                platter.mishaps.insert(operation, mishap);
            }
            _ => {
                self.process = Some(process);
                return self.compare(leader);
            }
        }
        self.process = Some(process).filter(|_| !self.disk.platter().crashed);
        Ok(())
    }

    /// Catches up, and fails unless it then has the leader's filters, in memory and on disk.
    pub fn compare(&mut self, leader: &Process) -> Result<(), String> {
        // There is nothing to compare while the leader's disk fails.
        let Some(expected) = leader.log.flush(true).ok().and_then(|()| images(leader).ok()) else {
            return Ok(());
        };
        let process = self.boot()?;
        self.feed_frames(&process, leader, usize::MAX)?;
        for entry in process.namespace.registry.entries() {
            let state = entry.state.read();
            if let Body::Damaged(damage) = &state.local.body {
                return Err(format!(
                    "the follower's filter {} is damaged: {}",
                    entry.id, damage.cause
                ));
            }
            let found = state.local.filter().is_some().then(|| image(&entry, &state));
            if let Some(found) = found.filter(|found| !expected.contains(found)) {
                return Err(format!(
                    "the follower has {found:?} in memory, not one of {expected:?}"
                ));
            }
            let place = if state.local.filter().is_some() { "in memory" } else { "paged out" };
            self.seen.insert(format!("{} {place}", entry.definition.settings.kind.name()));
            if state.local.base == Base::Chunks {
                self.seen.insert(format!("chunks {place}"));
            }
        }
        if process.log.flush(true).is_ok() {
            let restarted =
                open(&self.disk.fork(), AMPLE_BYTES).map_err(|error| error.to_string())?;
            let found = images(&restarted).map_err(|error| format!("on the follower, {error}"))?;
            if found != expected {
                return Err(format!("the follower's disk has {found:?}, not {expected:?}"));
            }
        }
        self.process = Some(process).filter(|_| !self.disk.platter().crashed);
        Ok(())
    }

    /// Takes the running process, or starts one after a crash.
    fn boot(&mut self) -> Result<Process, String> {
        while self.process.is_none() {
            self.disk.platter().crashed = false;
            if self.rng.bool() {
                self.disk.platter().cut_power();
            }
            // With the middle budgets, some filters run out of memory as they grow.
            let budget_bytes = [0, 8 << 10, 16 << 10, AMPLE_BYTES][self.rng.usize(..4)];
            match open(&self.disk, budget_bytes) {
                Err(error @ StorageError::Damaged(_)) => {
                    return Err(format!("the follower: {error}"));
                }
                outcome => self.process = outcome.ok().filter(|_| !self.disk.platter().crashed),
            }
        }
        Ok(self.process.take().unwrap())
    }

    fn feed_frames(
        &mut self,
        process: &Process,
        leader: &Process,
        count: usize,
    ) -> Result<(), String> {
        let committed = leader.namespace.journal.reached().committed;
        let frames = self.feed.0.lock();
        let first = frames.partition_point(|(at, _)| at.start < process.log.end());
        for (at, records) in
            frames[first..].iter().take(count).take_while(|(at, _)| at.end <= committed)
        {
            if at.start != process.log.end() {
                return Err(format!("the frame at {at:?} does not follow the follower's log"));
            }
            let resident = || {
                process
                    .filters()
                    .iter()
                    .filter(|(_, e)| e.state.read().local.filter().is_some())
                    .count()
            };
            let (before, mut records) = (resident(), records.clone());
            self.sabotage.inspect(|sabotage| sabotage.alter(&mut records));
            process.follow(&records).map_err(|error| format!("at {at:?}, {error}"))?;
            if resident() < before
                && matches!(Record::decode(&mut &records[..]), Some((Record::Keys { .. }, _)))
            {
                self.seen.insert("out of memory".to_owned());
            }
        }
        Ok(())
    }
}

impl Sabotage {
    pub fn before_sweep(self, leader: &Process) {
        for entry in leader.namespace.registry.entries() {
            let mut state = entry.state.write();
            match (self, state.local.filter_mut()) {
                (Self::UnloggedRelease, Some(filter)) => {
                    filter.release_expired(leader.namespace.now_ms())
                }
                (Self::UnloggedClear, None) => {
                    state.logged.attributes.cleared = true;
                    leader.namespace.registry.table.write().hidden_from_ms.insert(entry.id, 0);
                }
                _ => {}
            }
        }
    }

    fn alter(self, records: &mut [u8]) {
        let mut rest = &*records;
        let is_target = match (self, Record::decode(&mut rest).unwrap()) {
            (Self::AlteredDigests, (Record::Keys { .. }, digests)) => !digests.is_empty(),
            (Self::AlteredChunks, (Record::Chunk { .. }, _)) => true,
            _ => false,
        };
        let payload_end = records.len() - rest.len();
        if is_target {
            records[payload_end - 1] ^= 0x80;
        }
    }
}

/// Its clock is far ahead of the leader's, so anything that went by it would expire.
fn open(disk: &SimulatedDisk, budget_bytes: u64) -> Result<Process, StorageError> {
    let options = process::options(&Arc::new(AtomicU64::new(1 << 40)), budget_bytes);
    Process::boot_as(Role::Follower, Some(Feed::default().into_journal_factory()), disk, options)
}

fn page_in(process: &Process, entry: &Arc<Entry>) -> Result<(), Error> {
    process.retry(|| {
        let state = entry.state.read();
        Blocked::unless_in_memory(entry, &state).map(drop)
    })
}

fn images(process: &Process) -> Result<Vec<Image>, Error> {
    let image =
        |entry: &Arc<Entry>| page_in(process, entry).map(|()| image(entry, &entry.state.read()));
    process.namespace.registry.entries().iter().map(image).collect()
}

fn image(entry: &Entry, state: &crate::namespace::State) -> Image {
    let mut file = Vec::new();
    state.local.filter().unwrap().write_to(&[], &mut file).unwrap();
    let attributes = state.logged.attributes.clone();
    Image { id: entry.id, definition: entry.definition, attributes, file }
}

impl Feed {
    /// A start forgets the frames that a crash has taken back.
    pub fn into_journal_factory(self) -> Box<JournalFactory> {
        Box::new(|log| {
            self.0.lock().retain(|(at, _)| at.end <= log.end());
            Arc::new(TappedLog { log, feed: self })
        })
    }
}

impl Journal for TappedLog {
    fn append(&self, records: &[u8]) -> Range<u64> {
        let at = self.log.append(records);
        self.feed.0.lock().push((at.clone(), records.to_vec()));
        at
    }

    fn end(&self) -> u64 {
        self.log.end()
    }

    fn reached(&self) -> Ticket {
        self.log.reached()
    }

    fn request(&self, ticket: Ticket) {
        self.log.request(ticket);
    }

    fn progress(&self) -> &Signal {
        self.log.progress()
    }

    fn commit_blocking(&self, position: u64) -> io::Result<()> {
        self.log.commit_blocking(position)
    }

    fn roll(&self) -> io::Result<u64> {
        self.log.roll()
    }

    fn backlog(&self) -> Option<Ticket> {
        self.log.backlog()
    }

    fn is_stalled(&self) -> bool {
        self.log.is_stalled()
    }

    fn outage(&self) -> Option<Outage> {
        self.log.outage()
    }

    fn is_replicated(&self) -> bool {
        true
    }
}
