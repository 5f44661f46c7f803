//! Beginning a rebuild, and promoting it once it has been given the live filter's keys.

use std::sync::Arc;

use maybed_filter::Summary;

use super::state::Body;
use super::{Blocked, Claim, Entry, NewFilter};
use crate::error::Error;
use crate::record::{Attributes, Coverage, Definition, Name, Rebuild, RebuildProgress, Status};

/// How far the times of adds may lag, since they are taken from the coarse clock.
const COARSE_LAG_MS: u64 = 200;

impl Claim {
    /// Makes `next`, loading, and gives it every later add to `live`. `plan` is given the live
    /// filter's definition and size.
    pub fn rebuild<E: From<Blocked>>(
        &mut self,
        live: &[u8],
        next: &[u8],
        plan: impl FnOnce(&Definition, u64) -> Result<NewFilter, E>,
    ) -> Result<(), E> {
        let live_entry = self.rebuildable(live, next).map_err(Blocked::from)?;
        let now_ms = self.namespace.now_ms();
        let live_size = live_entry.state.read().local.summary(now_ms).size;
        let new = plan(&live_entry.definition, live_size)?;
        let prepared = self.prepare_empty(next, new.definition)?;

        // An add may have come just before this process started.
        let last_add_ms = live_entry.usage.added_at.ms().max(self.namespace.opened_at_ms);
        let prior_add_ms = (live_size > 0).then(|| now_ms.min(last_add_ms + COARSE_LAG_MS));
        let coverage = Coverage::default();
        let progress = RebuildProgress { began_ms: now_ms, live_size, prior_add_ms, coverage };
        let rebuild = Some(Rebuild::Of(live.into(), Some(Box::new(progress))));
        if let Some(paged_out) = live_entry.state.write().local.paged_out_mut() {
            paged_out.unavailable_to_rebuild = false;
        }
        self.remove(next);
        self.install(
            prepared,
            Attributes { status: Status::Loading, rebuild, ..new.attributes(next) },
        );
        self.set_attributes(&live_entry, |live| live.rebuild = Some(Rebuild::Into(next.into())));
        Ok(())
    }

    /// Replaces the filter that `next` was rebuilt from. Without `force`, `next` must have been
    /// given at least half of that filter's keys.
    pub fn promote(&mut self, next: &[u8], force: bool) -> Result<(), Blocked> {
        let entry = self.visible(next)?;
        let state = entry.state.read();
        let Some(Rebuild::Of(live, progress)) = state.logged.attributes.rebuild.clone() else {
            return Err(Error::NotARebuild(next.into()).into());
        };
        // The live filter is about to go, so its successor must be sound.
        Blocked::unless_verified(&entry, &state)?;
        state.require_undamaged()?;
        let next_size = state.local.summary(self.namespace.now_ms()).size;
        drop(state);
        let live_entry = self.visible(&live)?;
        if !force {
            self.require_coverage(&live_entry, progress.as_deref(), next_size)?;
        }
        let old = live_entry.state.read().logged.attributes.clone();
        self.replace_with(&entry, [next, &live], |attributes| {
            // Where a change feed vouches for the keys, a promotion vouches for no more than that.
            let awaits_feed = attributes.tag != old.ready_time.as_ref().and(old.tag);
            attributes.status = if awaits_feed { Status::Loading } else { Status::Ready };
            attributes.ready_time = old.ready_time;
            attributes.feed_position = attributes.tag.map_or(0, |_| old.feed_position);
            attributes.expires_at_ms = attributes.expires_at_ms.or(old.expires_at_ms);
        })
    }

    /// The other filter of the rebuild that a claimed name is part of.
    pub fn partner_of(&self, name: &[u8]) -> Option<Name> {
        Some(self.get(name)?.state.read().logged.attributes.rebuild.as_ref()?.partner().clone())
    }

    fn rebuildable(&mut self, live: &[u8], next: &[u8]) -> Result<Arc<Entry>, Error> {
        let entry = self.visible(live)?;
        self.require_replaceable(next, false)?;
        self.require_no_rebuild(live)?;
        let status = entry.state.read().logged.attributes.status;
        if status == Status::Restoring { Err(Error::Restoring(live.into())) } else { Ok(entry) }
    }

    fn require_coverage(
        &self,
        live: &Arc<Entry>,
        progress: Option<&RebuildProgress>,
        next_size: u64,
    ) -> Result<(), Blocked> {
        let now_ms = self.namespace.now_ms();
        let state = live.state.read();
        Blocked::unless_verified(live, &state)?;
        let summary = state.local.summary(now_ms);
        // Keys that came later were passed on, and those that went since are not missed.
        let held = progress.map_or(summary.size, |progress| progress.live_size.min(summary.size));
        let (given, is_enough) = if matches!(state.local.body, Body::Damaged(_)) {
            // A damaged filter cannot tell its keys from others, and may have lost its size too.
            let loaded = progress.map_or(next_size, |p| p.coverage.loaded.min(next_size));
            (loaded, loaded > 0)
        } else {
            // A filter that is only in memory has lost its keys in any restart, so its size caps this.
            let given =
                progress.map_or(next_size, |p| true_matches(p.coverage, &summary)).min(next_size);
            let has_aged_out = progress.zip(live.window_ms()).is_some_and(|(progress, span_ms)| {
                now_ms.saturating_sub(progress.began_ms) >= span_ms
            });
            (given, given.saturating_mul(2) >= held || has_aged_out)
        };
        let live = (&state.logged.attributes.name).into();
        if is_enough { Ok(()) } else { Err(Error::RebuildLacksKeys { live, given, held }.into()) }
    }
}

/// The matches, less those that the live filter's false positives explain. Otherwise enough
/// unrelated keys would pass for the right ones.
fn true_matches(coverage: Coverage, live: &Summary) -> u64 {
    let asked = coverage.loaded.saturating_add(coverage.forwarded);
    let unmatched = asked.saturating_sub(coverage.matched) as f64;
    // The keys that it does not hold are matched at its rate, and unmatched otherwise.
    let false_matches =
        if unmatched > 0.0 { unmatched * live.rate / (1.0 - live.rate) } else { 0.0 };
    coverage.matched.saturating_sub(false_matches.round() as u64)
}
