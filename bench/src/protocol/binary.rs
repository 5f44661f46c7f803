//! maybed's binary protocol. Replies are read here and not by its client codec, which allocates
//! for each one.

use std::slice::ChunksExact;

use anyhow::{Result, bail, ensure};
use bytes::BytesMut;
use maybed_protocol::KeyOp;
use maybed_protocol::binary::{CommandCall, GREETING, KeyCall, LENGTH_BYTES};

use super::{Command, Operation, Outcome, Protocol, ReplyState, Target, text};

const DONE: u8 = 0;
const ANSWERS: u8 = 1;

pub struct Binary;

impl Protocol for Binary {
    fn name(&self) -> &'static str {
        "binary"
    }

    fn greeting(&self) -> (&'static [u8], usize) {
        (&GREETING, GREETING.len() + LENGTH_BYTES)
    }

    fn write_command(&self, target: &Target, command: Command, out: &mut Vec<u8>) -> Result<()> {
        let mut frame = BytesMut::new();
        CommandCall(text::words(target, command)).write(usize::MAX, &mut frame)?;
        out.extend_from_slice(&frame);
        Ok(())
    }

    fn read_outcome(&self, input: &[u8]) -> Option<(Outcome, usize)> {
        let (body, rest) = split_frame(input)?;
        let outcome = if body == [DONE] { Ok(()) } else { Err(error_message(body)) };
        Some((outcome, input.len() - rest.len()))
    }

    fn write_keys(
        &self,
        _: &Target,
        operation: Operation,
        name: &str,
        keys: ChunksExact<u8>,
        out: &mut Vec<u8>,
    ) {
        let op = if operation == Operation::Check { KeyOp::Check } else { KeyOp::Add };
        let mut frame = BytesMut::with_capacity(256);
        let call = KeyCall { op, name: name.as_bytes(), keys };
        call.write(usize::MAX, &mut frame).expect("no workload has a request of 4 GiB");
        out.extend_from_slice(&frame);
    }

    fn read_answers(
        &self,
        input: &[u8],
        key_count: usize,
        state: &mut ReplyState,
    ) -> Result<usize> {
        let mut rest = input;
        while let Some((body, after)) = split_frame(rest) {
            let Some((&[ANSWERS, count @ ..], bitmap)) = body.split_first_chunk::<5>() else {
                bail!("the server answered \"{}\"", error_message(body));
            };
            ensure!(
                u32::from_le_bytes(count) as usize == key_count
                    && bitmap.len() == key_count.div_ceil(8),
                "the server's reply has the wrong number of answers"
            );
            let total = state.answers.len() + key_count;
            for bits in bitmap {
                state.answers.extend([0, 1, 2, 3, 4, 5, 6, 7].map(|bit| bits >> bit & 1 == 1));
            }
            state.answers.truncate(total);
            rest = after;
        }
        Ok(input.len() - rest.len())
    }

    fn all_yes(&self, key_count: usize) -> Vec<u8> {
        let bitmap = vec![u8::MAX; key_count.div_ceil(8)];
        let body = [&[ANSWERS][..], &(key_count as u32).to_le_bytes(), &bitmap].concat();
        [&(body.len() as u32).to_le_bytes()[..], &body].concat()
    }
}

/// The body of the first frame, and what follows it.
fn split_frame(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = input.split_first_chunk()?;
    rest.split_at_checked(u32::from_le_bytes(*length) as usize)
}

/// An error's message follows its tag and its code.
fn error_message(body: &[u8]) -> String {
    let message = body.get(3..).and_then(split_frame).map_or(body, |(message, _)| message);
    format!("{:.200}", message.escape_ascii().to_string())
}
