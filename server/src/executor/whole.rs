//! Requests about whole filters: merge, shrink, compare, export and import.

use std::sync::Arc;

use maybed_protocol::{Error, ErrorCode, FilterOp, Options, Reply};
use tokio::sync::Semaphore;

use super::describe::field;
use super::{Executor, options, stalls};
use crate::storage::log::Ticket;
use crate::store::{Arrival, Store};

impl Executor<'_> {
    pub(super) async fn whole(&mut self, request: &FilterOp<'_>) -> Result<Reply, Error> {
        let (algebra, transfers) = (&self.shared.algebra_requests, &self.shared.transfer_requests);
        match *request {
            FilterOp::Merge { destination, sources, prob } => {
                let mut seen = std::collections::HashSet::new();
                let sources: Vec<_> = sources.iter().filter(|name| seen.insert(*name)).collect();
                self.commit(algebra, |store| store.merge(destination, &sources, prob)).await
            }
            FilterOp::Shrink { name, prob } => {
                self.commit(algebra, |store| store.shrink(name, prob)).await
            }
            FilterOp::Compare { a, b } => {
                let found = self.outside_transaction(algebra, |store| store.compare(a, b)).await?;
                Ok(Reply::Fields(vec![
                    field("size_a", found.size_a.round()),
                    field("size_b", found.size_b.round()),
                    field("union", found.union.round()),
                    field("intersection", found.intersection.round()),
                    field("jaccard", format_args!("{:.4}", found.jaccard)),
                ]))
            }
            FilterOp::Export { name } => {
                let begin = |store: &Arc<Store>| store.begin_export(name);
                let (transfer, bytes) = self.outside_transaction(transfers, begin).await?;
                Ok(Reply::Fields(vec![field("transfer", transfer), field("bytes", bytes)]))
            }
            FilterOp::ExportRead { transfer, offset } => {
                let read = |store: &Arc<Store>| store.read_export(transfer, offset);
                self.outside_transaction(transfers, read).await.map(Reply::Bytes)
            }
            FilterOp::Import { name, size_bytes, replace, ref options } => {
                let arrival = self.arrival(name, replace, options)?;
                let begin = |store: &Arc<Store>| store.begin_import(arrival, size_bytes);
                let transfer = self.outside_transaction(transfers, begin).await?;
                Ok(Reply::Fields(vec![field("transfer", transfer)]))
            }
            FilterOp::ImportWrite { transfer, offset, piece } => {
                self.commit(transfers, |store| store.write_import(transfer, offset, piece)).await
            }
            FilterOp::DumpRead { name, iterator } => self.read_dump(name, iterator).await,
            FilterOp::DumpWrite { name, iterator, chunk } => {
                self.write_dump(name, (iterator, chunk)).await
            }
            FilterOp::Layers { name } => self.layers(name).await,
        }
    }

    fn arrival(&self, name: &[u8], replace: bool, given: &Options) -> Result<Arrival, Error> {
        let Options { in_memory, sync, ttl, loading, .. } = *given;
        if *given != (Options { in_memory, sync, ttl, loading, ..Options::default() }) {
            let cause = "an import takes replace, sync, in_memory, ttl and loading; the rest is in the file";
            return Err(Error::new(ErrorCode::BadArguments, cause));
        }
        let new =
            options::new_filter(given, &self.shared.config, self.shared.store.clock.now_ms())?;
        Ok(Arrival { listing: new.listing(name), durability: new.definition.durability, replace })
    }

    pub(super) async fn commit(
        &mut self,
        permits: &Semaphore,
        work: impl FnOnce(&Arc<Store>) -> Result<Ticket, Error>,
    ) -> Result<Reply, Error> {
        let ticket = self.outside_transaction(permits, work).await?;
        self.ticket.merge(ticket);
        Ok(Reply::Done)
    }

    /// Runs blocking work that may wait for claims, which a transaction's own would never end.
    pub(super) async fn outside_transaction<T>(
        &self,
        permits: &Semaphore,
        work: impl FnOnce(&Arc<Store>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "this cannot be part of a transaction"));
        }
        stalls::off_runtime(permits, || work(&self.shared.store)).await
    }
}
