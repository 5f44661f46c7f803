//! Telling which filters there are and what they are like, without paging any in.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use maybed_filter::Summary;
use maybed_protocol::{Counters, State, SyncMode};

use super::entry::Body;
use super::{Claim, Entry, Stop, Store, Target};
use crate::storage::record::{Definition, Listing, Name, Saved};

/// A filter as of one moment.
pub struct Description {
    pub definition: Definition,
    pub listing: Listing,
    pub summary: Summary,
    pub state: State,
    pub loaded: bool,
    pub sync: Option<SyncMode>,
    pub counters: Counters,
    pub loading_checks: u64,
    pub saved: Option<Saved>,
    pub snapshot_failed: bool,
}

impl Store {
    /// Has the file of a filter that was never opened verified first, so that its state is true.
    pub fn describe(&self, name: &[u8], claim: Option<&Claim>) -> Result<Description, Stop> {
        self.read(&mut Target::new(name, None), claim, |entry, state| match &state.body {
            Body::Unloaded(unloaded) if !unloaded.verified => Err(entry.unverified(state)),
            _ => Ok(self.description(entry, state)),
        })
    }

    /// Describes a filter as far as is known, without waiting for anything.
    pub fn glance(&self, entry: &Entry) -> Description {
        self.description(entry, &entry.state.read())
    }

    pub fn find(&self, name: &[u8], claim: Option<&Claim>) -> Result<(Arc<Entry>, Listing), Stop> {
        self.read(&mut Target::new(name, None), claim, |entry, state| {
            Ok((entry.clone(), state.listing.clone()))
        })
    }

    /// About `count` filters from `cursor` on, and the cursor of the next page if there is one.
    /// Its time grows with `count`.
    pub fn page(
        &self,
        cursor: u64,
        count: usize,
        claim: Option<&Claim>,
    ) -> (Vec<(Name, Arc<Entry>)>, Option<u64>) {
        let (mut page, next) = self.registry.page(cursor, count);
        if let Some(claim) = claim {
            let on_page = cursor..next.unwrap_or(u64::MAX);
            page.retain(|(name, _)| !claim.names.contains_key(name));
            let own = claim.names.iter().filter_map(|(name, e)| Some((name.clone(), e.clone()?)));
            page.extend(own.filter(|(name, _)| on_page.contains(&self.registry.cursor_of(name))));
        }
        page.retain(|(_, entry)| !entry.state.read().is_hidden(&self.clock));
        (page, next)
    }

    /// Every name in use, those of cleared and expired filters too.
    pub fn all_names(&self) -> Vec<Name> {
        self.registry.page(0, usize::MAX).0.into_iter().map(|(name, _)| name).collect()
    }

    fn description(&self, entry: &Entry, state: &super::entry::State) -> Description {
        Description {
            definition: entry.definition,
            listing: state.listing.clone(),
            summary: state.summary(entry.filter_time_ms(&self.clock)),
            state: match state.body {
                Body::Damaged(_) => State::Damaged,
                _ if state.listing.loading => State::Loading,
                _ => State::Ready,
            },
            loaded: matches!(state.body, Body::Loaded(_)),
            sync: self.sync_mode(entry.definition.durability),
            counters: entry.traffic.counters(),
            loading_checks: entry.traffic.loading_checks.load(Relaxed),
            saved: state.saved,
            snapshot_failed: state.snapshot_failed,
        }
    }
}

impl Claim {
    /// The names that it has claimed.
    pub fn names(&self) -> Vec<Name> {
        self.names.keys().cloned().collect()
    }
}
