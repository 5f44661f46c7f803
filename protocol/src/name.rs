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
    let known = lower_case.as_bytes();
    let same = |sent: Option<&[u8; 8]>, known: Option<&[u8; 8]>| {
        sent.map(|sent| sent.map(|byte| byte.to_ascii_lowercase())) == known.copied()
    };
    word.len() == known.len()
        && match word.len() {
            // Two comparisons that may overlap, each of eight bytes at once.
            8..=16 => {
                same(word.first_chunk(), known.first_chunk())
                    && same(word.last_chunk(), known.last_chunk())
            }
            _ => word.iter().zip(known).all(|(a, b)| a.to_ascii_lowercase() == *b),
        }
}

/// The byte that two hexadecimal digits stand for.
pub(crate) fn hex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}
