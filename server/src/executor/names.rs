//! Requests that need names to themselves: creating, renaming, dropping and expiring.

use std::sync::Arc;

use maybed_engine::{Blocked, Claim, Namespace, Ticket};
use maybed_protocol::{
    Error, Expiry, ExpiryConditions, Family, Keys, Options, ReadyLimit, Reply, Slots,
};

use super::Executor;
use super::auth::require_own;
use super::pacing::COMMAND_WORK;
use crate::options;

/// Dropping more filters than this at once takes too long for a runtime thread.
const MAX_QUICK_DROPS: usize = 64;

/// Why a rebuild did not begin.
enum RebuildError {
    Blocked(Blocked),
    Options(Error),
}

impl From<Blocked> for RebuildError {
    fn from(blocked: Blocked) -> Self {
        Self::Blocked(blocked)
    }
}

impl Executor<'_> {
    /// Runs `operation` under the transaction's claim, or else under one of its own on `names`.
    pub(super) async fn with_claim<T, E: Into<Blocked>>(
        &mut self,
        names: &[&[u8]],
        operation: impl FnMut(&mut Claim) -> Result<T, E>,
    ) -> Result<T, Error> {
        self.with_claim_from(|namespace| namespace.claim(names), false, operation).await
    }

    /// Does the same for an operation that can end or change the rebuild that `name` is part of.
    pub(super) async fn with_own_rebuild<T, E: Into<Blocked>>(
        &mut self,
        name: &[u8],
        mut operation: impl FnMut(&mut Claim) -> Result<T, E>,
    ) -> Result<T, Error> {
        let limited = (!self.caller.sees_all()).then(|| self.caller.clone());
        let guarded = |claim: &mut Claim| {
            let allowed = limited.iter().try_for_each(|it| require_own(it, claim.partner_of(name)));
            if_allowed(allowed, || operation(claim))
        };
        self.with_claim(&[name], guarded).await?
    }

    pub(super) async fn create(
        &mut self,
        name: &[u8],
        options: &Options,
        family: Option<Family>,
    ) -> Result<(), Error> {
        let now_ms = self.engine.namespace.clock.now_ms();
        let new = options::new_filter(options, &self.shared.config, now_ms)?;
        self.with_claim(&[name], |claim| claim.create(name, new, family)).await
    }

    pub(super) async fn rename(
        &mut self,
        from: &[u8],
        to: &[u8],
        replace: bool,
    ) -> Result<(), Error> {
        self.with_claim(&[from, to], |claim| claim.rename(from, to, replace)).await
    }

    pub(super) async fn ready(
        &mut self,
        name: &[u8],
        limit: Option<ReadyLimit>,
    ) -> Result<(), Error> {
        let ready = |claim: &mut Claim| match limit {
            Some(ReadyLimit { for_ms, since_ms, tag }) => {
                claim.ready_for(name, for_ms, since_ms, tag)
            }
            None => claim.ready(name),
        };
        self.with_claim(&[name], ready).await
    }

    pub(super) async fn rebuild(
        &mut self,
        live: &[u8],
        next: &[u8],
        options: &Options,
    ) -> Result<(), Error> {
        let (config, now_ms) = (&self.shared.config, self.engine.namespace.clock.now_ms());
        let rebuild = |claim: &mut Claim| {
            let outcome = claim.rebuild(live, next, |definition, size| {
                let options = options.inherit(&options::options_of(definition), size);
                options::new_filter(&options, config, now_ms).map_err(RebuildError::Options)
            });
            match outcome {
                Ok(()) => Ok(Ok(())),
                Err(RebuildError::Options(error)) => Ok(Err(error)),
                Err(RebuildError::Blocked(blocked)) => Err(blocked),
            }
        };
        self.with_claim(&[live, next], rebuild).await?
    }

    pub(super) async fn promote(&mut self, next: &[u8], force: bool) -> Result<(), Error> {
        let promote = |claim: &mut Claim| {
            let live = claim.partner_of(next);
            claim.promote(next, force).map(|()| live)
        };
        if let Some(live) = self.with_own_rebuild(next, promote).await? {
            self.shared.audit.note_promotion(&self.caller, &live, next);
        }
        Ok(())
    }

    pub(super) async fn expire(
        &mut self,
        name: &[u8],
        expiry: Option<Expiry>,
        conditions: ExpiryConditions,
    ) -> Result<Reply, Error> {
        let clock = &self.engine.namespace.clock;
        let at_ms = expiry.map(|expiry| match expiry {
            Expiry::InMs(ms) => clock.now_ms().saturating_add_signed(ms),
            Expiry::AtMs(ms) => ms.saturating_sub(clock.wall_lead_ms()).max(0).cast_unsigned(),
        });
        let expire = |claim: &mut Claim| claim.expire(name, at_ms, conditions);
        Ok(Reply::Number(self.with_own_rebuild(name, expire).await?.into()))
    }

    pub(super) async fn drop_existing(&mut self, names: Keys<'_>) -> Result<u64, Error> {
        let take = |namespace: &Arc<Namespace>| namespace.claim_existing(names.iter());
        let is_long = names.len() > MAX_QUICK_DROPS;
        self.pace(names.len().min(MAX_QUICK_DROPS) * COMMAND_WORK).await;
        let (audit, caller) = (&self.shared.audit, self.caller.clone());
        let drop = |claim: &mut Claim| {
            let note = |name: &[u8]| audit.note(&caller, "drop", Some(name));
            let allowed =
                require_own(&caller, names.iter().filter_map(|name| claim.partner_of(name)));
            if_allowed(allowed, || claim.drop_existing(names.iter(), note))
        };
        self.with_claim_from(take, is_long, drop).await?
    }

    pub(super) async fn drop_all(&mut self) -> Result<(), Error> {
        let caller = self.caller.clone();
        let take =
            |namespace: &Arc<Namespace>| namespace.claim_all(|name| caller.sees(name), &[""; 0]);
        let is_long = self.engine.namespace.filter_count() > MAX_QUICK_DROPS;
        let slots = self.scope.clone().unwrap_or_else(Slots::all);
        let drop = |claim: &mut Claim| {
            if_allowed(require_own(&caller, claim.names()), || claim.drop_all_in(&slots))
        };
        self.with_claim_from(take, is_long, drop).await?
    }

    /// Outside a transaction, `take` makes the claim. Work that `is_long` leaves the runtime.
    async fn with_claim_from<T, E: Into<Blocked>>(
        &mut self,
        take: impl Fn(&Arc<Namespace>) -> Result<Claim, Blocked>,
        is_long: bool,
        mut operation: impl FnMut(&mut Claim) -> Result<T, E>,
    ) -> Result<T, Error> {
        // A transaction must not wait for the permit, whose holder may be waiting for its names.
        let _permit = match is_long && self.claim.is_none() {
            true => Some(self.long_claim_permit().await?),
            false => None,
        };
        let mut ticket = Ticket::default();
        let mut attempt = |namespace: &Arc<Namespace>, claim: Option<&mut Claim>| {
            if let Some(claim) = claim {
                return operation(claim).map_err(Into::into);
            }
            let mut claim = take(namespace)?;
            let outcome = operation(&mut claim).map_err(Into::into);
            let released = claim.release();
            match &outcome {
                Ok(_) => ticket = released,
                Err(Blocked::Failed(error)) if error.is_acknowledgement() => ticket = released,
                Err(_) => {}
            }
            outcome
        };
        let outcome = self
            .retry(|engine, claim| match is_long {
                true => tokio::task::block_in_place(|| attempt(&engine.namespace, claim)),
                false => attempt(&engine.namespace, claim),
            })
            .await;
        self.ticket.merge(ticket);
        outcome
    }
}

/// A refusal is not the engine's, so it travels beside the operation's own errors.
fn if_allowed<T, E>(
    allowed: Result<(), Error>,
    operation: impl FnOnce() -> Result<T, E>,
) -> Result<Result<T, Error>, E> {
    allowed.map_or_else(|refusal| Ok(Err(refusal)), |()| operation().map(Ok))
}
