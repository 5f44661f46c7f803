//! Counts of the repeats that have no slot.
//!
//! The counts live in a series of linear-probing tables, each twice the last. Nothing is ever
//! rehashed, so no add is slow, and a snapshot treats the tables like any other array.

use super::geometry::{Class, mix};
use crate::digest::scale;
use crate::lines::Lines;
use crate::table::Interval;
use crate::{Budget, NoMemory, packed};

/// Eight entries. Every filter starts with them, so that a few hot keys take no more memory.
const FIRST_TABLE_LINES: u64 = 3;
/// More than any memory holds.
const MAX_TABLES: u8 = 48;

/// Names a class.
pub(super) type Key = [u64; 2];
/// A key and its count, which is 0 in a free entry.
type Entry = [u64; 3];

pub(super) struct Overflow {
    tables: Vec<Table>,
}

struct Table {
    lines: Lines,
    used_entries: usize,
}

impl Overflow {
    pub fn new(budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self { tables: vec![Table::new(0, budget)?] })
    }

    pub fn line_counts(table_count: u8) -> Result<impl Iterator<Item = u64>, &'static str> {
        if table_count > MAX_TABLES {
            return Err("it has too many overflow tables");
        }
        Ok((0..table_count).map(|table_index| FIRST_TABLE_LINES << table_index))
    }

    pub fn restore(arrays: impl Iterator<Item = Lines>) -> Self {
        let restore = |lines: Lines| {
            let used_entries = entries(&lines).iter().filter(|[.., count]| *count != 0).count();
            Table { lines, used_entries }
        };
        Self { tables: arrays.map(restore).collect() }
    }

    pub fn count(&self, key: Key) -> u64 {
        self.find(key).map_or(0, |(_, _, count)| count)
    }

    pub fn add(&mut self, key: Key, budget: &Budget) -> Result<(), NoMemory> {
        let [place, fingerprint] = key;
        if let Some((table_index, index, count)) = self.find(key) {
            self.tables[table_index].set(index, [place, fingerprint, count.saturating_add(1)]);
            return Ok(());
        }
        while !self.tables.iter_mut().any(|table| table.insert(key)) {
            self.tables.push(Table::new(self.tables.len(), budget)?);
        }
        Ok(())
    }

    /// Takes one from the class's count, if it has any.
    pub fn remove(&mut self, key @ [place, fingerprint]: Key) -> bool {
        match self.find(key) {
            Some((table_index, index, 1)) => self.tables[table_index].free(index),
            Some((table_index, index, count)) => {
                self.tables[table_index].set(index, [place, fingerprint, count - 1]);
            }
            None => return false,
        }
        true
    }

    /// The entries in use in each table.
    pub fn used_entries(&self) -> impl Iterator<Item = u64> {
        self.tables.iter().map(|table| table.used_entries as u64)
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Lines> {
        self.tables.iter().map(|table| &table.lines)
    }

    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        self.tables.iter_mut().map(|table| &mut table.lines)
    }

    /// The table, the index in it and the count.
    fn find(&self, key: Key) -> Option<(usize, usize, u64)> {
        let tables = self.tables.iter().enumerate().rev();
        tables.filter(|(_, table)| table.used_entries > 0).find_map(|(table_index, table)| {
            let (index, count) = table.find_entry(key)?;
            (count != 0).then_some((table_index, index, count))
        })
    }
}

impl Table {
    fn new(table_index: usize, budget: &Budget) -> Result<Self, NoMemory> {
        Ok(Self {
            lines: Lines::zeroed(FIRST_TABLE_LINES << table_index, budget)?,
            used_entries: 0,
        })
    }

    /// The index and count of the key's entry, or of the free entry where probing stops.
    fn find_entry(&self, key: Key) -> Option<(usize, u64)> {
        let entries = entries(&self.lines);
        self.indexes_from(self.home_index(key)).find_map(|index| {
            let [found @ .., count] = entries[index];
            (count == 0 || found == key).then_some((index, count))
        })
    }

    /// Inserts a new key with a count of 1, unless three quarters of the entries are in use.
    fn insert(&mut self, key @ [place, fingerprint]: Key) -> bool {
        if self.used_entries < self.len() / 4 * 3
            && let Some((index, 0)) = self.find_entry(key)
        {
            self.set(index, [place, fingerprint, 1]);
            self.used_entries += 1;
            return true;
        }
        false
    }

    /// Frees an entry, and moves back the later entries that probing could no longer reach.
    fn free(&mut self, mut gap: usize) {
        let mask = self.len() - 1;
        for index in self.indexes_from(gap).skip(1) {
            let entry @ [key @ .., count] = entries(&self.lines)[index];
            if count == 0 {
                break;
            }
            if index.wrapping_sub(self.home_index(key)) & mask >= index.wrapping_sub(gap) & mask {
                self.set(gap, entry);
                gap = index;
            }
        }
        self.set(gap, Entry::default());
        self.used_entries -= 1;
    }

    fn home_index(&self, [place, fingerprint]: Key) -> usize {
        scale(mix(mix(place) ^ fingerprint), self.len() as u64) as usize
    }

    /// Every index once, since a table from a file may have no free entry.
    fn indexes_from(&self, start: usize) -> impl Iterator<Item = usize> + use<> {
        (start..self.len()).chain(0..start)
    }

    /// The number of entries, which is a power of two.
    fn len(&self) -> usize {
        entries(&self.lines).len()
    }

    fn set(&mut self, index: usize, entry: Entry) {
        for (offset, word) in entry.into_iter().enumerate() {
            *packed::word_mut(&mut self.lines, index * entry.len() + offset) = word;
        }
    }
}

fn entries(lines: &Lines) -> &[Entry] {
    bytemuck::cast_slice(lines)
}

/// Its first byte is no layer's index, and an entry never reaches an interval's last byte.
pub(super) fn table_key(interval: Interval) -> Key {
    [0xff << 56 | (interval.0 as u64) >> 8, (interval.0 >> 64) as u64]
}

pub(super) fn layer_key(layer: usize, class: Class) -> Key {
    [(layer as u64) << 56 | class.buckets[0].min(class.buckets[1]), class.fingerprint]
}
