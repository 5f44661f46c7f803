//! Requests about whole filters: copy, merge, shrink, compare, export, import and Redis's dumps.

use std::collections::HashSet;

use maybed_engine::{Destination, Durability, Error as EngineError, Ticket};
use maybed_protocol::{Error, ErrorCode, FilterOp, Options, Reply};
use tokio::sync::Semaphore;

use super::Executor;
use super::info::field;
use super::pacing::run_blocking;
use crate::compat::redis_dump;
use crate::errors::from_engine;
use crate::options;

impl Executor<'_> {
    pub(super) async fn filter_op(&mut self, request: &FilterOp<'_>) -> Result<Reply, Error> {
        let (shared, engine) = (self.shared, &*self.engine.clone());
        let (algebra, transfers) = (&shared.algebra_requests, &shared.transfer_requests);
        let caller = &self.caller.clone();
        // Ids are easy to guess, so another team's transfer must look like none.
        let own_transfer = |id| {
            let subject = engine.transfers.subject(id).filter(|(name, _)| caller.sees(name));
            subject.ok_or_else(|| from_engine(EngineError::NoSuchTransfer(id)))
        };
        match *request {
            FilterOp::Merge { destination, sources, prob } => {
                let mut seen = HashSet::new();
                let sources: Vec<_> = sources.iter().filter(|name| seen.insert(*name)).collect();
                let merge =
                    || engine.algebra.merge(destination, &sources, prob).map_err(from_engine);
                self.write_blocking(algebra, merge).await
            }
            FilterOp::Copy { from, to, replace } => {
                let copy = || engine.algebra.copy(from, to, replace).map_err(from_engine);
                self.write_blocking(algebra, copy).await
            }
            FilterOp::Shrink { name, prob } => {
                let shrink = || engine.algebra.shrink(name, prob).map_err(from_engine);
                self.write_blocking(algebra, shrink).await
            }
            FilterOp::Compare { a, b } => {
                let compare = || engine.algebra.compare(a, b).map_err(from_engine);
                let found = self.blocking(algebra, compare).await?;
                Ok(Reply::Fields(vec![
                    field("size_a", found.size_a.round()),
                    field("size_b", found.size_b.round()),
                    field("union", found.union.round()),
                    field("intersection", found.intersection.round()),
                    field("jaccard", format_args!("{:.4}", found.jaccard)),
                ]))
            }
            FilterOp::Export { name } => {
                let begin = || engine.transfers.begin_export(name).map_err(from_engine);
                let (transfer, bytes) = self.blocking(transfers, begin).await?;
                Ok(Reply::Fields(vec![field("transfer", transfer), field("bytes", bytes)]))
            }
            FilterOp::ExportRead { transfer, offset } => {
                let read = || {
                    own_transfer(transfer)?;
                    engine.transfers.read_export(transfer, offset).map_err(from_engine)
                };
                self.blocking(transfers, read).await.map(Reply::Bytes)
            }
            FilterOp::Import { name, size_bytes, replace, force, ref options } => {
                let destination = self.destination(name, replace, force, options)?;
                let begin =
                    || engine.transfers.begin_import(destination, size_bytes).map_err(from_engine);
                Ok(Reply::Fields(vec![field("transfer", self.blocking(transfers, begin).await?)]))
            }
            FilterOp::ImportWrite { transfer, offset, piece } => {
                let write = || {
                    let (name, replaces) = own_transfer(transfer)?;
                    let ticket = engine
                        .transfers
                        .write_import(transfer, offset, piece)
                        .map_err(from_engine)?;
                    if replaces && ticket != Ticket::default() {
                        shared.audit.note(caller, "import-over", Some(&name));
                    }
                    Ok(ticket)
                };
                self.write_blocking(transfers, write).await
            }
            FilterOp::DumpRead { name, iterator, family } => {
                let read = || redis_dump::read(engine, (name, family), iterator);
                let (next, chunk) = self.blocking(transfers, read).await?;
                Ok(Reply::Many(vec![Reply::Number(next), Reply::Bytes(chunk)]))
            }
            FilterOp::DumpWrite { name, iterator, chunk, family } => {
                let durability = if shared.config.in_memory {
                    Durability::Memory
                } else {
                    Durability::ServerDefault
                };
                let write =
                    || shared.restores.write(engine, (name, family), (iterator, chunk), durability);
                self.write_blocking(transfers, write).await
            }
            FilterOp::Layers { name } => {
                let layers = self.retry(|engine, claim| engine.keys.layers(name, claim.as_deref()));
                let (size, layers) = layers.await?;
                Ok(Reply::Text(redis_dump::describe_layers(size, &layers)))
            }
        }
    }

    /// Refuses work that may wait for claims, since a transaction's own would never end.
    pub(super) fn require_no_transaction(&self) -> Result<(), Error> {
        match self.claim {
            Some(_) => Err(Error::new(ErrorCode::Conflict, "this cannot be part of a transaction")),
            None => Ok(()),
        }
    }

    fn destination(
        &self,
        name: &[u8],
        replace: bool,
        force: bool,
        given: &Options,
    ) -> Result<Destination, Error> {
        let Options { in_memory, sync, ttl, loading, mirror, .. } = *given;
        if *given != (Options { in_memory, sync, ttl, loading, mirror, ..Options::default() }) {
            let cause = "an import takes replace, force, sync, in_memory, ttl, loading and mirror; the rest is in the file";
            return Err(Error::new(ErrorCode::BadArguments, cause));
        }
        let now_ms = self.engine.namespace.clock.now_ms();
        let new = options::new_filter(given, &self.shared.config, now_ms)?;
        Ok(Destination {
            attributes: new.attributes(name),
            durability: new.definition.durability,
            replace,
            force,
        })
    }

    /// Such work takes as long as its filters are large, so its deadline only covers the journal.
    async fn write_blocking(
        &mut self,
        permits: &Semaphore,
        work: impl FnOnce() -> Result<Ticket, Error>,
    ) -> Result<Reply, Error> {
        self.require_no_transaction()?;
        self.retry(|engine, _| engine.namespace.require_no_backlog()).await?;
        let ticket = run_blocking(permits, work).await?;
        self.ticket.merge(ticket);
        Ok(Reply::Done)
    }

    pub(super) async fn blocking<T>(
        &self,
        permits: &Semaphore,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.require_no_transaction()?;
        run_blocking(permits, work).await
    }
}
