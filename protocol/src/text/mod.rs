//! bloomd's text protocol: a command is a line of words.

mod render;
mod scan;

pub(crate) use self::render::{fatal, render};
use crate::command::{self, Grammar, NameRule, Parsed};
use crate::form::Wire;
use crate::{Error, Fatal, Form, Frame, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES, Span};

/// How far into a line decoding has come.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    /// Bytes already searched for spaces and for the line's end.
    scanned: usize,
    /// Where the word that the next space ends began.
    word_start: usize,
    /// Whether a line with a word in it has been seen, and was not an HTTP request's.
    past_first_line: bool,
}

impl Decoder {
    /// `input` holds at most `limit` bytes.
    #[inline]
    pub(crate) fn decode<'a>(
        &mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
    ) -> Result<Option<Frame<'a>>, Fatal> {
        if self.scanned == 0 {
            spans.clear();
        }
        let line_feed = scan::find_line_feed(input, self.scanned);
        let scanned = line_feed.unwrap_or(input.len());
        self.word_start =
            scan::split_words(&input[..scanned], self.scanned, self.word_start, spans);
        self.scanned = scanned;
        if line_feed.is_none() {
            return self.wait(input, spans, limit).map(|()| None);
        }

        let line = without_carriage_return(&input[..scanned]);
        if self.word_start < line.len() {
            spans.push(Span::new(self.word_start, line.len()));
        }
        (self.scanned, self.word_start) = (0, 0);
        if !self.past_first_line {
            if is_http_request_line(Keys::new(input, spans)) {
                return Err(Fatal { farewell: Vec::new() });
            }
            self.past_first_line = !spans.is_empty();
        }

        let mut consumed = scanned + 1;
        let first_word = Keys::new(input, spans).get(0).unwrap_or_default();
        let (request, shape) = match command::find(first_word).map(|command| command.grammar) {
            Ok(Grammar::Key(op)) => parse_run(op, input, line.len(), spans, &mut consumed),
            _ => {
                // bloomd reads `create` and a space as an empty name.
                if spans.len() == 1 && line.eq_ignore_ascii_case(b"create ") {
                    spans.push(Span::new(0, 0));
                }
                command::parse(Keys::new(input, spans), NameRule::Bloomd)
            }
        };
        Ok(Some(Frame { consumed, request, form: Form(Wire::Text(shape)) }))
    }

    pub(crate) fn is_within_request(&self) -> bool {
        self.scanned > 0
    }

    /// Whether an unfinished line may go on.
    fn wait(&self, input: &[u8], spans: &[Span], limit: usize) -> Result<(), Fatal> {
        if input.len() < limit {
            return Ok(());
        }
        let second_word = spans.get(1).map_or(self.word_start, |span| span.start as usize);
        if !self.past_first_line && !spans.is_empty() && is_url(&input[second_word..]) {
            return Err(Fatal { farewell: Vec::new() });
        }
        Err(fatal(&Error::too_large(limit)))
    }
}

/// Reads a single-key command, whose words are in `spans`, and the like commands that follow it.
#[inline]
fn parse_run<'a>(
    op: KeyOp,
    input: &'a [u8],
    line_bytes: usize,
    spans: &'a mut Vec<Span>,
    consumed: &mut usize,
) -> Parsed<'a> {
    spans.truncate(2);
    let key_start = spans.get(1).map_or(line_bytes, |name| name.end as usize + 1);
    if key_start < line_bytes {
        spans.push(Span::new(key_start, line_bytes));
        let head = &input[..key_start];
        let mut next = *consumed;
        // A name that is too long earns an error for each command.
        let most = if key_start <= MAX_NAME_BYTES { MAX_COALESCED_COMMANDS } else { 1 };
        for _ in 1..most {
            if !input[next..].starts_with(head) {
                break;
            }
            let start = next + head.len();
            let Some(line_feed) = scan::find_line_feed(input, start) else { break };
            let key = without_carriage_return(&input[start..line_feed]);
            if key.is_empty() {
                break;
            }
            spans.push(Span::new(start, start + key.len()));
            next = line_feed + 1;
        }
        *consumed = next;
    }
    command::parse_keys(op, Keys::new(input, &spans[1..]), true).unwrap_or_else(command::refuse)
}

#[inline]
fn without_carriage_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

/// A web page can make a browser send a request, with commands in its body, to a local port.
fn is_http_request_line(words: Keys<'_>) -> bool {
    let (Some(method), Some(target)) = (words.get(0), words.get(1)) else { return false };
    let names_version = words.get(words.len() - 1).is_some_and(|word| word.starts_with(b"HTTP/"));
    match command::find(method) {
        // `set versions HTTP/1.1` is a command.
        Ok(_) => names_version && is_url(target),
        Err(_) => names_version || target.starts_with(b"/"),
    }
}

fn is_url(word: &[u8]) -> bool {
    [b"/".as_slice(), b"http://", b"https://"].iter().any(|start| word.starts_with(start))
}
