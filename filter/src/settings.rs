//! A filter's settings. Files store them by position, so reorder nothing.

use maybed_types::{Family, SettingsError, check_capacity_and_prob};
use serde::{Deserialize, Serialize};

use crate::{Hasher, Kind};

/// A filter's settings, fixed for its life.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The kind, with the settings that only it has.
    pub kind: Kind,
    /// The keys that it takes before it grows or is full.
    pub capacity: u64,
    /// The ceiling on its false-positive rate.
    pub prob: f64,
    /// Each step of capacity over the last, or 0 for a fixed filter. 1 acts as 2, so that the
    /// number of steps stays logarithmic.
    pub growth: u16,
    /// How keys become digests.
    pub hasher: Hasher,
}

impl Settings {
    /// Which Redis commands serve the filter.
    pub fn family(&self) -> Family {
        self.kind.family()
    }

    /// The part of [`Self::checked`] that also applies to stored settings. A merge or a shrink may
    /// leave a `prob` that does not follow from the shape.
    pub fn check_ranges(&self) -> Result<(), SettingsError> {
        check_capacity_and_prob(self.capacity, self.prob)?;
        self.kind.check_ranges(self.growth)?;
        let kind = self.kind.name();
        if kind.needs_secret_hash() && !self.hasher.is_secret() {
            return Err(SettingsError::new("seed", format!("secret for a {kind} filter")));
        }
        Ok(())
    }
}
