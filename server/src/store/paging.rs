//! Bringing filters into memory and putting them out again. Everything here blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use maybed_filter::{Digest, FileError, Filter, NoMemory, ReplayError};
use maybed_protocol::{Error, escape_name};

use super::entry::{Body, Damage, Presence, Unloaded};
use super::{Entry, Stop, Store, errors};
use crate::storage::log::reader::{Location, RecordReader};
use crate::storage::record::{Record, Saved};
use crate::storage::snapshot_file::{self, SnapshotFile};

/// Where an unloaded filter's keys are.
struct Source {
    saved: Option<Saved>,
    keys_position: u64,
    pending: Vec<Location>,
}

impl Store {
    /// Loads a filter, or finds it damaged. It does nothing if another caller is already at it.
    pub fn page_in(&self, entry: &Entry) -> Result<(), Stop> {
        if self.open(entry)? {
            entry.touch(self.coarse_now_ms());
            entry.traffic.page_ins.fetch_add(1, Ordering::Relaxed);
            self.page_ins.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Reads an unloaded filter's whole file, to learn whether it is damaged.
    pub fn verify(&self, entry: &Entry) -> Result<(), Stop> {
        self.examine(entry, |source| {
            self.open_file(entry, source)?.map_or(Ok(()), SnapshotFile::verify)?;
            Ok(Finding::Sound)
        })
        .map(drop)
    }

    /// Finds the damage that shows in a file's header and length, which is cheap to look for.
    pub(super) fn glance_at_file(&self, entry: &Entry) -> Result<(), Stop> {
        self.examine(entry, |source| self.open_file(entry, source).map(|_| Finding::Plausible))
            .map(drop)
    }

    /// Returns whether this call loaded it.
    pub(super) fn open(&self, entry: &Entry) -> Result<bool, Stop> {
        self.examine(entry, |source| Ok(Finding::Loaded(Box::new(self.load(entry, source)?))))
    }

    /// Snapshots filters and frees their memory. One that is claimed or written to meanwhile
    /// stays, as if it had been paged in again at once.
    pub fn page_out(&self, entries: &[Arc<Entry>]) -> Result<(), Error> {
        let outcome = self.snapshot(entries);
        entries.iter().for_each(|entry| self.page_out_if_saved(entry));
        outcome.map_err(errors::snapshot_failed)
    }

    pub(super) fn page_out_if_saved(&self, entry: &Entry) {
        if self.unload(entry) {
            entry.traffic.page_outs.fetch_add(1, Ordering::Relaxed);
            self.page_outs.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Frees a filter's memory if its file holds all its keys.
    pub(super) fn unload(&self, entry: &Entry) -> bool {
        let mut state = entry.state.write();
        let loaded = matches!(state.body, Body::Loaded(_));
        let in_use = state.claim.is_some() || state.frozen;
        if !loaded || !entry.is_durable() || state.needs_snapshot() || in_use {
            return false;
        }
        let summary = state.summary(self.clock.now_ms());
        let unloaded = Box::new(Unloaded { summary, verified: true, ..Unloaded::default() });
        let memory = std::mem::replace(&mut state.body, Body::Unloaded(unloaded));
        // Unmapping a large filter takes a while.
        drop(state);
        drop(memory);
        true
    }

    /// Has `read` look at an unloaded filter's keys, with no lock held and nobody else looking.
    /// Returns whether it loaded the filter.
    fn examine(
        &self,
        entry: &Entry,
        read: impl FnOnce(&Source) -> Result<Finding, FileError>,
    ) -> Result<bool, Stop> {
        let mut state = entry.state.write();
        let (saved, keys_position) = (state.saved, state.keys_position);
        let Body::Unloaded(unloaded) = &mut state.body else { return Ok(false) };
        if std::mem::replace(&mut unloaded.opening, true) {
            return Ok(false);
        }
        let summary = unloaded.summary;
        let source =
            Source { saved, keys_position, pending: std::mem::take(&mut unloaded.pending) };
        let mut unloaded = Unloaded { summary, verified: unloaded.verified, ..Unloaded::default() };
        drop(state);

        let finding = read(&source);
        unloaded.pending = source.pending;
        unloaded.verified |= matches!(finding, Ok(Finding::Sound));
        let mut state = entry.state.write();
        let (body, outcome) = match finding {
            // Its file and its records may be gone, which is no damage.
            _ if state.presence == Presence::Dropped => (unloaded.into(), Ok(false)),
            Ok(Finding::Loaded(filter)) => (Body::Loaded(filter), Ok(true)),
            Ok(Finding::Sound | Finding::Plausible) => (unloaded.into(), Ok(false)),
            Err(FileError::Io(error)) => (unloaded.into(), Err(errors::read_failed(error).into())),
            Err(FileError::NoMemory(NoMemory { needed_bytes: bytes })) => {
                (unloaded.into(), Err(Stop::MakeRoom { bytes, growing: None }))
            }
            Err(error) => {
                let cause = format!("{}: {error}", snapshot_file::path(entry.id));
                tracing::error!("filter {} is damaged: {cause}", escape_name(&state.listing.name));
                // The next checkpoint trims the records that it could not take in.
                let lost = !unloaded.pending.is_empty();
                (Body::Damaged(Box::new(Damage { summary, cause, lost })), Ok(false))
            }
        };
        state.body = body;
        drop(state);
        self.progress.fire();
        outcome
    }

    fn open_file(&self, entry: &Entry, source: &Source) -> Result<Option<SnapshotFile>, FileError> {
        let open = |saved: Saved| {
            let positions = (saved.position, source.keys_position);
            SnapshotFile::open_expecting(&*self.disk, entry.id, &entry.definition, positions)
        };
        source.saved.map(open).transpose()
    }

    /// A shortage of memory tells all that the filter needs so far, not just the last piece.
    fn load(&self, entry: &Entry, source: &Source) -> Result<Filter, FileError> {
        let short_of = |held_bytes: u64, short: NoMemory| {
            FileError::NoMemory(NoMemory {
                needed_bytes: held_bytes.saturating_add(short.needed_bytes),
            })
        };
        let (mut filter, position) = match self.open_file(entry, source)? {
            Some(file) => {
                let position = file.note.position;
                (file.load(&self.budget)?, position)
            }
            None => {
                let filter = Filter::new(&entry.definition.settings, &self.budget);
                (filter.map_err(FileError::NoMemory)?, 0)
            }
        };
        let pending =
            &source.pending[source.pending.partition_point(|at| at.frame_end <= position)..];
        if pending.is_empty() {
            return Ok(filter);
        }
        let mut log = RecordReader::new(&*self.disk).map_err(FileError::Io)?;
        let mut digests: Vec<Digest> = Vec::new();
        for location in pending {
            let bytes = log.read(*location).map_err(FileError::Io)?;
            let Some((Record::Keys(record), found)) =
                bytes.and_then(|mut b| Record::decode(&mut b))
            else {
                return Err(FileError::Damaged("its records in the log have been altered".into()));
            };
            digests.clear();
            digests.extend(found);
            match filter.replay_format1(record.change, &digests, record.now_ms) {
                Ok(()) => {}
                Err(ReplayError::NoMemory(short)) => {
                    return Err(short_of(filter.summary(0).bytes, short));
                }
                Err(diverged) => return Err(FileError::Damaged(diverged.to_string())),
            }
        }
        Ok(filter)
    }
}

enum Finding {
    Loaded(Box<Filter>),
    Sound,
    Plausible,
}

impl From<Unloaded> for Body {
    fn from(unloaded: Unloaded) -> Self {
        Self::Unloaded(Box::new(unloaded))
    }
}
