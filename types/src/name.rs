//! The names of filters, which may be any bytes, as text that is safe to show.

use std::borrow::Cow;
use std::fmt::Write;

/// The longest name that a filter may have.
pub const MAX_NAME_BYTES: usize = 1024;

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
pub fn excerpt(word: &[u8]) -> String {
    const SHOWN_BYTES: usize = 64;
    match word.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => format!("{}...", escape_name(start)),
        _ => escape_name(word).into_owned(),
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

/// `a == b`. For names of usual lengths it needs no call, which would cost more than comparing.
#[inline(always)]
pub fn is_same_name(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.last_chunk::<N>() == b.last_chunk() && a.first_chunk::<N>() == b.first_chunk()
    }
    a.len() == b.len()
        && match a.len() {
            4..=8 => ends_match::<4>(a, b),
            9..=16 => ends_match::<8>(a, b),
            17..=32 => ends_match::<16>(a, b),
            33..=64 => ends_match::<32>(a, b),
            _ => a == b,
        }
}

/// `name.starts_with(prefix)`. An empty slice may point to no memory, and glibc's AVX-512 code then
/// takes about 80 ns to compare it.
#[inline]
pub fn has_prefix(name: &[u8], prefix: &[u8]) -> bool {
    prefix.is_empty() || name.starts_with(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_any_byte_are_not_the_same() {
        for name in (0..70).map(|length| vec![b'n'; length]) {
            assert!(is_same_name(&name, &name) && !is_same_name(&name, &[b'n'; 70]));
            for place in 0..name.len() {
                let mut other = name.clone();
                other[place] = b'o';
                assert!(!is_same_name(&name, &other), "byte {place} of {}", name.len());
            }
        }
    }
}
