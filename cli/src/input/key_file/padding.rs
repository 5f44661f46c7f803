//! Tells keys that were padded for display from the odd key that has a space of its own.

use super::lookalike::Lookalike;

/// This many keys in a row with a space on the same side are padded.
const PADDED_RUN: u64 = 3;
/// This many keys in a row of one length, some ending in a space, fill a fixed-width column.
const FIXED_WIDTH_RUN: u64 = 8;

/// Counts runs of consecutive keys, up to the latest one.
#[derive(Default)]
pub(super) struct Padding {
    keys: u64,
    leading_run: u64,
    trailing_run: u64,
    length: usize,
    same_length_run: u64,
    /// Whether a key in the run of one length ends in a space.
    is_run_padded: bool,
}

impl Padding {
    /// Takes the next key, which is not blank.
    #[inline]
    pub(super) fn observe(&mut self, key: &[u8]) -> Option<Lookalike> {
        // Multiplied, since a branch on the length would often be mispredicted.
        let extend = |run: u64, goes_on: bool| (run + 1) * u64::from(goes_on);
        let (is_same_length, has_trailing) = (key.len() == self.length, key.ends_with(b" "));
        self.keys += 1;
        self.leading_run = extend(self.leading_run, key.starts_with(b" "));
        self.trailing_run = extend(self.trailing_run, has_trailing);
        self.same_length_run = self.same_length_run * u64::from(is_same_length) + 1;
        self.is_run_padded = self.is_run_padded & is_same_length | has_trailing;
        self.length = key.len();
        self.verdict(PADDED_RUN, FIXED_WIDTH_RUN)
    }

    /// At the end of the file, a shorter run counts too if it is the whole file.
    pub(super) fn finish(&self) -> Option<Lookalike> {
        let whole_file = self.keys.max(1);
        self.verdict(whole_file, whole_file)
    }

    #[inline]
    fn verdict(&self, padded_run: u64, fixed_width_run: u64) -> Option<Lookalike> {
        if self.leading_run >= padded_run {
            Some(Lookalike::LeadingSpaces)
        } else if self.trailing_run >= padded_run
            || self.is_run_padded && self.same_length_run >= fixed_width_run
        {
            Some(Lookalike::TrailingSpaces)
        } else {
            None
        }
    }
}
