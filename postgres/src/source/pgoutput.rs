//! The messages of PostgreSQL's `pgoutput`, in version 1 and with binary values.

use std::collections::HashMap;

use bytes::Buf;

use super::keys::KeyBatch;
use super::table::Table;
use crate::error::{Error, Result};
use crate::wire::{skip, take_string, take_value};

const CHANGED: Error = Error::NeedsCopy("the column has changed");

pub struct Decoder {
    table: Table,
    /// The prefix of the event trigger's messages.
    prefix: String,
    /// Where the column is in the rows of each relation.
    places: HashMap<u32, u16>,
}

/// What a message says besides keys.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// All has been sent up to this position.
    Commit(u64),
    /// The transaction with this id may change the table's definition.
    Definition(u64),
}

impl Decoder {
    pub fn new(table: &Table, prefix: &str) -> Self {
        Self { table: table.clone(), prefix: prefix.to_owned(), places: HashMap::new() }
    }

    pub fn decode(&mut self, mut message: &[u8], keys: &mut KeyBatch) -> Result<Option<Event>> {
        let body = &mut message;
        match body.try_get_u8()? {
            b'I' | b'U' => self.row(body, keys)?,
            b'R' => self.relation(body)?,
            b'C' => {
                skip(body, FLAGS_AND_POSITION_BYTES)?;
                return Ok(Some(Event::Commit(body.try_get_u64()?)));
            }
            b'M' => {
                skip(body, FLAGS_AND_POSITION_BYTES)?;
                let is_ours = take_string(body)? == self.prefix.as_bytes();
                let id = take_value(body)?.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
                return Ok(id.filter(|_| is_ours).map(Event::Definition));
            }
            // A delete leaves a false Yes, since another row may have the same key.
            b'B' | b'D' | b'T' | b'O' | b'Y' => {}
            _ => return Err(Error::Malformed),
        }
        Ok(None)
    }

    fn relation(&mut self, body: &mut &[u8]) -> Result<()> {
        let oid = body.try_get_u32()?;
        let (_schema, _name, _identity) =
            (take_string(body)?, take_string(body)?, body.try_get_u8()?);
        for place in 0..body.try_get_u16()? {
            let (_flags, name) = (body.try_get_u8()?, take_string(body)?);
            let (type_oid, _modifier) = (body.try_get_u32()?, body.try_get_u32()?);
            if (name, type_oid) == (self.table.column.as_bytes(), self.table.type_oid) {
                self.places.insert(oid, place);
                return Ok(());
            }
        }
        Err(CHANGED)
    }

    fn row(&mut self, body: &mut &[u8], keys: &mut KeyBatch) -> Result<()> {
        let place = *self.places.get(&body.try_get_u32()?).ok_or(Error::Malformed)?;
        // An update may give the old row first.
        while body.try_get_u8()? != b'N' {
            (0..body.try_get_u16()?).try_for_each(|_| column(body).map(drop))?;
        }
        if place >= body.try_get_u16()? {
            return Err(CHANGED);
        }
        (0..place).try_for_each(|_| column(body).map(drop))?;
        match column(body)? {
            (b'b', Some(value)) => keys.push(self.table.key_type, value),
            // A value that is stored out of line is not sent again, and its key is in the filter.
            (b'n' | b'u', _) => Ok(()),
            _ => Err(Error::Malformed),
        }
    }
}

const FLAGS_AND_POSITION_BYTES: usize = 9;

/// Takes one value, with the letter that says of what sort it is.
fn column<'a>(body: &mut &'a [u8]) -> Result<(u8, Option<&'a [u8]>)> {
    match body.try_get_u8()? {
        sort @ (b'n' | b'u') => Ok((sort, None)),
        sort => Ok((sort, take_value(body)?)),
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::KeyType;
    use super::*;

    const RELATION: &[u8] =
        b"R\0\0\0\x07s\0t\0d\0\x02\x01id\0\0\0\0\x17\0\0\0\0\0key\0\0\0\0\x19\0\0\0\0";
    const UPDATE: &[u8] = b"U\0\0\0\x07O\0\x02nb\0\0\0\x03oldN\0\x02t\0\0\0\x011b\0\0\0\x03new";

    fn decoder(column: &str) -> Decoder {
        let (name, copy_statements, signature) = Default::default();
        let (column, key_type) = (column.to_owned(), KeyType::Bytes);
        let (counted_rows, changed_rows, estimated_rows) = (0, 0, 0);
        let table = Table {
            oid: 7,
            name,
            copy_statements,
            column,
            type_oid: 25,
            key_type,
            signature,
            counted_rows,
            changed_rows,
            estimated_rows,
        };
        Decoder::new(&table, "ours")
    }

    #[test]
    fn an_update_gives_its_new_key_and_a_missing_column_needs_a_copy() {
        let (mut ours, mut keys) = (decoder("key"), KeyBatch::default());
        for message in [RELATION, UPDATE, b"U\0\0\0\x07N\0\x02nu"] {
            assert_eq!(ours.decode(message, &mut keys).unwrap(), None);
        }
        assert!(keys.iter().eq([b"new"]));
        assert!(matches!(decoder("id").decode(RELATION, &mut keys), Err(Error::NeedsCopy(_))));
    }

    #[test]
    fn no_cut_or_altered_message_causes_a_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (mut decoder, mut keys) = (decoder("key"), KeyBatch::default());
            for message in [RELATION, UPDATE] {
                let mut message = message.to_vec();
                let place = rng.usize(..message.len());
                match rng.u8(..3) {
                    0 => message.truncate(place),
                    1 => message[place] = rng.u8(..),
                    _ => {}
                }
                let _ = decoder.decode(&message, &mut keys);
            }
            assert!(keys.len() <= 2);
        }
    }
}
