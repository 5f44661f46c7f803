//! The binary protocol, which docs/binary-protocol.md specifies. Its client side is public.

mod client;
mod decode;
mod read_reply;
mod render;

pub use self::client::{ClientCodec, CodecError, CommandCall, KeyCall};
pub(crate) use self::decode::Decoder;
pub(crate) use self::render::{Format, greet, render};
use crate::KeyOp;

/// The first byte that either side sends. No UTF-8 text starts with it.
pub const MAGIC: u8 = 0xBF;

/// The version of the protocol that this crate speaks.
pub const VERSION: u8 = 1;

/// What a client sends before its first frame.
pub const GREETING: [u8; 2] = [MAGIC, VERSION];

/// The size of the length before every frame and every string.
pub const LENGTH_BYTES: usize = 4;

const COMMAND_OPCODE: u8 = 0;

#[inline]
fn key_op(wanted: u8) -> Option<KeyOp> {
    let ops = [KeyOp::Check, KeyOp::Add, KeyOp::AddNew, KeyOp::Remove, KeyOp::Count];
    ops.into_iter().find(|&op| opcode(op) == wanted)
}

#[inline]
fn opcode(op: KeyOp) -> u8 {
    match op {
        KeyOp::Check => 1,
        KeyOp::Add => 2,
        KeyOp::AddNew => 3,
        KeyOp::Remove => 4,
        KeyOp::Count => 5,
    }
}

/// The first byte of a reply.
mod tag {
    pub const DONE: u8 = 0;
    pub const ANSWERS: u8 = 1;
    pub const REFUSED: u8 = 2;
    pub const ERROR: u8 = 3;
    pub const NUMBER: u8 = 4;
    pub const TEXT: u8 = 5;
    pub const FIELDS: u8 = 6;
    pub const INFO: u8 = 7;
    pub const LIST: u8 = 8;
    pub const TTL: u8 = 9;
    pub const BYTES: u8 = 10;
    pub const NAMES: u8 = 11;
    pub const WHICH: u8 = 12;
}

/// The length at `offset`, if all of it is there.
#[inline]
fn length_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}
