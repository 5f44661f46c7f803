//! The store, as openraft calls it.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures_util::{Stream, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use tokio::time::Instant;

use super::Store;
use super::index::{Body, Index, IndexedEntry};
use crate::types::{Batch, Entry, LogId, Types, Vote};

/// One message to a follower holds this much, or else a single entry.
const MAX_APPEND_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct RaftLog(pub Arc<Store>);

impl RaftLog {
    async fn blocking(
        &self,
        work: impl FnOnce(&Store) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        #[cfg(test)]
        crate::probe::delay_save().await;
        let store = self.0.clone();
        self.0.threads.run(move || work(&store)).await
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.0.read(move |index| index.range(range.clone()).cloned().collect()).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let select = |index: &Index| {
            let mut first = None;
            let fits = |indexed: &&IndexedEntry| match first {
                None => first.replace(indexed.range.start).is_none(),
                Some(first) => indexed.range.end - first <= MAX_APPEND_BYTES,
            };
            index.range(start..end).take_while(fits).cloned().collect()
        };
        self.0.read(select).await
    }

    /// Only the state machine is given these. openraft collects them all before it applies one,
    /// so they come without their frames, and the state machine fetches those one by one.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let bare = |indexed: &IndexedEntry| match &indexed.body {
            Body::Own(entry) => Ok((**entry).clone()),
            _ => Ok(Entry {
                log_id: indexed.log_id,
                payload: EntryPayload::Normal(Batch::default()),
            }),
        };
        stream::iter(self.0.inner.lock().index.range(range).map(bare).collect::<Vec<_>>())
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.vote())
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let last_purged_log_id = self.0.inner.lock().state.purged;
        Ok(LogState { last_purged_log_id, last_log_id: self.0.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let (term, began_at) = (vote.leader_id.term, Instant::now());
        let last = self.0.inner.lock().state.vote.replace(*vote);
        if last.is_none_or(|last| last.leader_id.term < term) {
            self.0.voted_term.send_replace(term);
        }
        self.blocking(Store::save).await?;
        *self.0.vote_save_time.lock() = began_at.elapsed();
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        if self.0.append(entries)? {
            self.blocking(Store::save).await?;
        }
        self.0.report_when_synced(callback);
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.blocking(move |store| store.truncate(last.next_index())).await
    }

    async fn purge(&mut self, log_id: LogId) -> io::Result<()> {
        self.blocking(move |store| store.purge(log_id)).await
    }
}
