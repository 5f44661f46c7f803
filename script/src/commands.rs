//! `redis.call`: a command's words go out, and its reply comes back as a Lua value. An attempt is
//! given the replies that earlier attempts got, so no command runs twice.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use maybed_types::{Keys, Span};
use mlua::{Error, Lua, MultiValue, Result, Value};
use scoped_tls_hkt::scoped_thread_local;

use crate::Commands;
use crate::bounds::{Stop, Watch};
use crate::reply::{format_number, refusal};

/// What RESP adds to a word, at least.
const WORD_BYTES: usize = b"$0\r\n\r\n".len();

/// The commands that have been carried out.
#[derive(Default)]
pub struct History {
    /// Each command's hash, and where its reply begins.
    commands: Vec<(u64, usize)>,
    replies: Vec<u8>,
    /// No attempt will follow the present one.
    is_last_attempt: bool,
    /// Of the latest attempt.
    command_bytes: usize,
}

/// One attempt's way to its commands.
pub struct Channel<'h, 'c> {
    history: &'h mut History,
    commands: &'h mut Commands<'c>,
    /// How many of the history's commands this attempt has sent.
    sent: usize,
    max_command_bytes: usize,
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl History {
    pub fn replay<'h, 'c>(
        &'h mut self,
        commands: &'h mut Commands<'c>,
        max_command_bytes: usize,
    ) -> Channel<'h, 'c> {
        self.command_bytes = 0;
        let (bytes, spans) = (Vec::with_capacity(128), Vec::new());
        Channel { history: self, commands, sent: 0, max_command_bytes, bytes, spans }
    }

    pub fn supply(&mut self, reply: &[u8]) {
        self.replies.extend_from_slice(reply);
    }

    pub fn stop_recording(&mut self) {
        self.is_last_attempt = true;
    }

    pub fn command_bytes(&self) -> usize {
        self.command_bytes
    }
}

type Call<'a> = dyn FnMut(&Lua, &Watch, &MultiValue) -> Result<Value> + 'a;

// A new Lua function for each attempt would cost more than a short script does.
scoped_thread_local!(static mut CALL: for<'a> &'a mut Call<'a>);

/// `redis.call`, for the attempt that this thread is running.
pub fn call(lua: &Lua, watch: &Watch, words: &MultiValue) -> Result<Value> {
    if !CALL.is_set() {
        return Err(Error::runtime("no script is running"));
    }
    CALL.with(|call| call(lua, watch, words))
}

impl Channel<'_, '_> {
    /// Takes the commands that are sent during `attempt`.
    pub fn serve<T>(&mut self, attempt: impl FnOnce() -> T) -> T {
        CALL.set(&mut |lua, watch, words| self.call(lua, watch, words), attempt)
    }

    fn call(&mut self, lua: &Lua, watch: &Watch, words: &MultiValue) -> Result<Value> {
        watch.check()?;
        self.read_words(watch, words)?;
        let (words, history) = (Keys::new(&self.bytes, &self.spans), &mut *self.history);
        let hash = FixedState::default().hash_one((&self.bytes, words.len()));
        let start = match history.commands.get(self.sent) {
            Some(&(earlier, start)) if earlier == hash => start,
            Some(_) => return Err(watch.stop(Stop::Diverged)),
            None => {
                let start = history.replies.len();
                history.commands.push((hash, start));
                if (self.commands)(words, &mut history.replies).is_pending() {
                    return Err(watch.stop(Stop::Waiting));
                }
                start
            }
        };
        self.sent += 1;
        let mut reply = &history.replies[start..];
        let value = match reply {
            [b'-', ..] => Err(refusal(&String::from_utf8_lossy(take_line(&mut reply)?.1))),
            _ => take_value(lua, &mut reply),
        };
        if history.is_last_attempt && self.sent == history.commands.len() {
            history.commands.clear();
            history.replies.clear();
            self.sent = 0;
        }
        value
    }

    /// Whether this attempt has sent every command that earlier ones did.
    pub fn has_caught_up(&self) -> bool {
        self.sent == self.history.commands.len()
    }

    fn read_words(&mut self, watch: &Watch, words: &MultiValue) -> Result<()> {
        self.bytes.clear();
        self.spans.clear();
        for word in words {
            match word {
                Value::String(text) => self.push(watch, &text.as_bytes())?,
                Value::Integer(number) => {
                    self.push(watch, format_number(*number as f64).as_bytes())?
                }
                Value::Number(number) => self.push(watch, format_number(*number).as_bytes())?,
                _ => {
                    let line = "ERR Lua redis lib command arguments must be strings or integers";
                    return Err(refusal(line));
                }
            }
        }
        match words.is_empty() {
            true => {
                Err(refusal("ERR Please specify at least one argument for this redis lib call"))
            }
            false => Ok(()),
        }
    }

    fn push(&mut self, watch: &Watch, word: &[u8]) -> Result<()> {
        self.history.command_bytes += word.len() + WORD_BYTES;
        if self.history.command_bytes > self.max_command_bytes {
            return Err(watch.stop(Stop::Commands));
        }
        self.spans.push(Span::new(self.bytes.len(), self.bytes.len() + word.len()));
        self.bytes.extend_from_slice(word);
        Ok(())
    }
}

/// Takes one RESP2 value, and converts it as Redis does.
fn take_value(lua: &Lua, input: &mut &[u8]) -> Result<Value> {
    let (marker, line) = take_line(input)?;
    if let b'+' | b'-' = marker {
        let field = if marker == b'+' { "ok" } else { "err" };
        return lua.create_table_from([(field, lua.create_string(line)?)]).map(Value::Table);
    }
    let number = str::from_utf8(line).ok().and_then(|line| line.parse().ok());
    let number: i64 = number.ok_or_else(not_resp)?;
    match (marker, usize::try_from(number)) {
        (b':', _) => Ok(Value::Number(number as f64)),
        (_, Err(_)) => Ok(Value::Boolean(false)),
        (b'$', Ok(length)) => {
            let bytes = input.split_off(..length + 2).ok_or_else(not_resp)?;
            lua.create_string(&bytes[..length]).map(Value::String)
        }
        (_, Ok(length)) => {
            let array = lua.create_table_with_capacity(length, 0)?;
            (1..=length).try_for_each(|index| array.raw_seti(index, take_value(lua, input)?))?;
            Ok(Value::Table(array))
        }
    }
}

fn take_line<'a>(input: &mut &'a [u8]) -> Result<(u8, &'a [u8])> {
    match memchr::memchr(b'\n', input).and_then(|end| input.split_off(..=end)) {
        Some([marker, line @ .., b'\r', b'\n']) => Ok((*marker, line)),
        _ => Err(not_resp()),
    }
}

fn not_resp() -> Error {
    Error::runtime("a command's reply is not RESP")
}
