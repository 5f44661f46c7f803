//! Letting commits finish, and whether they wait for that: by PostgreSQL's settings, and by trying one.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Follow;
use super::shared::Shared;
use crate::error::{Error, Result, printable};
use crate::source::changes::Replication;
use crate::source::{Source, standby};
use crate::wire::{Connection, Row};

/// Other commits are held up for this long at most.
const TRIAL_TIMEOUT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Confirms the stream's position. Without a `standby`, it connects one once the follower is listed.
pub async fn confirm(shared: &Shared<'_>, standby: Option<Replication>) -> Result<Infallible> {
    let confirm = async {
        let mut standby = match standby {
            Some(standby) => standby,
            None => {
                shared.listed.notified().await;
                tracing::warn!(
                    "commits wait for this follower, since synchronous_standby_names lists it"
                );
                Replication::standby(shared.source).await?
            }
        };
        standby.confirm_each(&shared.position).await
    };
    // Nothing that befalls this connection loses a change.
    confirm.await.map_err(|error| match error {
        Error::Postgres { message, .. } => io::Error::other(message).into(),
        error => error,
    })
}

/// Why commits do not wait for the follower, with what to change.
pub fn why_not(follow: &Follow, status: &Row) -> Option<String> {
    const RELOAD: &str = "SELECT pg_reload_conf(); or give --max-lag";

    let setting = status.text("standbys").unwrap_or_default();
    if !standby::awaits(setting, &follow.source().name) {
        let name = |filter: &Vec<u8>| Source::new(&follow.database, filter).name;
        let names: Vec<_> = follow.synchronous_filters.iter().map(name).collect();
        return Some(printable(&match standby::statement_to_await(setting, &names) {
            Some(statement) => format!("commits do not wait for it. Run: {statement}; {RELOAD}"),
            None => format!(
                "synchronous_standby_names lets one standby take another's place. Make it wait for \
                 all that it lists, with {} among them, or give --max-lag",
                names.join(", ")
            ),
        }));
    }
    let connected = status.text("connected").unwrap_or_default();
    if let Some(name) = standby::repeated(setting, connected, &follow.source().name) {
        return Some(printable(&format!(
            "two standbys are called {name}, so one can take its place. Give each its own application_name"
        )));
    }
    matches!(status.text("commits"), Some("off" | "local")).then(|| {
        format!(
            "commits wait for no standby. Run: ALTER SYSTEM SET synchronous_commit = on; {RELOAD}"
        )
    })
}

/// Whether a commit is seen to wait. A new setting takes effect only once PostgreSQL's checkpointer
/// has read it, which a checkpoint can put off.
pub async fn try_commit(shared: &Shared<'_>, sql: &mut Connection) -> Result<bool> {
    let mut writer = shared.source.connect().await?;
    let pid: u32 = writer.query("SELECT pg_catalog.pg_backend_pid() AS pid").await?.parse("pid")?;
    let _held = shared.confirming.lock().await;
    let commit = "SET synchronous_commit = on; SELECT pg_catalog.pg_logical_emit_message(true, 'maybed', '')";
    let mut commit = std::pin::pin!(timeout(TRIAL_TIMEOUT, writer.query(commit)));
    let state = format!("SELECT wait_event FROM pg_catalog.pg_stat_get_activity({pid})");
    loop {
        tokio::select! {
            _ = &mut commit => return Ok(false),
            () = sleep(POLL_INTERVAL) => {}
        }
        if sql.query(&state).await?.text("wait_event") == Some("SyncRep") {
            return Ok(true);
        }
    }
}
