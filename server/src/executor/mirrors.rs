//! The calls of mirrors. In a group the leader serves them.

use maybed_engine::{MirrorLimits, NewMirror, Poll};
use maybed_protocol::{Error, MirrorOp, Reply};

use super::Executor;
use super::info::field;
use crate::errors::{from_engine, unavailable};

impl Executor<'_> {
    pub(super) async fn mirror(&mut self, name: &[u8], op: MirrorOp) -> Result<Reply, Error> {
        self.require_no_transaction()?;
        let (shared, engine) = (self.shared, &self.engine.clone());
        // The caller's rights were checked against the name.
        if let MirrorOp::Read { mirror, .. }
        | MirrorOp::Poll { mirror, .. }
        | MirrorOp::Close { mirror, .. } = op
        {
            engine.mirrors.require_name(mirror, name).map_err(from_engine)?;
        }
        match op {
            MirrorOp::Open { max_bytes, secret: may_export } => {
                let max_mirrors = shared.config.max_mirrors;
                let limits = MirrorLimits { max_bytes, may_export, max_mirrors };
                let open = || engine.mirrors.open(name, limits).map_err(from_engine);
                let NewMirror { id, sequence, size_bytes } =
                    self.blocking(&shared.mirror_openings, open).await?;
                let fields = [("mirror", id), ("sequence", sequence), ("bytes", size_bytes)];
                Ok(Reply::Fields(fields.map(|(name, value)| field(name, value)).into()))
            }
            MirrorOp::Read { mirror, offset } => {
                let read = || engine.mirrors.read(mirror, offset).map_err(from_engine);
                self.blocking(&shared.transfer_requests, read).await.map(Reply::Bytes)
            }
            MirrorOp::Poll { mirror: id, applied, checks } => {
                let still_leads = async {
                    let Some(group) = &shared.group else { return Ok(true) };
                    group.still_leads(engine).await
                };
                let polled = engine.mirrors.poll(name, Poll { id, applied, checks }, still_leads);
                let (update, ticket) = polled.await.map_err(unavailable)?.unwrap_or_default();
                self.ticket.merge(ticket);
                Ok(Reply::Bytes(update))
            }
            MirrorOp::Close { mirror, checks } => {
                engine.mirrors.close(name, mirror, checks);
                Ok(Reply::Done)
            }
        }
    }
}
