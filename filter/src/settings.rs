//! What a caller chooses when creating a filter, and the valid range of each choice.
//!
//! These types are stored in files by position: add variants at the end and reorder nothing.

use serde::{Deserialize, Serialize};

use crate::{Hasher, bloom};

/// The largest capacity. Bit counts for it still fit in 64 bits.
pub const MAX_CAPACITY: u64 = 1_000_000_000_000_000;
/// The lowest `prob`.
pub const MIN_PROB: f64 = 1e-12;
/// The most hashes of an explicit [`Shape`].
pub const MAX_HASHES: u32 = 64;
const MAX_SHAPE_BITS: u64 = 1 << 56;
const MAX_SPAN_MS: u64 = 100 * 366 * 24 * 3_600_000;

/// A filter's settings, fixed for its life.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The structure.
    pub kind: Kind,
    /// The keys that it takes before it grows or is full.
    pub capacity: u64,
    /// The ceiling on its false-positive rate.
    pub prob: f64,
    /// Each layer's capacity over the last one's, or 0 for a fixed filter. 1 acts as 2, so that
    /// the number of layers stays logarithmic.
    pub growth: u16,
    /// How keys become digests.
    pub hasher: Hasher,
}

/// The structures on offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// A Bloom filter.
    Bloom {
        /// Where a key's bits lie.
        layout: Layout,
        /// An explicit size, from which `prob` follows.
        shape: Option<Shape>,
    },
    /// The compact filter with removal. Its fields are Redis's options, which are only reported.
    Cuckoo {
        /// `BUCKETSIZE`.
        bucket_size: u8,
        /// `MAXITERATIONS`.
        max_iterations: u16,
    },
    /// A counting Bloom filter.
    Counting {
        /// What its counters hold.
        scheme: Scheme,
    },
    /// A Bloom filter whose keys age out. Capacity counts keys per window.
    Window {
        /// A key is kept this long after its latest add, and forgotten by 1.25 times as long.
        span_ms: u64,
    },
    /// A table of digests that may forget a key but has no false positives.
    Recent,
}

/// Where a Bloom filter puts a key's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// In a few cache lines.
    Lines,
    /// Anywhere.
    Standard,
    /// One in each of as many equal slices as there are hashes.
    Partitioned,
}

/// The explicit size of a fixed Bloom filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Bits in all. [`Layout::Lines`] rounds them up to whole lines.
    pub bits: u64,
    /// Bits that each key sets.
    pub hashes: u32,
}

/// The counters of a counting Bloom filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    /// Sums of increments that the hash chooses.
    Variable,
    /// Counts.
    Plain,
    /// Counts beside sums of increments from a B_h sequence.
    Bh,
}

/// A setting outside its range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{option} must be {valid}")]
pub struct SettingsError {
    /// The option, as `create` names it.
    pub option: &'static str,
    /// What it may be.
    pub valid: String,
}

impl Settings {
    /// Checks every range, and derives `prob` from an explicit shape.
    pub fn checked(mut self) -> Result<Settings, SettingsError> {
        if let Kind::Bloom { layout, shape: Some(shape) } = self.kind {
            Self { prob: MIN_PROB, ..self }.check_ranges()?;
            self.prob = bloom::prob_of_shape(layout, shape, self.capacity).ok_or_else(|| {
                invalid("bits", format!("more than {} for this capacity and hashes", shape.bits))
            })?;
        }
        self.check_ranges()?;
        Ok(self)
    }

    /// The part of [`Self::checked`] that also applies to stored settings. A merge or a shrink may
    /// leave a `prob` that does not follow from the shape.
    pub fn check_ranges(&self) -> Result<(), SettingsError> {
        in_range("capacity", self.capacity, 1, MAX_CAPACITY)?;
        if !(MIN_PROB..1.0).contains(&self.prob) {
            return Err(invalid("prob", format!("from {MIN_PROB:e} to below 1")));
        }
        match self.kind {
            Kind::Bloom { shape: None, .. } => Ok(()),
            Kind::Bloom { shape: Some(_), .. } if self.growth != 0 => {
                Err(invalid("grow", "0 when bits and hashes are given"))
            }
            Kind::Bloom { shape: Some(shape), .. } => {
                in_range("hashes", shape.hashes.into(), 1, MAX_HASHES.into())?;
                in_range("bits", shape.bits, shape.hashes.into(), MAX_SHAPE_BITS)
            }
            Kind::Window { span_ms: 1..=MAX_SPAN_MS } => Ok(()),
            Kind::Window { .. } => Err(invalid("window", "from 1 ms to 100 years")),
            // Whoever knows the hash can make two keys with one digest, and so a wrong Yes.
            Kind::Recent if !self.hasher.is_secret() => {
                Err(invalid("seed", "secret for a recent filter"))
            }
            Kind::Cuckoo { .. } | Kind::Counting { .. } | Kind::Recent => Ok(()),
        }
    }
}

fn in_range(option: &'static str, value: u64, min: u64, max: u64) -> Result<(), SettingsError> {
    if (min..=max).contains(&value) {
        Ok(())
    } else {
        Err(invalid(option, format!("from {min} to {max}")))
    }
}

fn invalid(option: &'static str, valid: impl Into<String>) -> SettingsError {
    SettingsError { option, valid: valid.into() }
}
