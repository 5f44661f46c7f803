//! Transactions: their names are claimed, their first filters paged in, and then their requests done.

use std::sync::Arc;
use std::time::Instant;

use foldhash::quality::RandomState;
use indexmap::IndexSet;
use maybed_engine::{Blocked, Claim, Namespace, Next, Retry, Target, Use};
use maybed_protocol::{Error, ErrorCode, Family, KeyOp, KeyRequest, Reply, Request};
use tokio::time::sleep;

use super::Executor;
use super::waiting::POLL_INTERVAL;
use crate::access::has_script;

/// The most filters that one transaction may name.
const MAX_NAMES: usize = 16_384;

/// A key request, as far as it decides which filters must be in memory.
type KeyUse<'r> = (&'r [u8], Option<Family>, Use);

impl Executor<'_> {
    pub(super) async fn transaction(&mut self, requests: &[Request<'_>]) -> Result<Reply, Error> {
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "transactions cannot be nested"));
        }
        let (names, leading) = self.names_of(requests).await?;
        let (drops_all, writes) =
            (requests.contains(&Request::DropAll), requests.iter().any(|it| self.may_change(it)));
        let began = requests.iter().any(has_script).then(Instant::now);
        let caller = self.caller.clone();
        let take = |namespace: &Arc<Namespace>| match (drops_all, writes) {
            (true, _) => namespace.claim_all(|name| caller.sees(name), &names),
            (false, true) => namespace.claim(&names),
            // Checks go on however far behind the disk is.
            (false, false) => namespace.claim_now(&names),
        };
        self.claim_in_memory(&leading, take).await?;
        if let Some(began) = began {
            self.start_script_clocks(began);
        }
        let replies = self.each(requests, false).await.0.into_each(requests);
        if let Some(claim) = self.claim.take() {
            self.ticket.merge(claim.release());
        }
        Ok(Reply::Many(replies))
    }

    /// Also gives the leading key requests, each sort once. What later ones need is not yet known,
    /// since another command may first drop or replace their filters.
    async fn names_of<'r>(
        &mut self,
        requests: &[Request<'r>],
    ) -> Result<(Vec<&'r [u8]>, Vec<KeyUse<'r>>), Error> {
        let mut names = IndexSet::<_, RandomState>::default();
        let (mut leading, mut is_leading) = (IndexSet::<_, RandomState>::default(), true);
        for request in requests {
            let known_count = names.len();
            let is_repeat = match request {
                Request::Keys(it) if is_leading => !leading.insert(key_use(it)),
                _ => false,
            };
            if !is_repeat {
                request.for_each_name(&mut |name| {
                    if names.len() <= MAX_NAMES {
                        names.insert(name);
                    }
                });
            }
            if names.len() > MAX_NAMES {
                let message = format!("a transaction may name up to {MAX_NAMES} filters");
                return Err(Error::new(ErrorCode::TooLarge, message));
            }
            is_leading &= matches!(request, Request::Keys(_))
                || matches!(request, Request::Expire { .. }) && names.len() == known_count;
            self.pace(1).await;
        }
        Ok((Vec::from_iter(names), Vec::from_iter(leading)))
    }

    /// Takes the claim that `take` makes, with the filters of `requests` in memory if they fit.
    /// It lets go while it waits for room, or two transactions could each keep what the other needs.
    async fn claim_in_memory(
        &mut self,
        requests: &[KeyUse<'_>],
        take: impl Fn(&Arc<Namespace>) -> Result<Claim, Blocked>,
    ) -> Result<(), Error> {
        let (mut retry, mut furthest) = (Retry::default(), 0);
        'claim: loop {
            self.claim = Some(Box::new(self.retry(|engine, _| take(&engine.namespace)).await?));
            for (index, &request) in requests.iter().enumerate() {
                if index > furthest {
                    furthest = index;
                    retry.note_progress();
                }
                match self.page_in_for(request, &mut retry).await {
                    Ok(Next::Now) => {}
                    Ok(Next::Soon) => {
                        self.claim = None;
                        // At the same pace, both would come back together.
                        sleep(POLL_INTERVAL * fastrand::u32(1..=8)).await;
                        continue 'claim;
                    }
                    // Its commands would wait as long again.
                    Err(error) if error.code == ErrorCode::Overloaded || retry.has_timed_out() => {
                        self.claim = None;
                        return Err(error);
                    }
                    // Each command that is affected gets an error of its own.
                    Err(_) => break,
                }
            }
            return Ok(());
        }
    }

    /// Gives [`Next::Soon`] if there is no room just now.
    async fn page_in_for(
        &mut self,
        (name, family, intended): KeyUse<'_>,
        retry: &mut Retry,
    ) -> Result<Next, Error> {
        let target = &mut Target::new(name, family);
        loop {
            let progress = self.engine.namespace.progress.count();
            match self.engine.keys.require_bits(target, self.claim.as_deref(), intended) {
                Ok(()) | Err(Blocked::Failed(_)) => return Ok(Next::Now),
                Err(Blocked::Needs(work)) => {
                    if Box::pin(self.do_work(work, retry)).await? == Next::Soon {
                        return Ok(Next::Soon);
                    }
                }
                // Another caller is reading the filter, and may find no room for it.
                Err(blocked) => Box::pin(self.unblock(blocked, progress, retry)).await?,
            }
        }
    }
}

fn key_use<'r>(request: &KeyRequest<'r>) -> KeyUse<'r> {
    let intended = match request.op {
        KeyOp::Check => Use::Check,
        KeyOp::Count | KeyOp::Remove => Use::CountOrRemove,
        KeyOp::Add | KeyOp::AddNew => Use::Add,
    };
    (request.name, request.family, intended)
}
