//! What one counter holds under each scheme.
//!
//! A key adds one of four increments, chosen by its hash, to each of its counters. A counter is the
//! plain sum of what was added, so equal layers merge by [`Counter::sum`]. The `variable` and `bh`
//! schemes are from Rottenstreich, Kanizo and Keslassy, "The Variable-Increment Counting Bloom
//! Filter".

use crate::Scheme;

pub(super) const INCREMENTS: usize = 4;
const ALL_INCREMENTS: u8 = 0b1111;

/// The arithmetic of one scheme. The value with all bits set is saturated and never changes.
pub(super) struct Counter {
    /// 4, 7 or 12, so that a packed counter lies within two bytes.
    pub bits: u8,
    increments: [u16; INCREMENTS],
    /// Any sum that reaches this is saturated.
    limit: u16,
    /// For each value, a bit for each increment that may be part of it.
    possible_increments: &'static [u8],
}

static PLAIN: Counter =
    Counter::new([1; INCREMENTS], 15, &possible_increments::<16>([1; INCREMENTS], 15));
static VARIABLE: Counter =
    Counter::new(FOUR_TO_SEVEN, 127, &possible_increments::<128>(FOUR_TO_SEVEN, 127));
static BH: Counter = Counter::new(B3, 15 << 8, &possible_increments::<4096>(B3, 15 << 8));

const FOUR_TO_SEVEN: [u16; INCREMENTS] = [4, 5, 6, 7];
/// A count in the top four bits, and a sum of 1, 4, 8 and 13 in the low eight. The count saturates
/// at 15, before the sum can carry into it.
const B3: [u16; INCREMENTS] = [256 + 1, 256 + 4, 256 + 8, 256 + 13];

impl Counter {
    pub fn of(scheme: Scheme) -> &'static Self {
        match scheme {
            Scheme::Plain => &PLAIN,
            Scheme::Variable => &VARIABLE,
            Scheme::Bh => &BH,
        }
    }

    const fn new(
        increments: [u16; INCREMENTS],
        limit: u16,
        possible_increments: &'static [u8],
    ) -> Self {
        Self {
            bits: possible_increments.len().ilog2() as u8,
            increments,
            limit,
            possible_increments,
        }
    }

    /// Whether a key with this increment may be counted in `value`.
    #[inline(always)]
    pub fn passes(&self, value: u16, increment_index: usize) -> bool {
        self.possible_increments[usize::from(value)] >> increment_index & 1 != 0
    }

    /// How many of the increments pass.
    #[inline(always)]
    pub fn weight(&self, value: u16) -> u64 {
        self.possible_increments[usize::from(value)].count_ones().into()
    }

    /// Adds an increment. A value that no adds could have made, as in a forged file, saturates.
    #[inline(always)]
    pub fn with(&self, value: u16, increment_index: usize) -> u16 {
        let sum = self.sum(value, self.increments[increment_index]);
        if self.passes(sum, increment_index) { sum } else { self.saturated() }
    }

    /// Subtracts an increment. A value that cannot contain it is left alone, so that a removal
    /// never raises the rate.
    #[inline(always)]
    pub fn without(&self, value: u16, increment_index: usize) -> u16 {
        if value < self.limit && self.passes(value, increment_index) {
            value - self.increments[increment_index]
        } else {
            value
        }
    }

    /// The most times that an increment may be counted in `value`.
    pub fn copies(&self, mut value: u16, increment_index: usize) -> u64 {
        if value >= self.limit {
            return u64::MAX;
        }
        let mut copies = 0;
        while self.passes(value, increment_index) {
            value -= self.increments[increment_index];
            copies += 1;
        }
        copies
    }

    #[inline(always)]
    pub fn sum(&self, first: u16, second: u16) -> u16 {
        if first + second < self.limit { first + second } else { self.saturated() }
    }

    #[inline(always)]
    fn saturated(&self) -> u16 {
        (1 << self.bits) - 1
    }
}

/// An increment passes if the value less that increment is itself a sum of increments, or 0.
const fn possible_increments<const VALUES: usize>(
    increments: [u16; INCREMENTS],
    limit: usize,
) -> [u8; VALUES] {
    let mut table = [ALL_INCREMENTS; VALUES];
    let mut value = 0;
    while value < limit {
        table[value] = 0;
        let mut increment_index = 0;
        while increment_index < INCREMENTS {
            if let Some(rest) = value.checked_sub(increments[increment_index] as usize)
                && (rest == 0 || table[rest] != 0)
            {
                table[value] |= 1 << increment_index;
            }
            increment_index += 1;
        }
        value += 1;
    }
    table
}
