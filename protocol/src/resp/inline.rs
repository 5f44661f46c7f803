//! Inline commands: a line of words with Redis's quoting, which is rewritten as an array.

use super::table;
use super::writer::{Version, Writer};
use crate::name::{MAX_VERB_BYTES, hex, is_word};
use crate::{Error, ErrorCode, Fatal, command};

/// As in Redis.
const MAX_LINE_BYTES: usize = 64 << 10;

/// Whether a connection that begins with these bytes sends inline commands: its first word is
/// `PING`, or a command that the text protocol lacks. `None` asks for more bytes.
pub(crate) fn is_chosen_by(start: &[u8]) -> Option<bool> {
    match start.iter().take(MAX_VERB_BYTES).position(u8::is_ascii_whitespace) {
        Some(end) => Some(match &start[..end] {
            b"PING" => true,
            // A person who guesses `del users ann` means a key, and would lose the filter.
            verb if verb.iter().any(u8::is_ascii_lowercase) && !verb.contains(&b'.') => false,
            verb => table::named(verb).is_some() && command::find(verb).is_none(),
        }),
        None => (start.len() >= MAX_VERB_BYTES).then_some(false),
    }
}

/// Whether the command that starts with this byte is inline. Blank lines are framing's.
#[inline]
pub(crate) fn begins_with(byte: u8) -> bool {
    !matches!(byte, b'*' | b'\r' | b'\n')
}

/// Writes the line at the start of `input` into `array`, and returns its length once it is whole.
pub(crate) fn rewrite(
    input: &[u8],
    limit: usize,
    array: &mut Vec<u8>,
) -> Result<Option<usize>, Fatal> {
    let limit = limit.min(MAX_LINE_BYTES);
    let Some(end) = memchr::memchr(b'\n', &input[..input.len().min(limit)]) else {
        return if input.len() < limit { Ok(None) } else { Err(refusal("too big inline request")) };
    };
    let (mut rest, mut word, mut count) = (input[..end].trim_ascii(), Vec::new(), 0);
    if is_http(rest) {
        return Err(Fatal { last_reply: Vec::new() });
    }
    array.clear();
    let mut out = Writer::new(Version::Two, array);
    while !rest.is_empty() {
        word.clear();
        rest = take_word(rest, &mut word).ok_or_else(|| refusal("unbalanced quotes in request"))?;
        rest = rest.trim_ascii_start();
        out.string(&word);
        count += 1;
    }
    let word_bytes = out.out.len();
    out.array(count);
    array.rotate_left(word_bytes);
    Ok(Some(end + 1))
}

/// A web page can make a browser send a request, with commands in its body, to a local port. Some
/// of HTTP's methods are commands here, and every request has a `Host` line before its body.
fn is_http(line: &[u8]) -> bool {
    let mut words = line.split(u8::is_ascii_whitespace);
    let (first, second, third) = (words.next().unwrap_or_default(), words.next(), words.next());
    let is_request_line = second.is_some_and(|target| target.starts_with(b"/"))
        && third.is_some_and(|version| version.starts_with(b"HTTP/"))
        && !first.contains(&b'.');
    is_request_line || is_word(first, "post") || is_word(first, "host:")
}

/// Appends the word that `line` begins with, and returns what follows it.
fn take_word<'a>(mut line: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let plain = line.iter().take_while(|it| !it.is_ascii_whitespace() && !b"\"'".contains(it));
    word.extend(plain);
    line = &line[word.len()..];
    let [quote @ (b'"' | b'\''), quoted @ ..] = line else { return Some(line) };
    line = quoted;
    loop {
        let byte;
        (byte, line) = match (quote, line) {
            (_, []) => return None,
            (_, [end, rest @ ..]) if end == quote => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if let Some(byte) = hex(*high, *low) => {
                (byte, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => (unescape(*escaped), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

fn refusal(cause: &str) -> Fatal {
    super::fatal(&Error::new(ErrorCode::Malformed, format!("Protocol error: {cause}")))
}
