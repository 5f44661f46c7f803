//! Where a key lies in the table that follows the layers.
//!
//! Each class of the newest layer has a range of positions to itself, and further bits of a key's
//! digest pick a position in that range. All ranges end on multiples of a unit, and no entry of the
//! table is wider than that unit. So an entry lies within one class, which makes removal safe.

use super::geometry::{Class, Geometry};
use crate::Digest;

/// A range has from 64 to 127 units, so the ranges fill over 63/64 of all positions.
const UNITS_BITS: u32 = 7;

#[derive(Clone, Copy)]
pub(super) struct Positions {
    geometry: Geometry,
    /// The units of each range.
    units: u64,
    /// A unit has 2 to the power of this many positions.
    unit_bits: u32,
}

impl Positions {
    pub fn after(geometry: Geometry) -> Self {
        let widest = u128::MAX / geometry.classes();
        let unit_bits = widest.ilog2() + 1 - UNITS_BITS;
        Self { geometry, units: (widest >> unit_bits) as u64, unit_bits }
    }

    /// The fewest leading bits of a position that an entry may keep.
    pub fn min_entry_bits(&self) -> u32 {
        u128::BITS - self.unit_bits
    }

    /// The part of all positions that keys can have. The table's rate is its own over this.
    pub fn used_part(&self) -> f64 {
        let used = (self.geometry.classes() * u128::from(self.units)) << self.unit_bits;
        used as f64 / u128::MAX as f64
    }

    /// The position, which the table takes in place of the digest. `class` is the digest's own.
    #[inline(always)]
    pub fn of(&self, digest: Digest, class: Class) -> Digest {
        let fraction = u128::from(digest.high) << 64 >> self.min_entry_bits();
        let in_ranges = self.geometry.number_of(class) << self.unit_bits | fraction;
        Digest::from_u128(in_ranges * u128::from(self.units))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Every class is met many times, also at both ends of its range.
    #[test]
    fn keys_of_different_classes_never_share_a_unit_and_a_class_keeps_to_one_range() {
        let (first, mut rng) = (Geometry::first(1, 0.5), fastrand::Rng::with_seed(1));
        for geometry in [first, Geometry::first(30, 0.5), first.next(2, 0.01).unwrap()] {
            let positions = Positions::after(geometry);
            let mut class_by_range = HashMap::new();
            for _ in 0..200_000 {
                let high = rng.choice([0, u64::MAX, rng.clone().u64(..)]).unwrap();
                let digest = Digest { high, low: rng.u64(..) };
                let class @ Class { fingerprint, buckets: [a, b] } = geometry.class_of(digest);
                let position = u128::from_le_bytes(positions.of(digest, class).to_le_bytes());
                let range = (position >> positions.unit_bits) / u128::from(positions.units);
                let class = (fingerprint, a.min(b), a.max(b));
                assert_eq!(*class_by_range.entry(range).or_insert(class), class);
            }
            assert_eq!(class_by_range.len() as u128, geometry.classes());
            assert!((63.0 / 64.0..=1.0).contains(&positions.used_part()));
        }
    }
}
