//! `maybed follow`.

mod columns;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, ensure};
use indicatif::{MultiProgress, ProgressBar};
use maybed_client::blocking::Client;
use maybed_postgres::{Follow, Progress, Stopped, Verified};
use maybed_protocol::escape_name;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::columns::{Column, Located};
use super::load::progress_bar;
use crate::args::connect;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    column: Column,

    /// Follow the columns that this TOML file lists
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with = "Column")]
    file: Option<PathBuf>,

    /// Replace a filter that has keys from elsewhere
    #[arg(long, conflicts_with_all = ["stop", "verify"])]
    replace: bool,

    /// Check every row against the filter, and fail if any gets No
    #[arg(long)]
    verify: bool,

    /// Remove the slot and the publication, and leave the filter loading
    #[arg(long, conflicts_with = "verify")]
    stop: bool,

    #[command(flatten)]
    server: connect::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let columns = columns::read(args)?;
    if args.stop {
        return stop(args, &columns);
    }
    let (client, bars) = (args.server.connect()?, MultiProgress::new());
    let follows = columns.iter().map(|column| to_follow(column, &columns, args, &client, &bars));
    let follows: Vec<_> = follows.collect();
    if args.verify {
        return follows.iter().try_for_each(|follow| verify(&client, follow));
    }
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    log.log_internal_errors(false).init();
    // On the connection's own thread, a commit is spared two handovers.
    client.runtime().block_on(client.runtime().spawn(follow_all(follows)))?
}

/// Runs until a signal, or until one cannot begin.
async fn follow_all(follows: Vec<Follow>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let is_synchronous = follows.iter().any(|follow| follow.max_lag.is_none());
    let is_alone = follows.len() == 1;
    let (stop, mut tasks) = (watch::Sender::new(()), JoinSet::new());
    for follow in follows {
        let (name, mut stopped) =
            (escape_name(follow.filter.name()).into_owned(), stop.subscribe());
        let span = tracing::info_span!("follow", filter = %name);
        let task = async move {
            let stop = async { drop(stopped.changed().await) };
            maybed_postgres::follow(&follow, stop).await.context(name)
        };
        tasks.spawn(task.instrument(span));
    }
    let failure = tokio::select! {
        _ = terminate.recv() => None,
        _ = interrupt.recv() => None,
        ended = tasks.join_next() => ended,
    };
    stop.send_replace(());
    tasks.join_all().await;
    // Only the loss of its filter ends a follower that commits wait for.
    let never_began = matches!(&failure, Some(Ok(Err(error)))
        if !matches!(error.downcast_ref(), Some(maybed_postgres::Error::Foreign(_))));
    if is_synchronous && !(is_alone && never_began) {
        tracing::warn!(
            "stopped; commits wait for as long as synchronous_standby_names lists this follower"
        );
    }
    failure.unwrap_or(Ok(Ok(())))?
}

fn verify(client: &Client, follow: &Follow) -> anyhow::Result<()> {
    let name = escape_name(follow.filter.name());
    let verified = client.runtime().block_on(maybed_postgres::verify(follow));
    let Verified { rows, denied, examples } = verified.with_context(|| name.to_string())?;
    let examples: Vec<_> = examples.iter().map(|key| escape_name(key)).collect();
    ensure!(
        denied == 0,
        "{name} says No to {denied} of {rows} rows, such as {}",
        examples.join(" ")
    );
    Ok(output::print_line(format_args!("{name} has all {rows} rows"))?)
}

fn stop(args: &Args, columns: &[Located]) -> anyhow::Result<()> {
    // A slot must go even if maybed has gone. Its filter stops saying No by itself.
    let client = args.server.connect();
    if let Err(error) = &client {
        output::remark(format_args!("{error:#}; going on without it"));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut has_removed = false;
    for Located { name, database, .. } in columns {
        let filter = client.as_ref().ok().map(|client| client.as_async().filter(name));
        let stop = maybed_postgres::stop(&name.0, database, filter.as_ref());
        let Stopped { had_slot, is_listed } =
            runtime.block_on(stop).with_context(|| name.to_string())?;
        if had_slot {
            output::print_line(format_args!("removed the slot of {name}"))?;
        }
        if is_listed {
            output::remark(format_args!(
                "commits still wait for {name}: take it out of synchronous_standby_names, and reload"
            ));
        }
        has_removed |= had_slot;
    }
    ensure!(has_removed, "there is no slot to remove: see pg_replication_slots for the names");
    Ok(())
}

fn to_follow(
    Located { name, database, column }: &Located,
    all: &[Located],
    args: &Args,
    client: &Client,
    bars: &MultiProgress,
) -> Follow {
    let shares_server = |other: &&Located| other.database.is_on_server_of(database);
    let synchronous =
        all.iter().filter(shares_server).filter(|other| other.column.max_lag.is_none());
    Follow {
        filter: client.as_async().filter(name),
        database: database.clone(),
        table: column.table.clone().unwrap_or_default(),
        column: column.column.clone().unwrap_or_default(),
        max_lag: column.max_lag,
        max_dead: column.max_dead(),
        options: column.options(),
        replace: args.replace,
        synchronous_filters: synchronous.map(|other| other.name.0.clone()).collect(),
        progress: progress(bars.clone()),
    }
}

fn progress(bars: MultiProgress) -> Progress {
    let shown = Mutex::new(None::<ProgressBar>);
    Arc::new(move |rows| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((done, expected)) = rows else {
            return shown.take().iter().for_each(ProgressBar::finish_and_clear);
        };
        let new =
            || bars.add(progress_bar(Some(expected)).unwrap_or_else(|_| ProgressBar::hidden()));
        let bar = shown.get_or_insert_with(new);
        bar.set_length(expected);
        bar.set_position(done);
    })
}
