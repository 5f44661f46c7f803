//! As much of each protocol's client side as the workloads need.

mod binary;
pub mod resp;
mod target;
mod text;

use std::slice::ChunksExact;

use anyhow::{Error, Result, anyhow};

pub use self::target::Target;

/// The protocol with the given name.
pub fn named(name: &str) -> Option<&'static dyn Protocol> {
    let protocols: [&dyn Protocol; 3] = [&text::Text, &resp::Resp, &binary::Binary];
    protocols.into_iter().find(|protocol| protocol.name() == name)
}

/// What a command does with its keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Check,
    Add,
}

/// A command without keys.
#[derive(Clone, Copy)]
pub enum Command<'a> {
    Create {
        name: &'a str,
        capacity: u64,
        prob: f64,
    },
    Drop {
        name: &'a str,
    },
    Flush {
        name: &'a str,
    },
    /// Gives the user and password of the target.
    Auth,
    Ping,
}

/// The result of a [`Command`]. The error is the server's message.
pub type Outcome = Result<(), String>;

/// How far the replies on a connection have been read.
#[derive(Default)]
pub struct ReplyState {
    /// The answers not yet taken by the caller, in order.
    pub answers: Vec<bool>,
    /// How many answers of the unfinished reply are still to come, or 0 between replies.
    remaining: usize,
}

/// One protocol.
pub trait Protocol: Sync {
    fn name(&self) -> &'static str;

    /// What a connection begins with, and the length of the server's reply, which has the same start.
    fn greeting(&self) -> (&'static [u8], usize) {
        (&[], 0)
    }

    fn write_command(&self, target: &Target, command: Command, out: &mut Vec<u8>) -> Result<()>;

    /// The outcome at the start of `input` and its length, if all of it has arrived.
    fn read_outcome(&self, input: &[u8]) -> Option<(Outcome, usize)>;

    /// Writes one command, in its single-key form if there is one key.
    fn write_keys(
        &self,
        target: &Target,
        operation: Operation,
        name: &str,
        keys: ChunksExact<u8>,
        out: &mut Vec<u8>,
    );

    /// Reads replies to commands of `key_count` keys each, and returns how many bytes it used.
    /// Anything but answers is an error.
    fn read_answers(&self, input: &[u8], key_count: usize, state: &mut ReplyState)
    -> Result<usize>;

    /// The reply that says Yes to each of `key_count` keys.
    fn all_yes(&self, key_count: usize) -> Vec<u8>;
}

/// The options of `create` for a filter on `target`.
fn create_options(target: &Target, capacity: u64, prob: f64) -> Vec<String> {
    let mut options = vec![format!("capacity={capacity}")];
    // A filter of a given size, or a table of digests, has no prob to choose.
    let takes_prob = target.option("bits").is_none() && target.option("kind") != Some("recent");
    if takes_prob && target.option("prob").is_none() {
        options.push(format!("prob={prob}"));
    }
    options.extend_from_slice(&target.options);
    options
}

/// The first line of `input` without its ending, and its length with it.
fn first_line(input: &[u8]) -> Option<(String, usize)> {
    let length = memchr::memchr(b'\n', input)? + 1;
    Some((input[..length].trim_ascii_end().escape_ascii().to_string(), length))
}

/// Fails if `rest` holds a whole line. The caller found no answer in it, so the line is an error.
fn expect_unfinished(rest: &[u8]) -> Result<(), Error> {
    match first_line(rest) {
        Some((line, _)) => Err(anyhow!("the server answered \"{line:.200}\"")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(protocol: &str, key_count: usize, parts: [&[u8]; 2]) -> Result<Vec<bool>> {
        let (mut state, mut input) = (ReplyState::default(), Vec::new());
        for part in parts {
            input.extend_from_slice(part);
            let used = named(protocol).unwrap().read_answers(&input, key_count, &mut state)?;
            input.drain(..used);
        }
        assert_eq!(input, b"");
        Ok(state.answers)
    }

    #[test]
    fn answers_may_be_split_at_any_byte() {
        for (protocol, key_count, replies) in [
            ("text", 1, "Yes\nNo\nNo\nYes\n"),
            ("text", 2, "Yes No\nNo Yes\n"),
            ("binary", 2, "\x06\0\0\0\x01\x02\0\0\0\x01\x06\0\0\0\x01\x02\0\0\0\x02"),
            ("resp", 1, ":1\r\n:0\r\n:0\r\n:1\r\n"),
            ("resp", 2, "*2\r\n:1\r\n:0\r\n*2\r\n:0\r\n:1\r\n"),
        ] {
            for split in 0..=replies.len() {
                let answers = read(protocol, key_count, replies.as_bytes().split_at(split).into());
                assert_eq!(answers.unwrap(), [true, false, false, true], "{replies:?} at {split}");
            }
        }
    }

    #[test]
    fn errors_and_replies_of_the_wrong_length_fail() {
        for (protocol, key_count, reply) in [
            ("text", 1, "Filter does not exist\n"),
            ("text", 1, "Not now\n"),
            ("text", 2, "Yes\n"),
            ("text", 2, "Yes No No\n"),
            ("binary", 2, "\x06\0\0\0\x01\x01\0\0\0\x01"),
            ("binary", 1, "\x08\0\0\0\x03\x05\0\x01\0\0\0?"),
            ("resp", 1, ":-1\r\n"),
            ("resp", 2, "*1\r\n:1\r\n"),
            ("resp", 2, "*2\r\n:1\r\n-ERR non scaling filter is full\r\n"),
        ] {
            assert!(read(protocol, key_count, [reply.as_bytes(), b""]).is_err(), "{reply:?}");
        }
    }
}
