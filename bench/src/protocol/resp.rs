//! RESP2, with RedisBloom's commands.

use std::slice::ChunksExact;

use anyhow::Result;

use super::{Command, Operation, Outcome, Protocol, ReplyState, Target, text};

pub struct Resp;

impl Protocol for Resp {
    fn name(&self) -> &'static str {
        "resp"
    }

    fn write_command(&self, target: &Target, command: Command, out: &mut Vec<u8>) -> Result<()> {
        let words: Vec<String> = match command {
            Command::Create { name, capacity, prob } if target.options.is_empty() => {
                vec!["BF.RESERVE".into(), name.into(), prob.to_string(), capacity.to_string()]
            }
            Command::Create { name, capacity, .. } if target.options == ["kind=cuckoo"] => {
                vec!["CF.RESERVE".into(), name.into(), capacity.to_string()]
            }
            Command::Drop { name } => vec!["DEL".into(), name.into()],
            Command::Auth => text::words(target, command),
            Command::Ping => vec!["PING".into()],
            // Redis has no name for these. Its SAVE would write other people's filters too.
            Command::Create { .. } | Command::Flush { .. } => {
                [vec!["MAYBED".into()], text::words(target, command)].concat()
            }
        };
        write_words(&words, out);
        Ok(())
    }

    fn read_outcome(&self, input: &[u8]) -> Option<(Outcome, usize)> {
        let outcome = |line: String| if line.starts_with(['+', ':']) { Ok(()) } else { Err(line) };
        super::first_line(input).map(|(line, length)| (outcome(line), length))
    }

    fn write_keys(
        &self,
        target: &Target,
        operation: Operation,
        name: &str,
        keys: ChunksExact<u8>,
        out: &mut Vec<u8>,
    ) {
        let cuckoo = matches!(target.option("kind"), Some("cuckoo" | "counting"));
        let words: &[&str] = match (cuckoo, operation, keys.len()) {
            (false, Operation::Check, 1) => &["BF.EXISTS", name],
            (false, Operation::Check, _) => &["BF.MEXISTS", name],
            (false, Operation::Add, 1) => &["BF.ADD", name],
            (false, Operation::Add, _) => &["BF.MADD", name],
            (true, Operation::Check, 1) => &["CF.EXISTS", name],
            (true, Operation::Check, _) => &["CF.MEXISTS", name],
            (true, Operation::Add, 1) => &["CF.ADD", name],
            (true, Operation::Add, _) => &["CF.INSERT", name, "ITEMS"],
        };
        write_length(b'*', words.len() + keys.len(), out);
        words.iter().for_each(|word| write_bulk(word.as_bytes(), out));
        keys.for_each(|key| write_bulk(key, out));
    }

    fn read_answers(
        &self,
        input: &[u8],
        key_count: usize,
        state: &mut ReplyState,
    ) -> Result<usize> {
        read_answers_after(&reply_header(key_count), input, key_count, state)
    }

    fn all_yes(&self, key_count: usize) -> Vec<u8> {
        [reply_header(key_count), b":1\r\n".repeat(key_count)].concat()
    }
}

pub fn write_words(words: &[impl AsRef<str>], out: &mut Vec<u8>) {
    write_length(b'*', words.len(), out);
    words.iter().for_each(|word| write_bulk(word.as_ref().as_bytes(), out));
}

/// [`Protocol::read_answers`] for transactions of single-key commands.
pub fn read_transactions(input: &[u8], key_count: usize, state: &mut ReplyState) -> Result<usize> {
    let header = [&b"+OK\r\n"[..], &b"+QUEUED\r\n".repeat(key_count), &reply_header(key_count)];
    read_answers_after(&header.concat(), input, key_count, state)
}

/// Every reply must begin with `header`.
fn read_answers_after(
    header: &[u8],
    input: &[u8],
    key_count: usize,
    state: &mut ReplyState,
) -> Result<usize> {
    let mut rest = input;
    loop {
        // Comparing with an empty vector takes 80 ns on some processors: its address is unmapped.
        if state.remaining == 0 && header.is_empty() {
            state.remaining = key_count;
        } else if state.remaining == 0 {
            match rest.strip_prefix(header) {
                Some(answers) => (rest, state.remaining) = (answers, key_count),
                None if header.starts_with(rest) => return Ok(input.len() - rest.len()),
                None => break,
            }
        }
        let Some((&[b':', digit @ (b'0' | b'1'), b'\r', b'\n'], after)) = rest.split_first_chunk()
        else {
            break;
        };
        state.answers.push(digit == b'1');
        (rest, state.remaining) = (after, state.remaining - 1);
    }
    super::expect_unfinished(rest).map(|()| input.len() - rest.len())
}

fn reply_header(key_count: usize) -> Vec<u8> {
    let mut header = Vec::new();
    if key_count > 1 {
        write_length(b'*', key_count, &mut header);
    }
    header
}

fn write_length(marker: u8, length: usize, out: &mut Vec<u8>) {
    out.push(marker);
    out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    out.extend_from_slice(b"\r\n");
}

fn write_bulk(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(b'$', bytes.len(), out);
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}
