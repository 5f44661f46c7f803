//! The database's side: the table, what is made to follow it, and its rows and changes.

pub mod changes;
pub mod keys;
pub mod objects;
pub mod pgoutput;
pub mod rows;
pub mod standby;
pub mod table;

use crate::error::{Result, refused};
use crate::wire::{Connection, Database};

/// The longest name that PostgreSQL keeps whole.
const MAX_NAME_BYTES: usize = 63;
const MIN_VERSION: u32 = 140_000;

/// One filter's connections to its database.
#[derive(Clone)]
pub struct Source {
    pub database: Database,
    /// What its standby, publication and slot are called. It needs no quoting.
    pub name: String,
}

impl Source {
    pub fn new(database: &Database, filter: &[u8]) -> Self {
        Self { database: database.clone(), name: object_name(filter) }
    }

    /// A session for statements.
    pub async fn connect(&self) -> Result<Connection> {
        let mut session = self.database.connect(&[("application_name", &self.name)]).await?;
        let version = session.query("SHOW server_version_num").await?;
        if version.parse::<u32>("server_version_num")? < MIN_VERSION {
            return refused("following needs PostgreSQL 14 or later");
        }
        // Its own commits must not wait for it, and a copy must fail rather than leave rows out.
        let settings = "SET synchronous_commit = local; SET row_security = off; SET jit = off;
            SET statement_timeout = 0; SET default_transaction_read_only = off;
            SET default_transaction_isolation = 'read committed'";
        session.query(settings).await?;
        Ok(session)
    }

    /// The cluster and the database, whatever their address is.
    pub async fn identity(&self, session: &mut Connection) -> Result<String> {
        let query = "SELECT pg_catalog.concat_ws(' ', system_identifier, pg_catalog.current_database()) AS id
            FROM pg_catalog.pg_control_system()";
        session.query(query).await?.parse("id")
    }
}

/// `maybed_NAME`, where a slot may have that name. Otherwise a hash keeps the names apart.
fn object_name(filter: &[u8]) -> String {
    let plain =
        |byte: &u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'_' };
    let mut name = "maybed_".to_owned();
    name.extend(filter.iter().map(plain).map(char::from));
    if name.len() > MAX_NAME_BYTES || !filter.iter().all(|byte| plain(byte) == *byte) {
        let hash = format!("_{:08x}", xxhash_rust::xxh3::xxh3_64(filter) as u32);
        name.truncate(MAX_NAME_BYTES - hash.len());
        name += &hash;
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_filter_gets_a_name_of_its_own_that_needs_no_quoting() {
        assert_eq!(object_name(b"users_2"), "maybed_users_2");
        let filters: [&[u8]; 6] = [b"a_b", b"a-b", b"A_b", b"a'; --\xff", &[b'a'; 57], &[b'a'; 58]];
        let names = std::collections::BTreeSet::from(filters.map(object_name));
        assert_eq!(names.len(), filters.len());
        let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        assert!(names.iter().all(|name| name.len() <= 63 && name.bytes().all(is_plain)));
    }
}
