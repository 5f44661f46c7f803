//! Charges the connections' buffer budget for what a request needs beyond its own size.
//!
//! A few bytes of request can ask about every filter, and thousands of such requests can wait at
//! once. A request that does not fit waits for a moment, and then gets an error.

use std::time::Duration;

use maybed_protocol::{
    Error, ErrorCode, FilterOp, MAX_WHICH_ANSWERS, Reply, Request, TopologyShard,
};

use super::Executor;

/// About what a reference to a filter takes in a list, with the list's spare room.
const REFERENCE_BYTES: usize = 64;
/// About what a row of a listing takes besides its name.
const ROW_BYTES: usize = 64;
/// About what a filter's description or the server's statistics take.
const DESCRIPTION_BYTES: usize = 512;
/// What `which` keeps of each key: its hash.
const DIGEST_BYTES: usize = 16;
/// How long a request waits for others to give memory back.
const MAX_WAIT: Duration = Duration::from_secs(2);
const MIN_PAUSE: Duration = Duration::from_millis(5);

impl Executor<'_> {
    /// Runs a request that is not about keys, if there is memory for it and for its reply.
    pub(super) async fn dispatch_within_budget(
        &mut self,
        request: &Request<'_>,
    ) -> Result<Reply, Error> {
        let charged_before = self.working_memory.bytes();
        self.charge_for_request(request).await?;
        let outcome = self.dispatch(request).await.inspect(|reply| self.audit(request, reply));
        // Their commands have been charged one by one, and their writes keep their replies.
        if let Request::Transaction(_) | Request::Batch(_) = request {
            return outcome;
        }
        self.working_memory.set(charged_before);
        let reply = outcome?;
        self.charge_for_reply(&reply).map(|()| reply)
    }

    /// Charges for a script's reply in place of those of its commands.
    pub(super) fn charge_for_script(
        &mut self,
        charged_before: usize,
        reply: Result<Reply, Error>,
    ) -> Result<Reply, Error> {
        self.working_memory.set(charged_before);
        let reply = reply?;
        let message = "outcome unknown: the script has run, but no memory is left for its reply";
        self.charge_for_reply(&reply)
            .map_err(|_| Error::new(ErrorCode::OutcomeUnknown, message))?;
        Ok(reply)
    }

    /// Charges for the lists that `request` builds while it runs.
    async fn charge_for_request(&mut self, request: &Request<'_>) -> Result<(), Error> {
        let filters = || self.engine.namespace.filter_count();
        let bytes = match request {
            Request::List { .. } | Request::CountFilters | Request::DropAll => {
                filters() * REFERENCE_BYTES
            }
            Request::Scan(scan) => scan.count.min(filters() as u64) as usize * REFERENCE_BYTES,
            Request::Which { keys, .. } => {
                let answers = filters().saturating_mul(keys.len()).min(MAX_WHICH_ANSWERS);
                filters() * (REFERENCE_BYTES + ROW_BYTES) + keys.len() * DIGEST_BYTES + answers / 8
            }
            Request::DropExisting { names } => names.len() * REFERENCE_BYTES,
            Request::FilterOp(FilterOp::Merge { sources, .. }) => sources.len() * REFERENCE_BYTES,
            Request::Transaction(requests) if requests.contains(&Request::DropAll) => {
                filters() * REFERENCE_BYTES
            }
            _ => return Ok(()),
        };
        // Within a transaction it would keep other requests waiting for the transaction's filters.
        let mut waited = if self.claim.is_some() { MAX_WAIT } else { Duration::ZERO };
        loop {
            match self.charge(bytes, "requests") {
                Err(_) if waited < MAX_WAIT => {
                    let pause = (waited / 4).max(MIN_PAUSE);
                    tokio::time::sleep(pause).await;
                    waited += pause;
                }
                outcome => return outcome,
            }
        }
    }

    /// Charges for a reply and its rendered copy. Scripts aside, only requests that change nothing
    /// have large replies, so an error can take their place.
    fn charge_for_reply(&mut self, reply: &Reply) -> Result<(), Error> {
        match unbounded_bytes(reply) {
            0 => Ok(()),
            bytes => self.charge(2 * bytes, "unread replies"),
        }
    }

    fn charge(&mut self, bytes: usize, purpose: &str) -> Result<(), Error> {
        if self.working_memory.try_add(bytes) {
            return Ok(());
        }
        let message = format!("the server's memory for {purpose} is used up: try again later");
        Err(Error::new(ErrorCode::Overloaded, message))
    }
}

/// The part of a reply that its request's size does not bound.
fn unbounded_bytes(reply: &Reply) -> usize {
    match reply {
        Reply::List(rows) => rows.iter().map(|row| ROW_BYTES + row.name.len()).sum(),
        Reply::Names(names) => names.iter().map(|name| ROW_BYTES + name.len()).sum(),
        Reply::Page { names, .. } => names.iter().map(|name| ROW_BYTES + name.len()).sum(),
        Reply::Which(rows) => {
            rows.iter().map(|row| ROW_BYTES + row.name.len() + row.bitmap.len()).sum()
        }
        Reply::Info(_) | Reply::Fields(_) => DESCRIPTION_BYTES,
        Reply::Text(text) => text.len(),
        Reply::Topology(topology) => {
            let rows =
                |shard: &TopologyShard| (shard.slots.ranges().count() + 1) * shard.nodes.len();
            topology.shards.iter().map(rows).sum::<usize>() * 2 * ROW_BYTES
        }
        Reply::Bytes(bytes) => bytes.len(),
        Reply::Many(replies) => replies.iter().map(unbounded_bytes).sum(),
        _ => 0,
    }
}
