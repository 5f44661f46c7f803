//! From a column's binary values to keys.

use crate::error::{Error, Result};

/// A batch is sent once it has about this much.
const BATCH_BYTES: usize = 256 << 10;

/// The types whose equal values have equal bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// `bytea`, and text in UTF-8.
    Bytes,
    /// In decimal.
    Integer,
    /// In lower case, with hyphens.
    Uuid,
}

/// Keys, end to end.
#[derive(Default)]
pub struct KeyBatch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl KeyType {
    /// That of one of PostgreSQL's own types.
    pub fn of(name: &str) -> Option<Self> {
        match name {
            "text" | "character varying" | "bytea" => Some(Self::Bytes),
            "smallint" | "integer" | "bigint" => Some(Self::Integer),
            "uuid" => Some(Self::Uuid),
            _ => None,
        }
    }
}

impl KeyBatch {
    #[inline]
    pub fn push(&mut self, key_type: KeyType, value: &[u8]) -> Result<()> {
        match (key_type, value.len()) {
            (KeyType::Bytes, _) => self.bytes.extend_from_slice(value),
            (KeyType::Integer, length @ (2 | 4 | 8)) => {
                let number = bytes::Buf::get_int(&mut &*value, length);
                self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            }
            (KeyType::Uuid, 16) => {
                let mut text = [b'-'; 36];
                let places = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
                for (place, byte) in places.into_iter().zip(value) {
                    let digits =
                        [byte >> 4, byte & 15].map(|half| b"0123456789abcdef"[usize::from(half)]);
                    text[place..place + 2].copy_from_slice(&digits);
                }
                self.bytes.extend_from_slice(&text);
            }
            _ => return Err(Error::Malformed),
        }
        self.ends.push(self.bytes.len());
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() + 4 * self.ends.len() >= BATCH_BYTES
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends
            .iter()
            .scan(0, |start, end| Some(&self.bytes[std::mem::replace(start, *end)..*end]))
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(2 * BATCH_BYTES);
        self.ends.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_what_postgresql_prints_except_for_bytea() {
        let mut batch = KeyBatch::default();
        let uuid = 0x0123_4567_89ab_cdef_0fed_cba9_8765_4321_u128.to_be_bytes();
        batch.push(KeyType::Integer, &(-2_i16).to_be_bytes()).unwrap();
        batch.push(KeyType::Integer, &i64::MAX.to_be_bytes()).unwrap();
        batch.push(KeyType::Bytes, b"").unwrap();
        batch.push(KeyType::Uuid, &uuid).unwrap();
        let keys = ["-2", "9223372036854775807", "", "01234567-89ab-cdef-0fed-cba987654321"];
        assert!(batch.iter().eq(keys.map(str::as_bytes)));
        assert!(batch.push(KeyType::Integer, b"123").is_err());
    }
}
