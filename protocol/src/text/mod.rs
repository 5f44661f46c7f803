//! bloomd's text protocol: a command is a line of words.

mod render;
mod scan;

pub(crate) use self::render::{fatal, render};
use crate::command::{self, Grammar, NameRule, ReplyStyle};
use crate::name::is_word;
use crate::{
    Decoded, Error, Fatal, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES, Span, batch,
};

/// A longer list of keys is not searched for its end twice.
const MAX_BATCHED_LINE_BYTES: usize = 8 << 10;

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
    pub(crate) fn decode<'a, F>(
        &mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
        batches: bool,
        wrap: impl Fn(ReplyStyle) -> F,
    ) -> Result<Option<Decoded<'a, F>>, Fatal> {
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
                return Err(Fatal { last_reply: Vec::new() });
            }
            self.past_first_line = !spans.is_empty();
        }

        let consumed = scanned + 1;
        let command = Keys::new(input, spans).get(0).and_then(command::find);
        let grammar = command.map(|command| command.grammar);
        let gather = |consumed, spans: &mut _| {
            let parse = |start, spans: &mut _| key_command(input, start, spans);
            batches.then(|| batch::gather(input, consumed, spans, parse))?
        };
        if let Some(Grammar::Keys(_)) = grammar
            && let Some(gathered) = gather(consumed, spans)
        {
            return Ok(Some(command::batch_frame(gathered, (input, spans), wrap)));
        }
        if let Some(Grammar::Key(op)) = grammar
            && let Some(name) = spans.get(1).copied()
        {
            spans.truncate(2);
            // The words of a key with spaces in it are not needed while the request waits.
            spans.shrink_to(4 * MAX_COALESCED_COMMANDS);
            let key_start = name.end as usize + 1;
            if key_start < line.len() {
                spans.push(Span::new(key_start, line.len()));
                if name.len() <= MAX_NAME_BYTES {
                    let consumed = split_run(input, &input[..key_start], consumed, spans);
                    if let Some(gathered) = gather(consumed, spans) {
                        return Ok(Some(command::batch_frame(gathered, (input, spans), wrap)));
                    }
                    let words = Keys::new(input, &spans[1..]);
                    return Ok(Some(command::run_frame(op, words, consumed, wrap)));
                }
            }
        }
        // bloomd reads `create` and a space as an empty name.
        if line.eq_ignore_ascii_case(b"create ") {
            spans.push(Span::new(0, 0));
        }
        // A password may hold spaces.
        if spans.len() > 2 && line.get(..5).is_some_and(|head| head.eq_ignore_ascii_case(b"auth "))
        {
            spans.truncate(2);
            spans[1] = Span::new(spans[1].start as usize, line.len());
        }
        // As for `check`, the key is the rest of the line.
        if spans.len() > 2 && Keys::new(input, spans).get(0).is_some_and(|w| is_word(w, "which")) {
            spans.truncate(3);
            spans[2] = Span::new(spans[1].end as usize + 1, line.len());
        }
        let (request, style) = command::parse(Keys::new(input, spans), NameRule::Bloomd);
        Ok(Some(Decoded { consumed, request, format: wrap(style) }))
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
            return Err(Fatal { last_reply: Vec::new() });
        }
        Err(fatal(&Error::too_large(limit)))
    }
}

/// Adds the keys of the lines from `next` on that start with `head`, and returns where the last
/// of them ends.
#[inline]
fn split_run(input: &[u8], head: &[u8], mut next: usize, spans: &mut Vec<Span>) -> usize {
    for _ in 1..MAX_COALESCED_COMMANDS {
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
    next
}

/// A [`batch::Parse`] for lines with single spaces around the name.
#[inline]
fn key_command(input: &[u8], start: usize, spans: &mut Vec<Span>) -> Option<(KeyOp, bool, usize)> {
    let input = &input[..input.len().min(start + MAX_BATCHED_LINE_BYTES)];
    let line_feed = scan::find_line_feed(input, start)?;
    let end = start + without_carriage_return(&input[start..line_feed]).len();
    let word_end = |from: usize| Some(from + scan::find_space(&input[from..], end - from)?);
    let verb_end = word_end(start)?;
    let name_end = word_end(verb_end + 1).filter(|name_end| *name_end > verb_end + 1)?;
    let (op, is_list) = match command::find(&input[start..verb_end])?.grammar {
        Grammar::Key(op) => (op, false),
        Grammar::Keys(op) => (op, true),
        Grammar::Words(_) => return None,
    };
    spans.push(Span::new(verb_end + 1, name_end));
    let mut key_start = name_end + 1;
    if is_list {
        key_start = scan::split_words(&input[..end], key_start, key_start, spans);
    }
    if key_start < end {
        spans.push(Span::new(key_start, end));
    }
    Some((op, is_list, line_feed + 1))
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
        Some(_) => names_version && is_url(target),
        None => names_version || target.starts_with(b"/"),
    }
}

fn is_url(word: &[u8]) -> bool {
    [b"/".as_slice(), b"http://", b"https://"].iter().any(|start| word.starts_with(start))
}
