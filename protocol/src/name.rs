//! The names of filters and commands, which may be any bytes.

pub(crate) use maybed_types::excerpt;

use crate::{Error, MAX_NAME_BYTES};

/// More than the name of any command has.
pub(crate) const MAX_VERB_BYTES: usize = 16;

/// Refuses a name that no filter can have.
#[inline]
pub(crate) fn checked_name(name: &[u8]) -> Result<&[u8], Error> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Error::bad_arguments(format!("a name has at most {MAX_NAME_BYTES} bytes")));
    }
    Ok(name)
}

/// Whether `word`, in any letter case, is the command `lower_case`.
#[inline(always)]
pub(crate) fn is_word(word: &[u8], lower_case: &str) -> bool {
    /// Two comparisons that may overlap, each of `N` bytes at once.
    #[inline(always)]
    fn ends_match<const N: usize>(word: &[u8], known: &[u8]) -> bool {
        let lowered = |sent: &[u8; N]| sent.map(|byte| byte.to_ascii_lowercase());
        word.first_chunk().map(lowered) == known.first_chunk().copied()
            && word.last_chunk().map(lowered) == known.last_chunk().copied()
    }
    let known = lower_case.as_bytes();
    word.len() == known.len()
        && match word.len() {
            4..8 => ends_match::<4>(word, known),
            8..=16 => ends_match::<8>(word, known),
            _ => word.eq_ignore_ascii_case(known),
        }
}

/// The byte that two hexadecimal digits stand for.
pub(crate) fn hex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}
