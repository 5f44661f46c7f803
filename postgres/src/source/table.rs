//! The table and its column: whether they can be followed, and whether they have changed.

use postgres_protocol::escape::escape_literal;

use super::Source;
use super::keys::KeyType;
use crate::error::{Result, printable, refused};
use crate::wire::Connection;

/// A column of `table.sql` that is true if rows or keys could be missed, and what to say then.
#[rustfmt::skip]
const REFUSALS: [(&str, &str); 15] = [
    ("is_no_table", "it is not a table"),
    ("lacks_column", "there is no such column"),
    ("has_no_encoding", "the database's encoding is SQL_ASCII, so its text has no certain form"),
    ("lacks_select", "this user may not read the column in the table or a partition: GRANT SELECT"),
    ("has_row_security", "row security hides rows from this user: give it BYPASSRLS"),
    ("folds_values", "its collation takes different bytes for equal, so a lookup could find a row that the filter denies"),
    ("lacks_wal_level", "wal_level is not logical: run ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL"),
    ("is_standby", "this server is a standby: follow the primary"),
    ("lacks_replication", "this user lacks the right to replicate: ALTER ROLE it with REPLICATION"),
    ("lacks_ownership", "only the table's owner may publish it: GRANT that role to this user"),
    ("lacks_create", "this user may not create a publication: GRANT CREATE ON DATABASE"),
    ("is_unlogged", "the table or a partition is unlogged, temporary or foreign, so its changes are not in the log"),
    ("has_children", "other tables inherit from it, and their rows could be missed: use partitions"),
    ("is_generated", "the column is generated, and PostgreSQL does not send such values"),
    ("lacks_identity", "the table or a partition has no primary key, so publishing it would make every UPDATE fail: add one, or set its REPLICA IDENTITY"),
];
/// The first so many also keep the rows from being read.
const READING_REFUSALS: usize = 6;

/// A column as it is now.
#[derive(Clone)]
pub struct Table {
    pub oid: u32,
    /// With its schema, and quoted as SQL needs it.
    pub name: String,
    /// They name each partition, since a query on the whole would also accept a view in its place,
    /// and so run its owner's code as this user.
    pub copy_statements: String,
    pub column: String,
    pub type_oid: u32,
    pub key_type: KeyType,
    /// It changes whenever rows may have come that no change tells of.
    pub signature: String,
    /// From PostgreSQL's running count, which a crash resets.
    pub counted_rows: u64,
    /// Its running count of deletes and updates.
    pub changed_rows: u64,
    /// From the count of rows or the last ANALYZE, whichever is more.
    pub estimated_rows: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Reading,
    Following,
}

impl Table {
    /// Fails with the cause unless the column is fit for the purpose.
    pub async fn inspect(
        session: &mut Connection,
        source: &Source,
        (table, column): (&str, &str),
        purpose: Purpose,
    ) -> Result<Self> {
        let refuse = |cause: &str| {
            refused(printable(&format!("cannot follow {column} of {table}: {cause}")))
        };
        let name = escape_literal(table);
        let find = format!(
            "SELECT coalesce(pg_catalog.to_regclass({name}), \
             pg_catalog.to_regclass(pg_catalog.quote_ident({name})))::pg_catalog.oid AS oid"
        );
        let Ok(oid) = session.query(&find).await?.parse::<u32>("oid") else {
            return refuse("there is no such table");
        };
        let given = format!("{oid}::oid, {}::text, '{}'", escape_literal(column), source.name);
        let query = include_str!("table.sql").replace("$given", &given);
        let row = session.query(&format!("SET LOCAL search_path = pg_catalog; {query}")).await?;
        let count = if purpose == Purpose::Reading { READING_REFUSALS } else { REFUSALS.len() };
        if let Some((_, cause)) = REFUSALS[..count].iter().find(|(column, _)| row.is(column)) {
            return refuse(cause);
        }
        let Some(type_name) = row.text("type") else { return refuse("there is no such table") };
        let Some(key_type) = KeyType::of(type_name) else {
            return refuse(&format!(
                "equal values of type {type_name} may differ in their bytes; text, varchar, uuid, \
                 bytea and integers do not"
            ));
        };
        let [counted_rows, changed_rows, sampled_rows] =
            ["counted_rows", "changed_rows", "sampled_rows"].map(|c| row.parse(c).unwrap_or(0));
        Ok(Self {
            oid,
            name: row.parse("name")?,
            copy_statements: row.parse("copy_statements").unwrap_or_default(),
            column: row.parse("column")?,
            type_oid: row.parse("type_oid")?,
            key_type,
            signature: row.parse("signature")?,
            counted_rows,
            changed_rows,
            estimated_rows: sampled_rows.max(counted_rows),
        })
    }
}
