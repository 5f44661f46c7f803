//! RESP's values, as each version writes them.

use crate::{Error, ErrorCode, Reply};

/// The version that a connection has chosen with `HELLO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Two = 2,
    Three = 3,
}

pub(super) const WRONG_TYPE: &str =
    "WRONGTYPE Operation against a key holding the wrong kind of value";

pub(crate) struct Writer<'a> {
    pub(super) version: Version,
    pub(super) out: &'a mut Vec<u8>,
}

impl<'a> Writer<'a> {
    pub(super) fn new(version: Version, out: &'a mut Vec<u8>) -> Self {
        Self { version, out }
    }

    pub(super) fn status(&mut self, status: &str) {
        self.line(b'+', status);
    }

    /// An error whose every byte is known to be printable.
    pub(super) fn error_line(&mut self, line: &str) {
        self.line(b'-', line);
    }

    /// Clients read integers as signed.
    pub(super) fn integer(&mut self, value: impl TryInto<i64>) {
        self.line(b':', itoa::Buffer::new().format(value.try_into().unwrap_or(i64::MAX)));
    }

    pub(super) fn string(&mut self, bytes: impl AsRef<[u8]>) {
        self.header(b'$', bytes.as_ref().len());
        self.out.extend_from_slice(bytes.as_ref());
        self.out.extend_from_slice(b"\r\n");
    }

    pub(super) fn strings(&mut self, strings: &[impl AsRef<[u8]>]) {
        self.array(strings.len());
        strings.iter().for_each(|string| self.string(string));
    }

    pub(super) fn string_map(&mut self, pairs: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) {
        self.map(pairs.len());
        for (key, value) in pairs {
            self.string(key);
            self.string(value);
        }
    }

    pub(super) fn null(&mut self) {
        match self.version {
            Version::Two => self.line(b'$', "-1"),
            Version::Three => self.line(b'_', ""),
        }
    }

    /// The start of an array.
    pub(super) fn array(&mut self, elements: usize) {
        self.header(b'*', elements);
    }

    /// The start of a map, which version 2 writes as a flat array.
    pub(super) fn map(&mut self, pairs: usize) {
        match self.version {
            Version::Two => self.array(2 * pairs),
            Version::Three => self.header(b'%', pairs),
        }
    }

    /// The error for a reply that is not the one hoped for.
    pub(super) fn failure(&mut self, reply: &Reply) {
        self.error(&reply.failure());
    }

    /// In RedisBloom's words where it has any, since callers match on them.
    pub(super) fn error(&mut self, error: &Error) {
        match error.code {
            ErrorCode::NoSuchFilter => self.error_line("ERR not found"),
            ErrorCode::Exists => self.error_line("ERR item exists"),
            ErrorCode::WrongKind => self.error_line(WRONG_TYPE),
            ErrorCode::Full => self.error_line("ERR non scaling filter is full"),
            _ => self.native_error(error),
        }
    }

    pub(super) fn native_error(&mut self, error: &Error) {
        let prefix = match error.code {
            ErrorCode::WrongKind => "-WRONGTYPE ",
            ErrorCode::OutOfMemory => "-OOM ",
            ErrorCode::Unauthenticated => "-NOAUTH ",
            ErrorCode::Forbidden => "-NOPERM ",
            // Not TRYAGAIN, LOADING or their like: on those go-redis sends a whole pipeline again,
            // with any later removal that did succeed, and a second removal can take another key.
            ErrorCode::Unavailable => "-UNAVAILABLE ",
            ErrorCode::CrossSlot => "-CROSSSLOT ",
            ErrorCode::Moved => "-MOVED ",
            _ => "-ERR ",
        };
        self.out.extend_from_slice(prefix.as_bytes());
        error.write_message(self.out);
        self.out.extend_from_slice(b"\r\n");
    }

    fn header(&mut self, marker: u8, length: usize) {
        self.line(marker, itoa::Buffer::new().format(length));
    }

    fn line(&mut self, marker: u8, text: &str) {
        self.out.push(marker);
        self.out.extend_from_slice(text.as_bytes());
        self.out.extend_from_slice(b"\r\n");
    }
}
