//! A cuckoo layer's size, and where a digest falls in it.
//!
//! A later layer, which only format 1 makes, splits each of the first layer's buckets into a power of two, and appends bits to
//! its fingerprints. Dropping those low bits from a class gives the class in any older layer.

use serde::{Deserialize, Serialize};

use crate::digest::scale;
use crate::{Digest, packed};

pub(super) const BUCKET_SLOTS: u64 = 4;
/// Fewer fingerprints would offer too few second buckets to reach [`MAX_LOAD`].
const MIN_FINGERPRINT_BITS: u8 = 8;
const MAX_FINGERPRINT_BITS: u8 = 56;
const MAX_BUCKET_BITS: u8 = 52;
/// Buckets of four can be filled to about 0.97, but searches grow long well before that.
const MAX_LOAD: f64 = 0.94;
/// Small tables fill unevenly: `n` keys get `SPREAD * sqrt(n) + SPARE_SLOTS` more slots.
const SPREAD: f64 = 3.0;
const SPARE_SLOTS: f64 = 16.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Geometry {
    /// Half the first layer's buckets.
    base_pairs: u64,
    /// The width of the first layer's fingerprints.
    base_bits: u8,
    /// This layer has `2^doublings` times the first one's buckets.
    doublings: u8,
    extra_bits: u8,
}

/// A key's fingerprint and its two candidate buckets, which is all that a layer knows of it. The
/// buckets differ, and the fingerprint is never 0.
#[derive(Clone, Copy, Default)]
pub(super) struct Class {
    pub fingerprint: u64,
    pub buckets: [u64; 2],
}

impl Geometry {
    /// The smallest geometry that takes `capacity` keys at a rate within `share`.
    pub fn first(capacity: u64, share: f64) -> Self {
        let keys = capacity as f64;
        let slots = keys / MAX_LOAD + SPREAD * keys.sqrt() + SPARE_SLOTS;
        let base_pairs = (slots as u64).div_ceil(2 * BUCKET_SLOTS);
        let mut first =
            Self { base_pairs, base_bits: MIN_FINGERPRINT_BITS, doublings: 0, extra_bits: 0 };
        while first.rate(capacity) > share {
            first.base_bits += 1;
        }
        first
    }

    /// The geometry after this one, unless no memory could hold it. It keeps within `share` if
    /// the widest fingerprints can.
    pub fn next(mut self, growth: u16, share: f64) -> Option<Self> {
        self.doublings += u32::from(growth.max(2)).next_power_of_two().ilog2() as u8;
        if !self.is_valid() {
            return None;
        }
        while self.rate(self.capacity()) > share && self.width() < MAX_FINGERPRINT_BITS {
            self.extra_bits += 1;
        }
        Some(self)
    }

    /// The number of keys that its slots can take: the inverse of the sizing in [`Self::first`].
    pub fn capacity(&self) -> u64 {
        let slots = (self.slots() as f64 - SPARE_SLOTS).max(0.0);
        let root = ((SPREAD * SPREAD + 4.0 * slots / MAX_LOAD).sqrt() - SPREAD) * MAX_LOAD / 2.0;
        ((root * root) as u64).max(1)
    }

    /// The chance that an absent key is in one of `classes` given classes.
    pub fn rate(&self, classes: u64) -> f64 {
        classes as f64 / ((self.buckets() / 2) as f64 * self.fingerprints() as f64)
    }

    /// How many classes there are: each fingerprint pairs off the buckets.
    pub fn classes(&self) -> u128 {
        u128::from(self.buckets() / 2) * u128::from(self.fingerprints())
    }

    /// A number below [`Self::classes`] that no other class has.
    #[inline(always)]
    pub fn number_of(&self, Class { fingerprint, buckets: [first, second] }: Class) -> u128 {
        // In the first layer, one of the two buckets is even.
        let bucket = if first >> self.doublings & 1 == 0 { first } else { second };
        let part = bucket & ((1 << self.doublings) - 1);
        let pair = (bucket - part) / 2 + part;
        let earlier = u128::from(fingerprint - (1 << self.extra_bits));
        earlier * u128::from(self.buckets() / 2) + u128::from(pair)
    }

    pub fn is_valid(&self) -> bool {
        (MIN_FINGERPRINT_BITS..=MAX_FINGERPRINT_BITS).contains(&self.base_bits)
            && self.extra_bits <= MAX_FINGERPRINT_BITS - self.base_bits
            && self.doublings < MAX_BUCKET_BITS
            && (1..1 << (MAX_BUCKET_BITS - 1 - self.doublings)).contains(&self.base_pairs)
    }

    /// Whether it is larger than `older`, and each of its classes lies within one of `older`'s.
    pub fn refines(&self, older: &Self) -> bool {
        (self.base_pairs, self.base_bits) == (older.base_pairs, older.base_bits)
            && self.doublings > older.doublings
            && self.extra_bits >= older.extra_bits
    }

    #[inline(always)]
    pub fn width(&self) -> u8 {
        self.base_bits + self.extra_bits
    }

    #[inline(always)]
    pub fn buckets(&self) -> u64 {
        (2 * self.base_pairs) << self.doublings
    }

    pub fn slots(&self) -> u64 {
        self.buckets() * BUCKET_SLOTS
    }

    pub fn line_count(&self) -> u64 {
        packed::line_count(self.slots() * u64::from(self.width()))
    }

    #[inline(always)]
    pub fn class_of(&self, digest: Digest) -> Class {
        let fingerprint = scale(digest.probe(1), self.fingerprints()) + (1 << self.extra_bits);
        self.class_in(scale(digest.probe(0), self.buckets()), fingerprint)
    }

    /// The class of a fingerprint that lies in `bucket`, which comes first in the result.
    ///
    /// The first layer's two buckets sum to an odd number that the fingerprint picks, modulo their
    /// even count. Unlike the usual XOR this needs no power of two, and never gives one bucket
    /// twice.
    #[inline(always)]
    pub fn class_in(&self, bucket: u64, fingerprint: u64) -> Class {
        let hash = mix(fingerprint >> self.extra_bits);
        let offset = scale(hash, self.base_pairs << self.doublings);
        let (sum, base) = (2 * (offset >> self.doublings) + 1, bucket >> self.doublings);
        let other_base = sum + if base > sum { 2 * self.base_pairs } else { 0 } - base;
        let other_part = (bucket ^ offset) & ((1 << self.doublings) - 1);
        Class { fingerprint, buckets: [bucket, other_base << self.doublings | other_part] }
    }

    #[inline(always)]
    fn fingerprints(&self) -> u64 {
        ((1 << self.base_bits) - 1) << self.extra_bits
    }
}

/// Spreads small numbers over the high bits. One multiplication alone would space them evenly,
/// and searches would then keep meeting the same buckets.
#[inline(always)]
pub(super) fn mix(value: u64) -> u64 {
    let product = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ (product >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: Geometry = Geometry { base_pairs: 5, base_bits: 10, doublings: 2, extra_bits: 3 };

    #[test]
    fn a_geometry_from_a_file_is_valid_up_to_each_limit_and_no_further() {
        let either_side = [
            [8, 7].map(|base_bits| Geometry { base_bits, ..BASE }),
            [56, 57].map(|base_bits| Geometry { base_bits, extra_bits: 0, ..BASE }),
            [46, 47].map(|extra_bits| Geometry { extra_bits, ..BASE }),
            [50, 51].map(|doublings| Geometry { doublings, base_pairs: 1, ..BASE }),
            [48, 52].map(|doublings| Geometry { doublings, ..BASE }),
            [1, 0].map(|base_pairs| Geometry { base_pairs, ..BASE }),
            [(1 << 49) - 1, 1 << 49].map(|base_pairs| Geometry { base_pairs, ..BASE }),
        ];
        for [within, beyond] in either_side {
            assert!(within.is_valid() && !beyond.is_valid(), "{within:?}, {beyond:?}");
        }
    }

    #[test]
    fn a_layer_refines_only_a_smaller_one_of_the_same_base_with_no_wider_fingerprints() {
        let larger = Geometry { doublings: 3, ..BASE };
        assert!(larger.refines(&BASE));
        for other in [
            BASE,
            Geometry { base_pairs: 6, ..larger },
            Geometry { base_bits: 11, ..larger },
            Geometry { extra_bits: 2, ..larger },
        ] {
            assert!(!other.refines(&BASE), "{other:?}");
        }
    }

    #[test]
    fn fingerprints_widen_until_the_share_is_met_or_they_are_widest() {
        let (first, next) = (Geometry::first(1000, 1e-4), BASE.next(2, 1e-6).unwrap());
        assert_eq!(Geometry::first(1000, first.rate(1000)).width(), first.width());
        assert_eq!(BASE.next(2, next.rate(next.capacity())).unwrap().width(), next.width());
        assert_eq!(BASE.next(2, 1e-30).unwrap().width(), MAX_FINGERPRINT_BITS);
    }
}
