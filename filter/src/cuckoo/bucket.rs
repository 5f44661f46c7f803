//! Reading buckets: four packed fingerprints of `width` bits, where 0 marks a free slot.

use std::ops::Range;

use super::geometry::{BUCKET_SLOTS, Class};
use crate::lines::{LINE_BITS, Line};
use crate::{cpu, packed};

/// Two fingerprints of this width come in one read.
const MAX_PAIRED_BITS: u8 = 28;

/// Whether either of the class's buckets holds its fingerprint. Takes no branch on the answer.
#[inline(always)]
pub(super) fn holds(lines: &[Line], width: u8, class: Class) -> bool {
    let Class { fingerprint, buckets: [first, second] } = class;
    if width > MAX_PAIRED_BITS {
        let found = |bucket| slots_with(lines, width, bucket, fingerprint);
        return found(first) | found(second) != 0;
    }
    // Subtracting 1 turns a field's top bit on only if the field, or one below it, is 0.
    let (ones, wanted) = (1 | 1 << width, fingerprint | fingerprint << width);
    let borrows = |first_bit| {
        let difference = packed::bits_from(lines, first_bit) ^ wanted;
        difference.wrapping_sub(ones) & !difference
    };
    let pair_bits = 2 * u64::from(width);
    let in_bucket =
        |bucket| borrows(bucket * 2 * pair_bits) | borrows((bucket * 2 + 1) * pair_bits);
    (in_bucket(first) | in_bucket(second)) & ones << (width - 1) != 0
}

/// A bit for each slot of `bucket` that holds `fingerprint`.
#[inline(always)]
pub(super) fn slots_with(lines: &[Line], width: u8, bucket: u64, fingerprint: u64) -> u8 {
    let pair = |slot: u64| {
        if width > MAX_PAIRED_BITS {
            return [packed::get(lines, width, slot), packed::get(lines, width, slot + 1)];
        }
        let (both, mask) = (packed::bits_from(lines, slot * u64::from(width)), (1 << width) - 1);
        [both & mask, both >> width & mask]
    };
    let ([a, b], [c, d]) = (pair(bucket * BUCKET_SLOTS), pair(bucket * BUCKET_SLOTS + 2));
    let has = |held| u8::from(held == fingerprint);
    has(a) | has(b) << 1 | has(c) << 2 | has(d) << 3
}

/// A bucket, or the word read from its last slot, may reach into the next line.
#[inline(always)]
pub(super) fn prefetch(lines: &[Line], width: u8, bucket: u64) {
    let first_bit = bucket * BUCKET_SLOTS * u64::from(width);
    let last_bit = first_bit + (BUCKET_SLOTS - 1) * u64::from(width) + 63;
    cpu::prefetch(lines, (first_bit / LINE_BITS) as usize);
    cpu::prefetch(lines, (last_bit / LINE_BITS) as usize);
}

#[inline(always)]
pub(super) fn slots_of(bucket: u64) -> Range<u64> {
    bucket * BUCKET_SLOTS..(bucket + 1) * BUCKET_SLOTS
}
