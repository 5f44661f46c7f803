//! Which entries Raft's log has, where each lies, and the frames of the latest ones.

use std::collections::VecDeque;
use std::ops::{Bound, Range, RangeBounds};

use bytes::Bytes;
use maybed_engine::replica::{ENTRY_END_BYTES, EntryId};
use openraft::{EntryPayload, LogIdOptionExt};

use crate::types::{Entry, LeaderId, LogId};

/// Frames stay in memory for followers that are up to this far behind.
const CACHED_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Index {
    entries: VecDeque<IndexedEntry>,
    /// No entry with an earlier index than this has its frames in memory.
    cached_from: u64,
}

#[derive(Clone)]
pub struct IndexedEntry {
    pub log_id: LogId,
    /// The part of the log that it takes.
    pub range: Range<u64>,
    pub body: Body,
}

#[derive(Clone)]
pub enum Body {
    /// One of Raft's own entries.
    Own(Box<Entry>),
    Cached(Bytes),
    OnDisk,
}

impl Index {
    /// Merges the two sorts of entries as a start finds them. It stops at the first that is
    /// missing: a crash took that one, so none after it was acknowledged.
    pub fn recover(
        purged: Option<LogId>,
        mut position: u64,
        own: Vec<Entry>,
        in_log: Vec<(EntryId, u64)>,
    ) -> Self {
        let mut own = own.into_iter().peekable();
        let mut in_log = in_log.into_iter().map(|(id, end)| (decode_id(id), end)).peekable();
        let (mut entries, mut last) = (VecDeque::new(), purged);
        loop {
            let follows = |id: &LogId| id.index == last.next_index() && last < Some(*id);
            let indexed = if let Some(entry) = own.next_if(|entry| follows(&entry.log_id)) {
                IndexedEntry::own(entry, position)
            } else if let Some((log_id, end)) = in_log.next_if(|(id, _)| follows(id)) {
                IndexedEntry { log_id, range: position..end, body: Body::OnDisk }
            } else {
                return Self { entries, cached_from: 0 };
            };
            (last, position) = (Some(indexed.log_id), indexed.range.end);
            entries.push_back(indexed);
        }
    }

    pub fn last(&self) -> Option<&IndexedEntry> {
        self.entries.back()
    }

    pub fn get(&self, index: u64) -> Option<&IndexedEntry> {
        self.range(index..=index).next()
    }

    pub fn range(&self, indexes: impl RangeBounds<u64>) -> impl Iterator<Item = &IndexedEntry> {
        let first = match indexes.start_bound() {
            Bound::Included(index) => self.place(*index),
            Bound::Excluded(index) => self.place(index.saturating_add(1)),
            Bound::Unbounded => 0,
        };
        self.entries
            .range(first..)
            .take_while(move |indexed| indexes.contains(&indexed.log_id.index))
    }

    pub fn own_entries(&self) -> Vec<Entry> {
        let own = |indexed: &IndexedEntry| {
            if let Body::Own(entry) = &indexed.body { Some((**entry).clone()) } else { None }
        };
        self.entries.iter().filter_map(own).collect()
    }

    /// The last entry that ends at or before `position`.
    pub fn last_before(&self, position: u64) -> Option<&IndexedEntry> {
        self.entries.get(
            self.entries.partition_point(|indexed| indexed.range.end <= position).checked_sub(1)?,
        )
    }

    pub fn push(&mut self, indexed: IndexedEntry) {
        self.cached_from = self.cached_from.min(indexed.log_id.index);
        self.entries.push_back(indexed);
    }

    /// Frees old frames that the log's files hold, which they do up to `synced`.
    pub fn shrink_cache(&mut self, synced: u64) {
        let end = self.last().map_or(0, |indexed| indexed.range.end);
        let limit = synced.min(end.saturating_sub(CACHED_BYTES));
        let first = self.place(self.cached_from);
        for indexed in
            self.entries.range_mut(first..).take_while(|indexed| indexed.range.end <= limit)
        {
            self.cached_from = indexed.log_id.index + 1;
            if let Body::Cached(_) = indexed.body {
                indexed.body = Body::OnDisk;
            }
        }
    }

    /// Removes the entries from `index` on.
    pub fn truncate(&mut self, index: u64) {
        self.entries.truncate(self.place(index));
    }

    /// Removes the entries up to `index`, and returns where the last of them ended.
    pub fn purge(&mut self, index: u64) -> Option<u64> {
        let count = self.place(index.saturating_add(1));
        self.entries.drain(..count).next_back().map(|indexed| indexed.range.end)
    }

    fn place(&self, index: u64) -> usize {
        self.entries.partition_point(|indexed| indexed.log_id.index < index)
    }
}

impl IndexedEntry {
    pub fn own(entry: Entry, position: u64) -> Self {
        debug_assert!(!matches!(entry.payload, EntryPayload::Normal(_)));
        Self { log_id: entry.log_id, range: position..position, body: Body::Own(Box::new(entry)) }
    }

    pub fn changes_members(&self) -> bool {
        matches!(&self.body, Body::Own(own) if matches!(own.payload, EntryPayload::Membership(_)))
    }

    /// Where its frames lie, without the one that ends it.
    pub fn frames(&self) -> Range<u64> {
        self.range.start..self.range.end - ENTRY_END_BYTES
    }
}

pub fn encode_id(LogId { leader_id, index }: LogId) -> EntryId {
    let words = [leader_id.term, leader_id.node_id, index].map(u64::to_le_bytes);
    std::array::from_fn(|byte| words.as_flattened()[byte])
}

fn decode_id(id: EntryId) -> LogId {
    let [term, node_id, index] =
        std::array::from_fn(|word| u64::from_le_bytes(id.as_chunks().0[word]));
    LogId::new(LeaderId { term, node_id }, index)
}
