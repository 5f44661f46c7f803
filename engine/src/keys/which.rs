//! Checking the same keys in one filter after another.

use std::sync::Arc;

use maybed_filter::{Digest, Filter, Hasher, NeedsKeys};
use maybed_types::{Keys, State};

use crate::error::Error;
use crate::namespace::{Blocked, Entry, Gate, Lookup, Namespace, Verdict};

/// A bounded run of a request's keys, with their digests under the last hasher that needed them.
pub struct KeyRun<'a> {
    keys: Keys<'a>,
    hasher: Option<Hasher>,
    digests: Vec<Digest>,
}

/// How a filter was when it answered a run.
pub struct Asked {
    /// Unless it is ready, every answer is Yes.
    pub state: State,
    /// Its false-positive rate.
    pub rate: f64,
    /// The keys that it holds.
    pub size: u64,
    /// How much hashing the run took.
    pub hashed_bytes: usize,
}

pub fn ask(
    namespace: &Namespace,
    listed: &Arc<Entry>,
    run: &mut KeyRun,
    answers: &mut Vec<bool>,
) -> Result<Option<Asked>, Blocked> {
    let name = listed.name();
    let lookup = &mut Lookup { bound: Some(listed.clone()), ..Lookup::new(&name, None) };
    let all_yes = |state, size| Asked { state, rate: 1.0, size, hashed_bytes: 0 };
    answers.clear();
    let outcome = Gate::new(namespace, None).check(lookup, |entry, state, verdict| {
        let now_ms = namespace.time_for(entry);
        let summary = state.local.summary(now_ms);
        let Verdict::Ready(filter) = verdict else {
            return Ok(all_yes(State::Loading, summary.size));
        };
        namespace.touch(entry);
        let hashed_bytes = run.check(filter, now_ms, answers);
        Ok(Asked { state: State::Ready, rate: summary.rate, size: summary.size, hashed_bytes })
    });
    let asked = match outcome {
        Err(Blocked::Failed(Error::NoSuchFilter(_))) => return Ok(None),
        Err(Blocked::Failed(Error::Damaged { .. })) => {
            all_yes(State::Damaged, listed.state.read().local.summary(0).size)
        }
        other => other?,
    };
    answers.resize(run.keys.len(), true);
    Ok(Some(asked))
}

impl<'a> KeyRun<'a> {
    /// A run that has not been hashed yet.
    pub fn new(keys: Keys<'a>) -> Self {
        Self { keys, hasher: None, digests: Vec::new() }
    }

    /// Returns how many bytes it had to hash.
    fn check(&mut self, filter: &Filter, now_ms: u64, answers: &mut Vec<bool>) -> usize {
        let key_bytes = || self.keys.iter().map(<[u8]>::len).sum();
        let hasher = filter.settings().hasher;
        let is_new = self.hasher.replace(hasher) != Some(hasher);
        if is_new {
            self.digests.clear();
            self.digests.extend(self.keys.iter().map(|key| hasher.digest(key)));
        }
        if let Err(NeedsKeys) = filter.check_digests(&self.digests, now_ms, answers) {
            filter.check(self.keys.iter(), now_ms, answers);
            return key_bytes();
        }
        if is_new { key_bytes() } else { 0 }
    }
}
