//! What one counter holds under each scheme.
//!
//! A key adds one of four increments, its *choice*, to each of its counters. A counter is the
//! plain sum of what was added, so equal layers merge by [`Counter::sum`]. The `variable` and `bh`
//! schemes are from Rottenstreich, Kanizo and Keslassy, "The Variable-Increment Counting Bloom Filter".

use crate::Scheme;

pub(super) const CHOICES: usize = 4;
const ALL_CHOICES: u8 = 0b1111;

/// The arithmetic of one scheme. The value with all bits set is saturated and never changes.
pub(super) struct Counter {
    pub bits: u8,
    increments: [u16; CHOICES],
    /// Any sum that reaches this is saturated.
    limit: u16,
    /// For each value, a bit for each choice that may be among its increments.
    choices: &'static [u8],
}

static PLAIN: Counter = Counter::new([1; CHOICES], 15, &choices::<16>([1; CHOICES], 15));
static VARIABLE: Counter = Counter::new(FOUR_TO_SEVEN, 127, &choices::<128>(FOUR_TO_SEVEN, 127));
static BH: Counter = Counter::new(B3, 15 << 8, &choices::<4096>(B3, 15 << 8));

const FOUR_TO_SEVEN: [u16; CHOICES] = [4, 5, 6, 7];
/// A count in the top four bits, and a sum of 1, 4, 8 and 13 in the low eight. The count saturates
/// at 15, before the sum can carry into it.
const B3: [u16; CHOICES] = [256 + 1, 256 + 4, 256 + 8, 256 + 13];

impl Counter {
    pub fn of(scheme: Scheme) -> &'static Self {
        match scheme {
            Scheme::Plain => &PLAIN,
            Scheme::Variable => &VARIABLE,
            Scheme::Bh => &BH,
        }
    }

    const fn new(increments: [u16; CHOICES], limit: u16, choices: &'static [u8]) -> Self {
        Self { bits: choices.len().ilog2() as u8, increments, limit, choices }
    }

    /// Whether a key with this choice may be counted in `value`.
    #[inline(always)]
    pub fn passes(&self, value: u16, choice: usize) -> bool {
        self.choices[usize::from(value)] >> choice & 1 != 0
    }

    /// How many of the choices pass.
    #[inline(always)]
    pub fn weight(&self, value: u16) -> u64 {
        self.choices[usize::from(value)].count_ones().into()
    }

    /// A value that no adds could have made, which only a file can bring, saturates.
    #[inline(always)]
    pub fn with(&self, value: u16, choice: usize) -> u16 {
        let sum = self.sum(value, self.increments[choice]);
        if self.passes(sum, choice) { sum } else { self.saturated() }
    }

    /// Leaves alone a value that cannot hold the choice, so that a removal never raises the rate.
    #[inline(always)]
    pub fn without(&self, value: u16, choice: usize) -> u16 {
        if value < self.limit && self.passes(value, choice) {
            value - self.increments[choice]
        } else {
            value
        }
    }

    /// The most times that a choice may be counted in `value`.
    pub fn copies(&self, mut value: u16, choice: usize) -> u64 {
        if value >= self.limit {
            return u64::MAX;
        }
        let mut copies = 0;
        while self.passes(value, choice) {
            value -= self.increments[choice];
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

/// A choice passes if the value less its increment is itself a sum of increments, or 0.
const fn choices<const VALUES: usize>(increments: [u16; CHOICES], limit: usize) -> [u8; VALUES] {
    let mut table = [ALL_CHOICES; VALUES];
    let mut value = 0;
    while value < limit {
        table[value] = 0;
        let mut choice = 0;
        while choice < CHOICES {
            if let Some(rest) = value.checked_sub(increments[choice] as usize)
                && (rest == 0 || table[rest] != 0)
            {
                table[value] |= 1 << choice;
            }
            choice += 1;
        }
        value += 1;
    }
    table
}
