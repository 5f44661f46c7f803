//! The part of the digests that one entry covers.

use crate::Digest;

/// All digests that start with some bits, written as those bits, then a 1, then zeros. Two intervals
/// are either disjoint, or one holds the other. Disjoint ones sort as their digests do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Interval(pub u128);

/// The weight of the interval that holds every digest. A rate is a weight over this.
pub(super) const FULL_WEIGHT: u128 = 1 << 127;

impl Interval {
    /// The narrowest interval that holds `digest`.
    #[inline(always)]
    pub fn of(digest: Digest) -> Self {
        Self(u128::from(digest.high) << 64 | u128::from(digest.low) | 1)
    }

    /// The number of leading bits that its digests share.
    pub fn bits(self) -> u32 {
        127_u32.saturating_sub(self.0.trailing_zeros())
    }

    /// The interval of its first `bits` bits, or itself if it has no more.
    pub fn cut(self, bits: u32) -> Self {
        let mark = FULL_WEIGHT >> bits.min(self.bits());
        Self((self.0 | mark) & !(mark - 1))
    }

    pub fn weight(self) -> u128 {
        self.0 & self.0.wrapping_neg()
    }

    /// Its least digest.
    pub fn first(self) -> u128 {
        self.0 & self.0.wrapping_sub(1)
    }

    /// Its greatest digest.
    pub fn last(self) -> u128 {
        self.0 | self.0.wrapping_sub(1)
    }

    /// Sorts intervals that may overlap, so that each comes before those within it.
    pub fn order(self) -> (u128, u128) {
        (self.first(), !self.last())
    }

    pub fn rate(self) -> f64 {
        rate_of(self.weight())
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first() <= other.last() && other.first() <= self.last()
    }

    /// Itself, or if it has fewer than `bits` bits, the intervals of that many that make it up.
    pub fn pieces(self, bits: u32) -> impl Iterator<Item = Self> {
        let weight = self.weight().min(FULL_WEIGHT >> bits);
        let count = 1_u64 << bits.saturating_sub(self.bits());
        (0..count).map(move |index| Self(self.first() + (2 * u128::from(index) + 1) * weight))
    }
}

/// The greatest weight whose rate is within `rate`.
pub(super) fn weight_of(rate: f64) -> u128 {
    (rate * FULL_WEIGHT as f64) as u128
}

pub(super) fn rate_of(weight: u128) -> f64 {
    weight as f64 / FULL_WEIGHT as f64
}
