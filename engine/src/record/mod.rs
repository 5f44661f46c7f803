//! Records: the changes that the log holds. They alone decide the state of every filter.
//!
//! These types are stored with postcard, so the order of their fields and variants is the format.
//! `docs/storage-format.md` describes it.

pub(crate) mod format1;
mod row;

use maybed_filter::{Change, Digest, Effects, Filter, NewLayer, ReplayError};
use serde::{Deserialize, Serialize};

pub use self::row::{
    Attributes, Base, Coverage, Definition, Durability, FilterId, MAX_NUMBER, Name, Rebuild,
    RebuildProgress, Row, Snapshot, Status,
};

/// The first byte of every record. Those of format 1 start with a lower one, and one log file may
/// hold both sorts.
const TAG: u8 = 5;
const DIGEST_BYTES: usize = 16;

/// One change. The records of a frame take effect together or not at all.
///
/// A record sets absolute values, so applying it to a state that already shows it is harmless.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// Its payload is the digests.
    Keys(KeysRecord),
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
}

/// A change to a filter's bits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeysRecord {
    pub id: FilterId,
    pub action: Action,
    /// The time at which a window filter was changed, and otherwise 0.
    pub now_ms: u64,
    /// The filter's size afterwards, so that it can be listed before it is paged in.
    pub size: u64,
    pub digest_count: u32,
    /// Format 1 logged none.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Change(Change),
    /// A window filter frees the generations that have aged out.
    ReleaseExpired,
}

/// What a change came to, so that a replay repeats it instead of deciding anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub new_layers: Vec<NewLayer>,
    /// The filter's fingerprint afterwards.
    pub fingerprint: u32,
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
            Self::Keys(keys) => (keys.digest_count as usize).checked_mul(DIGEST_BYTES)?,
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

impl KeysRecord {
    /// Appends the record and the payload of a change that `filter` has just been through.
    pub fn encode(
        id: FilterId,
        action: Action,
        now_ms: u64,
        filter: &Filter,
        effects: &Effects,
        out: &mut Vec<u8>,
    ) {
        let (size, digest_count) = (filter.size(), effects.digests.len() as u32);
        let outcome =
            Some(Outcome { new_layers: effects.layers.clone(), fingerprint: filter.fingerprint() });
        Record::Keys(Self { id, action, now_ms, size, digest_count, outcome }).encode(out);
        let start = out.len();
        out.resize(start + effects.digests.len() * DIGEST_BYTES, 0);
        for (bytes, digest) in out[start..].as_chunks_mut().0.iter_mut().zip(&effects.digests) {
            *bytes = digest.to_le_bytes();
        }
    }

    /// Repeats the change, and compares the result with the logged one. An add that hit a false
    /// positive has no record, so a filter with other bits could deny that key: after an error the
    /// filter must not be used. `effects` is scratch space.
    pub fn replay(
        self,
        payload: &[u8],
        filter: &mut Filter,
        effects: &mut Effects,
    ) -> Result<(), ReplayError> {
        effects.clear();
        effects.digests.extend(payload.as_chunks().0.iter().copied().map(Digest::from_le_bytes));
        let Some(Outcome { new_layers, fingerprint }) = self.outcome else {
            return format1::replay(&self, &effects.digests, filter);
        };
        effects.layers.extend(new_layers);
        match self.action {
            Action::Change(change) => filter.replay(change, effects, self.now_ms)?,
            Action::ReleaseExpired => filter.release_expired(self.now_ms),
        }
        if (filter.size(), filter.fingerprint()) != (self.size, fingerprint) {
            return Err(ReplayError::Diverged("the result differs from the logged one"));
        }
        Ok(())
    }
}

/// Appends a value in postcard's format.
pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always encodes into a vector");
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The golden directory has the other records.
    #[test]
    fn rare_records_keep_their_stored_forms() {
        let outcome = Some(Outcome { new_layers: Vec::new(), fingerprint: 9 });
        let action = Action::ReleaseExpired;
        let release = KeysRecord { id: 7, action, now_ms: 300, size: 8, digest_count: 0, outcome };
        let stored: [(Record, &[u8]); 5] = [
            (Record::Keys(release), &[5, 0, 7, 1, 0xac, 2, 8, 0, 1, 0, 9]),
            (Record::Chunk { id: 7, length: 0 }, &[5, 5, 7, 0]),
            (Record::SetWallLead { ms: 300 }, &[5, 6, 0xac, 2]),
            (Record::AcceptLoss, &[5, 7]),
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
