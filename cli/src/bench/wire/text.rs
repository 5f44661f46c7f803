//! bloomd's text protocol.

use std::io::Write;
use std::slice::ChunksExact;

use anyhow::Result;

use super::{Command, Outcome, Progress, Target, Verb, Wire};

pub struct Text;

impl Wire for Text {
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
        verb: Verb,
        name: &str,
        keys: ChunksExact<u8>,
        out: &mut Vec<u8>,
    ) {
        out.extend_from_slice(match (verb, keys.len()) {
            (Verb::Check, 1) => b"c ",
            (Verb::Check, _) => b"m ",
            (Verb::Add, 1) => b"s ",
            (Verb::Add, _) => b"b ",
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
        progress: &mut Progress,
    ) -> Result<usize> {
        let mut used = 0;
        loop {
            let owed = if progress.owed == 0 { key_count } else { progress.owed };
            let end = if owed == 1 { b'\n' } else { b' ' };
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
                progress.answers.push(yes);
                progress.owed = owed - 1;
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
        Command::Create { name, capacity } => {
            [vec!["create".into(), name.into()], super::create_options(target, capacity)].concat()
        }
        Command::Drop { name } => vec!["drop".into(), name.into()],
        Command::Flush { name } => vec!["flush".into(), name.into()],
        Command::Ping => vec!["ping".into()],
    }
}
