//! Single checks on many different filters, with their trips to memory overlapped.

use std::sync::Arc;

use maybed_filter::{Digest, Filter};
use maybed_protocol::{Answer, Keys};
use parking_lot::RwLockReadGuard;

use super::entry::{Body, Presence, State};
use super::{Entry, Store};

/// Enough that the first key's lines have arrived when the last one's have been asked for.
pub const GROUP_CHECKS: usize = 16;

struct Pending<'a> {
    entry: &'a Entry,
    state: RwLockReadGuard<'a, State>,
    digest: Digest,
}

impl Store {
    /// Answers the leading checks of a group of names and keys. It stops at the first that needs
    /// more than a look at a ready filter in memory, which the caller does in the ordinary way.
    pub fn check_spread(&self, pairs: Keys, out: &mut Vec<Answer>) {
        let mut entries: [Option<Arc<Entry>>; GROUP_CHECKS] = Default::default();
        for (entry, name) in entries.iter_mut().zip(pairs.iter().step_by(2)) {
            *entry = self.registry.get(name);
            if entry.is_none() {
                break;
            }
        }
        let mut group: [Option<Pending>; GROUP_CHECKS] = Default::default();
        let mut words = pairs.iter();
        for (pending, entry) in group.iter_mut().zip(entries.iter().flatten()) {
            *pending =
                words.next().zip(words.next()).and_then(|(name, key)| self.begin(entry, name, key));
            if pending.is_none() {
                break;
            }
        }
        let filters =
            group.iter().flatten().map_while(|pending| Some((pending, pending.filter()?)));
        filters.clone().for_each(|(pending, filter)| filter.prefetch(pending.digest));
        let mut counted = [false; GROUP_CHECKS];
        let start = out.len();
        for ((pending, filter), answer) in filters.clone().zip(&mut counted) {
            let now_ms = pending.entry.filter_time_ms(&self.clock);
            let Ok(yes) = filter.contains(pending.digest, now_ms) else { break };
            *answer = yes;
            out.push(yes.into());
        }
        // Apart from the tests, since an atomic addition waits for every read before it.
        for ((pending, _), answer) in filters.zip(&counted[..out.len() - start]) {
            pending.entry.touch(self.coarse_now_ms());
            pending.entry.traffic.checks.count(std::slice::from_ref(answer));
        }
    }

    /// Never waits for a lock, so holding several in any order cannot deadlock.
    fn begin<'a>(&self, entry: &'a Entry, name: &[u8], key: &[u8]) -> Option<Pending<'a>> {
        let state = entry.state.try_read()?;
        let is_ordinary = state.presence == Presence::Listed
            && *state.listing.name == *name
            && state.claim.is_none()
            && !state.listing.loading
            && !state.has_expired(&self.clock)
            && matches!(state.body, Body::Loaded(_));
        is_ordinary.then(|| Pending {
            entry,
            state,
            digest: entry.definition.settings.hasher.digest(key),
        })
    }
}

impl Pending<'_> {
    fn filter(&self) -> Option<&Filter> {
        if let Body::Loaded(filter) = &self.state.body { Some(filter) } else { None }
    }
}
