//! Runs Redis's Lua scripts within bounds. Commands leave as words, and their replies come back as
//! RESP2. Nothing here knows of filters, sockets or threads.
//!
//! Lua 5.1 cannot be suspended at will, yet most scripts are too short to be worth a thread. So a
//! script is first given a *brief* attempt, which ends early if it grows long or a command has to
//! wait. The next attempt starts from the top, and is given the earlier commands' replies again
//! instead of running them twice. A script has no clock, and its random numbers repeat.

mod allocator;
mod bounds;
mod commands;
mod interpreter;
mod library;
mod pattern;
mod reply;
mod source;
#[cfg(test)]
mod tests;
mod words;

use std::cell::RefCell;
use std::task::Poll;
use std::time::{Duration, Instant};

use maybed_types::Keys;

use self::bounds::{Bounds, Stop};
use self::commands::History;
use self::interpreter::{Failure, Interpreter};
pub use self::source::Source;

/// How long one script may run.
pub const MAX_TIME: Duration = Duration::from_secs(1);
/// How much memory one script may use.
pub const MAX_MEMORY_BYTES: usize = 32 << 20;
/// How many entries a table may have besides those of its array.
pub const MAX_HASHED_ENTRIES: usize = 8192;

const BRIEF_TIME: Duration = Duration::from_millis(1);
/// Bounds a brief attempt's memory, commands and reply, and so the cost of any one step of it.
const BRIEF_BYTES: usize = 256 << 10;
/// The compiler cannot be stopped, and some texts take it quadratic time.
const BRIEF_TEXT_BYTES: usize = 4 << 10;

thread_local! {
    /// For brief attempts. No script can change what another sees of it.
    static INTERPRETER: RefCell<Option<Interpreter>> = const { RefCell::new(None) };
}

/// Carries out a command, and appends its reply as RESP2 unless it has to wait.
pub type Commands<'c> = dyn FnMut(Keys<'_>, &mut Vec<u8>) -> Poll<()> + 'c;

/// A script and what it is called with.
#[derive(Clone, Copy)]
pub struct Invocation<'a> {
    /// The script.
    pub source: Source<'a>,
    /// Its `KEYS`.
    pub keys: Keys<'a>,
    /// Its `ARGV`.
    pub arguments: Keys<'a>,
    /// Whether its reply is to be RESP3.
    pub is_resp3: bool,
}

/// What some scripts may still use between them.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// Of running.
    pub time: Duration,
    /// Of the commands that they send, as RESP.
    pub command_bytes: usize,
    /// Of their replies.
    pub reply_bytes: usize,
}

/// Why a brief attempt has not finished.
#[derive(Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// A command has to wait. Give its reply to [`Run::supply`] before the next attempt.
    Waiting,
    /// It needs [`Run::finish`].
    TooLong,
}

/// What came of a script.
#[derive(Debug)]
pub struct Finished {
    /// One RESP value, which may be an error.
    pub reply: Vec<u8>,
    /// Whether the text is known to be Lua.
    pub has_compiled: bool,
}

/// One run of a script, over all its attempts.
pub struct Run<'a> {
    invocation: Invocation<'a>,
    only_compiles: bool,
    history: History,
    seed: u32,
    allowance: &'a mut Allowance,
}

impl<'a> Run<'a> {
    /// A run that will be charged to `allowance`.
    pub fn new(invocation: Invocation<'a>, allowance: &'a mut Allowance) -> Self {
        let (history, seed) = (History::default(), fastrand::u32(..));
        Self { invocation, only_compiles: false, history, seed, allowance }
    }

    /// Makes it end once the text is compiled, with an empty reply if that has worked.
    #[must_use]
    pub fn only_compiling(self) -> Self {
        Self { only_compiles: true, ..self }
    }

    /// Cuts what is left of its allowance's time to `most`, and returns what is left then.
    pub fn limit_time(&mut self, most: Duration) -> Duration {
        self.allowance.time = self.allowance.time.min(most);
        self.allowance.time
    }

    /// Tries to finish within about a millisecond.
    pub fn attempt_briefly(&mut self, commands: &mut Commands) -> Result<Finished, Unfinished> {
        if self.allowance.time.is_zero() {
            return Ok(self.conclude(Err(Failure::Stopped(Stop::Time))));
        }
        if self.invocation.source.text().len() > BRIEF_TEXT_BYTES {
            return Err(Unfinished::TooLong);
        }
        let outcome = INTERPRETER.with_borrow_mut(|kept| {
            let interpreter = kept.take().map_or_else(Interpreter::new, Ok)?;
            let outcome = self.attempt(&interpreter, BRIEF_TIME, BRIEF_BYTES, commands);
            *kept = Some(interpreter).filter(Interpreter::is_worth_keeping);
            outcome
        });
        match outcome {
            Err(Failure::Stopped(Stop::Waiting)) => Err(Unfinished::Waiting),
            Err(Failure::Stopped(stop)) if stop != Stop::Diverged => Err(Unfinished::TooLong),
            outcome => Ok(self.conclude(outcome)),
        }
    }

    /// Gives the reply of the command that had to wait.
    pub fn supply(&mut self, reply: &[u8]) {
        self.history.supply(reply);
    }

    /// Runs the script to its end, or to a bound. Its commands must block instead of waiting.
    pub fn finish(mut self, commands: &mut Commands) -> Finished {
        self.history.stop_recording();
        let outcome = Interpreter::new()
            .map_err(Failure::from)
            .and_then(|fresh| self.attempt(&fresh, MAX_TIME, MAX_MEMORY_BYTES, commands));
        self.conclude(outcome)
    }

    /// `bytes` bounds its memory, its commands and its reply, each by itself.
    fn attempt(
        &mut self,
        interpreter: &Interpreter,
        time: Duration,
        bytes: usize,
        commands: &mut Commands,
    ) -> Result<Vec<u8>, Failure> {
        let (began, allowance) = (Instant::now(), &mut *self.allowance);
        let bounds = Bounds {
            deadline: began + time.min(allowance.time),
            memory_bytes: bytes,
            is_brief: bytes <= BRIEF_BYTES,
            command_bytes: bytes.min(allowance.command_bytes),
            reply_bytes: bytes.min(allowance.reply_bytes),
        };
        let outcome = interpreter.compile(self.invocation.source, &bounds).and_then(|script| {
            if self.only_compiles {
                return Ok(Vec::new());
            }
            let channel = self.history.replay(commands, bounds.command_bytes);
            interpreter.run(&script, (&self.invocation, self.seed), channel, &bounds)
        });
        allowance.time = allowance.time.saturating_sub(began.elapsed());
        outcome
    }

    fn conclude(&mut self, outcome: Result<Vec<u8>, Failure>) -> Finished {
        let has_compiled = matches!(outcome, Ok(_) | Err(Failure::Raised(..)));
        let reply = outcome.unwrap_or_else(|failure| failure.into_reply(self.invocation.source));
        let Allowance { command_bytes, reply_bytes, .. } = self.allowance;
        *command_bytes = command_bytes.saturating_sub(self.history.command_bytes());
        *reply_bytes = reply_bytes.saturating_sub(reply.len());
        Finished { reply, has_compiled }
    }
}
