//! `auth`, and the requests that a caller may not make.

use maybed_engine::{Error as EngineError, Name};
use maybed_protocol::{Error, ErrorCode};

use super::Executor;
use crate::access::{Attempt, Caller, wrong_password};
use crate::config::{DEFAULT_USER, MissingFilters};
use crate::errors::from_engine;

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
            let attempt =
                Attempt { user: user.unwrap_or(default), password, takes_any_name: false };
            return access.log_in(&attempt, self.caller.address).await.map(|it| self.caller = it);
        }
        let message = "AUTH <password> called without any password configured for the default user";
        match user {
            Some(user) if user == default => Ok(()),
            Some(_) => Err(wrong_password()),
            None => Err(Error::new(ErrorCode::BadArguments, message)),
        }
    }

    pub(super) fn missing_filters(&self) -> MissingFilters {
        self.caller.missing_filters(self.shared.config.missing_filters)
    }
}

/// Ending a rebuild touches its other filter too, which an operator may have put under any name.
pub(super) fn require_own(
    caller: &Caller,
    names: impl IntoIterator<Item = Name>,
) -> Result<(), Error> {
    if caller.sees_all() || names.into_iter().all(|name| caller.sees(&name)) {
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
