//! Reads the records and rows of format 1 as today's. Nothing here may ever change.

use std::ops::Range;

use maybed_filter::{Action, Change, ChangeRecord, Filter, Hasher, Summary};
use serde::Deserialize;

use super::{Attributes, Base, Definition, FilterId, Name, Snapshot, Status};

/// Format 1 had no status for a filter that waits for its dump, and gave it this seed instead.
const RESTORING_HASHER: Hasher =
    Hasher::Xxh3 { seed: u64::from_le_bytes(*b"loadchnk"), secret: false };

#[derive(Deserialize)]
enum Record {
    Create(Box<Row>),
    Relist { id: FilterId, listing: Listing },
    Drop { id: FilterId },
    Keys { id: FilterId, change: Change, now_ms: u64, size: u64, digest_count: u32 },
    WallLead { ms: u64 },
}

#[derive(Deserialize)]
pub struct Row {
    id: FilterId,
    definition: Definition,
    listing: Listing,
    saved: Option<Snapshot>,
    summary: Summary,
    lost: bool,
}

#[derive(Deserialize)]
struct Listing {
    name: Name,
    expires_at_ms: Option<u64>,
    loading: bool,
    rebuild: Option<Rebuild>,
}

#[derive(Deserialize)]
enum Rebuild {
    Into(Name),
    Of(Name),
}

/// Where a key record is that a filter's file lacks.
#[derive(Deserialize)]
pub struct Location {
    start: u64,
    _length: u32,
    _checksum: u32,
    frame_end: u64,
}

/// Returns the record at the front of `bytes`, and what follows it.
pub fn decode_record(bytes: &[u8]) -> Option<(super::Record, &[u8])> {
    let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
    let record = match record {
        Record::Create(row) => super::Record::Create(Box::new(row.upgrade(&[], &[])?)),
        Record::Relist { id, listing } => {
            super::Record::SetAttributes { id, attributes: listing.upgrade() }
        }
        Record::Drop { id } => super::Record::Drop { id },
        Record::Keys { id, change, now_ms, size, digest_count } => {
            let action = Action::Change(change);
            let change = ChangeRecord { action, now_ms, size, digest_count, outcome: None };
            super::Record::Keys { id, change }
        }
        Record::WallLead { ms } => super::Record::SetWallLead { ms },
    };
    Some((record, rest))
}

impl Row {
    /// `None` if it makes no sense. `segments` are the positions at which the log's files start.
    pub fn upgrade(self, unsaved: &[Location], segments: &[u64]) -> Option<super::Row> {
        let Self { id, definition, listing, saved, summary, lost } = self;
        definition.settings.check_ranges().ok()?;
        let mut attributes = listing.upgrade();
        if attributes.status == Status::Loading && definition.settings.hasher == RESTORING_HASHER {
            attributes.status = Status::Restoring;
        }
        let base = match saved {
            _ if lost => Base::Lost,
            Some(snapshot) => Base::Snapshot(snapshot),
            None => Base::Empty(Filter::format1_first_layer(&definition.settings)),
        };
        let unsaved = ranges(unsaved, segments);
        Some(super::Row { id, definition, attributes, base, unsaved, summary })
    }
}

/// A location does not say where its frame starts, so each range starts where its file does.
fn ranges(locations: &[Location], segments: &[u64]) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for &Location { start, frame_end, .. } in locations {
        let earlier = &segments[..segments.partition_point(|segment| *segment <= start)];
        let start = earlier.last().copied().unwrap_or(start);
        match ranges.last_mut() {
            Some(last) if start <= last.end => last.end = frame_end,
            _ => ranges.push(start..frame_end),
        }
    }
    ranges
}

impl Listing {
    fn upgrade(self) -> Attributes {
        Attributes {
            name: self.name,
            expires_at_ms: self.expires_at_ms,
            status: if self.loading { Status::Loading } else { Status::Ready },
            cleared: false,
            lease_ms: None,
            tag: None,
            former_tag: None,
            ready_time: None,
            feed_position: 0,
            rebuild: self.rebuild.map(|rebuild| match rebuild {
                Rebuild::Into(next) => super::Rebuild::Into(next),
                Rebuild::Of(live) => super::Rebuild::Of(live, None),
            }),
        }
    }
}
