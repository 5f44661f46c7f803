//! Who a caller is, and what it may do.

mod accounts;
mod caller;
mod needs;
mod throttle;

use std::collections::HashMap;
use std::time::Duration;

use maybed_protocol::{Error, ErrorCode};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::accounts::{Accounts, Attempt};
use self::caller::Rights;
pub use self::caller::{Address, Caller, Identity};
pub use self::needs::{has_script, is_write, needs_leader};
use self::throttle::Throttle;
use crate::config::{Right, User};

/// Keeps a guesser from using a core.
const WRONG_PASSWORD_DELAY: Duration = Duration::from_millis(100);

/// The accounts in force, and the connections that rely on them.
#[derive(Default)]
pub struct Access {
    accounts: RwLock<Accounts>,
    throttle: Mutex<Throttle>,
    /// By connection id: its caller, and what ends it.
    sessions: Mutex<HashMap<u64, (Caller, CancellationToken)>>,
}

/// While it lives, a reload that takes rights from a connection's caller ends the connection.
pub struct Session<'a> {
    access: &'a Access,
    id: u64,
    stop: &'a CancellationToken,
}

impl Access {
    /// Puts other accounts in force. Returns how many connections that ends.
    pub fn replace(&self, mut new: Accounts) -> usize {
        let mut accounts = self.accounts.write();
        new.succeed(&accounts);
        *accounts = new;
        drop(accounts);
        let mut sessions = self.sessions.lock();
        sessions.extract_if(|_, (caller, stop)| end_if_revoked(caller, stop)).count()
    }

    pub fn needs_password(&self) -> bool {
        self.accounts.read().initial.right == Right::None
    }

    /// The settings of the users in force.
    pub fn users(&self) -> Vec<User> {
        self.accounts.read().sections.clone()
    }

    /// A caller that has given no password.
    pub fn anonymous(&self, address: Address) -> Caller {
        Caller::new(self.accounts.read().initial.clone(), address)
    }

    /// The caller that a password makes. Wrong ones are answered slowly.
    pub async fn log_in(&self, attempt: &Attempt<'_>, address: Address) -> Result<Caller, Error> {
        let (mut error, mut delay) = (wrong_password(), WRONG_PASSWORD_DELAY);
        for candidate in attempt.candidates() {
            let verify = || self.accounts.read().verify(candidate);
            let outcome =
                self.throttle.lock().attempt((address, candidate), Instant::now(), verify);
            match outcome {
                Some((Some(rights), wait)) => {
                    if !wait.is_zero() {
                        sleep(wait).await;
                    }
                    let mut caller = Caller::new(rights, address);
                    caller.refresh();
                    return Some(caller)
                        .filter(Caller::is_authenticated)
                        .ok_or_else(wrong_password);
                }
                Some((None, wait)) => delay = delay.max(wait),
                None => {
                    let message =
                        "too many wrong passwords have come from this address: try again later";
                    error = Error::new(ErrorCode::Overloaded, message);
                }
            }
        }
        sleep(if error.code == ErrorCode::Overloaded { WRONG_PASSWORD_DELAY } else { delay }).await;
        Err(error)
    }

    /// The caller that another node speaks for. That node has checked its requests too.
    pub fn forwarded_caller(&self, identity: &Identity) -> Result<Caller, Error> {
        let Identity { user, address, digest } = *identity;
        let Some(user) = user else {
            return Ok(Caller::new(Rights::of_default_user(digest.0), address));
        };
        let rights = self.accounts.read().rights_of(user.as_bytes()).cloned();
        let rights = rights.ok_or_else(|| caller::different_rights(user))?;
        Ok(Caller { rights_differ: rights.digest() != digest, rights, address })
    }

    pub fn session<'a>(&'a self, id: u64, stop: &'a CancellationToken) -> Session<'a> {
        Session { access: self, id, stop }
    }
}

impl Session<'_> {
    /// Says who the connection's caller is from now on.
    pub fn begin(&self, caller: &Caller) {
        let (mut sessions, mut caller) = (self.access.sessions.lock(), caller.clone());
        // A reload may have come since it gave its password.
        end_if_revoked(&mut caller, self.stop);
        sessions.insert(self.id, (caller, self.stop.clone()));
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.access.sessions.lock().remove(&self.id);
    }
}

fn end_if_revoked(caller: &mut Caller, stop: &CancellationToken) -> bool {
    caller.refresh();
    if !caller.is_authenticated() {
        stop.cancel();
    }
    !caller.is_authenticated()
}

pub fn wrong_password() -> Error {
    Error::new(ErrorCode::Unauthenticated, "Wrong password")
}
