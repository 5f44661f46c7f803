//! The names of filters and commands, which may be any bytes.

use std::borrow::Cow;
use std::fmt::Write;

use crate::{Error, MAX_NAME_BYTES};

/// A name as one printable word. Spaces, controls and bytes that are not UTF-8 become `\xNN`, and
/// the empty name becomes `""`. All other names are unchanged.
pub fn escape_name(name: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(name) {
        Ok("") => return Cow::Borrowed("\"\""),
        Ok(text) if text.chars().all(is_plain) => return Cow::Borrowed(text),
        _ => {}
    }
    let mut escaped = String::new();
    for chunk in name.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_plain(character) {
                escaped.push(character);
            } else {
                push_hex(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut escaped);
            }
        }
        push_hex(chunk.invalid(), &mut escaped);
    }
    Cow::Owned(escaped)
}

/// The start of a caller's word, fit to be quoted in an error.
pub(crate) fn excerpt(word: &[u8]) -> String {
    const SHOWN_BYTES: usize = 64;
    match word.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => format!("{}...", escape_name(start)),
        _ => escape_name(word).into_owned(),
    }
}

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

fn is_plain(character: char) -> bool {
    let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    !(character.is_control() || character.is_whitespace() || reorders_text)
}

fn push_hex(bytes: &[u8], text: &mut String) {
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
}
