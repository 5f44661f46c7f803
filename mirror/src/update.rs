//! The reply to a mirror's poll. docs/binary-protocol.md gives its form.

use maybed_filter::{ChangeRecord, Effects, Filter, ReplayError};

/// The changes that a mirror lacks, and its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Update<'a> {
    /// What the next poll is to say that it has applied.
    pub sequence: u64,
    /// For how long the mirror may answer once it has applied the records, counted from when it
    /// sent the poll. This replaces any earlier lease.
    pub lease_ms: u64,
    /// The server's time, by which a window filter forgets.
    pub now_ms: u64,
    /// They take effect together.
    pub records: &'a [u8],
}

impl<'a> Update<'a> {
    /// Appends it. More records may follow.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend(
            [self.sequence, self.lease_ms, self.now_ms].map(u64::to_le_bytes).as_flattened(),
        );
        out.extend_from_slice(self.records);
    }

    /// `None` if there is no update, which says that the server no longer knows the mirror.
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let mut number = || Some(u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?));
        Some(Self { sequence: number()?, lease_ms: number()?, now_ms: number()?, records: bytes })
    }
}

/// Appends the record of a change that had these effects.
pub fn write_record(record: &ChangeRecord, effects: &Effects, out: &mut Vec<u8>) {
    postcard::to_io(record, &mut *out).expect("plain data always encodes into a vector");
    ChangeRecord::write_payload(effects, out);
}

/// Repeats the changes of some records. `effects` is scratch space.
pub fn replay(
    mut records: &[u8],
    filter: &mut Filter,
    effects: &mut Effects,
) -> Result<(), ReplayError> {
    const SENSELESS: ReplayError = ReplayError::Diverged("a record makes no sense");

    while !records.is_empty() {
        let record: ChangeRecord;
        (record, records) = postcard::take_from_bytes(records).map_err(|_| SENSELESS)?;
        let payload = records.split_off(..record.payload_bytes()).ok_or(SENSELESS)?;
        record.replay(payload, filter, effects)?;
    }
    Ok(())
}
