//! Who asks, and the one check that every request passes.

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use maybed_protocol::{Error, ErrorCode, Request, escape_name};
use serde::{Deserialize, Serialize};

use super::needs::{Target, needs};
use crate::config::{DEFAULT_USER, MissingFilters, Prefixes, Right};

/// Whoever a request is carried out for, on whichever node.
#[derive(Clone)]
pub struct Caller {
    pub(super) rights: Arc<Rights>,
    pub address: Address,
    /// The node that it is connected to gives it other rights than this one does.
    pub(super) rights_differ: bool,
}

/// What the callers who have given one password may do.
pub struct Rights {
    /// `None` for the default user.
    pub user: Option<Arc<str>>,
    pub right: Right,
    pub prefixes: Prefixes,
    pub missing_filters: Option<MissingFilters>,
    /// What a reload has put in their place.
    pub successor: OnceLock<Arc<Rights>>,
}

/// Where a caller is connected from.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Address {
    Network(SocketAddr),
    UnixSocket {
        uid: u32,
    },
    #[default]
    Unknown,
}

/// What one node tells another of a caller.
#[derive(Serialize, Deserialize)]
pub struct Identity<'a> {
    #[serde(borrow)]
    pub(super) user: Option<&'a str>,
    pub(super) address: Address,
    /// Its [`Rights::digest`] on the node that it is connected to.
    pub(super) digest: RightsDigest,
}

/// A right, and a digest of the prefixes and `missing_filters`.
pub(super) type RightsDigest = (Right, u64);

impl Caller {
    /// The server itself.
    pub fn server() -> Self {
        Self::new(Rights::of_default_user(Right::Manage), Address::default())
    }

    pub(super) fn new(rights: Arc<Rights>, address: Address) -> Self {
        Self { rights, address, rights_differ: false }
    }

    #[inline]
    pub fn permits(&self, request: &Request) -> bool {
        let Rights { right, prefixes, .. } = &*self.rights;
        if prefixes.is_all() && !self.rights_differ {
            return *right == Right::Manage || *right >= needs(request, &mut |_| {});
        }
        let mut reaches_all = true;
        *right >= needs(request, &mut |target| reaches_all &= self.reaches(target)) && reaches_all
    }

    /// The error for a request that it may not make. It does not depend on which filters exist.
    #[cold]
    pub fn refusal(&self, request: &Request) -> Error {
        let (user, right, mut beyond) = (self.user(), self.rights.right, None);
        let needed = needs(request, &mut |target| {
            beyond = beyond.or(Some(target).filter(|target| !self.reaches(*target)));
        });
        let outside = |name: &str| {
            format!(
                "User {user} has no permissions to access filter {name}: its names begin with {}",
                self.rights.prefixes.iter().map(escape_name).collect::<Vec<_>>().join(" or ")
            )
        };
        // Redis's clients look for "no permissions".
        let message = match beyond {
            _ if right == Right::None => {
                return Error::new(ErrorCode::Unauthenticated, "Authentication required.");
            }
            _ if self.rights.user.is_none() => {
                "The read-only password has no permissions to run this command".to_owned()
            }
            Some(Target::Filter(name)) => outside(&escape_name(name)),
            Some(Target::Prefix(prefix)) if !self.rights_differ => {
                outside(&format!("{}*", escape_name(prefix)))
            }
            Some(Target::Server) if !self.rights_differ => format!(
                "User {user} has no permissions to run this command, which is for operators"
            ),
            Some(_) => return different_rights(user),
            None => format!(
                "User {user} has no permissions to run this command: it takes the right {needed}, \
                and the user has {right}"
            ),
        };
        Error::new(ErrorCode::Forbidden, message)
    }

    /// Whether a filter of this name is one of its own.
    #[inline]
    pub fn sees(&self, name: &[u8]) -> bool {
        self.rights.prefixes.cover(name)
    }

    /// Whether every filter is its own.
    #[inline]
    pub fn sees_all(&self) -> bool {
        self.rights.prefixes.is_all()
    }

    pub fn prefixes(&self) -> &Prefixes {
        &self.rights.prefixes
    }

    pub fn user(&self) -> &str {
        self.rights.user.as_deref().unwrap_or(DEFAULT_USER)
    }

    pub fn has_read_only_password(&self) -> bool {
        self.rights.user.is_none() && self.rights.right < Right::Manage
    }

    pub fn may_write(&self) -> bool {
        self.rights.right > Right::Check
    }

    pub fn is_authenticated(&self) -> bool {
        self.rights.right > Right::None
    }

    /// Its own setting, or else the server's. In doubt a missing filter gives no No.
    pub fn missing_filters(&self, of_server: MissingFilters) -> MissingFilters {
        match self.rights_differ {
            true => MissingFilters::Error,
            false => self.rights.missing_filters.unwrap_or(of_server),
        }
    }

    /// Takes up the rights that reloads have given it since the last call.
    #[inline]
    pub fn refresh(&mut self) {
        while let Some(successor) = self.rights.successor.get() {
            self.rights = successor.clone();
        }
    }

    pub fn identity(&self) -> Identity<'_> {
        let (user, digest) = (self.rights.user.as_deref(), self.rights.digest());
        Identity { user, address: self.address, digest }
    }

    /// Nodes that disagree on a caller's prefixes can each check a name. They cannot agree on what
    /// all its filters are, and `which` reads a filter that is left out as a No.
    #[inline]
    fn reaches(&self, target: Target) -> bool {
        match target {
            Target::Filter(name) => self.sees(name),
            Target::Prefix(prefix) => self.rights.prefixes.overlap(prefix) && !self.rights_differ,
            Target::OwnFilters => !self.rights_differ,
            Target::Server => self.sees_all() && !self.rights_differ,
        }
    }
}

impl Rights {
    pub(super) fn of_default_user(right: Right) -> Arc<Self> {
        let (prefixes, successor) = (Prefixes::all(), OnceLock::new());
        Arc::new(Self { user: None, right, prefixes, missing_filters: None, successor })
    }

    pub(super) fn digest(&self) -> RightsDigest {
        let is_strict = self.missing_filters.map(|it| it == MissingFilters::Error);
        let digest = |_| {
            let bytes = postcard::to_stdvec(&(&self.prefixes, is_strict));
            xxhash_rust::xxh3::xxh3_64(&bytes.expect("plain data always encodes into a vector"))
        };
        (self.right, self.user.as_ref().map_or(0, digest))
    }

    /// Whether these allow all that `other` do.
    pub(super) fn include(&self, other: &Self) -> bool {
        self.right >= other.right && other.prefixes.iter().all(|it| self.prefixes.cover(it))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network(it) => SocketAddr::new(it.ip().to_canonical(), it.port()).fmt(f),
            Self::UnixSocket { uid } => write!(f, "uid:{uid}"),
            Self::Unknown => f.write_str("local"),
        }
    }
}

pub(super) fn different_rights(user: &str) -> Error {
    let message = format!(
        "User {} has no permissions just now, since the nodes' settings for it differ: give all \
        nodes the same users, and send each SIGHUP",
        escape_name(user.as_bytes())
    );
    Error::new(ErrorCode::Forbidden, message)
}
