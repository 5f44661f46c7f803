//! Who a caller is, and what it may do.

mod role;

use std::time::Duration;

use parking_lot::RwLock;

pub use self::role::{Role, is_write, needs_leader};
use crate::config::{Config, ConfigError, Password, PasswordSource};

/// Slows guessing, and keeps a guesser from using a core.
pub const WRONG_PASSWORD_DELAY: Duration = Duration::from_millis(100);

/// The passwords in force.
#[derive(Default)]
pub struct Passwords(RwLock<Accepted>);

#[derive(Default)]
struct Accepted {
    full: Option<Password>,
    read_only: Option<Password>,
}

impl Passwords {
    /// Reads the passwords that `config` names. A failure changes nothing.
    pub fn load(&self, config: &Config) -> Result<(), ConfigError> {
        let read = |source: &Option<PasswordSource>| source.as_ref().map(|s| s.read()).transpose();
        let (full, read_only) = (read(&config.password)?, read(&config.read_only_password)?);
        let problem = match (&full, &read_only) {
            (None, Some(_)) => "it needs a password as well, or every caller could write",
            (Some(full), Some(read_only)) if full == read_only => "it must differ from password",
            _ => {
                *self.0.write() = Accepted { full, read_only };
                return Ok(());
            }
        };
        Err(ConfigError::new("read_only_password", problem))
    }

    /// The role of a caller that has given no password.
    pub fn initial_role(&self) -> Role {
        if self.0.read().full.is_some() { Role::Unauthenticated } else { Role::Full }
    }

    /// The role that `attempt` grants, if it is one of the passwords.
    pub fn role_for(&self, attempt: &[u8]) -> Option<Role> {
        let (attempt, accepted) = (Password::padded(attempt)?, self.0.read());
        let matches = |password: &Option<Password>| password.as_ref() == Some(&attempt);
        match (matches(&accepted.full), matches(&accepted.read_only)) {
            (true, _) => Some(Role::Full),
            (_, true) => Some(Role::ReadOnly),
            _ => None,
        }
    }
}
