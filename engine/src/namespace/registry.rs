//! The filters by name and by id.
//!
//! Only publishing a [`PendingFrame`](super::apply::PendingFrame) changes those, with the table and
//! the names locked. So they show what the journal holds, and nothing that is under way.
//!
//! A listing reads the table for milliseconds. A writer waits for that, and meanwhile keeps out new
//! readers. So what key commands need is under other locks.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::fast::FixedState;
use foldhash::quality::RandomState;
use maybed_filter::Budget;
use maybed_types::{Slots, SyncMode};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::entry::{Entry, overhead_bytes};
use super::name_index::{Found, NameIndex};
use super::ownership::Ownership;
use super::quotas::{Quotas, SplitBudget};
use super::state::Logged;
use crate::error::Error;
use crate::record::{Durability, FilterId, Name, Row, Shard};
use crate::storage::catalogue::Globals;

pub struct Registry {
    pub(super) whole: SplitBudget,
    /// Counts the entries of dropped filters that are still held, which the budget does not.
    pub dropped_overhead: Budget,
    pub(super) quotas: RwLock<Arc<Quotas>>,
    /// Held from the look at a quota's room until a filter has moved there. It comes before other locks.
    pub(super) quota_move: Mutex<()>,
    /// The durable filters that are in memory, and some that have left it. No lock is taken under this.
    pub(super) pageable: Mutex<BTreeSet<FilterId>>,
    pub sync_policy: SyncPolicy,
    /// The latest time that a record has given.
    pub logged_time_ms: AtomicU64,
    /// Where the latest checkpoint, finished or not, cut the log.
    pub checkpoint_position: AtomicU64,
    /// How many filters have been renamed over another since it was made.
    pub(super) replacing_renames: AtomicU64,
    pub(super) next_id: AtomicU64,
    /// The length of [`Table::by_id`].
    pub(super) len: AtomicUsize,
    by_name: NameIndex,
    pub table: RwLock<Table>,
    pub names: Mutex<Names>,
    /// Outside the table, since every request in a group looks at it.
    ownership: OnceLock<RwLock<Arc<Ownership>>>,
}

/// How this node acknowledges writes.
#[derive(Clone, Copy)]
pub struct SyncPolicy {
    pub default: SyncMode,
    /// Other nodes learn of keys only from records, so then every filter's keys are logged.
    pub is_replicated: bool,
}

#[derive(Default)]
pub struct Table {
    pub by_id: BTreeMap<FilterId, Arc<Entry>>,
    /// Ordered by a hash of the name, which is the cursor of a scan. A name keeps its place
    /// whatever happens to other names, and whichever filter it means.
    by_cursor: BTreeMap<(u64, Name), Arc<Entry>>,
    /// From when on each filter that expires is hidden from callers, or 0 for one that is cleared.
    pub hidden_from_ms: HashMap<FilterId, u64, FixedState>,
    pub wall_lead_ms: u64,
    pub orphaned_leases: Option<u64>,
    /// Where the log holds the chunks of filters that have not been created yet.
    pub incoming: BTreeMap<FilterId, Range<u64>>,
    /// Dropped filters that may still have memory or a file.
    pub dropped: Vec<Arc<Entry>>,
}

/// What it takes to claim a name, or to prove that a name has no filter.
pub struct Names {
    pub claimed: HashSet<Name, RandomState>,
    /// Where the last frame that changed the table ends.
    pub changed_at: u64,
    /// A repair may have lost some.
    pub are_lost: bool,
}

impl Registry {
    /// The state that a catalogue with this position describes.
    pub fn new(
        position: u64,
        rows: Vec<Row>,
        globals: Globals,
        budget: Budget,
        sync_policy: SyncPolicy,
    ) -> Self {
        let Globals {
            next_id,
            wall_lead_ms,
            time_ms,
            lost_names,
            orphaned_leases,
            incoming,
            shard,
        } = globals;
        let registry = Self {
            whole: SplitBudget::new(budget),
            pageable: Mutex::default(),
            dropped_overhead: Budget::unlimited(),
            quotas: RwLock::default(),
            quota_move: Mutex::default(),
            sync_policy,
            logged_time_ms: time_ms.into(),
            checkpoint_position: position.into(),
            replacing_renames: 0.into(),
            next_id: next_id.max(1).into(),
            len: 0.into(),
            by_name: NameIndex::default(),
            ownership: OnceLock::new(),
            table: Table { wall_lead_ms, orphaned_leases, incoming, ..Table::default() }.into(),
            names: Names {
                claimed: HashSet::default(),
                changed_at: position,
                are_lost: lost_names,
            }
            .into(),
        };
        shard.into_iter().for_each(|shard| registry.set_shard(shard, position));
        let mut table = registry.table.write();
        for row in rows {
            let name = row.attributes.name.clone();
            let entry = registry.new_entry(row);
            table.note_hiding(entry.id, &entry.state.read().logged);
            table.by_id.insert(entry.id, entry.clone());
            registry.bind(&mut table, name, Some(entry));
        }
        registry.len.store(table.by_id.len(), Relaxed);
        drop(table);
        registry
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<Entry>> {
        self.by_name.get(name)
    }

    pub fn get_each<'n>(&self, names: impl Iterator<Item = Option<&'n [u8]>> + Clone) -> Found {
        self.by_name.get_each(names)
    }

    pub fn get_by_id(&self, id: FilterId) -> Option<Arc<Entry>> {
        self.table.read().by_id.get(&id).cloned()
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Every filter as of one moment, in the order of their ids.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.settled_table().by_id.values().cloned().collect()
    }

    /// The same, with the rest of the logged state as of that moment.
    pub fn entries_and_globals(&self) -> (Vec<Arc<Entry>>, Globals) {
        let table = self.settled_table();
        let globals = Globals {
            next_id: self.next_id.load(Relaxed),
            wall_lead_ms: table.wall_lead_ms,
            time_ms: self.logged_time_ms.load(Relaxed),
            lost_names: self.names.lock().are_lost,
            orphaned_leases: table.orphaned_leases,
            incoming: table.incoming.clone(),
            shard: self.ownership().map(|ownership| ownership.shard()),
        };
        (table.by_id.values().cloned().collect(), globals)
    }

    /// About `count` wanted names from `cursor` on, less those that are hidden at `now_ms`, and the
    /// cursor of the name after them.
    pub fn page(
        &self,
        is_wanted: impl Fn(&[u8]) -> bool,
        cursor: u64,
        count: usize,
        now_ms: u64,
    ) -> (Vec<(Name, Arc<Entry>)>, Option<u64>) {
        let table = self.table.read();
        let mut page = Vec::new();
        let (mut last, mut seen) = (cursor, 0);
        let later = table.by_cursor.range((cursor, Name::default())..);
        for ((place, name), entry) in later.filter(|((_, name), _)| is_wanted(name)) {
            if seen >= count && *place != last {
                return (page, Some(*place));
            }
            if table.hidden_from_ms.get(&entry.id).is_none_or(|at_ms| *at_ms > now_ms) {
                page.push((name.clone(), entry.clone()));
            }
            (last, seen) = (*place, seen + 1);
        }
        (page, None)
    }

    /// The filters whose names are in these slots, as of one moment.
    pub fn in_slots(&self, slots: &Slots) -> Vec<(Name, Arc<Entry>)> {
        let table = self.settled_table();
        let wanted = table.by_cursor.iter().filter(|((_, name), _)| slots.contains_name(name));
        wanted.map(|((_, name), entry)| (name.clone(), entry.clone())).collect()
    }

    /// The table, once the filters show every frame that a claim has appended so far.
    fn settled_table(&self) -> RwLockReadGuard<'_, Table> {
        let table = self.table.read();
        // Claims append and publish under this lock.
        drop(self.names.lock());
        table
    }

    #[inline]
    pub fn ownership(&self) -> Option<Arc<Ownership>> {
        self.ownership.get().map(|ownership| ownership.read().clone())
    }

    pub(super) fn set_shard(&self, shard: Shard, position: u64) {
        let new = Arc::new(Ownership::new(shard, position, self.ownership().as_deref()));
        new.first_filter_id().into_iter().for_each(|id| self.note_id(id));
        *self.ownership.get_or_init(|| new.clone().into()).write() = new.clone();
    }

    /// An id that no filter has had.
    pub fn allocate_id(&self) -> FilterId {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Keeps [`Registry::allocate_id`] from giving out an id that has been seen.
    pub fn note_id(&self, id: FilterId) {
        self.next_id.fetch_max(id + 1, Relaxed);
    }

    pub(super) fn new_entry(&self, mut row: Row) -> Arc<Entry> {
        self.note_id(row.id);
        let sync = self.sync_policy.mode(row.definition.durability);
        if sync.is_none() {
            row.summary.size = 0;
        }
        // A budget that is too small must not make filters vanish, so this may fail.
        let bytes = overhead_bytes(&row.attributes.name, &row.definition.settings);
        let overhead = self.whole.fixed.reserve(bytes).ok();
        let mut entry = Entry::new(row, sync);
        entry.state.get_mut().local.overhead = overhead;
        Arc::new(entry)
    }

    pub fn bind(&self, table: &mut Table, name: Name, entry: Option<Arc<Entry>>) {
        // Most frames leave a name with its filter, and then no lookup has to wait.
        if self.get(&name).as_ref().map(Arc::as_ptr) == entry.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.by_name.set(&name, entry.clone());
        let key = (cursor_of(&name), name);
        match entry {
            Some(entry) => table.by_cursor.insert(key, entry),
            None => table.by_cursor.remove(&key),
        };
    }
}

impl Names {
    /// The error for a name that no filter has.
    pub(super) fn unknown(&self, name: &[u8]) -> Error {
        match self.are_lost {
            true => Error::NameMayBeLost(name.into()),
            false => Error::NoSuchFilter(name.into()),
        }
    }
}

impl Table {
    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.by_cursor.keys().map(|(_, name)| name)
    }

    pub(super) fn note_hiding(
        &mut self,
        id: FilterId,
        Logged { attributes, dropped, .. }: &Logged,
    ) {
        let hidden = &mut self.hidden_from_ms;
        match attributes.cleared.then_some(0).or(attributes.expires_at_ms).filter(|_| !dropped) {
            Some(at_ms) => hidden.insert(id, at_ms),
            None => hidden.remove(&id),
        };
        if hidden.len() < hidden.capacity() / 8 {
            hidden.shrink_to(2 * hidden.len());
        }
    }
}

impl SyncPolicy {
    /// `None` if keys are never saved.
    pub fn mode(self, durability: Durability) -> Option<SyncMode> {
        match durability {
            Durability::ServerDefault => Some(self.default),
            Durability::Disk => Some(SyncMode::Disk),
            Durability::Os => Some(SyncMode::Os),
            Durability::Memory => self.is_replicated.then_some(SyncMode::Disk),
        }
    }
}

/// A name's place in a scan. It is the same in every process, so a cursor outlives a restart, and
/// it fits in 53 bits, since some clients hold a cursor as a float.
pub fn cursor_of(name: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(name) >> 11
}
