//! Which name means which filter.
//!
//! Only a committing [`Claim`](super::Claim) changes that, with the table locked, so both maps
//! here show what the log says and nothing that is under way.

use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use dashmap::DashMap;
use foldhash::quality::RandomState;
use parking_lot::{Mutex, MutexGuard};

use super::{Entry, Stop};
use crate::storage::record::Name;

#[derive(Default)]
pub struct Registry {
    /// For key commands, which take no other shared lock.
    by_name: DashMap<Name, Arc<Entry>, RandomState>,
    table: Mutex<Table>,
}

#[derive(Default)]
pub struct Table {
    /// Ordered by a hash of the name, which is the cursor of a scan. A name keeps its place
    /// whatever happens to other names, and whichever filter it means.
    by_cursor: BTreeMap<(u64, Name), Arc<Entry>>,
    pub claimed: HashSet<Name>,
    /// Where the last record that changed a listing ends.
    pub position: u64,
}

impl Registry {
    /// Finds a filter for a caller that holds no claim.
    pub fn find(&self, name: &[u8]) -> Result<Option<Arc<Entry>>, Stop> {
        if let Some(entry) = self.get(name) {
            return Ok(Some(entry));
        }
        let table = self.lock();
        if table.claimed.contains(name) { Err(Stop::Wait) } else { Ok(self.get(name)) }
    }

    pub fn get(&self, name: &[u8]) -> Option<Arc<Entry>> {
        self.by_name.get(name).map(|entry| entry.clone())
    }

    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn bind(&self, table: &mut Table, name: Name, entry: Option<Arc<Entry>>) {
        let key = (self.cursor_of(&name), name.clone());
        match entry {
            Some(entry) => {
                self.by_name.insert(name, entry.clone());
                table.by_cursor.insert(key, entry);
            }
            None => {
                self.by_name.remove(&name);
                table.by_cursor.remove(&key);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.lock().by_cursor.len()
    }

    /// Every filter as of one moment.
    pub fn entries(&self) -> Vec<Arc<Entry>> {
        self.lock().by_cursor.values().cloned().collect()
    }

    /// About `count` names from `cursor` on, and the cursor of the name after them.
    pub fn page(&self, cursor: u64, count: usize) -> (Vec<(Name, Arc<Entry>)>, Option<u64>) {
        let table = self.lock();
        let mut page = Vec::new();
        let mut last = cursor;
        for ((place, name), entry) in table.by_cursor.range((cursor, Name::default())..) {
            if page.len() >= count && *place != last {
                return (page, Some(*place));
            }
            page.push((name.clone(), entry.clone()));
            last = *place;
        }
        (page, None)
    }

    /// Fits in 53 bits, since some clients hold a cursor as a float.
    pub fn cursor_of(&self, name: &[u8]) -> u64 {
        self.by_name.hasher().hash_one(name) >> 11
    }
}
