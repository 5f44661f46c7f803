//! The passwords in force, and the rights that each gives.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::caller::Rights;
use crate::config::{Config, ConfigError, DEFAULT_USER, Password, PasswordSource, Right, User};

pub struct Accounts {
    /// Those of a caller that has given no password.
    pub initial: Arc<Rights>,
    full: Option<Password>,
    read_only: Option<Password>,
    users: HashMap<Box<[u8]>, Account>,
    /// The settings that `users` were read from.
    pub sections: Vec<User>,
}

struct Account {
    password: Password,
    rights: Arc<Rights>,
}

/// A user name and a password, as a caller gave them.
pub struct Attempt<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
    /// Whether the server's own passwords count under any name.
    pub takes_any_name: bool,
}

/// One thing that an attempt may mean.
#[derive(Clone, Copy, Hash)]
pub struct Candidate<'a> {
    /// `None` for the server's own passwords, in an attempt that seems to name a user.
    pub user: Option<&'a [u8]>,
    pub password: &'a [u8],
}

impl<'a> Attempt<'a> {
    /// A text line cannot tell `USER PASSWORD` from a password with a space in it, so that form
    /// counts as both. Which users exist makes no difference here, or the limits would show it.
    pub fn candidates(&self) -> Vec<Candidate<'a>> {
        let Self { user, password, takes_any_name } = *self;
        let (is_default, mut candidates) = (user == DEFAULT_USER.as_bytes(), Vec::new());
        candidates.extend((!is_default).then_some(Candidate { user: Some(user), password }));
        if is_default || takes_any_name {
            candidates.extend(password.iter().position(|byte| *byte == b' ').map(|space| {
                Candidate { user: Some(&password[..space]), password: &password[space + 1..] }
            }));
            candidates.push(Candidate { user: candidates.is_empty().then_some(user), password });
        }
        candidates
    }
}

impl Default for Accounts {
    fn default() -> Self {
        let initial = Rights::of_default_user(Right::Manage);
        Self { initial, full: None, read_only: None, users: HashMap::new(), sections: Vec::new() }
    }
}

impl Accounts {
    /// Reads the passwords that `config` names.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let read = |source: &Option<PasswordSource>| source.as_ref().map(|s| s.read()).transpose();
        let (full, read_only) = (read(&config.password)?, read(&config.read_only_password)?);
        if read_only.is_some() && !config.needs_password() {
            let problem = "it needs a password as well, or every caller could write";
            return Err(ConfigError::new("read_only_password", problem));
        }
        let account = |user: &User| Ok((user.name.as_bytes().into(), Account::read(user)?));
        let users: HashMap<_, _> = config.users.iter().map(account).collect::<Result<_, _>>()?;

        let cluster = config.read_cluster_password()?;
        let of_server = [
            ("password", &full),
            ("read_only_password", &read_only),
            ("cluster_password", &cluster),
        ];
        let of_server = of_server.map(|(name, it)| Some((name.to_owned(), it.as_ref()?)));
        let of_users = config.users.iter().map(|User { name, .. }| {
            (format!("the password of user {name}"), &users[name.as_bytes()].password)
        });
        let mut seen = HashMap::new();
        for (name, password) in of_server.into_iter().flatten().chain(of_users) {
            if let Some(other) = seen.insert(password.reveal(), name.clone()) {
                return Err(ConfigError::new(name, format!("it must differ from {other}")));
            }
        }
        let right = if config.needs_password() { Right::None } else { Right::Manage };
        let (initial, sections) = (Rights::of_default_user(right), config.users.clone());
        Ok(Self { initial, full, read_only, users, sections })
    }

    /// Takes the place of `old`, and gives each of its rights a successor: none at all if the
    /// password has changed or anything is taken away.
    pub fn succeed(&mut self, old: &Self) {
        let revoked = Rights::of_default_user(Right::None);
        // Removing the last user must not open the server to everyone.
        if old.initial.right <= self.initial.right {
            self.initial = old.initial.clone();
        } else {
            let _ = old.initial.successor.set(revoked.clone());
        }
        for (name, old) in &old.users {
            let new = self.users.get(name);
            let kept =
                new.filter(|it| it.password == old.password && it.rights.include(&old.rights));
            let _ = old.rights.successor.set(kept.map_or(&revoked, |it| &it.rights).clone());
        }
    }

    pub fn rights_of(&self, user: &[u8]) -> Option<&Arc<Rights>> {
        self.users.get(user).map(|account| &account.rights)
    }

    /// The rights that a password gives, if it is right.
    pub fn verify(&self, Candidate { user, password }: Candidate) -> Option<Arc<Rights>> {
        let given = Password::padded(password)?;
        if let Some(user) = user.filter(|user| *user != DEFAULT_USER.as_bytes()) {
            let account = self.users.get(user).filter(|account| account.password == given)?;
            return Some(account.rights.clone());
        }
        match [&self.full, &self.read_only].map(|known| known.as_ref() == Some(&given)) {
            [true, _] => Some(Rights::of_default_user(Right::Manage)),
            [_, true] => Some(Rights::of_default_user(Right::Check)),
            _ => None,
        }
    }
}

impl Account {
    fn read(user: &User) -> Result<Self, ConfigError> {
        let rights = Rights {
            user: Some(user.name.as_str().into()),
            right: user.right,
            prefixes: user.prefixes.clone(),
            missing_filters: user.missing_filters,
            successor: OnceLock::new(),
        };
        Ok(Self { password: user.password.read()?, rights: Arc::new(rights) })
    }
}
