//! RESP2 and RESP3, with the commands that RedisBloom's callers use. A new command is a row in
//! [`table`] and a function that reads its words and says how to render its reply.

mod bloom;
mod call;
mod cluster;
mod connection;
mod cuckoo;
mod dump;
mod eval;
mod expiry;
mod format;
mod framing;
pub(crate) mod inline;
mod introspection;
mod key_command;
mod keyspace;
mod maybed;
mod parse;
mod script;
mod server;
mod table;
mod transaction;
mod upcoming;
mod writer;

use std::sync::Arc;

use self::call::{CommandError, Outcome, Session};
pub(crate) use self::dump::extra_limit_bytes;
use self::eval::Shortcut;
pub(crate) use self::format::Format;
use self::framing::Framing;
use self::key_command::KeyCommand;
pub(crate) use self::parse::parse_within_script;
use self::table::{Command, Grammar};
use self::transaction::Transaction;
pub(crate) use self::upcoming::upcoming_names;
pub(crate) use self::writer::Version;
use self::writer::Writer;
use crate::{Decoded, Error, Fatal, Keys, Request, ScriptCache, Span, batch};

/// The state of a RESP connection.
#[derive(Debug)]
pub(crate) struct Decoder {
    framing: Framing,
    session: Session,
    /// The commands since `MULTI`.
    open: Option<Box<Transaction>>,
    /// Those that the latest frame borrows, if it was an `EXEC`.
    executed: Option<Box<Transaction>>,
}

impl Decoder {
    pub(crate) fn new(connection_id: u64, awaits_auth: bool) -> Self {
        let session = Session::new(connection_id, awaits_auth);
        Self { framing: Framing::default(), session, open: None, executed: None }
    }

    /// `input` holds at most `limit` bytes.
    #[inline]
    pub(crate) fn decode<'a, F>(
        &'a mut self,
        input: &'a [u8],
        spans: &'a mut Vec<Span>,
        limit: usize,
        batches: bool,
        wrap: impl Fn(Version, Format) -> F,
    ) -> Result<Option<Decoded<'a, F>>, Fatal> {
        self.forget_executed_transaction();
        let consumed = match self.framing.split(input, spans, limit) {
            Ok(Some(consumed)) => consumed,
            Ok(None) if input.len() < limit => return Ok(None),
            Ok(None) => return Err(fatal(&Error::too_large(limit))),
            Err(error) => return Err(fatal(&error)),
        };
        let command = Keys::new(input, spans).get(0).and_then(table::named);
        let version = self.session.version;
        match (command.filter(|command| command.key_command().is_some()), &mut self.open) {
            (Some(command), None) => {
                let single = command.single_key(&spans[1..]);
                let consumed =
                    single.map_or(consumed, |_| framing::split_run(input, consumed, spans));
                let parse = |start, spans: &mut _| {
                    let (command, end) = table::split_key_command(input, start, spans)?;
                    command.key_command().map(|(command, is_list)| (command, is_list, end))
                };
                if batches && let Some(gathered) = batch::gather(input, consumed, spans, parse) {
                    let (consumed, request, commands) =
                        gathered.finish(input, spans, KeyCommand::in_batch);
                    let format = wrap(
                        version,
                        Format::Batch(
                            commands.into_iter().map(|it| it.with(it.verb.style)).collect(),
                        ),
                    );
                    return Ok(Some(Decoded { consumed, request, format }));
                }
                if let Some(command) = single {
                    let words = Keys::new(input, spans);
                    let (request, format) =
                        command.run(words.get(1).unwrap_or_default(), words.slice(2..words.len()));
                    return Ok(Some(Decoded { consumed, request, format: wrap(version, format) }));
                }
            }
            (Some(_), Some(open)) => {
                if let (consumed, commands @ 1..) = open.queue_key_commands(input, spans, limit) {
                    let format = wrap(version, Format::Queued(commands));
                    return Ok(Some(Decoded { consumed, request: Request::Nothing, format }));
                }
            }
            (None, _) => {}
        }
        if let (Some(command), None) = (command, &self.open)
            && let Some(shortcut) =
                Shortcut::find(command.name, Keys::new(input, &spans[1..]), &self.session)
        {
            spans.drain(1..3);
            let consumed = match shortcut.takes_list {
                true => consumed,
                false => framing::split_run(input, consumed, spans),
            };
            let (request, format) = shortcut.parse(Keys::new(input, &spans[1..]));
            return Ok(Some(Decoded { consumed, request, format: wrap(Version::Two, format) }));
        }
        if let (Some(command @ Command { grammar: Grammar::EndsInKeys(_), .. }), None) =
            (command, &self.open)
            && spans.len() > command.min_words
            && input[consumed..].starts_with(framing::head(input, spans))
            && parse::ends_in_one_key(command, Keys::new(input, spans), &mut self.session)
        {
            let word_count = spans.len();
            let consumed = framing::split_run(input, consumed, spans);
            if let commands @ 2.. = spans.len() - word_count + 1 {
                let words = Keys::new(input, spans);
                let (request, format) =
                    parse::parse_run(command, words, commands, &mut self.session);
                return Ok(Some(Decoded { consumed, request, format: wrap(version, format) }));
            }
        }
        Ok(Some(self.other_frame(command, &input[..consumed], spans, limit, wrap)))
    }

    /// The frame for any command that cannot be coalesced.
    fn other_frame<'a, F>(
        &'a mut self,
        command: Option<&'static Command>,
        bytes: &'a [u8],
        spans: &'a [Span],
        limit: usize,
        wrap: impl Fn(Version, Format) -> F,
    ) -> Decoded<'a, F> {
        let Self { session, open, executed, .. } = self;
        let parsed = match table::check(command, Keys::new(bytes, spans)) {
            Ok(None) => local_reply(Format::NoReply),
            Ok(Some(command)) => match (&command.grammar, open.as_deref_mut()) {
                (Grammar::Transaction(_), _) if session.awaits_auth => local_reply(Format::OK),
                (Grammar::Transaction(control), _) => control.run(open, executed, session),
                (Grammar::Quit, _) | (_, None) => {
                    command.parse(Keys::new(bytes, &spans[1..]), 1, session)
                }
                (_, Some(open)) => open.queue(command, bytes, spans, limit),
            },
            Err(error) => {
                open.iter_mut().for_each(|open| open.abort());
                Err(error)
            }
        };
        let (request, format) = parsed.unwrap_or_else(CommandError::into_parsed);
        Decoded { consumed: bytes.len(), request, format: wrap(session.version, format) }
    }

    pub(crate) fn use_scripts(&mut self, scripts: Option<Arc<ScriptCache>>) {
        self.session.scripts = scripts;
    }

    pub(crate) fn finish_auth(&mut self, accepted: bool) {
        let session = &mut self.session;
        session.awaits_auth &= !accepted;
        if let Some(proposed) = session.proposed.take().filter(|_| accepted) {
            (session.version, session.client_name) = *proposed;
        }
    }

    #[inline]
    pub(crate) fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    pub(crate) fn is_within_request(&self) -> bool {
        self.framing.is_within_command()
    }

    #[inline]
    pub(crate) fn forget_executed_transaction(&mut self) {
        self.executed = None;
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        let transactions = self.open.iter().chain(&self.executed);
        let name_bytes = self.session.client_name.as_ref().map_or(0, |name| name.len());
        name_bytes + transactions.map(|transaction| transaction.held_bytes()).sum::<usize>()
    }
}

pub(crate) fn fatal(error: &Error) -> Fatal {
    let mut last_reply = Vec::new();
    Writer::new(Version::Two, &mut last_reply).native_error(error);
    Fatal { last_reply }
}

/// A request that the codec has answered by itself.
fn local_reply<'a>(format: Format) -> Outcome<'a> {
    Ok((Request::Nothing, format))
}
