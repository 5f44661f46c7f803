//! The statistics of a filter of any kind.

use serde::{Deserialize, Serialize};

use crate::Settings;

/// A filter's statistics, found without reading its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Keys held.
    pub size: u64,
    /// The sum of the layers' capacities.
    pub capacity: u64,
    /// The memory that the layers' bits take.
    pub bytes: u64,
    /// The number of layers. A table counts as one.
    pub layers: u32,
    /// The fraction of bits, counters or slots in use.
    pub fill: f64,
    /// The present false-positive rate.
    pub rate: f64,
    /// Keys removed, where the kind has removal.
    pub removed: u64,
    /// Buckets, where the kind has them.
    pub buckets: u64,
}

impl Summary {
    /// The capacity that the filter was created with, if it has grown to hold more keys than that.
    pub fn grown_from(&self, settings: &Settings) -> Option<u64> {
        (settings.growth != 0 && self.size.min(self.capacity) > settings.capacity)
            .then_some(settings.capacity)
    }
}
