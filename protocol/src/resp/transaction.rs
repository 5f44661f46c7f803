//! `MULTI`, `EXEC` and `DISCARD`. Commands wait here as bytes, and are read at `EXEC`.

use std::ops::Range;

use maybed_types::is_same_name;

use super::call::{CommandError, Outcome, Session};
use super::format::Format;
use super::local_reply;
use super::table::{self, Command, TransactionCommand};
use crate::{
    Keys, MAX_COALESCED_COMMANDS, MAX_TRANSACTION_COMMANDS, MAX_TRANSACTION_LISTINGS, Request, Span,
};

/// About what a command takes during `EXEC`, as a request and as a reply.
const PARSED_COMMAND_BYTES: usize = 320;

#[derive(Debug, Default)]
pub(super) struct Transaction {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    entries: Vec<Entry>,
    commands: usize,
    listings: usize,
    /// A command was rejected, so `EXEC` will be, and nothing more is kept.
    is_aborted: bool,
}

/// One command, or neighbouring single-key commands that differ only in their key.
#[derive(Debug)]
struct Entry {
    command: &'static Command,
    /// The words after the command's name, as indexes of spans.
    words: Range<usize>,
    commands: usize,
    can_join: bool,
}

impl TransactionCommand {
    pub(super) fn run<'a>(
        self,
        open: &mut Option<Box<Transaction>>,
        executed: &'a mut Option<Box<Transaction>>,
        session: &mut Session,
    ) -> Outcome<'a> {
        match self {
            Self::Multi if open.is_some() => return Err("ERR MULTI calls can not be nested".into()),
            Self::Multi => *open = Some(Box::default()),
            Self::Discard => drop(open.take().ok_or("ERR DISCARD without MULTI")?),
            Self::Exec => {
                let transaction = open.take().ok_or("ERR EXEC without MULTI")?;
                return executed.insert(transaction).parse(session);
            }
        }
        local_reply(Format::OK)
    }
}

impl Transaction {
    /// Keeps the command that is all of `bytes`, whose words `spans` marks.
    pub(super) fn queue<'a>(
        &mut self,
        command: &'static Command,
        bytes: &[u8],
        spans: &[Span],
        limit: usize,
    ) -> Outcome<'a> {
        if !self.is_aborted {
            let words = Keys::new(bytes, spans);
            self.check_limits(is_listing(command, words), bytes.len(), limit)
                .inspect_err(|_| self.abort())?;
            self.push(command, bytes, &spans[1..]);
            self.bytes.extend_from_slice(bytes);
        }
        local_reply(Format::Queued(1))
    }

    /// Keeps the small key commands at the start of `input`, as far as the limits surely allow.
    /// Returns the bytes that they take and their number. `spans` is left as it was.
    pub(super) fn queue_key_commands(
        &mut self,
        input: &[u8],
        spans: &mut Vec<Span>,
        limit: usize,
    ) -> (usize, usize) {
        let input = &input[..input.len().min(limit.saturating_sub(self.bytes.len()))];
        let most = MAX_COALESCED_COMMANDS.min(MAX_TRANSACTION_COMMANDS - self.commands);
        let (marked, mut end, mut count) = (spans.len(), 0, 0);
        while count < most
            && !self.is_aborted
            && let Some((command, next)) = table::split_key_command(input, end, spans)
        {
            self.push(command, input, &spans[marked..]);
            spans.truncate(marked);
            (end, count) = (next, count + 1);
        }
        spans.truncate(marked);
        self.bytes.extend_from_slice(&input[..end]);
        self.commands += count;
        (end, count)
    }

    pub(super) fn abort(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }

    pub(super) fn held_bytes(&self) -> usize {
        size_of::<Self>()
            + self.bytes.capacity()
            + self.spans.capacity() * size_of::<Span>()
            + self.entries.capacity() * size_of::<Entry>()
            // `EXEC` parses every command, and its reply can be as long as they are.
            + self.entries.len() * PARSED_COMMAND_BYTES
            + self.bytes.len()
    }

    fn check_limits(
        &mut self,
        is_listing: bool,
        bytes: usize,
        limit: usize,
    ) -> Result<(), CommandError> {
        self.commands += 1;
        self.listings += usize::from(is_listing);
        let (most, what) = if bytes > limit.saturating_sub(self.bytes.len()) {
            (limit, "bytes")
        } else if self.commands > MAX_TRANSACTION_COMMANDS {
            (MAX_TRANSACTION_COMMANDS, "commands")
        } else if self.listings > MAX_TRANSACTION_LISTINGS {
            (MAX_TRANSACTION_LISTINGS, "commands that list things")
        } else {
            return Ok(());
        };
        Err(format!("ERR a transaction holds at most {most} {what}").into())
    }

    /// Notes a command whose `arguments` lie in `input`, which is to be appended to the bytes.
    #[inline]
    fn push(&mut self, command: &'static Command, input: &[u8], arguments: &[Span]) {
        let (can_join, offset) = (command.single_key(arguments).is_some(), self.bytes.len());
        let joined = self.entries.last_mut().filter(|last| {
            let name = |Span { start, end }| match (start as usize).checked_sub(offset) {
                Some(start) => &input[start..end as usize - offset],
                None => &self.bytes[start as usize..end as usize],
            };
            can_join
                && last.can_join
                && last.commands < MAX_COALESCED_COMMANDS
                && std::ptr::eq(last.command, command)
                && Keys::new(input, arguments)
                    .get(0)
                    .is_some_and(|it| is_same_name(it, name(self.spans[last.words.start])))
        });
        let kept = if let Some(last) = joined {
            last.commands += 1;
            last.words.end += 1;
            &arguments[1..]
        } else {
            let words = self.spans.len()..self.spans.len() + arguments.len();
            self.entries.push(Entry { command, words, commands: 1, can_join });
            arguments
        };
        let moved =
            |span: &Span| Span::new(offset + span.start as usize, offset + span.end as usize);
        self.spans.extend(kept.iter().map(moved));
    }

    fn parse(&self, session: &mut Session) -> Outcome<'_> {
        if self.is_aborted {
            return Err("EXECABORT Transaction discarded because of previous errors.".into());
        }
        let parse = |entry: &Entry| {
            let words = Keys::new(&self.bytes, &self.spans[entry.words.clone()]);
            let parsed = entry.command.parse(words, entry.commands, session);
            let (request, format) = parsed.unwrap_or_else(CommandError::into_parsed);
            (request, (session.version, format))
        };
        let (requests, formats) = self.entries.iter().map(parse).unzip();
        // A transaction cannot authenticate.
        session.proposed = None;
        Ok((Request::Transaction(requests), Format::Many(formats)))
    }
}

fn is_listing(command: &Command, words: Keys<'_>) -> bool {
    let second_is = |name: &[u8]| words.get(1).is_some_and(|word| word.eq_ignore_ascii_case(name));
    match command.name {
        "bf.debug" | "keys" | "scan" | "info" | "command" | "config" => true,
        "maybed" => second_is(b"list") || second_is(b"help") || second_is(b"stats"),
        _ => false,
    }
}
