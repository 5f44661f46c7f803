//! Reading a paged-out filter back: its base, and then its unsaved records from the log.
//!
//! After a crash the records of many filters are interleaved. One pass over the log therefore
//! brings in other filters too, for a few times the cost of the pass. All passes together then
//! take time in proportion to the log and the files, however many filters there are.

use std::ops::Range;
use std::sync::Arc;

use maybed_filter::{FileError, Filter, PrefaultStep};
use maybed_types::escape_name;

use super::replay::{self, Replay, Source};
use crate::error::Error;
use crate::namespace::{Blocked, Body, Entry, Namespace, Pin, State, Work};
use crate::record::Base;
use crate::storage::disk::{self, Disk};
use crate::storage::log::segment::overlap;
use crate::storage::snapshot_file::{self, SnapshotFile};

/// The other filters of a pass may cost this many times the bytes that its first filter reads.
const SHARING_FACTOR: u64 = 4;
/// Opening a file costs as much as reading this many bytes.
const FILE_COST_BYTES: u64 = 8 << 10;
/// Looking at a filter costs as much as reading this many bytes of the log.
const SEARCH_COST_BYTES: u64 = 16;

/// Reads filters' files and records.
pub struct Reader {
    namespace: Arc<Namespace>,
    disk: Arc<dyn Disk>,
}

/// What reading a filter's file showed.
enum Finding {
    Whole(Box<Filter>),
    SoundFile,
    SoundHeader,
}

impl Reader {
    pub fn new(namespace: Arc<Namespace>, disk: Arc<dyn Disk>) -> Self {
        Self { namespace, disk }
    }

    /// Pages in a filter, or finds it damaged, unless another caller is at it. `paged_in` gets the
    /// filters that came into memory: that one, and those that shared its pass.
    pub fn page_in(&self, entry: &Arc<Entry>, paged_in: &mut Vec<Pin>) -> Result<(), Blocked> {
        let Some(source) = begin_reading(entry) else { return Ok(()) };
        let mut replays = vec![self.read_base(source)];
        self.add_companions(&mut replays);
        self.replay(&mut replays);
        // A follower may have logged more records meanwhile, and must not while these are replayed.
        let _applying = self.namespace.applying.lock();
        for replay in &mut replays {
            replay.source.unsaved.clone_from(&replay.source.entry.state.read().local.unsaved);
        }
        self.replay(&mut replays);

        let mut outcomes = Vec::new();
        for Replay { source, filter, .. } in replays {
            let pin = Pin::new(&source.entry);
            let outcome = self.finish(&source, filter.map(Finding::Whole));
            paged_in.extend(matches!(outcome, Ok(true)).then_some(pin));
            outcomes.push(outcome);
        }
        // Whoever needs one of the other filters will meet its failure again.
        let mut outcome = outcomes.swap_remove(0).map(drop);
        if let Err(Blocked::Needs(Work::MakeRoom { bytes, budget, .. })) = &mut outcome {
            if outcomes.is_empty() {
                // It had all the free memory, so it needs more than that, whatever it had asked for.
                *bytes = (*bytes).max(budget.free().saturating_add(1));
            } else if let Body::PagedOut(paged_out) = &mut entry.state.write().local.body {
                // The others may have taken the memory that it needed to grow.
                paged_out.replays_alone = true;
            }
        }
        self.namespace.progress.fire();
        outcome
    }

    /// Reads a paged-out filter's whole file, to learn whether it is damaged.
    pub fn verify(&self, entry: &Arc<Entry>) -> Result<(), Blocked> {
        self.examine(entry, |file| {
            file.map_or(Ok(()), SnapshotFile::verify).map(|()| Finding::SoundFile)
        })
    }

    /// Finds the damage that shows in a file's header and length, which is cheap to look for.
    pub fn check_header(&self, entry: &Arc<Entry>) -> Result<(), Blocked> {
        self.examine(entry, |_| Ok(Finding::SoundHeader))
    }

    fn examine(
        &self,
        entry: &Arc<Entry>,
        look: impl FnOnce(Option<SnapshotFile>) -> Result<Finding, FileError>,
    ) -> Result<(), Blocked> {
        let Some(source) = begin_reading(entry) else { return Ok(()) };
        let outcome = self.finish(&source, source.open_file(&*self.disk).and_then(look));
        self.namespace.progress.fire();
        outcome.map(drop)
    }

    fn read_base(&self, source: Source) -> Replay {
        // Chunks that are still in the journal's queue would look like a hole in the log.
        let chunks_end = source.unsaved.last().filter(|_| source.base == Base::Chunks);
        match chunks_end.map_or(Ok(()), |last| self.namespace.journal.commit_blocking(last.end)) {
            Ok(()) => {
                let budget =
                    self.namespace.filter_budget(&source.entry.state.read().logged.attributes.name);
                Replay::start(&*self.disk, source, &budget)
            }
            Err(error) => Replay::failed(source, FileError::Io(error)),
        }
    }

    fn replay(&self, replays: &mut [Replay]) {
        let journal = &self.namespace.journal;
        let Some(end) = replays.iter().filter_map(|replay| Some(replay.todo().last()?.end)).max()
        else {
            return;
        };
        // If the disk fails, the records may well be readable all the same.
        let stored = match journal.commit_blocking(end) {
            // A group commits records that this node has yet to write.
            Err(_) if journal.is_replicated() => 0,
            _ => journal.reached().committed,
        };
        replay::replay_log(&*self.disk, replays, stored);
    }

    /// Adds the filters whose records lie among the first one's, as far as memory is free.
    fn add_companions(&self, replays: &mut Vec<Replay>) {
        let ranges: Vec<Range<u64>> = replays[0].todo().collect();
        let pass_bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let registry = &self.namespace.registry;
        if ranges.is_empty()
            || replays[0].source.replays_alone
            || pass_bytes < SEARCH_COST_BYTES * registry.len() as u64
        {
            return;
        }
        let mut allowance = SHARING_FACTOR * pass_bytes;
        for entry in registry.entries() {
            let cost = companion_cost(&entry.state.read(), &ranges);
            let Some(left) = cost.and_then(|cost| allowance.checked_sub(cost)) else { continue };
            let Some(source) = begin_reading(&entry) else { continue };
            allowance = left;
            let replay = self.read_base(source);
            let lacks_memory = matches!(replay.filter, Err(FileError::NoMemory(_)));
            replays.push(replay);
            if lacks_memory {
                return;
            }
        }
    }

    /// Ends the reading of a filter. Returns whether that has put it in memory.
    fn finish(
        &self,
        source: &Source,
        finding: Result<Finding, FileError>,
    ) -> Result<bool, Blocked> {
        let entry = &source.entry;
        let state = &mut *entry.state.write();
        let State { logged, local } = state;
        let Body::PagedOut(paged_out) = &mut local.body else { return Ok(false) };
        paged_out.reading = false;
        match finding {
            // Its file and its records may be gone, which is no damage.
            _ if logged.dropped || local.base != source.base => {}
            Ok(Finding::Whole(filter)) => local.body = Body::from(*filter),
            Ok(Finding::SoundFile) => paged_out.verified = true,
            Ok(Finding::SoundHeader) => {}
            Err(FileError::Io(error)) => return Err(Error::ReadFailed(error.to_string()).into()),
            Err(FileError::NoMemory(short)) => {
                let budget = self.namespace.budget_for(&logged.attributes.name);
                return Err(Blocked::no_memory(short.needed_bytes, &budget));
            }
            Err(error) => {
                let cause = format!("{}: {error}", snapshot_file::path(entry.id));
                tracing::error!(
                    "filter {} is damaged: {cause}",
                    escape_name(&logged.attributes.name)
                );
                local.set_damaged(cause);
            }
        }
        self.namespace.registry.charge(entry, state);
        Ok(state.local.filter().is_some())
    }
}

/// Has the kernel zero a new layer, a piece at a time and without the filter's lock.
pub fn prefault(entry: &Entry, step_of: impl Fn(&Filter) -> Option<PrefaultStep>) {
    let next_step = || step_of(entry.state.read().local.filter()?);
    while let Some(step) = next_step() {
        step.run();
        disk::yield_core();
    }
}

/// Keeps other readers away from a paged-out filter. `None` if there is nothing to read.
fn begin_reading(entry: &Arc<Entry>) -> Option<Source> {
    let local = &mut entry.state.write().local;
    let Body::PagedOut(paged_out) = &mut local.body else { return None };
    (!std::mem::replace(&mut paged_out.reading, true)).then(|| Source {
        entry: entry.clone(),
        base: local.base.clone(),
        unsaved: local.unsaved.clone(),
        replays_alone: paged_out.replays_alone,
    })
}

/// The bytes that a pass over `ranges` would read more for this filter, if it could take part.
fn companion_cost(state: &State, ranges: &[Range<u64>]) -> Option<u64> {
    let Body::PagedOut(paged_out) = &state.local.body else { return None };
    let (mut shared_bytes, mut log_bytes) = (0, 0);
    for unsaved in &state.local.unsaved {
        shared_bytes += ranges.iter().map(|range| overlap(range, unsaved)).sum::<u64>();
        log_bytes += unsaved.end - unsaved.start;
    }
    let file_bytes = match state.local.base {
        Base::Empty(_) => 0,
        _ => paged_out.summary.bytes.saturating_add(FILE_COST_BYTES),
    };
    let may_share = shared_bytes > 0 && !state.logged.dropped;
    may_share.then(|| file_bytes.saturating_add(log_bytes - shared_bytes))
}
