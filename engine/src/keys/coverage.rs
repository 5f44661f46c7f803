//! Counting how many of the keys that a rebuild is loaded with are the live filter's.

use std::sync::Arc;

use maybed_filter::Filter;
use maybed_types::Keys;

use crate::namespace::{Blocked, Body, Entry, Namespace, Pin, State, Work};
use crate::record::Coverage;

/// What the live filter says about one run of keys. Nobody is told these answers, so they need not
/// pass the gate.
#[derive(Default)]
pub struct LiveAnswers {
    has_key: Vec<bool>,
    /// How many copies of each key it holds. Empty unless both filters keep copies.
    copies: Vec<u64>,
}

/// A load waits for the live filter to be paged in, unless that has proved impossible.
pub fn require_live_bits(live: &Arc<Entry>, state: &State, next_bytes: u64) -> Result<(), Blocked> {
    match &state.local.body {
        Body::PagedOut(paged_out) if !paged_out.unavailable_to_rebuild => {
            Err(match paged_out.reading || state.logged.dropped {
                true => Blocked::Busy,
                false => {
                    Blocked::Needs(Work::PageInForRebuild { live: Pin::new(live), next_bytes })
                }
            })
        }
        _ => Ok(()),
    }
}

impl LiveAnswers {
    /// `next_bytes` is the memory that the new filter takes.
    pub fn ask(
        &mut self,
        namespace: &Namespace,
        live: &Arc<Entry>,
        keys: Keys,
        counts_copies: bool,
        next_bytes: u64,
    ) -> Result<(), Blocked> {
        let state = live.state.read();
        require_live_bits(live, &state, next_bytes)?;
        self.has_key.clear();
        self.copies.clear();
        match &state.local.body {
            Body::InMemory(memory) if counts_copies => {
                self.copies.extend(keys.iter().map(|key| memory.filter.count(key, 0)));
                self.has_key.extend(self.copies.iter().map(|copies| *copies > 0));
            }
            Body::InMemory(memory) => {
                memory.filter.check(keys.iter(), namespace.time_for(live), &mut self.has_key);
            }
            Body::Damaged(_) => self.has_key.resize(keys.len(), false),
            // The load must go on, so only the number of its keys can be judged.
            Body::PagedOut(_) => {
                self.has_key.resize(keys.len(), true);
                self.copies.resize(if counts_copies { keys.len() } else { 0 }, u64::MAX);
            }
        }
        Ok(())
    }

    /// What the run has added to `next`, which answered `is_new`. A repeated key counts only while
    /// the live filter has as many copies, so loading a part several times does not make a whole.
    pub fn coverage(&self, next: &Filter, keys: Keys, is_new: &[bool]) -> Coverage {
        let mut coverage = Coverage::default();
        for (index, (key, is_new)) in keys.iter().zip(is_new).enumerate() {
            let is_live_copy = |copies: &u64| *copies > 1 && next.count(key, 0) <= *copies;
            if *is_new || self.copies.get(index).is_some_and(is_live_copy) {
                coverage.loaded += 1;
                coverage.matched += u64::from(self.has_key[index]);
            }
        }
        coverage
    }
}
