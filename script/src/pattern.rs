//! Lua's patterns. Its own matcher can take exponential time, cannot be stopped, and recurses
//! without a bound.

use std::ops::Range;

use mlua::{Error, Result};

use crate::bounds::Watch;

/// As in Lua.
const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_PER_CHECK: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    Pattern,
    /// A leading `^` stands for itself, as in `gmatch`.
    Unanchored,
    /// Every byte stands for itself.
    Plain,
}

pub struct Found {
    pub range: Range<usize>,
    pub captures: Vec<Capture>,
}

pub enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

struct Matcher<'a> {
    subject: &'a [u8],
    captures: Vec<Capture>,
    steps: usize,
    watch: &'a Watch,
}

/// The first match from `start` on.
pub fn find(
    subject: &[u8],
    pattern: &[u8],
    start: usize,
    syntax: Syntax,
    watch: &Watch,
) -> Result<Option<Found>> {
    let start = start.min(subject.len());
    if syntax == Syntax::Plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let at = memchr::memmem::find(&subject[start..], pattern).map(|offset| start + offset);
        return Ok(at.map(|at| Found { range: at..at + pattern.len(), captures: Vec::new() }));
    }
    let (pattern, last) = match (pattern, syntax) {
        ([b'^', rest @ ..], Syntax::Pattern) => (rest, start),
        _ => (pattern, subject.len()),
    };
    let mut matcher = Matcher { subject, captures: Vec::new(), steps: 0, watch };
    for at in start..=last {
        if let Some(end) = matcher.end_of(pattern, at, 0)? {
            return Ok(Some(Found { range: at..end, captures: matcher.captures }));
        }
    }
    Ok(None)
}

impl Matcher<'_> {
    /// Where a match that begins at `at` ends. If there is none, the captures are as they were.
    fn end_of(&mut self, mut pattern: &[u8], mut at: usize, depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(Error::runtime("pattern too complex"));
        }
        loop {
            self.spend(1)?;
            let (end, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.subject.len()).then_some(at)),
                [b'(', b')', rest @ ..] => {
                    return self.open(Capture::Position(at), rest, at, depth);
                }
                [b'(', rest @ ..] => return self.open(Capture::Open(at), rest, at, depth),
                [b')', rest @ ..] => return self.close(rest, at, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced([*open, *close], at)?, rest),
                [b'%', b'b', ..] => return Err(Error::runtime("unbalanced pattern")),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_class(&pattern[2..])?;
                    self.spend(set.len())?;
                    let has = |at| is_in(set, self.subject.get(at).copied().unwrap_or(0));
                    ((!has(at.wrapping_sub(1)) && has(at)).then_some(at), rest)
                }
                [b'%', b'f', ..] => {
                    return Err(Error::runtime("missing '[' after '%f' in pattern"));
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeated(*digit, at)?, rest),
                _ => match split_class(pattern)? {
                    (class, [times @ (b'?' | b'*' | b'+' | b'-'), rest @ ..]) => {
                        return self.repeat((class, *times), rest, at, depth);
                    }
                    (class, rest) => (self.has_at(class, at)?.then_some(at + 1), rest),
                },
            };
            let Some(end) = end else { return Ok(None) };
            (at, pattern) = (end, rest);
        }
    }

    fn repeat(
        &mut self,
        (class, times): (&[u8], u8),
        rest: &[u8],
        at: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        let mut last = at;
        loop {
            if times == b'-'
                && let Some(end) = self.end_of(rest, last, depth + 1)?
            {
                return Ok(Some(end));
            }
            if (times == b'?' && last > at) || !self.has_at(class, last)? {
                break;
            }
            last += 1;
        }
        for next in (at + usize::from(times == b'+')..=last).rev().take_while(|_| times != b'-') {
            if let Some(end) = self.end_of(rest, next, depth + 1)? {
                return Ok(Some(end));
            }
        }
        Ok(None)
    }

    fn open(
        &mut self,
        new: Capture,
        rest: &[u8],
        at: usize,
        depth: usize,
    ) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Error::runtime("too many captures"));
        }
        self.captures.push(new);
        let end = self.end_of(rest, at, depth + 1)?;
        self.captures.pop_if(|_| end.is_none());
        Ok(end)
    }

    fn close(&mut self, rest: &[u8], at: usize, depth: usize) -> Result<Option<usize>> {
        let open = self.captures.iter().enumerate().rev().find_map(|(index, it)| match it {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = open.ok_or_else(|| Error::runtime("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.end_of(rest, at, depth + 1)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    /// Where the text from `open` to its `close` ends.
    fn balanced(&mut self, [open, close]: [u8; 2], at: usize) -> Result<Option<usize>> {
        let Some(inside) = self.subject[at..].strip_prefix(&[open]) else { return Ok(None) };
        let mut unclosed = 1;
        let length = inside.iter().position(|byte| {
            unclosed += if *byte == close { -1 } else { i64::from(*byte == open) };
            unclosed == 0
        });
        self.spend(length.unwrap_or(inside.len()))?;
        Ok(length.map(|length| at + length + 2))
    }

    /// Where a repeat of an earlier capture ends.
    fn repeated(&mut self, digit: u8, at: usize) -> Result<Option<usize>> {
        let text = match self.captures.get(usize::from(digit.wrapping_sub(b'1'))) {
            Some(Capture::Text(range)) => &self.subject[range.clone()],
            Some(Capture::Position(_)) => return Ok(None),
            Some(Capture::Open(_)) | None => return Err(Error::runtime("invalid capture index")),
        };
        self.spend(text.len())?;
        Ok(self.subject[at..].starts_with(text).then_some(at + text.len()))
    }

    fn has_at(&mut self, class: &[u8], at: usize) -> Result<bool> {
        self.spend(class.len())?;
        Ok(self.subject.get(at).is_some_and(|byte| is_in(class, *byte)))
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps >= STEPS_PER_CHECK {
            self.steps = 0;
            self.watch.check()?;
        }
        Ok(())
    }
}

/// Splits off what stands for one byte of the subject.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%'] => return Err(Error::runtime("malformed pattern (ends with '%')")),
        [b'%', ..] => 2,
        [b'[', rest @ ..] => {
            // The first member may be a bracket.
            let first = if rest.starts_with(b"^") { 2 } else { 1 };
            let mut at = first;
            loop {
                match pattern.get(at) {
                    None => return Err(Error::runtime("malformed pattern (missing ']')")),
                    Some(b']') if at > first => break at + 1,
                    Some(b'%') => at += 2,
                    Some(_) => at += 1,
                }
            }
        }
        _ => 1,
    };
    Ok(pattern.split_at(length))
}

fn is_in(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', letter] => is_of_kind(*letter, byte),
        [b'[', b'^', members @ .., b']'] => !is_member(members, byte),
        [b'[', members @ .., b']'] => is_member(members, byte),
        _ => class == [byte],
    }
}

fn is_member(mut members: &[u8], byte: u8) -> bool {
    loop {
        let found;
        (found, members) = match members {
            [] => return false,
            // A range has taken the escape that came before, so this one takes the bracket.
            [b'%'] => return byte == b']',
            [b'%', letter, rest @ ..] => (is_of_kind(*letter, byte), rest),
            [low, b'-', high, rest @ ..] => ((low..=high).contains(&&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
    }
}

fn is_of_kind(letter: u8, byte: u8) -> bool {
    let is = match letter.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return letter == byte,
    };
    is != letter.is_ascii_uppercase()
}
