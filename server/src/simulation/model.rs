//! What the filters must hold, worked out exactly from what callers were told.

use std::collections::BTreeMap;

use maybed_protocol::{Answer, KeyOp, Kind, Options, Reply, State, SyncMode};

use super::operation::{FilterName, Operation};
use super::process::{KeyList, Process};
use crate::storage::record::Name;

pub const WINDOW_MS: u64 = 1000;
/// Leaves room for most merges and folds.
pub const MERGED_PROB: f64 = 1e-6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    pub filters: BTreeMap<FilterName, Filter>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub kind: Kind,
    prob: f64,
    /// `None` if its keys are not saved.
    pub sync: Option<SyncMode>,
    loading: bool,
    pub expires_at_ms: Option<u64>,
    /// The other filter of its rebuild.
    pub partner: Option<FilterName>,
    is_next: bool,
    pub keys: BTreeMap<u8, Held>,
    /// As the server reported it. Comparing it shows a record that is replayed twice.
    size: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Held {
    copies: u64,
    added_at_ms: u64,
}

impl Model {
    pub fn apply(&mut self, operation: &Operation, reply: &Reply, now_ms: u64) {
        match (operation, reply) {
            (_, Reply::Error(_)) => {}
            (Operation::Transaction(steps), Reply::Many(replies)) => {
                steps.iter().zip(replies).for_each(|(step, reply)| self.apply(step, reply, now_ms));
            }
            (Operation::Create(name, options), _) => {
                drop(self.filters.insert(name, Filter::new(options)))
            }
            (Operation::Add(name, keys), Reply::Answers(answers)) => {
                let added =
                    keys.keys.iter().zip(&answers.values).filter(|(_, a)| **a != Answer::Refused);
                let next = self.filter(name).partner.filter(|_| !self.filters[name].is_next);
                for name in [*name].into_iter().chain(next) {
                    added.clone().for_each(|(key, _)| self.filter(name).add(*key, now_ms));
                }
            }
            (Operation::Remove(name, keys), Reply::Answers(answers)) => {
                let held = &mut self.filter(name).keys;
                for (key, _) in
                    keys.keys.iter().zip(&answers.values).filter(|(_, a)| **a == Answer::Yes)
                {
                    held.get_mut(key).unwrap().copies -= 1;
                }
                held.retain(|_, held| held.copies > 0);
            }
            (Operation::Drop(name), _) => drop(self.remove(name)),
            (Operation::Rename(from, to), _) => {
                let filter = self.filters.remove(from).unwrap();
                self.filters.insert(to, filter);
            }
            (Operation::Expire(name, ms), _) => self.filter(name).expires_at_ms = Some(now_ms + ms),
            (Operation::Persist(name), _) => self.filter(name).expires_at_ms = None,
            (Operation::Ready(name), _) => self.filter(name).loading = false,
            (Operation::Rebuild(live, next, options), _) => {
                self.filter(live).partner = Some(next);
                let filter = Filter::new(options);
                self.filters.insert(
                    next,
                    Filter { loading: true, partner: Some(live), is_next: true, ..filter },
                );
            }
            (Operation::Promote(next), _) => {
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
            (Operation::Shrink(name), _) => self.filter(name).prob = MERGED_PROB,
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

    pub fn note_sizes(&mut self, process: &Process) {
        for (name, entry) in process.store().page(0, usize::MAX, None).0 {
            let filter = self.filters.get_mut(std::str::from_utf8(&name).unwrap());
            if let Some(filter) = filter.filter(|filter| filter.kind != Kind::Window) {
                filter.size = process.store().glance(&entry).summary.size;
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
        model
    }

    /// Whether the same filters exist in the same states, whatever their keys.
    pub fn has_same_listings(&self, other: &Self) -> bool {
        let listing = |(name, f): (&FilterName, &Filter)| {
            (*name, f.prob, f.loading, f.expires_at_ms, f.partner)
        };
        self.filters.iter().map(listing).eq(other.filters.iter().map(listing))
    }

    /// Fails with the first way in which the server differs. The `readied` filters were loading.
    pub fn compare(&self, process: &Process, readied: &[Name], now_ms: u64) -> Result<(), String> {
        let (mut found, _) = process.store().page(0, usize::MAX, None);
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        let names: Vec<_> = found.iter().map(|(name, _)| String::from_utf8_lossy(name)).collect();
        if !names.iter().eq(self.filters.keys()) {
            return Err(format!("the filters are {names:?}, not {:?}", self.filters.keys()));
        }
        for ((name, filter), (_, entry)) in self.filters.iter().zip(&found) {
            // Asking first opens it, so that its size comes from its contents.
            filter.compare_keys(process, name, now_ms)?;
            let found = process.store().glance(entry);
            let partner = found.listing.rebuild.as_ref().map(|link| &**link.partner());
            if found.definition.settings.prob != filter.prob
                || found.state == State::Damaged
                || filter.loading
                    != (found.listing.loading || readied.contains(&found.listing.name))
                || found.listing.expires_at_ms != filter.expires_at_ms
                || partner != filter.partner.map(str::as_bytes)
                || filter.kind != Kind::Window && found.summary.size != filter.size
            {
                let (state, size) = (found.state, found.summary.size);
                return Err(format!(
                    "{name} is {state:?} {:?} of size {size}, not {filter:?}",
                    found.listing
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
    fn new(options: &Options) -> Self {
        Self {
            kind: options.kind.unwrap(),
            prob: options.prob.unwrap(),
            sync: options.sync,
            loading: options.loading == Some(true),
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
        self.keys.iter().try_for_each(|(key, held)| {
            match process.keys(KeyOp::Count, name, &KeyList::new([*key])) {
                Reply::Number(copies) if copies >= owed(held) => Ok(()),
                reply => Err(format!("{name} answers {reply:?} for key {key}, which has {held:?}")),
            }
        })
    }
}
