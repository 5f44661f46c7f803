//! Records: the changes that the log holds. They alone decide the state of every filter.
//!
//! These types are stored with postcard, so the order of their fields and variants is the format.
//! `docs/storage-format.md` describes it.

pub(crate) mod format1;
mod row;

use maybed_filter::{ChangeRecord, Summary};
use maybed_types::{GroupNumber, ShardMap};
use serde::{Deserialize, Serialize};

pub use self::row::{
    Attributes, Base, Coverage, Definition, Durability, FilterId, MAX_NUMBER, Name, ReadyTime,
    Rebuild, RebuildProgress, Row, Snapshot, Status,
};

/// The first byte of every record. Those of format 1 start with a lower one, and one log file may
/// hold both sorts.
const TAG: u8 = 5;

/// One change. The records of a frame take effect together or not at all.
///
/// A record sets absolute values, so applying it to a state that already shows it is harmless.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Its payload is the digests.
    Keys {
        id: FilterId,
        change: ChangeRecord,
    },
    Create(Box<Row>),
    SetAttributes {
        id: FilterId,
        attributes: Attributes,
    },
    /// Also ends the chunks of a filter that will not be created.
    Drop {
        id: FilterId,
    },
    SetCoverage {
        id: FilterId,
        coverage: Coverage,
    },
    /// Its payload is the next piece of the file of a filter that is about to be created.
    Chunk {
        id: FilterId,
        length: u32,
    },
    /// The wall clock has stepped, and is now this far ahead of the stored times.
    SetWallLead {
        ms: u64,
    },
    /// The operator has accepted that a repair may have lost filters.
    AcceptLoss,
    /// The frames since the last such record are one entry of a group's log, with this id. It
    /// changes nothing, and has its frame to itself.
    EntryEnd([u8; 24]),
    /// A name has lost its lease or got a shorter one, while mirrors may still hold the old one.
    OrphanLeases,
    /// The leases that were orphaned up to this position have run out.
    ForgetLeases {
        position: u64,
    },
    /// The group is part of a cluster, and this is all that it knows of that.
    SetShard(Box<Shard>),
    /// A filter's figures after the key record before this, for listing it while it is paged out.
    SetSummary {
        id: FilterId,
        summary: Summary,
    },
}

/// A group's place in a cluster of groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub number: GroupNumber,
    pub map: ShardMap,
}

impl Record {
    /// Appends the record. Its payload must follow.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(TAG);
        encode(self, out);
    }

    /// Takes one record and its payload off the front of `bytes`.
    pub fn decode<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (record, rest) = match bytes.split_first()? {
            (&TAG, rest) => postcard::take_from_bytes(rest).ok()?,
            _ => format1::decode_record(bytes)?,
        };
        let payload_bytes = match &record {
            Self::Keys { change, .. } => change.payload_bytes(),
            Self::Chunk { id, length } if *id <= MAX_NUMBER => *length as usize,
            Self::Create(row) if row.is_plausible() => 0,
            Self::SetAttributes { attributes, .. } if attributes.is_plausible() => 0,
            Self::Chunk { .. } | Self::Create(_) | Self::SetAttributes { .. } => return None,
            _ => 0,
        };
        let (payload, rest) = rest.split_at_checked(payload_bytes)?;
        *bytes = rest;
        Some((record, payload))
    }
}

/// Appends a value in postcard's format.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Appender(out)).expect("plain data always encodes");
}

/// Most fields take a byte or two, for which a call to copy them costs the most.
struct Appender<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appender<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use maybed_filter::{Action, Outcome};

    use super::*;

    /// The golden directory has the other records.
    #[test]
    fn rare_records_keep_their_stored_forms() {
        let outcome = Some(Outcome { new_layers: Vec::new(), fingerprint: 9 });
        let action = Action::ReleaseExpired;
        let change = ChangeRecord { action, now_ms: 300, size: 8, digest_count: 0, outcome };
        let stored: [(Record, &[u8]); 7] = [
            (Record::Keys { id: 7, change }, &[5, 0, 7, 1, 0xac, 2, 8, 0, 1, 0, 9]),
            (Record::Chunk { id: 7, length: 0 }, &[5, 5, 7, 0]),
            (Record::SetWallLead { ms: 300 }, &[5, 6, 0xac, 2]),
            (Record::AcceptLoss, &[5, 7]),
            (Record::OrphanLeases, &[5, 9]),
            (Record::ForgetLeases { position: 3 }, &[5, 10, 3]),
            (Record::EntryEnd([1; 24]), &[&[5, 8], &[1; 24][..]].concat()),
        ];
        for (record, bytes) in stored {
            let mut encoded = Vec::new();
            record.encode(&mut encoded);
            assert_eq!(encoded, bytes);
        }
        let (format1_lead, _) = Record::decode(&mut &[4, 0xac, 2][..]).unwrap();
        assert_eq!(format1_lead, Record::SetWallLead { ms: 300 });
    }
}
