//! Backslash escapes, as PostgreSQL's COPY, `mysql --batch` and ClickHouse write them.

use memchr::memchr;

use super::args::Format;

pub(super) const NULL: &[u8] = b"\\N";
/// The line that ends the data of a COPY.
pub(super) const END_OF_DATA: &[u8] = b"\\.";

/// What the backslashes of a key say about its file.
#[derive(PartialEq, Eq)]
pub(super) enum Backslashes {
    None,
    /// Each could start an escape that a database wrote.
    MaybeEscapes,
    /// No database would write one of them, so the file has no escapes.
    Literal,
}

pub(super) fn classify(key: &[u8]) -> Backslashes {
    if memchr(b'\\', key).is_none() {
        return Backslashes::None;
    }
    if key == NULL || key == END_OF_DATA {
        return Backslashes::MaybeEscapes;
    }
    let mut bytes = key.iter();
    while bytes.any(|&byte| byte == b'\\') {
        if !bytes.next().is_some_and(|next| b"\\bfnrtv0'".contains(next)) {
            return Backslashes::Literal;
        }
    }
    if is_windows_path(key) { Backslashes::Literal } else { Backslashes::MaybeEscapes }
}

/// `C:\temp` or `\\nas\team`. If they were escaped, every backslash would be doubled.
fn is_windows_path(key: &[u8]) -> bool {
    match key {
        [drive, b':', b'\\', next, ..] => drive.is_ascii_alphabetic() && *next != b'\\',
        [b'\\', b'\\', rest @ ..] => {
            memchr(b'\\', rest).is_some_and(|at| at > 0 && rest.get(at + 1) != Some(&b'\\'))
        }
        _ => false,
    }
}

/// Replaces `key` with the value of `cell`. `None` for an escape that is cut short or that no
/// database writes, which shows that the file has another format.
pub(super) fn unescape(cell: &[u8], format: Format, key: &mut Vec<u8>) -> Option<()> {
    key.clear();
    let mut rest = cell;
    while let Some(at) = memchr(b'\\', rest) {
        key.extend_from_slice(&rest[..at]);
        let escape = &rest[at + 1..];
        let (byte, length) = match (*escape.first()?, format) {
            (b'b', _) => (0x08, 1),
            (b'f', _) => (0x0c, 1),
            (b'n', _) => (b'\n', 1),
            (b'r', _) => (b'\r', 1),
            (b't', _) => (b'\t', 1),
            (b'v', _) => (0x0b, 1),
            (b'0', Format::Mysql) => (0, 1),
            (b'Z', Format::Mysql) => (0x1a, 1),
            (b'0'..=b'7', Format::Copy) => number(escape, 8, 3),
            (b'x', Format::Copy) if escape.get(1).is_some_and(u8::is_ascii_hexdigit) => {
                let (byte, digits) = number(&escape[1..], 16, 2);
                (byte, 1 + digits)
            }
            (other, _) if other.is_ascii_punctuation() => (other, 1),
            _ => return None,
        };
        key.push(byte);
        rest = &escape[length..];
    }
    key.extend_from_slice(rest);
    Some(())
}

/// The low byte of the number at the start of `text`, and how many digits it has.
fn number(text: &[u8], radix: u32, max_digits: usize) -> (u8, usize) {
    let digits = text.iter().take(max_digits).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) =
        digits.fold((0, 0), |(sum, count), digit| (sum * radix + digit, count + 1));
    (value as u8, count)
}
