//! `auth`: a password in, a role out.

use maybed_protocol::{Error, ErrorCode};

use super::Executor;
use crate::access::{Role, WRONG_PASSWORD_DELAY};

/// The one user there is. Redis's clients send this name when they are given none.
const USER: &[u8] = b"default";

impl Executor<'_> {
    pub fn role(&self) -> Role {
        self.role
    }

    /// A failure leaves the role as it was.
    pub(super) async fn auth(&mut self, user: Option<&[u8]>, password: &[u8]) -> Result<(), Error> {
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "a transaction cannot authenticate"));
        }
        let passwords = &self.shared.passwords;
        let role = match (passwords.initial_role(), user) {
            (Role::Unauthenticated, _) => passwords.role_for(password),
            (role, Some(_)) => Some(role),
            (_, None) => {
                let message =
                    "AUTH <password> called without any password configured for the default user";
                return Err(Error::new(ErrorCode::BadArguments, message));
            }
        };
        let Some(role) = role.filter(|_| user.is_none_or(|user| user == USER)) else {
            tokio::time::sleep(WRONG_PASSWORD_DELAY).await;
            return Err(Error::new(ErrorCode::Unauthenticated, "Wrong password"));
        };
        self.role = role;
        Ok(())
    }
}
