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
    /// Compares `N` bytes at once. Where `known` has a letter, the bit for its case is ignored.
    #[inline(always)]
    fn matches<const N: usize>(sent: Option<&[u8; N]>, known: Option<&[u8; N]>) -> bool {
        let number = |bytes: Option<&[u8; N]>| {
            let mut padded = [0; 8];
            padded[..N].copy_from_slice(bytes.unwrap_or(&[0; N]));
            u64::from_le_bytes(padded)
        };
        let (sent, known) = (number(sent), number(known));
        // Of the bytes in a command's name, only letters have both of the bits 0x40 and 0x20.
        let case_bits = known & (known >> 1) & 0x2020_2020_2020_2020;
        sent | case_bits == known
    }
    let known = lower_case.as_bytes();
    word.len() == known.len()
        && match word.len() {
            4..8 => {
                matches::<4>(word.first_chunk(), known.first_chunk())
                    && matches::<4>(word.last_chunk(), known.last_chunk())
            }
            8..=16 => {
                matches::<8>(word.first_chunk(), known.first_chunk())
                    && matches::<8>(word.last_chunk(), known.last_chunk())
            }
            _ => word.eq_ignore_ascii_case(known),
        }
}

/// The byte that two hexadecimal digits stand for.
pub(crate) fn hex(high: u8, low: u8) -> Option<u8> {
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_a_command_only_if_it_differs_in_nothing_but_case() {
        for known in
            ["c", "ping", "bf.add", "eval_ro", "bf.exists", "accept-loss", "sha1_of.a-digest"]
        {
            for (place, byte) in (0..known.len()).flat_map(|at| (0..=255).map(move |it| (at, it))) {
                let mut word = known.to_ascii_uppercase().into_bytes();
                word[place] = byte;
                assert_eq!(is_word(&word, known), word.eq_ignore_ascii_case(known.as_bytes()));
            }
        }
    }
}
