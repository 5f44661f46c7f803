//! bloomd's text protocol.

use std::io::Write;
use std::slice::ChunksExact;

use anyhow::Result;

use super::{Command, Operation, Outcome, Protocol, ReplyState, Target};

pub struct Text;

impl Protocol for Text {
    fn name(&self) -> &'static str {
        "text"
    }

    fn write_command(&self, target: &Target, command: Command, out: &mut Vec<u8>) -> Result<()> {
        Ok(writeln!(out, "{}", words(target, command).join(" "))?)
    }

    fn read_outcome(&self, input: &[u8]) -> Option<(Outcome, usize)> {
        let outcome = |line| if line == "Done" { Ok(()) } else { Err(line) };
        super::first_line(input).map(|(line, length)| (outcome(line), length))
    }

    fn write_keys(
        &self,
        _: &Target,
        operation: Operation,
        name: &str,
        keys: ChunksExact<u8>,
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(match (operation, keys.len()) {
            (Operation::Check, 1) => b"c ",
            (Operation::Check, _) => b"m ",
            (Operation::Add, 1) => b"s ",
            (Operation::Add, _) => b"b ",
        });
        out.extend_from_slice(name.as_bytes());
        for key in keys {
            out.push(b' ');
            out.extend_from_slice(key);
        }
        out.push(b'\n');
    }

    fn read_answers(
        &self,
        input: &[u8],
        key_count: usize,
        state: &mut ReplyState,
    ) -> Result<usize> {
        let mut used = 0;
        loop {
            let remaining = if state.remaining == 0 { key_count } else { state.remaining };
            let end = if remaining == 1 { b'\n' } else { b' ' };
            let rest = &input[used..];
            let word = match (rest.first_chunk::<4>(), rest) {
                (Some(word), _) => u32::from_le_bytes(*word),
                (None, &[a, b, c]) => u32::from_le_bytes([a, b, c, 0]),
                (None, _) => 0,
            };
            // Answers come in no order, so a branch on which one it is would often be mispredicted.
            let yes = word == u32::from_le_bytes([b'Y', b'e', b's', end]);
            let no = word << 8 == u32::from_le_bytes([0, b'N', b'o', end]);
            if std::hint::black_box(yes | no) {
                state.answers.push(yes);
                state.remaining = remaining - 1;
                used += 3 + usize::from(yes);
            } else {
                return super::expect_unfinished(rest).map(|()| used);
            }
        }
    }

    fn all_yes(&self, key_count: usize) -> Vec<u8> {
        (vec!["Yes"; key_count].join(" ") + "\n").into_bytes()
    }
}

/// The words of `command`.
pub fn words(target: &Target, command: Command) -> Vec<String> {
    match command {
        Command::Create { name, capacity, prob } => {
            [vec!["create".into(), name.into()], super::create_options(target, capacity, prob)]
                .concat()
        }
        Command::Drop { name } => vec!["drop".into(), name.into()],
        Command::Flush { name } => vec!["flush".into(), name.into()],
        Command::Auth => {
            let words = [&target.login.user, &target.login.password].into_iter().flatten();
            let words = words.map(|word| String::from_utf8_lossy(word).into_owned());
            std::iter::once("auth".into()).chain(words).collect()
        }
        Command::Ping => vec!["ping".into()],
    }
}
