//! `auth`, and the requests that a caller may not make.

use maybed_engine::{Claim, Error as EngineError, Ticket};
use maybed_protocol::{Error, ErrorCode, IfMissing, KeyRequest, Keys, Reply, Request, Span};

use super::{Executed, Executor};
use crate::access::{Attempt, Caller, wrong_password};
use crate::config::{DEFAULT_USER, MissingFilters};
use crate::errors::from_engine;
use crate::routing::route_one;

impl Executor<'_> {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A failure leaves the caller as it was.
    pub(super) async fn auth(&mut self, user: Option<&[u8]>, password: &[u8]) -> Result<(), Error> {
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "a transaction cannot authenticate"));
        }
        let (access, default) = (&self.shared.access, DEFAULT_USER.as_bytes());
        if access.needs_password() {
            let attempt = Attempt { user: user.unwrap_or(default), password };
            return access.log_in(&attempt, self.caller.address).await.map(|it| self.caller = it);
        }
        let message = "AUTH <password> called without any password configured for the default user";
        match user {
            Some(user) if user == default => Ok(()),
            Some(_) => Err(wrong_password()),
            None => Err(Error::new(ErrorCode::BadArguments, message)),
        }
    }

    /// Answers a request that the caller may not make.
    pub(super) async fn refuse(&mut self, request: &Request<'_>) -> Executed {
        if let Request::Checks { pairs, ref if_missing } = *request
            && self.caller.is_authenticated()
        {
            return self.check_own(pairs, if_missing).await;
        }
        answered(Reply::Error(self.caller.refusal(request)))
    }

    pub(super) fn missing_filters(&self) -> MissingFilters {
        self.caller.missing_filters(self.shared.config.missing_filters)
    }

    /// Each check is a command of its own, so one that is refused leaves its neighbours alone.
    async fn check_own(&mut self, pairs: Keys<'_>, if_missing: &IfMissing) -> Executed {
        let (mut bytes, mut spans, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..pairs.len() / 2 {
            let check = Request::Keys(KeyRequest::check_of(pairs, index, if_missing));
            let refusal = (!self.caller.permits(&check)).then(|| self.caller.refusal(&check));
            for word in pairs.slice(2 * index..2 * index + 2).iter().filter(|_| refusal.is_none()) {
                spans.push(Span::new(bytes.len(), bytes.len() + word.len()));
                bytes.extend_from_slice(word);
            }
            refusals.push(refusal);
        }
        let own =
            Request::Checks { pairs: Keys::new(&bytes, &spans), if_missing: if_missing.clone() };
        let shared = self.shared;
        let executed = match &shared.group {
            _ if spans.is_empty() => answered(Reply::Done),
            Some(group) if self.must_forward(&own, false) => {
                answered(route_one(group, &shared.meters, &self.caller, &own).await)
            }
            _ => Box::pin(self.execute(&own, false)).await,
        };
        let mut answers = (0..).map(|index| executed.reply.of_command(index));
        let each =
            refusals.into_iter().filter_map(|it| it.map(Reply::Error).or_else(|| answers.next()));
        Executed { reply: Reply::Many(each.collect()), ..executed }
    }
}

/// A claim also takes the other filter of a rebuild, which an operator may have put under any name.
pub(super) fn require_own(caller: &Caller, claim: &Claim) -> Result<(), Error> {
    if caller.sees_all() || claim.names().iter().all(|name| caller.sees(name)) {
        return Ok(());
    }
    let message = format!(
        "User {} has no permissions to access the other filter of this rebuild",
        caller.user()
    );
    Err(Error::new(ErrorCode::Forbidden, message))
}

/// An add goes to a filter's rebuild too, whose name may not be for this caller to see.
pub(super) fn refusal_for(caller: &Caller, error: EngineError) -> Error {
    use EngineError::{Damaged, Full, Restoring};

    match &error {
        Full(name) | Damaged { name, .. } | Restoring(name) if !caller.sees(name.as_bytes()) => {
            Error::new(from_engine(error).code, "the other filter of its rebuild refuses this")
        }
        _ => from_engine(error),
    }
}

fn answered(reply: Reply) -> Executed {
    Executed { reply, ticket: Ticket::default(), deadline: None }
}
