//! One filter's part in the answer to `which-many`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{State, escape_name};

/// The most keys in one `which-many`.
pub const MAX_WHICH_KEYS: usize = 1 << 16;

/// The most filters times keys in one `which-many`, which makes 2 MiB of bitmaps.
pub const MAX_WHICH_ANSWERS: usize = 1 << 24;

/// A filter and its answer for each key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WhichRow {
    /// The filter's name.
    pub name: Vec<u8>,
    /// A loading or damaged filter has Yes for every key, since it may lack any.
    pub state: State,
    /// Its present false-positive rate, and 1 unless it is ready.
    pub rate: f64,
    /// How many keys it holds.
    pub size: u64,
    /// Key `i` is bit `i % 8` of byte `i / 8`.
    pub bitmap: Vec<u8>,
}

impl WhichRow {
    /// A row with no answers yet.
    pub fn new(name: Vec<u8>) -> Self {
        Self { name, state: State::Ready, rate: 0.0, size: 0, bitmap: Vec::new() }
    }

    /// Whether the filter may hold the key at this position.
    #[inline]
    pub fn is_yes(&self, key: usize) -> bool {
        self.bitmap.get(key / 8).is_some_and(|byte| byte >> (key % 8) & 1 == 1)
    }

    /// Appends the answers for the keys from position `first` on. Keys that are skipped get No.
    pub fn extend(&mut self, first: usize, answers: &[bool]) {
        self.bitmap.resize((first + answers.len()).div_ceil(8), 0);
        let (head, rest) = answers.split_at(answers.len().min(first.wrapping_neg() % 8));
        let pack =
            |bits: &[bool]| bits.iter().rev().fold(0, |byte, &yes| byte << 1 | u8::from(yes));
        if !head.is_empty() {
            self.bitmap[first / 8] |= pack(head) << (first % 8);
        }
        for (byte, octet) in self.bitmap.iter_mut().skip(first.div_ceil(8)).zip(rest.chunks(8)) {
            *byte = pack(octet);
        }
    }

    /// Notes how the filter was for some of the keys. The row keeps the least trustworthy.
    pub fn note(&mut self, state: State, rate: f64, size: u64) {
        if self.state != State::Damaged && state != State::Ready {
            self.state = state;
        }
        self.rate = self.rate.max(rate);
        self.size = self.size.max(size);
    }
}

/// Its line in the text protocol.
impl fmt::Display for WhichRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, state, rate, size, bitmap } = self;
        write!(f, "{} {state} {rate:?} {size} ", escape_name(name))?;
        bitmap.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_keep_their_positions_wherever_they_are_cut() {
        let answers: Vec<bool> = (0..40).map(|key| key * key % 7 < 2).collect();
        for (first, second) in (0..=40).flat_map(|end| (0..=end).map(move |start| (start, end))) {
            let mut row = WhichRow::new(Vec::new());
            for part in [0..first, first..second, second..40] {
                row.extend(part.start, &answers[part]);
            }
            assert_eq!((0..40).map(|key| row.is_yes(key)).collect::<Vec<_>>(), answers);
        }
    }
}
