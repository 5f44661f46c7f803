//! The one way in which a record changes the state.
//!
//! Recovery, followers and the leader's own claims all apply their records to a [`PendingFrame`],
//! and publish it once its frame has a place in the journal. Only the leader's key path changes a
//! filter first and writes the record from that; the simulation checks that both ways leave the
//! same bits.
//!
//! Applying never reads the disk and never fails for want of memory. The key records of a
//! paged-out filter stay in the log until it is paged in.

use std::collections::hash_map::{self, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::fast::FixedState;
use foldhash::quality::RandomState;
use indexmap::IndexMap;
use maybed_filter::{ChangeRecord, Effects, ReplayError};
use maybed_types::escape_name;
use parking_lot::RwLockWriteGuard;

use super::entry::Entry;
use super::registry::{Names, Registry, Table};
use super::state::{Body, ClaimId, Hold, State};
use crate::record::{Attributes, Base, FilterId, Name, Record, Row, Shard};

const KEPT_FILTERS: usize = 16;
/// A frame that drops so few filters frees those of up to this size itself. That is quicker than
/// handing them to the sweeper, and leaves their memory in the cache for the next ones.
const MAX_FREED_FILTERS: usize = 16;
const MAX_FREED_BYTES: u64 = 2048;

/// The records of one frame: applied, but hidden from other callers until they are published.
pub struct PendingFrame {
    pub(super) claim: ClaimId,
    /// The names that it has claimed or changed, with what each means by now.
    pub(super) names: IndexMap<Name, Option<Arc<Entry>>, RandomState>,
    pub(super) held: HashMap<FilterId, Held, FixedState>,
    /// The filters that it has made.
    pub(super) created: Vec<Arc<Entry>>,
    /// Those of the held filters that it has dropped.
    pub(super) dropped: Vec<FilterId>,
    /// It creates or drops a filter, or has a `SetAttributes`, so it changes the table.
    changes_table: bool,
    /// One of those may have changed what a name means.
    changes_names: bool,
    /// Changes to the table, which wait until the frame is published.
    deferred: Vec<TableChange>,
    effects: Effects,
}

pub(super) struct Held {
    pub entry: Arc<Entry>,
    change: Option<Changed>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Changed {
    Attributes,
    Keys,
}

enum TableChange {
    AddChunk(FilterId),
    EndChunks(FilterId),
    SetWallLead(u64),
    AcceptLoss,
    OrphanLeases,
    ForgetLeases(u64),
    SetShard(Box<Shard>),
}

/// Why a frame could not be applied in full.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApplyError {
    /// Its bytes are not records.
    #[error("a record makes no sense")]
    Undecodable,
    /// It is about a filter that this node does not have.
    #[error("a record is about filter {0}, which does not exist here")]
    UnknownFilter(FilterId),
}

impl Default for PendingFrame {
    fn default() -> Self {
        static CLAIMS: AtomicU64 = AtomicU64::new(0);

        Self {
            claim: ClaimId::MIN.saturating_add(CLAIMS.fetch_add(1, Relaxed)),
            names: IndexMap::default(),
            held: HashMap::default(),
            created: Vec::new(),
            dropped: Vec::new(),
            changes_table: false,
            changes_names: false,
            deferred: Vec::new(),
            effects: Effects::default(),
        }
    }
}

impl PendingFrame {
    /// Applies and publishes a frame that is in the log already. A record about an unknown filter
    /// is reported, and does not stop the others.
    pub fn apply_frame(
        &mut self,
        registry: &Registry,
        mut records: &[u8],
        frame: Range<u64>,
    ) -> Result<(), ApplyError> {
        let mut outcome = Ok(());
        while !records.is_empty() {
            let Some((record, payload)) = Record::decode(&mut records) else {
                outcome = Err(ApplyError::Undecodable);
                break;
            };
            outcome = outcome.and(self.apply(registry, record, payload));
        }
        let mut table = self.lock_table(registry);
        self.publish(registry, table.as_deref_mut(), &mut registry.names.lock(), frame);
        drop(table);
        self.held.clear();
        // Recovery uses this again, and emptying a map takes time for all the room that it has.
        self.names.shrink_to(KEPT_FILTERS);
        self.held.shrink_to(KEPT_FILTERS);
        outcome
    }

    pub(super) fn apply(
        &mut self,
        registry: &Registry,
        record: Record,
        payload: &[u8],
    ) -> Result<(), ApplyError> {
        match record {
            Record::Keys { id, change } => {
                let entry = self.change(registry, id, Changed::Keys)?;
                registry.logged_time_ms.fetch_max(change.now_ms, Relaxed);
                apply_keys(&mut entry.state.write(), change, payload, &mut self.effects);
            }
            Record::Create(row) => self.create(registry, *row),
            Record::SetAttributes { id, attributes } => {
                let entry = self.change(registry, id, Changed::Attributes)?;
                if matches!(self.names.get(&attributes.name), Some(Some(owner)) if owner.id == id) {
                    // It keeps its name, so the index and its quota stay as they are.
                    self.changes_table = true;
                    entry.state.write().logged.set_attributes(attributes);
                } else {
                    count_replacing_rename(registry, &entry, &attributes);
                    self.bind(registry, &entry, attributes);
                }
            }
            Record::SetCoverage { id, coverage } => {
                let entry = self.change(registry, id, Changed::Attributes)?;
                if let Some(present) = entry.state.write().logged.attributes.coverage_mut() {
                    *present = coverage;
                }
            }
            Record::SetSummary { id, summary } => {
                let entry = self.change(registry, id, Changed::Attributes)?;
                if let Some(paged_out) = entry.state.write().local.paged_out_mut() {
                    paged_out.summary = summary;
                }
            }
            Record::Drop { id } if registry.table.read().incoming.contains_key(&id) => {
                self.deferred.push(TableChange::EndChunks(id));
            }
            Record::Drop { id } => {
                let entry = self.change(registry, id, Changed::Attributes)?;
                self.unbind(registry, &entry);
                let state = &mut *entry.state.write();
                state.logged.dropped = true;
                registry.charge(&entry, state);
                self.dropped.push(id);
            }
            Record::Chunk { id, .. } => {
                registry.note_id(id);
                self.deferred.push(TableChange::AddChunk(id));
            }
            Record::SetWallLead { ms } => self.deferred.push(TableChange::SetWallLead(ms)),
            Record::AcceptLoss => self.deferred.push(TableChange::AcceptLoss),
            Record::OrphanLeases => self.deferred.push(TableChange::OrphanLeases),
            Record::ForgetLeases { position } => {
                self.deferred.push(TableChange::ForgetLeases(position));
            }
            Record::SetShard(shard) => self.deferred.push(TableChange::SetShard(shard)),
            Record::EntryEnd(_) => {}
        }
        Ok(())
    }

    /// The table, locked, if the records change it. Other frames need not wait for a listing.
    pub(super) fn lock_table<'r>(
        &self,
        registry: &'r Registry,
    ) -> Option<RwLockWriteGuard<'r, Table>> {
        (self.changes_table || !self.deferred.is_empty()).then(|| registry.table.write())
    }

    /// Makes the changes visible as those of `frame`, and lets others use the filters, which stay in
    /// `held`. A claim keeps the names locked from the frame's append on, so that a checkpoint which
    /// begins after the frame sees all its effects. A follower has its `applying` lock for that.
    pub(super) fn publish(
        &mut self,
        registry: &Registry,
        table: Option<&mut Table>,
        names: &mut Names,
        frame: Range<u64>,
    ) {
        for name in self.names.keys() {
            names.claimed.remove(name);
        }
        if let Some(table) = table {
            names.changed_at = frame.end;
            self.publish_filters(registry, table);
            self.publish_deferred(registry, table, names, frame.clone());
        }
        self.names.clear();
        self.dropped.clear();
        let checkpoint_position = registry.checkpoint_position.load(Relaxed);
        for Held { entry, change } in self.held.values() {
            let mut state = entry.state.write();
            state.local.claim = None;
            if change.is_some() {
                state.logged.position = frame.end;
            }
            if *change == Some(Changed::Keys) {
                state.local.add_unsaved(frame.clone(), checkpoint_position);
            }
        }
    }

    fn publish_filters(&mut self, registry: &Registry, table: &mut Table) {
        self.changes_table = false;
        if std::mem::take(&mut self.changes_names) {
            self.names.drain(..).for_each(|(name, entry)| registry.bind(table, name, entry));
        }
        for entry in self.created.drain(..) {
            // A change of the quotas reaches only the filters that are in the table.
            registry.charge(&entry, &mut entry.state.write());
            table.by_id.insert(entry.id, entry);
        }
        for Held { entry, .. } in self.held.values().filter(|held| held.change.is_some()) {
            let State { logged, local } = &*entry.state.read();
            table.note_hiding(entry.id, logged);
            if logged.dropped {
                table.by_id.remove(&entry.id);
                registry.pageable.lock().remove(&entry.id);
                let goes_with_frame = self.held.len() <= MAX_FREED_FILTERS
                    && Arc::strong_count(entry) == 1
                    && !local.may_have_file
                    && local.resident_bytes() <= MAX_FREED_BYTES;
                table.dropped.extend((!goes_with_frame).then(|| entry.clone()));
            }
        }
        registry.len.store(table.by_id.len(), Relaxed);
    }

    fn publish_deferred(
        &mut self,
        registry: &Registry,
        table: &mut Table,
        names: &mut Names,
        frame: Range<u64>,
    ) {
        for change in self.deferred.drain(..) {
            match change {
                TableChange::AddChunk(id) => {
                    table.incoming.entry(id).or_insert(frame.clone()).end = frame.end;
                }
                TableChange::EndChunks(id) => drop(table.incoming.remove(&id)),
                TableChange::SetWallLead(ms) => table.wall_lead_ms = ms,
                TableChange::AcceptLoss => names.are_lost = false,
                TableChange::OrphanLeases => table.orphaned_leases = Some(frame.end),
                TableChange::ForgetLeases(position) => {
                    table.orphaned_leases.take_if(|orphaned| *orphaned <= position);
                }
                TableChange::SetShard(shard) => registry.set_shard(*shard, frame.end),
            }
        }
    }

    /// Holds the filters that have its names.
    pub(super) fn hold_named(&mut self) {
        let entries = self.names.values().flatten();
        self.held.reserve(entries.clone().count());
        self.held.extend(entries.map(|it| (it.id, Held::new(it.clone(), self.claim, None))));
    }

    /// Notes that the key path has added a key record of a held filter to the frame.
    pub(super) fn note_keys(&mut self, id: FilterId) {
        self.held.entry(id).and_modify(|held| held.change = Some(Changed::Keys));
    }

    /// Finds and holds the filter that a record changes.
    fn change(
        &mut self,
        registry: &Registry,
        id: FilterId,
        change: Changed,
    ) -> Result<Arc<Entry>, ApplyError> {
        let held = match self.held.entry(id) {
            hash_map::Entry::Occupied(held) => held.into_mut(),
            hash_map::Entry::Vacant(place) => {
                let entry = registry.get_by_id(id);
                let entry = entry.ok_or(ApplyError::UnknownFilter(id))?;
                place.insert(Held::new(entry, self.claim, None))
            }
        };
        held.change = held.change.max(Some(change));
        Ok(held.entry.clone())
    }

    fn create(&mut self, registry: &Registry, row: Row) {
        let (id, attributes) = (row.id, row.attributes.clone());
        let chunks =
            (row.base == Base::Chunks).then(|| registry.table.read().incoming.get(&id).cloned());
        // The catalogue may list the filter already, with a newer base.
        let entry = self.change(registry, id, Changed::Attributes).unwrap_or_else(|_| {
            let entry = registry.new_entry(row);
            self.held.insert(id, Held::new(entry.clone(), self.claim, Some(Changed::Attributes)));
            self.created.push(entry.clone());
            entry
        });
        if let Some(chunks) = chunks.flatten() {
            let checkpoint_position = registry.checkpoint_position.load(Relaxed);
            entry.state.write().local.add_unsaved(chunks, checkpoint_position);
            self.deferred.push(TableChange::EndChunks(id));
        }
        self.bind(registry, &entry, attributes);
    }

    /// Sets a filter's attributes, and gives it the name in them.
    fn bind(&mut self, registry: &Registry, entry: &Arc<Entry>, new: Attributes) {
        self.unbind(registry, entry);
        let state = &mut *entry.state.write();
        state.logged.set_attributes(new);
        // This leaves one copy of the name, which the attributes share with the registry.
        let name = &state.logged.attributes.name;
        self.names.swap_remove(name);
        self.names.insert(name.clone(), Some(entry.clone()));
        registry.charge(entry, state);
    }

    /// Frees a filter's name. In recovery, a row that is newer than the record may have given the
    /// name to another filter, which keeps it.
    fn unbind(&mut self, registry: &Registry, entry: &Entry) {
        (self.changes_table, self.changes_names) = (true, true);
        let name = entry.name();
        let owner = self.names.get(&name).cloned().unwrap_or_else(|| registry.get(&name));
        if owner.is_some_and(|owner| owner.id == entry.id) {
            self.names.insert(name, None);
        }
    }
}

impl Held {
    /// Keeps other callers away from a filter until the frame is published.
    fn new(entry: Arc<Entry>, claim: ClaimId, change: Option<Changed>) -> Self {
        entry.state.write().local.claim = Some(Hold { claim, admits_checks: false });
        Self { entry, change }
    }
}

/// It is counted before it is published, so whoever sees the new name also sees the count. A
/// promotion, which changes the status too, is not one: the name keeps its keys.
fn count_replacing_rename(registry: &Registry, entry: &Entry, new: &Attributes) {
    if registry.get(&new.name).is_some_and(|owner| owner.id != entry.id)
        && entry.state.read().logged.attributes.status == new.status
    {
        registry.replacing_renames.fetch_add(1, Relaxed);
    }
}

fn apply_keys(state: &mut State, record: ChangeRecord, payload: &[u8], effects: &mut Effects) {
    let size = record.size;
    let replayed = state.local.filter_mut().map(|filter| record.replay(payload, filter, effects));
    match replayed {
        None | Some(Ok(())) => {}
        // The filter is half changed. Paging it in builds it again from its base and the log.
        Some(Err(ReplayError::NoMemory(_))) => drop(state.local.page_out(0)),
        Some(Err(error)) => {
            let cause = error.to_string();
            tracing::error!(
                "filter {} is damaged: {cause}",
                escape_name(&state.logged.attributes.name)
            );
            state.local.set_damaged(cause);
        }
    }
    if let Body::PagedOut(paged_out) = &mut state.local.body {
        paged_out.summary.size = size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::namespace::SyncPolicy;

    #[test]
    fn a_frame_of_many_names_does_not_slow_those_after_it() {
        let policy = SyncPolicy { default: maybed_types::SyncMode::Disk, is_replicated: false };
        let budget = maybed_filter::Budget::unlimited();
        let registry = Registry::new(0, Vec::new(), Default::default(), budget, policy);
        let mut pending = PendingFrame::default();
        pending.names.extend((0..1000_u32).map(|it| (it.to_le_bytes().into(), None)));
        pending.apply_frame(&registry, &[], 0..1).unwrap();
        assert!(pending.names.capacity() <= 2 * KEPT_FILTERS);
    }
}
