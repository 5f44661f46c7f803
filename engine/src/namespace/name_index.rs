//! The filters by name, for key commands, which take no other shared lock.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use hashbrown::HashTable;
use maybed_filter::prefetch_shared;
use maybed_types::is_same_name;
use parking_lot::RwLock;

use super::entry::Entry;
use crate::record::Name;

/// With more, lookups would wait less for one that grows, and threads would share fewer locks. But
/// a lookup of many names would take more locks.
const SHARDS: usize = 16;
/// Enough that the first filter's memory has arrived when the last one's has been asked for.
pub const NAMES_AT_ONCE: usize = 32;

/// The filters of some names, each in its name's place.
pub type Found = [Option<Arc<Entry>>; NAMES_AT_ONCE];

#[derive(Default)]
pub struct NameIndex<S = RandomState> {
    hasher: S,
    shards: [Shard; SHARDS],
}

/// Each has a cache line to itself, since readers write to its lock.
#[derive(Default)]
#[repr(align(64))]
struct Shard(RwLock<HashTable<Binding>>);

struct Binding {
    /// With this, growing and prefetching need not read the name, which is elsewhere in memory.
    hash: u64,
    name: Name,
    entry: Arc<Entry>,
}

impl<S: BuildHasher> NameIndex<S> {
    pub fn get(&self, name: &[u8]) -> Option<Arc<Entry>> {
        let hash = self.hasher.hash_one(name);
        find(&self.shards[shard_of(hash)].0.read(), hash, name)
    }

    /// [`Self::get`] for each name that is given, among the first few. Their waits for memory
    /// overlap, and the entries are left in the cache.
    pub fn get_each<'n>(&self, names: impl Iterator<Item = Option<&'n [u8]>> + Clone) -> Found {
        let (mut hashes, mut is_needed) = ([0; NAMES_AT_ONCE], [false; SHARDS]);
        let names = names.take(NAMES_AT_ONCE).enumerate().filter_map(|(at, it)| Some((at, it?)));
        for (at, name) in names.clone() {
            hashes[at] = self.hasher.hash_one(name);
            is_needed[shard_of(hashes[at])] = true;
        }
        // Taking each lock once, and in this order, cannot deadlock with writers that are waiting.
        let guards: [_; SHARDS] =
            std::array::from_fn(|shard| is_needed[shard].then(|| self.shards[shard].0.read()));
        let table_of = |hash| guards[shard_of(hash)].as_deref();
        let likely = |hash| table_of(hash)?.find(hash, |it| it.hash == hash);
        for binding in names.clone().filter_map(|(at, _)| likely(hashes[at])) {
            prefetch_shared(&binding.name);
            prefetch_shared(&binding.entry);
        }
        let mut found = Found::default();
        for (at, name) in names {
            found[at] = table_of(hashes[at]).and_then(|table| find(table, hashes[at], name));
        }
        found
    }

    /// Gives a name to a filter, or to none. Returns the filter that had it, so that this is not
    /// freed under a lock.
    pub fn set(&self, name: &Name, entry: Option<Arc<Entry>>) -> Option<Arc<Entry>> {
        let hash = self.hasher.hash_one(&**name);
        let mut table = self.shards[shard_of(hash)].0.write();
        let old = table.find_entry(hash, |it| it.is_for(hash, name)).ok().map(|it| it.remove().0);
        if let Some(entry) = entry {
            table.insert_unique(hash, Binding { hash, name: name.clone(), entry }, |it| it.hash);
        }
        old.map(|old| old.entry)
    }
}

impl Binding {
    #[inline]
    fn is_for(&self, hash: u64, name: &[u8]) -> bool {
        self.hash == hash && is_same_name(&self.name, name)
    }
}

#[inline]
fn find(table: &HashTable<Binding>, hash: u64, name: &[u8]) -> Option<Arc<Entry>> {
    table.find(hash, |it| it.is_for(hash, name)).map(|it| it.entry.clone())
}

/// A table itself uses a hash's lowest and highest bits.
#[inline]
fn shard_of(hash: u64) -> usize {
    (hash >> 40) as usize % SHARDS
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::hash::{BuildHasherDefault, Hasher};

    use maybed_filter::Summary;

    use super::*;
    use crate::record::{Attributes, Base, FilterId, Row};
    use crate::simulation::filter;

    /// Gives names with the same last byte the same hash.
    #[derive(Default)]
    struct LastByte(u8);

    impl Hasher for LastByte {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.last().copied().unwrap_or_default();
        }

        fn finish(&self) -> u64 {
            u64::from_le_bytes([self.0; 8])
        }
    }

    fn entry(id: FilterId) -> Arc<Entry> {
        let (definition, attributes) = (filter("").definition, Attributes::new(b""));
        let (base, unsaved, summary) = (Base::Lost, Vec::new(), Summary::default());
        Arc::new(Entry::new(Row { id, definition, attributes, base, unsaved, summary }, None))
    }

    fn agrees_with_a_map<S: BuildHasher + Default>() {
        let (index, mut model) = (NameIndex::<S>::default(), HashMap::<Name, FilterId>::new());
        let names = Vec::from_iter((0..200).map(|it| Name::from(it.to_string().as_bytes())));
        let (mut rng, id_of) = (fastrand::Rng::with_seed(1), |it: Arc<Entry>| it.id);
        for id in 0..3000 {
            let name = &names[rng.usize(..names.len())];
            let (old, expected) = match rng.bool() {
                true => (index.set(name, Some(entry(id))), model.insert(name.clone(), id)),
                false => (index.set(name, None), model.remove(name)),
            };
            assert_eq!(old.map(id_of), expected);
            assert_eq!(index.get(name).map(id_of), model.get(name).copied());

            let asked = (0..rng.usize(..40)).map(|_| names.get(rng.usize(..250)).map(|it| &**it));
            let asked = Vec::from_iter(asked);
            let expected = std::array::from_fn(|at| model.get((*asked.get(at)?)?).copied());
            assert_eq!(index.get_each(asked.into_iter()).map(|it| it.map(id_of)), expected);
        }
    }

    #[test]
    fn it_agrees_with_a_map_even_if_names_share_their_hashes() {
        agrees_with_a_map::<RandomState>();
        agrees_with_a_map::<BuildHasherDefault<LastByte>>();
    }
}
