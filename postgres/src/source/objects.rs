//! What a follower makes in the database: a publication, a slot and an event trigger.

use super::table::Table;
use super::{Source, standby};
use crate::error::{Error, Result, refused};
use crate::wire::Connection;

const DIVISION_BY_ZERO: &str = "22012";

/// What has become of the slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    Missing,
    /// PostgreSQL has removed log that it needs, or has not finished making it.
    Lost,
    /// It gives the changes after this position.
    At(u64),
}

/// What a follower keeps in the publication's comment, so that it goes back with PostgreSQL's files.
pub struct Mark {
    /// The slot's first position, to which a crash may return it.
    pub slot_made_at: u64,
    /// One of these has been added to the position that the filter stores.
    pub offsets: Vec<u64>,
}

impl Source {
    /// Takes the lock that one follower of a filter holds at a time, for as long as its session
    /// lives. PostgreSQL ends that session if the follower stalls or goes.
    pub async fn try_lock(&self, session: &mut Connection) -> Result<bool> {
        let key = self.lock_key();
        let statements = format!(
            "SET idle_session_timeout = '5s'; SET client_connection_check_interval = '1s';
             SELECT pg_catalog.pg_try_advisory_lock({key}::bigint) AS locked"
        );
        Ok(session.query(&statements).await?.is("locked"))
    }

    fn lock_key(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.name.as_bytes()) >> 1
    }

    pub async fn slot(&self, session: &mut Connection) -> Result<Slot> {
        let name = &self.name;
        let query = format!(
            "SET LOCAL search_path = pg_catalog;
             SELECT database IS DISTINCT FROM current_database() AS is_foreign,
               wal_status IS NOT DISTINCT FROM 'lost' AS is_lost, confirmed_flush_lsn
             FROM pg_replication_slots WHERE slot_name = '{name}'"
        );
        match session.query(&query).await? {
            row if row.is("is_foreign") => refused(format!(
                "the slot {name} is another database's: name that database, or another filter"
            )),
            row if row.text("is_lost").is_none() => Ok(Slot::Missing),
            row if row.is("is_lost") => Ok(Slot::Lost),
            row => Ok(row.position("confirmed_flush_lsn").map_or(Slot::Lost, Slot::At)),
        }
    }

    /// Makes the publication, and then the slot, which cannot decode from before that. It waits
    /// for the transactions under way.
    pub async fn create_objects(&self, session: &mut Connection, table: &Table) -> Result<()> {
        let (name, table) = (&self.name, &table.name);
        let publication = format!(
            "CREATE PUBLICATION {name} FOR TABLE {table}
             WITH (publish = 'insert, update', publish_via_partition_root = true)"
        );
        session.query(&publication).await?;
        let slot =
            format!("SELECT pg_catalog.pg_create_logical_replication_slot('{name}', 'pgoutput')");
        session.query(&slot).await.map(drop)
    }

    /// It has no offsets before the first copy.
    pub async fn mark(&self, session: &mut Connection) -> Result<Mark> {
        let query = format!(
            "SET LOCAL search_path = pg_catalog;
             SELECT obj_description(oid, 'pg_publication') AS mark FROM pg_publication WHERE pubname = '{}'",
            self.name
        );
        let row = session.query(&query).await?;
        let words = row.text("mark").unwrap_or_default().split(' ');
        let mut numbers = words.map_while(|word| word.parse().ok());
        Ok(Mark { slot_made_at: numbers.next().unwrap_or(0), offsets: numbers.collect() })
    }

    /// It fails unless the server process `lock_holder` still has the follower's lock, so that a
    /// late write cannot undo a successor's. Its commit also flushes every commit that the session
    /// has seen.
    pub async fn set_mark(
        &self,
        session: &mut Connection,
        mark: &Mark,
        lock_holder: u32,
    ) -> Result<()> {
        let numbers = [&mark.slot_made_at].into_iter().chain(&mark.offsets);
        let text = numbers.map(u64::to_string).collect::<Vec<_>>().join(" ");
        let (name, key) = (&self.name, self.lock_key());
        // The commit is sent only after the answer, so a write that was given up on cannot arrive
        // late and undo the next one. The timeout frees the publication if no commit comes.
        let statements = format!(
            "BEGIN; SET LOCAL search_path = pg_catalog;
             SET LOCAL idle_in_transaction_session_timeout = '5s';
             COMMENT ON PUBLICATION {name} IS '{text}';
             SELECT 1 / count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted
               AND pid = {lock_holder} AND (classid::bigint << 32 | objid::bigint) = {key}"
        );
        let written = session.query(&statements).await;
        // After an error, such as the division by zero, this rolls back.
        match written.and(session.query("COMMIT").await) {
            Err(Error::Postgres { code, .. }) if code == DIVISION_BY_ZERO => Err(Error::LostLock),
            outcome => outcome.map(drop),
        }
    }

    /// Makes a transaction that may change the table's definition say so in the log, with its id.
    /// Returns false if this user may not.
    pub async fn create_trigger(&self, session: &mut Connection, table: &Table) -> Result<bool> {
        if session.query("SHOW is_superuser").await?.text("is_superuser") != Some("on") {
            return Ok(false);
        }
        let (name, oid) = (&self.name, table.oid);
        // In the table's own schema, it would go with that.
        let statements = format!(
            "SET LOCAL search_path = pg_catalog;
             CREATE SCHEMA IF NOT EXISTS {name};
             DROP FUNCTION IF EXISTS {name}.announce();
             CREATE FUNCTION {name}.announce() RETURNS event_trigger LANGUAGE plpgsql
             SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$ BEGIN
               IF tg_tag IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER SCHEMA', 'ALTER PUBLICATION')
                 OR NOT EXISTS (SELECT FROM pg_class WHERE oid = {oid})
                 OR EXISTS (SELECT FROM pg_event_trigger_ddl_commands(), pg_inherits
                   WHERE inhrelid = objid AND object_type IN ('table', 'foreign table'))
               THEN
                 PERFORM pg_logical_emit_message(true, '{name}', pg_current_xact_id()::text);
               END IF;
             END $$;
             CREATE EVENT TRIGGER {name} ON ddl_command_end EXECUTE FUNCTION {name}.announce();
             ALTER EVENT TRIGGER {name} ENABLE ALWAYS"
        );
        session.query(&statements).await.map(|_| true)
    }

    /// Whether `synchronous_standby_names` has this name.
    pub async fn is_listed(&self, session: &mut Connection) -> Result<bool> {
        let row = session.query("SHOW synchronous_standby_names").await?;
        Ok(standby::mentions(row.text("synchronous_standby_names").unwrap_or_default(), &self.name))
    }

    /// The slot goes first, since that is what can fill a disk.
    pub async fn drop_objects(&self, session: &mut Connection) -> Result<()> {
        let name = &self.name;
        if self.slot(session).await? != Slot::Missing {
            session.query(&format!("SELECT pg_catalog.pg_drop_replication_slot('{name}')")).await?;
        }
        session.query(&format!("DROP PUBLICATION IF EXISTS {name}")).await?;
        let find = format!(
            "SET LOCAL search_path = pg_catalog;
             SELECT pg_has_role(evtowner, 'USAGE') AS is_ours FROM pg_event_trigger WHERE evtname = '{name}'"
        );
        if session.query(&find).await?.is("is_ours") {
            let drop = format!("DROP EVENT TRIGGER {name}; DROP FUNCTION {name}.announce()");
            session.query(&drop).await?;
            // It stays if someone has put more in it.
            let _ = session.query(&format!("DROP SCHEMA {name}")).await;
        }
        Ok(())
    }
}
