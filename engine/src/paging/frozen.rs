//! A filter's file as of one moment, read out of memory piece by piece while the filter changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLockWriteGuard;

use crate::namespace::{Body, Entry, Freeze, Namespace, State};
use crate::record::{Attributes, Definition, FilterId};
use crate::storage::snapshot_file::SnapshotHeader;

/// Dropping it thaws the filter.
pub struct FrozenFile {
    pub header: SnapshotHeader,
    namespace: Arc<Namespace>,
    entry: Arc<Entry>,
    freeze: Freeze,
    ended: bool,
}

/// The filter has left memory, as a dropped one does, before all its pieces were read.
#[derive(Debug)]
pub struct Gone;

impl FrozenFile {
    /// `None` if the filter is not in memory, or is frozen already. The times in the file are
    /// `shift_ms` later than in memory.
    pub fn new(
        namespace: &Arc<Namespace>,
        entry: &Arc<Entry>,
        state: &mut State,
        shift_ms: i64,
        is_export: bool,
    ) -> Option<Self> {
        static FREEZES: AtomicU64 = AtomicU64::new(0);

        let header = SnapshotHeader {
            position: state.local.keys_position(),
            ..first_header(namespace, entry.id, &entry.definition, &state.logged.attributes)
        };
        let Body::InMemory(memory) = &mut state.local.body else { return None };
        if memory.freeze.is_some() {
            return None;
        }
        let shifted_ms = memory.filter.shift_times(shift_ms);
        memory.filter.freeze(&header.encode());
        memory.filter.shift_times(-shifted_ms);
        let freeze = *memory.freeze.insert(Freeze { id: FREEZES.fetch_add(1, Relaxed), is_export });
        Some(Self {
            header,
            namespace: namespace.clone(),
            entry: entry.clone(),
            freeze,
            ended: false,
        })
    }

    /// Appends the next piece, and returns whether there was one. It holds the filter's lock for
    /// that piece only.
    pub fn read_piece(&mut self, out: &mut Vec<u8>) -> Result<bool, Gone> {
        if self.ended {
            return Ok(false);
        }
        let mut state = self.entry.state.write();
        let Body::InMemory(memory) = &mut state.local.body else { return Err(Gone) };
        if memory.freeze != Some(self.freeze) {
            return Err(Gone);
        }
        let had_copies = memory.filter.frozen_copy_bytes() > 0;
        self.ended = !memory.filter.read_frozen(out);
        memory.freeze.take_if(|_| self.ended);
        // A plain unlock would let this thread take the lock again ahead of waiting checks.
        RwLockWriteGuard::unlock_fair(state);
        // Writes may be waiting for the copies to be freed.
        if had_copies {
            self.namespace.progress.fire();
        }
        Ok(true)
    }
}

impl Drop for FrozenFile {
    fn drop(&mut self) {
        if self.ended {
            return;
        }
        if let Body::InMemory(memory) = &mut self.entry.state.write().local.body
            && memory.freeze.take_if(|freeze| *freeze == self.freeze).is_some()
        {
            memory.filter.thaw();
        }
        self.namespace.progress.fire();
    }
}

/// The header of the file of a filter that has no records yet.
pub fn first_header(
    namespace: &Namespace,
    id: FilterId,
    definition: &Definition,
    attributes: &Attributes,
) -> SnapshotHeader {
    SnapshotHeader {
        id,
        position: 0,
        log_end: namespace.journal.end(),
        name: attributes.name.clone(),
        durability: definition.durability,
        loading: attributes.ready_until_ms() < u64::MAX,
    }
}
