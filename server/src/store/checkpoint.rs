//! A checkpoint: snapshots of every changed filter and a new catalogue, after which the log
//! before it is removed. Everything here blocks.
//!
//! A filter from before this start may not open, as when the memory budget has been lowered. Its
//! records are then *kept*: the catalogue says where they are, and only their segments stay.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use maybed_protocol::{Error, escape_name};

use super::entry::{Body, Presence};
use super::snapshot::BATCH_FILES;
use super::{Entry, POLL_INTERVAL, Pin, Stop, Store, errors};
use crate::storage::catalogue::{Draft, Kept, MAX_KEPT_RECORDS};
use crate::storage::disk;
use crate::storage::log::segment;
use crate::storage::record::FilterId;
use crate::storage::snapshot_file;

/// Filters that are opened only to be snapshotted take about this much memory at a time.
const OPENED_BYTES: u64 = 64 << 20;

/// What one checkpoint leaves for the next.
pub struct Checkpoints {
    /// Files that no filter owns. They go once a catalogue without them is surely durable.
    pub orphans: Vec<FilterId>,
    /// The directory needs a checkpoint even if nothing has been logged.
    pub owed: bool,
}

impl Store {
    /// Does nothing if nothing has changed since the last one.
    pub fn checkpoint(&self) -> Result<(), Error> {
        let mut checkpoints = self.checkpoints.lock();
        self.log_clock_step();
        if !checkpoints.owed && self.log_bytes() == 0 {
            return Ok(());
        }
        let outcome = self.write_checkpoint();
        checkpoints.owed = !outcome.as_ref().is_ok_and(Kept::is_empty);
        let outcome = outcome.map(drop);
        let mut status = self.checkpoint_status.lock();
        match &outcome {
            Ok(()) => status.succeeded_at_ms = Some(self.clock.now_ms()),
            Err(error) if !status.last_failed => tracing::error!("{error}"),
            Err(_) => {}
        }
        status.last_failed = outcome.is_err();
        status.failures += u64::from(outcome.is_err());
        drop(status);
        if outcome.is_ok() {
            for id in checkpoints.orphans.drain(..) {
                disk::discard(&*self.disk, &snapshot_file::path(id));
            }
            self.remove_dropped();
        }
        outcome
    }

    /// Whether the last run, or this one so far, has left work for a checkpoint.
    pub(super) fn needs_checkpoint(&self) -> bool {
        self.checkpoints.lock().owed || self.log_bytes() > 0
    }

    /// Snapshots one filter. The catalogue and the log stay as they are, so that this costs the
    /// same however many filters there are.
    pub fn flush(&self, entry: &Arc<Entry>) -> Result<(), Error> {
        let log_end = self.log.end();
        self.log.sync_through(log_end).map_err(errors::snapshot_failed)?;
        self.save_through(log_end, std::slice::from_ref(entry), None)?;
        let state = entry.state.read();
        match &state.body {
            Body::Damaged(damage) => Err(errors::damaged(&state.listing.name, &damage.cause)),
            Body::Loaded(_) | Body::Unloaded(_) => Ok(()),
        }
    }

    fn write_checkpoint(&self) -> Result<Kept, Error> {
        let cut = self.log.roll().map_err(errors::snapshot_failed)?;
        let mut entries = self.registry.entries();
        entries.sort_unstable_by_key(|entry| entry.id);
        let mut kept = Kept::new();
        self.save_through(cut, &entries, Some(&mut kept))?;

        let mut draft = Draft::new(cut);
        let now_ms = self.clock.now_ms();
        draft.push_clock(*self.logged_lead_ms.lock(), now_ms);
        for entry in entries {
            // A claimed filter may show changes that are not in the log.
            let state = loop {
                let state = entry.state.read();
                if state.claim.is_none() {
                    break state;
                }
                drop(state);
                std::thread::sleep(POLL_INTERVAL);
            };
            if state.presence != Presence::Dropped {
                let kept = kept.get(&entry.id).map_or(&[][..], Vec::as_slice);
                draft.push_with(entry.row(&state, now_ms), kept);
            }
        }
        let commit = || {
            // The rows may show records from after the cut, which a crash must not take back.
            self.log.sync_through(self.log.end())?;
            let catalogue_bytes =
                draft.commit(&*self.disk, self.next_id.load(Ordering::Relaxed))?;
            let mut status = self.checkpoint_status.lock();
            (status.log_start, status.catalogue_bytes) = (cut, catalogue_bytes);
            drop(status);
            segment::trim(&*self.disk, cut, kept.values().flatten())
        };
        commit().map_err(errors::snapshot_failed)?;
        Ok(kept)
    }

    /// Gets every key record before `position` into the files of the filters, opened or not.
    /// The records of one that does not open go to `kept`; without that, it is an error.
    fn save_through(
        &self,
        position: u64,
        entries: &[Arc<Entry>],
        mut kept: Option<&mut Kept>,
    ) -> Result<(), Error> {
        let saved_position = |entry: &Entry| entry.state.read().saved.map(|saved| saved.position);
        let mut owing: Vec<_> = entries
            .iter()
            .filter(|entry| entry.state.read().needs_snapshot())
            .map(|entry| (entry.state.read().keys_position.min(position), entry.clone()))
            .collect();
        loop {
            owing.retain(|(due, entry)| {
                entry.state.read().needs_snapshot() && saved_position(entry) < Some(*due)
            });
            if owing.is_empty() {
                return Ok(());
            }
            let (loaded, unopened): (Vec<_>, Vec<_>) = owing
                .iter()
                .map(|(_, entry)| entry.clone())
                .partition(|entry| matches!(entry.state.read().body, Body::Loaded(_)));
            self.snapshot(&loaded).map_err(errors::snapshot_failed)?;
            self.save_unopened(&unopened, kept.as_deref_mut())?;
            if let Some(kept) = &kept {
                owing.retain(|(_, entry)| !kept.contains_key(&entry.id));
            }
            // Only claimed filters, and those that another caller is opening, are left.
            if owing.iter().any(|(due, entry)| saved_position(entry) < Some(*due)) {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    /// Opens, snapshots and closes filters whose records are from before this start.
    fn save_unopened(
        &self,
        entries: &[Arc<Entry>],
        mut kept: Option<&mut Kept>,
    ) -> Result<(), Error> {
        let mut opened = Vec::new();
        let mut opened_bytes = 0;
        for entry in entries {
            let open = || match self.open(entry) {
                Err(Stop::MakeRoom { .. }) if !opened.is_empty() => {
                    self.save_and_unload(&mut opened)?;
                    self.open(entry)
                }
                other => other,
            };
            match self.persist(None, open) {
                Ok(true) => opened.push(Pin::new(entry)),
                Ok(false) => {}
                Err(error) => match kept.as_deref_mut() {
                    Some(kept) => keep_records(entry, error, kept)?,
                    None => return Err(error),
                },
            }
            opened_bytes += entry.state.read().summary(0).bytes;
            if opened.len() >= BATCH_FILES || opened_bytes >= OPENED_BYTES {
                self.save_and_unload(&mut opened)?;
                opened_bytes = 0;
            }
        }
        self.save_and_unload(&mut opened)
    }

    fn save_and_unload(&self, opened: &mut Vec<Pin>) -> Result<(), Error> {
        let entries: Vec<Arc<Entry>> = opened.drain(..).map(|pin| (*pin).clone()).collect();
        self.snapshot(&entries).map_err(errors::snapshot_failed)?;
        for entry in entries.iter().filter(|entry| entry.used_at_ms() == 0 && !entry.is_pinned()) {
            self.unload(entry);
        }
        Ok(())
    }
}

/// Keeps nothing if another caller has begun to open the filter, and so has taken its records.
fn keep_records(entry: &Entry, error: Error, kept: &mut Kept) -> Result<(), Error> {
    let mut state = entry.state.write();
    match &state.body {
        Body::Unloaded(unloaded) if unloaded.pending.len() > MAX_KEPT_RECORDS => return Err(error),
        Body::Unloaded(unloaded) if !unloaded.opening => {
            kept.insert(entry.id, unloaded.pending.clone());
        }
        _ => return Ok(()),
    }
    if !std::mem::replace(&mut state.snapshot_failed, true) {
        let name = escape_name(&state.listing.name);
        tracing::warn!("filter {name} cannot be opened, so its records stay in the log: {error}");
    }
    Ok(())
}
