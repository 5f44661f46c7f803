//! The part of a deniable copy that stands for a filter's tables.
//!
//! A long fingerprint that matches is nearly proof, so the entries are cut until they alone come
//! close to the rate, and pseudorandom entries of the same length make up the rest. Intersecting
//! exports must strip nothing. So entries of one length are always cut as they were the first time,
//! and each export has all the earlier pseudorandom entries.

use std::collections::BTreeMap;

use siphasher::sip128::SipHasher24;

use crate::table::{Interval, Table, disjoint};
use crate::{Budget, NoMemory};

/// An interval has at most this many bits.
const MAX_BITS: u32 = 127;

/// One closed table that covers all of `tables`, with a rate of at least `rate`. `levels` keeps the
/// cuts and the amounts of noise between exports.
pub(super) fn noisy_table(
    tables: Vec<Table>,
    rate: f64,
    hasher: SipHasher24,
    levels: &mut BTreeMap<u64, u32>,
    budget: &Budget,
) -> Result<Table, NoMemory> {
    let level_key = |purpose: u8, bits: u32| hasher.hash(&[purpose, bits as u8]).h1;
    let draw = |bits: u32, index: u32| {
        Interval(hasher.hash(bytemuck::bytes_of(&[bits, index])).as_u128() | 1).cut(bits)
    };
    let entries: u64 = tables.iter().map(Table::entries).sum();
    // The noise is at most about as many entries again.
    let _reservation = budget.reserve(2 * entries * size_of::<Interval>() as u64)?;
    let mut intervals: Vec<_> =
        tables.into_iter().flat_map(|table| table.original_intervals()).collect();
    let keys = intervals.len().max(1) as f64;
    let new_bits = (libm::log2(keys / -libm::log1p(-rate)).ceil() as u32).clamp(1, MAX_BITS);

    let mut cuts = [None; MAX_BITS as usize + 1];
    for interval in &mut intervals {
        let bits = interval.bits();
        let cut = || *levels.entry(level_key(b'c', bits)).or_insert(new_bits.min(bits));
        *interval = interval.cut(*cuts[bits as usize].get_or_insert_with(cut));
    }
    for bits in 0..=MAX_BITS {
        let count = levels.get(&level_key(b'n', bits)).copied().unwrap_or(0);
        intervals.extend((0..count).map(|index| draw(bits, index)));
    }

    // Noise must have a length that real entries have, or it would stand out.
    let bits = cuts.into_iter().flatten().max().unwrap_or(new_bits).min(new_bits);
    let count = levels.entry(level_key(b'n', bits)).or_default();
    loop {
        intervals.sort_by_key(|interval| interval.order());
        intervals = disjoint(intervals.into_iter()).collect();
        let lacking = rate - intervals.iter().map(|interval| interval.rate()).sum::<f64>();
        let more = count.saturating_add((lacking / draw(bits, 0).rate()).ceil() as u32);
        if more == *count {
            return Table::covering(|| intervals.iter().copied(), |count| count, budget);
        }
        intervals.extend((*count..more).map(|index| draw(bits, index)));
        *count = more;
    }
}
