//! What callers have asked and been told, and what the filters must therefore answer.
//!
//! Each key has a *plan*: a few writes, of which the next begins only once the last has been
//! acknowledged. A key's *stage* is how many of them have taken effect.

use std::ops::Range;

use fastrand::Rng;

use super::requests::{Outcome, Write};
use crate::probe::Event;

pub const BLOOM: &str = "bloom";
pub const CUCKOO: &str = "cuckoo";
/// Most calls are about this many of the latest keys, which a fault is most likely to hit.
const RECENT_KEYS: usize = 12;

#[derive(Default)]
pub struct History {
    keys: Vec<Key>,
    last_acknowledged: usize,
    /// Whether callers merge and import too.
    pub copies_filters: bool,
    pub violation: Option<String>,
}

#[derive(Debug)]
struct Key {
    plan: Vec<Write>,
    /// The filters that hold it, each with the stages at which it does.
    places: Vec<(String, Range<usize>)>,
    /// Its stage is at least this...
    done: usize,
    /// ...and at most this.
    tried: usize,
    /// A write is under way, or its outcome will never be known.
    is_taken: bool,
    was_new: bool,
}

/// A call that has begun.
#[derive(Debug)]
pub struct Call<T> {
    pub key: usize,
    pub what: T,
    /// The least stage that the key had then.
    done: usize,
}

impl History {
    pub fn begin_write(&mut self, rng: &mut Rng) -> Call<Write> {
        let may_go_on = |key: &Key| key.may_repeat() || !key.is_taken && key.done < key.plan.len();
        let recent = self.pick_recent(rng).filter(|key| may_go_on(&self.keys[*key]));
        let number = recent.unwrap_or_else(|| {
            self.keys.push(Key::new(self.keys.len() as u64, self.copies_filters, rng));
            self.keys.len() - 1
        });
        let key = &mut self.keys[number];
        let step = key.done.min(key.plan.len() - 1);
        (key.tried, key.is_taken) = (step + 1, true);
        Call { key: number, what: key.plan[step].clone(), done: key.done }
    }

    pub fn end_write(&mut self, call: &Call<Write>, outcome: Outcome) {
        let key = &mut self.keys[call.key];
        let fault = match outcome {
            Outcome::Unknown => return,
            Outcome::NotDone if key.may_repeat() => return,
            Outcome::NotDone if key.done == call.done => {
                (key.tried, key.is_taken) = (key.done, false);
                return;
            }
            Outcome::NotDone => Some("a write that no leader took has had an effect"),
            Outcome::Changed if key.may_repeat() => {
                let was_new = std::mem::replace(&mut key.was_new, true);
                (was_new || call.done > 0).then_some("a key is new twice")
            }
            Outcome::Changed => None,
            Outcome::Unchanged if key.may_repeat() => None,
            Outcome::Unchanged | Outcome::NoSuchFilter => Some("an acknowledged write is lost"),
        };
        (key.done, key.is_taken, self.last_acknowledged) = (key.tried, false, call.key);
        match call.what {
            Write::Merge { .. } => Event::Merge.note(),
            Write::Import(..) => Event::Import.note(),
            _ => Event::AcknowledgedWrite.note(),
        }
        fault.into_iter().for_each(|fault| self.fail(fault, call.key));
    }

    /// Gives the name of a filter to ask.
    pub fn begin_check(&self, rng: &mut Rng) -> Option<Call<String>> {
        let number = match rng.u8(..4) {
            0 | 1 => self.last_acknowledged,
            2 => self.pick_recent(rng)?,
            _ => rng.usize(..=self.keys.len()),
        };
        let key = self.keys.get(number)?;
        let (name, _) = rng.choice(&key.places)?;
        Some(Call { key: number, what: name.clone(), done: key.done })
    }

    pub fn end_check(&mut self, call: &Call<String>, is_yes: bool) {
        let key = &mut self.keys[call.key];
        let (_, stages) = key.places.iter().find(|(name, _)| *name == call.what).unwrap();
        if !stages.contains(&call.done) {
            return;
        }
        Event::CheckOfAcknowledgedKey.note();
        match (is_yes, stages.contains(&key.tried)) {
            (true, _) => {}
            (false, true) => self.fail("an acknowledged key gets No", call.key),
            // Only a removal that is committed may cause a No.
            (false, false) => key.done = key.done.max(stages.end),
        }
    }

    /// Compares a node's last state with all that callers have been told.
    pub fn compare(&self, holds: impl Fn(&str, u64) -> Result<bool, String>) -> Result<(), String> {
        for (number, key) in self.keys.iter().enumerate() {
            let answers = key.places.iter().map(|(name, _)| holds(name, number as u64));
            let answers = answers.collect::<Result<Vec<_>, _>>()?;
            let expected = |stage| key.places.iter().map(move |(_, at)| at.contains(&stage));
            if !(key.done..=key.tried).any(|stage| expected(stage).eq(answers.iter().copied())) {
                return Err(format!("an acknowledged write is lost: {answers:?} for {key:?}"));
            }
        }
        Ok(())
    }

    fn pick_recent(&self, rng: &mut Rng) -> Option<usize> {
        self.keys.len().checked_sub(rng.usize(1..=RECENT_KEYS))
    }

    fn fail(&mut self, fault: &str, key: usize) {
        self.violation.get_or_insert(format!("{fault}: {:?}", self.keys[key]));
    }
}

impl Key {
    fn new(key: u64, copies_filters: bool, rng: &mut Rng) -> Self {
        let add = |name: &str| Write::Add(name.to_owned(), key);
        let remove = Write::Remove(CUCKOO.to_owned(), key);
        let (plan, places) = match rng.u8(..if copies_filters { 10 } else { 8 }) {
            0..4 => (vec![add(BLOOM)], vec![(BLOOM.to_owned(), 1..2)]),
            4 | 5 => (vec![add(CUCKOO), remove], vec![(CUCKOO.to_owned(), 1..2)]),
            6 => {
                let add = Write::AddTwice(CUCKOO.to_owned(), key);
                (vec![add, remove], vec![(CUCKOO.to_owned(), 1..3)])
            }
            9 => {
                let name = format!("imported{key}");
                let plan = vec![Write::Import(name.clone(), key), Write::Drop(name.clone())];
                (plan, vec![(name, 1..2)])
            }
            8 => {
                let (source, destination) =
                    (format!("source{{{key}}}"), format!("merged{{{key}}}"));
                let plan = vec![
                    Write::Create { name: source.clone(), is_cuckoo: false },
                    add(&source),
                    Write::Merge { source: source.clone(), destination: destination.clone() },
                    Write::Drop(source.clone()),
                ];
                (plan, vec![(source, 2..4), (destination, 3..5)])
            }
            _ => {
                let (first, second) = (format!("first{{{key}}}"), format!("second{{{key}}}"));
                let plan = vec![
                    Write::Create { name: first.clone(), is_cuckoo: rng.bool() },
                    add(&first),
                    Write::Rename(first.clone(), second.clone()),
                    Write::Drop(second.clone()),
                ];
                (plan, vec![(first, 2..3), (second, 3..4)])
            }
        };
        Self { plan, places, done: 0, tried: 0, is_taken: false, was_new: false }
    }

    /// A Bloom filter's key is added any number of times, also by several callers at once.
    fn may_repeat(&self) -> bool {
        self.plan.len() == 1
    }
}
