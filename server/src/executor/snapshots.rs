//! Requests that write filters to disk: `flush` and `close`.

use maybed_engine::{Engine, Error as EngineError};
use maybed_protocol::Error;

use super::Executor;
use super::pacing::spawn_blocking;
use crate::errors::from_engine;

impl Executor<'_> {
    pub(super) async fn close(&mut self, name: &[u8]) -> Result<(), Error> {
        let (entry, _) =
            self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await?;
        self.snapshot(|engine| engine.pager.page_out(&[entry])).await
    }

    pub(super) async fn flush(&mut self, name: Option<&[u8]>) -> Result<(), Error> {
        let Some(name) = name else {
            if self.caller.sees_all() {
                return self.snapshot(|engine| engine.checkpoints.write()).await;
            }
            let own = self.with_filters(b"", |page| page).await;
            let flush = move |engine: &Engine| {
                own.iter().try_for_each(|(_, it)| engine.checkpoints.flush(it))
            };
            return self.snapshot(flush).await;
        };
        let (entry, _) =
            self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await?;
        self.snapshot(move |engine| engine.checkpoints.flush(&entry)).await
    }

    async fn snapshot(
        &self,
        work: impl FnOnce(&Engine) -> Result<(), EngineError> + Send + 'static,
    ) -> Result<(), Error> {
        self.require_no_transaction()?;
        let engine = self.engine.clone();
        let work = move || work(&engine).map_err(from_engine);
        spawn_blocking(&self.shared.snapshot_requests, work).await?
    }
}
