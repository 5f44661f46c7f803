//! Requests that need names to themselves: creating, dropping and expiring, and transactions.

use maybed_protocol::{
    Error, ErrorCode, Expiry, ExpiryConditions, Family, Keys, Options, Reply, Request,
};

use super::stalls::COMMAND_WORK;
use super::{Executor, options};
use crate::storage::log::Ticket;
use crate::store::{Claim, Stop};

/// A longer list of filters is dropped in steps of this many.
const DROP_STEP_NAMES: usize = 1024;
/// The most filters that one transaction may name.
const MAX_TRANSACTION_NAMES: usize = 16_384;

impl Executor<'_> {
    /// Runs `operation` under the transaction's claim, or else under one of its own.
    pub(super) async fn with_claim<T>(
        &mut self,
        names: &[impl AsRef<[u8]>],
        mut operation: impl FnMut(&mut Claim) -> Result<T, Stop>,
    ) -> Result<T, Error> {
        let mut ticket = Ticket::default();
        let outcome = self
            .retry(|store, claim| match claim {
                Some(claim) => operation(claim),
                None => {
                    let mut claim = store.claim(names)?;
                    let outcome = operation(&mut claim);
                    ticket = claim.commit();
                    outcome
                }
            })
            .await;
        // Of the errors, only these two tell a caller that what it wanted is already so.
        let acknowledges =
            |error: &Error| matches!(error.code, ErrorCode::Exists | ErrorCode::NoSuchFilter);
        if outcome.as_ref().err().is_none_or(acknowledges) {
            self.ticket.merge(ticket);
        }
        outcome
    }

    pub(super) async fn create(
        &mut self,
        name: &[u8],
        options: &Options,
        family: Option<Family>,
    ) -> Result<(), Error> {
        let now_ms = self.shared.store.clock.now_ms();
        let new = options::new_filter(options, &self.shared.config, now_ms)?;
        self.with_claim(&[name], |claim| claim.create(name, new, family)).await
    }

    pub(super) async fn rebuild(
        &mut self,
        live: &[u8],
        next: &[u8],
        options: &Options,
    ) -> Result<(), Error> {
        let (config, now_ms) = (&self.shared.config, self.shared.store.clock.now_ms());
        self.with_claim(&[live, next], |claim| {
            claim.rebuild(live, next, |definition, size| {
                let options = options.inherit(&options::options_of(definition), size);
                options::new_filter(&options, config, now_ms)
            })
        })
        .await
    }

    pub(super) async fn expire(
        &mut self,
        name: &[u8],
        expiry: Option<Expiry>,
        conditions: ExpiryConditions,
    ) -> Result<Reply, Error> {
        let clock = &self.shared.store.clock;
        let at_ms = expiry.map(|expiry| match expiry {
            Expiry::InMs(ms) => clock.now_ms().saturating_add_signed(ms),
            Expiry::AtMs(ms) => ms.saturating_sub(clock.wall_lead_ms()).max(0).cast_unsigned(),
        });
        let expire = |claim: &mut Claim| Ok(claim.expire(name, at_ms, conditions)?);
        Ok(Reply::Number(self.with_claim(&[name], expire).await?.into()))
    }

    pub(super) async fn drop_existing(&mut self, names: Keys<'_>) -> Result<u64, Error> {
        let mut dropped = 0;
        for start in (0..names.len()).step_by(DROP_STEP_NAMES) {
            let step: Vec<&[u8]> =
                names.slice(start..names.len().min(start + DROP_STEP_NAMES)).iter().collect();
            let drop_step = |claim: &mut Claim| {
                for name in &step {
                    match claim.drop_filter(name) {
                        Ok(()) => dropped += 1,
                        Err(error) if error.code == ErrorCode::NoSuchFilter => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                Ok(())
            };
            self.with_claim(&step, drop_step).await?;
            self.pace(step.len() * COMMAND_WORK).await;
        }
        Ok(dropped)
    }

    pub(super) async fn drop_all(&mut self) -> Result<(), Error> {
        let names = match &self.claim {
            Some(claim) => claim.names(),
            None => self.slowly(|| self.shared.store.all_names()).await,
        };
        for step in names.chunks(DROP_STEP_NAMES) {
            self.with_claim(step, |claim| {
                Ok(step.iter().try_for_each(|name| claim.purge(name))?)
            })
            .await?;
            self.pace(step.len() * COMMAND_WORK).await;
        }
        Ok(())
    }

    pub(super) async fn transaction(&mut self, requests: &[Request<'_>]) -> Result<Reply, Error> {
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "transactions cannot be nested"));
        }
        let mut named = std::collections::BTreeSet::new();
        for request in requests {
            request.for_each_name(&mut |name| {
                if named.len() <= MAX_TRANSACTION_NAMES {
                    named.insert(name);
                }
            });
            self.pace(1).await;
        }
        if named.len() > MAX_TRANSACTION_NAMES {
            let message = format!("a transaction may name up to {MAX_TRANSACTION_NAMES} filters");
            return Err(Error::new(ErrorCode::TooLarge, message));
        }
        let everything = match requests.contains(&Request::DropAll) {
            true => self.slowly(|| self.shared.store.all_names()).await,
            false => Vec::new(),
        };
        let names: Vec<&[u8]> = named.into_iter().chain(everything.iter().map(|n| &**n)).collect();
        self.claim = Some(Box::new(self.retry(|store, _| store.claim(&names)).await?));
        let mut replies = Vec::with_capacity(requests.len());
        for request in requests {
            replies.push(self.reply_to(request).await);
        }
        if let Some(claim) = self.claim.take() {
            self.ticket.merge(claim.commit());
        }
        Ok(Reply::Many(replies))
    }
}
