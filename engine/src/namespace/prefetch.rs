//! Fetching the memory of filters that are about to be asked for.
//!
//! Among many filters, a command spends most of its time on the cache misses between a name and
//! its filter. Those of several names can overlap.

use maybed_filter::Filter;

use super::Namespace;

/// The bookkeeping of fewer filters stays in the cache.
const MIN_PREFETCHED_FILTERS: usize = 2048;

impl Namespace {
    /// Whether [`Self::prefetch`] saves more than it costs.
    pub fn is_worth_prefetching(&self) -> bool {
        self.filter_count() >= MIN_PREFETCHED_FILTERS
    }

    /// Takes up to [`NAMES_AT_ONCE`](super::NAMES_AT_ONCE) names. It changes nothing, and skips a
    /// filter that is busy.
    pub fn prefetch(&self, names: &[&[u8]]) {
        let entries = self.registry.get_each(names.iter().copied().map(Some));
        let states = entries.each_ref().map(|entry| entry.as_ref()?.state.try_read());
        let locals = states.iter().flatten().map(|state| &state.local);
        locals.clone().for_each(|local| local.prefetch(true));
        locals.filter_map(|local| local.filter()).for_each(Filter::prefetch_shape);
    }
}
