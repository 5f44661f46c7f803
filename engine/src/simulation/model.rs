//! What the filters must hold, worked out exactly from what callers were told.

use std::collections::BTreeMap;

use fastrand::Rng;
use maybed_types::{Family, Kind, State, SyncMode};

use super::operation::{
    BUSY_NAMES, FilterName, KeyList, MERGED_PROB, NAMES, Operation, WINDOW_MS, random_filter,
};
use super::process::{Process, Reply};
use crate::namespace::SyncPolicy;
use crate::{Name, NewFilter, Status};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub filters: BTreeMap<FilterName, Filter>,
    pub is_replicated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub kind: Kind,
    prob: f64,
    /// `None` if its keys are not saved.
    pub sync: Option<SyncMode>,
    loading: bool,
    pub cleared: bool,
    pub expires_at_ms: Option<u64>,
    /// The other filter of its rebuild.
    pub partner: Option<FilterName>,
    is_next: bool,
    pub keys: BTreeMap<u8, Held>,
    /// As the engine reported it. Comparing it shows a record that is replayed twice.
    size: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    copies: u64,
    added_at_ms: u64,
}

impl Model {
    /// An operation that keeps the caller's side of the bargain in this state.
    pub fn random_operation(&self, rng: &mut Rng) -> Operation {
        let [to, from] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        match rng.u8(..40) {
            0..3 => Operation::Merge(to, from, Some(MERGED_PROB)),
            3 => Operation::Shrink(to, Some(MERGED_PROB)),
            4 | 5 => Operation::Copy(to, from),
            _ => self.random_step(rng),
        }
    }

    /// One that can be part of a transaction.
    pub fn random_step(&self, rng: &mut Rng) -> Operation {
        let [name, other] = [(); 2].map(|()| NAMES[rng.usize(..BUSY_NAMES)]);
        let Some(filter) = self.filters.get(name).filter(|filter| !filter.cleared) else {
            return Operation::Create(name, random_filter(rng));
        };
        // When a sweep drops an expired filter is up to the engine, so a rebuild never has one.
        let may_link = filter.expires_at_ms.is_none() && filter.partner.is_none();
        let next = NAMES[BUSY_NAMES];
        match rng.u8(..34) {
            0 => Operation::Create(name, random_filter(rng)),
            1 => Operation::Drop(name),
            2 => Operation::Rename(name, other),
            3 if filter.partner.is_none() => Operation::Expire(name, rng.u64(1..2 * WINDOW_MS)),
            4 => Operation::Persist(name),
            5 | 6 => Operation::Ready(name),
            7..=9 if may_link => Operation::Rebuild(name, next, random_filter(rng)),
            7..=9 => Operation::Promote { next, force: rng.bool() },
            10 => Operation::Reset(name),
            11 => Operation::Unready(name),
            12 | 13 => Operation::Clear(name),
            14 | 15 if filter.partner.is_some() => Operation::random_add(rng, next),
            16..=21 if filter.kind.family() == Family::Cuckoo && !filter.keys.is_empty() => {
                let added = filter.keys.keys().copied();
                Operation::Remove(name, KeyList::new(rng.choose_multiple(added, 3)))
            }
            _ => Operation::random_add(rng, name),
        }
    }

    pub fn apply(&mut self, operation: &Operation, reply: &Reply, now_ms: u64) {
        match (operation, reply) {
            (_, Reply::Error(_)) => {}
            (Operation::Create(name, new), _) => {
                let new = Filter::new(new, self.is_replicated);
                let loading = new.loading;
                let filter = self.filters.entry(name).or_insert(new);
                (filter.cleared, filter.loading) = (false, filter.loading || loading);
            }
            (Operation::Add(name, keys), Reply::Answers(answers)) => {
                let added = &keys.bytes[..answers.len()];
                let next = self.filter(name).partner.filter(|_| !self.filters[name].is_next);
                for name in [*name].into_iter().chain(next) {
                    added.iter().for_each(|key| self.filter(name).add(*key, now_ms));
                }
            }
            (Operation::Remove(name, keys), Reply::Answers(answers)) => {
                let held = &mut self.filter(name).keys;
                for (key, _) in keys.bytes.iter().zip(answers).filter(|(_, removed)| **removed) {
                    held.get_mut(key).unwrap().copies -= 1;
                }
                held.retain(|_, held| held.copies > 0);
            }
            (Operation::Clear(name), _) => self.filter(name).cleared = true,
            (Operation::Unready(name), _) => self.filter(name).loading = true,
            (Operation::Drop(name), _) => drop(self.remove(name)),
            (Operation::Rename(from, to), _) => {
                let filter = self.filters.remove(from).unwrap();
                self.filters.insert(to, filter);
            }
            (Operation::Expire(name, ms), _) => self.filter(name).expires_at_ms = Some(now_ms + ms),
            (Operation::Persist(name), _) => self.filter(name).expires_at_ms = None,
            (Operation::Ready(name), _) => self.filter(name).loading = false,
            (Operation::Rebuild(live, next, new), _) => {
                self.filter(live).partner = Some(next);
                let filter = Filter::new(new, self.is_replicated);
                self.filters.insert(
                    next,
                    Filter { loading: true, partner: Some(live), is_next: true, ..filter },
                );
            }
            (Operation::Promote { next, .. }, _) => {
                let filter = self.remove(next);
                let live = filter.partner.unwrap();
                self.filters.insert(
                    live,
                    Filter { loading: false, partner: None, is_next: false, ..filter },
                );
            }
            (Operation::Reset(name), _) => self.filter(name).keys.clear(),
            (Operation::Merge(to, from, _), _) => {
                let source = self.filter(from).copy();
                let empty = Filter { keys: BTreeMap::new(), ..source.clone() };
                let merged = self.filters.entry(to).or_insert(empty);
                merged.prob = MERGED_PROB;
                for (key, held) in source.keys.iter().filter(|_| to != from) {
                    (0..held.copies).for_each(|_| merged.add(*key, now_ms));
                }
            }
            (Operation::Shrink(name, _), _) => self.filter(name).prob = MERGED_PROB,
            (Operation::Copy(to, from), _) => {
                let copy = self.filter(from).copy();
                self.filters.insert(to, copy);
            }
            _ => panic!("{operation:?} was answered with {reply:?}"),
        }
    }

    pub fn drop_expired(&mut self, now_ms: u64) {
        self.filters.retain(|_, filter| filter.expires_at_ms.is_none_or(|at_ms| at_ms > now_ms));
    }

    /// A cleared filter keeps the size that it had.
    pub fn note_sizes(&mut self, process: &Process) {
        for (name, entry) in process.filters() {
            let filter = self.filters.get_mut(std::str::from_utf8(&name).unwrap());
            if let Some(filter) = filter.filter(|filter| filter.kind != Kind::Window) {
                filter.size = process.namespace.describe_entry(&entry).summary.size;
            }
        }
    }

    /// What a restart leaves of it.
    pub fn restarted(&self, now_ms: u64) -> Self {
        let mut model = self.clone();
        model.drop_expired(now_ms);
        for filter in model.filters.values_mut().filter(|filter| filter.sync.is_none()) {
            (filter.keys, filter.size) = (BTreeMap::new(), 0);
        }
        model.filters.values_mut().for_each(|filter| filter.cleared = false);
        model
    }

    /// Whether the same filters exist in the same states, whatever their keys.
    pub fn has_same_attributes(&self, other: &Self) -> bool {
        let attributes = |(name, f): (&FilterName, &Filter)| {
            (*name, f.prob, f.loading, f.cleared, f.expires_at_ms, f.partner)
        };
        self.filters.iter().map(attributes).eq(other.filters.iter().map(attributes))
    }

    /// Fails with the first way in which the engine differs. The `readied` filters were loading.
    pub fn compare(&self, process: &Process, readied: &[Name], now_ms: u64) -> Result<(), String> {
        let found = process.filters();
        let visible = || self.filters.iter().filter(|(_, filter)| !filter.cleared);
        let names: Vec<_> = found.iter().map(|(name, _)| String::from_utf8_lossy(name)).collect();
        if !names.iter().eq(visible().map(|(name, _)| name)) {
            return Err(format!("the filters are {names:?}, not {:?}", self.filters.keys()));
        }
        for ((name, filter), (_, entry)) in visible().zip(&found) {
            // Asking first pages it in, so that its size comes from its contents.
            filter.compare_keys(process, name, now_ms)?;
            let found = process.namespace.describe_entry(entry);
            let partner = found.attributes.rebuild.as_ref().map(|link| &**link.partner());
            if found.definition.settings.prob != filter.prob
                || found.sync != filter.sync
                || found.state == State::Damaged
                || filter.loading
                    != (found.state == State::Loading || readied.contains(&found.attributes.name))
                || found.attributes.expires_at_ms != filter.expires_at_ms
                || partner != filter.partner.map(str::as_bytes)
                || filter.kind != Kind::Window && found.summary.size != filter.size
            {
                let (state, sync, size) = (found.state, found.sync, found.summary.size);
                return Err(format!(
                    "{name} is {state:?} {:?} with sync {sync:?} and size {size}, not {filter:?}",
                    found.attributes
                ));
            }
        }
        Ok(())
    }

    fn filter(&mut self, name: &str) -> &mut Filter {
        self.filters.get_mut(name).unwrap_or_else(|| panic!("{name} was dropped, and is back"))
    }

    fn remove(&mut self, name: &str) -> Filter {
        if let Some(partner) = self.filter(name).partner {
            (self.filter(partner).partner, self.filter(partner).is_next) = (None, false);
        }
        self.filters.remove(name).unwrap()
    }
}

impl Filter {
    fn new(new: &NewFilter, is_replicated: bool) -> Self {
        let sync_policy = SyncPolicy { default: SyncMode::Disk, is_replicated };
        Self {
            kind: new.definition.settings.kind.name(),
            prob: new.definition.settings.prob,
            sync: sync_policy.mode(new.definition.durability),
            loading: new.status == Status::Loading,
            cleared: false,
            expires_at_ms: None,
            partner: None,
            is_next: false,
            keys: BTreeMap::new(),
            size: 0,
        }
    }

    /// What travels of it.
    fn copy(&self) -> Self {
        let sync = Some(SyncMode::Disk);
        Self { sync, expires_at_ms: None, partner: None, is_next: false, ..self.clone() }
    }

    fn add(&mut self, key: u8, now_ms: u64) {
        let held = self.keys.entry(key).or_default();
        match self.kind {
            Kind::Cuckoo | Kind::Counting => held.copies += 1,
            Kind::Window => *held = Held { copies: 1, added_at_ms: now_ms },
            Kind::Bloom | Kind::Recent => held.copies = 1,
        }
    }

    pub fn compare_keys(&self, process: &Process, name: &str, now_ms: u64) -> Result<(), String> {
        let owed = |held: &Held| match self.kind {
            Kind::Recent => 0,
            Kind::Window => u64::from(now_ms <= held.added_at_ms + WINDOW_MS),
            Kind::Bloom | Kind::Cuckoo | Kind::Counting => held.copies,
        };
        self.keys.iter().try_for_each(|(key, held)| match process.count(name, *key) {
            Ok(copies) if copies >= owed(held) => Ok(()),
            reply => Err(format!("{name} answers {reply:?} for key {key}, which has {held:?}")),
        })
    }
}
