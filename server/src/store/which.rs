//! Checking the same keys in one filter after another.

use std::sync::Arc;

use maybed_filter::{Digest, Filter, Hasher, NeedsKeys};
use maybed_protocol::{ErrorCode, Keys, State};

use super::entry::Body;
use super::{Entry, Stop, Store, Target};

/// A bounded run of a request's keys, with their digests under the last hasher that needed them.
pub struct KeyRun<'a> {
    keys: Keys<'a>,
    hasher: Option<Hasher>,
    digests: Vec<Digest>,
}

/// How a filter was when it answered a run.
pub struct Asked {
    pub state: State,
    pub rate: f64,
    pub size: u64,
    pub hashed_bytes: usize,
}

impl Store {
    /// Replaces `answers` with those of a filter that was listed earlier, or of whatever has
    /// replaced it, under any name. `None` if it is gone. These do not count as its checks.
    pub fn ask(
        &self,
        listed: &Arc<Entry>,
        run: &mut KeyRun,
        answers: &mut Vec<bool>,
    ) -> Result<Option<Asked>, Stop> {
        let name = listed.state.read().listing.name.clone();
        let outcome = self.read(&mut Target::bound(&name, listed), None, |entry, state| {
            let now_ms = entry.filter_time_ms(&self.clock);
            let summary = state.summary(now_ms);
            let mut asked =
                Asked { state: State::Ready, rate: 1.0, size: summary.size, hashed_bytes: 0 };
            answers.clear();
            match &state.body {
                Body::Damaged(_) => asked.state = State::Damaged,
                _ if state.listing.loading => asked.state = State::Loading,
                Body::Unloaded(_) => return Err(entry.unavailable(state)),
                Body::Loaded(filter) => {
                    asked.hashed_bytes = run.check(filter, now_ms, answers);
                    asked.rate = summary.rate;
                    entry.touch(self.coarse_now_ms());
                }
            }
            answers.resize(run.keys.len(), true);
            Ok(asked)
        });
        match outcome {
            Err(Stop::Fail(error)) if error.code == ErrorCode::NoSuchFilter => Ok(None),
            other => other.map(Some),
        }
    }
}

impl<'a> KeyRun<'a> {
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
