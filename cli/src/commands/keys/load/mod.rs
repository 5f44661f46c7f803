//! `maybed load`: keys from files or a command into a new, an existing or a rebuilt filter.
//!
//! A filter leaves the loading state only after its last key is acknowledged, and only if the
//! input is known to be complete. A filter that was loading before may be waiting for keys from
//! elsewhere, so it also needs `--ready` or `--exec`.

mod destination;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use maybed_client::blocking::Client;
use tokio::signal::unix::{SignalKind, signal};

use self::destination::Destination;
pub use self::destination::sized;
use crate::args::connect;
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::filters::settle;
use crate::commands::keys::change::{Tally, count_of_keys};
use crate::input::key_input::Batches;
use crate::input::{exec, key_file, key_source};
use crate::output::{self, Cell, Format};

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("replacing").multiple(true))]
pub struct Args {
    /// The filter. It is created if need be
    name: FilterName,

    /// The files of keys, or - for standard input, which is the default
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Take all of the filter's keys from this shell command, and finish only if it succeeds. A
    /// ready filter is rebuilt
    #[arg(long, value_name = "COMMAND", conflicts_with = "files", group = "replacing")]
    exec: Option<OsString>,

    /// How long to wait for transactions in flight before running the command [default: until 10s
    /// after the last add that came before the rebuild]
    #[arg(long, value_name = "DURATION", value_parser = settle::parse, requires = "exec")]
    #[arg(conflicts_with_all = ["files", "no_writers"])]
    settle: Option<Duration>,

    /// Replace the filter's keys: load the rebuild that `maybed rebuild` began, and promote it
    #[arg(long, group = "replacing")]
    replace: bool,

    /// Nothing has been added to the filter since before the dump, so --replace may begin the rebuild
    #[arg(long, requires = "replacing")]
    no_writers: bool,

    /// End the loading state of an existing filter afterwards, or trust a pipe to be complete
    #[arg(long, conflicts_with = "loading")]
    ready: bool,

    /// Finish even if the input has no keys, or under half of those that it replaces
    #[arg(long, conflicts_with = "loading")]
    force: bool,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    options: CreateOptions,

    #[command(flatten)]
    server: connect::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let start = Instant::now();
    let files = args.files()?;
    let client = args.server.connect()?;
    // Reading the files twice also finds their faults before anything is changed.
    let expected = match args.exec {
        Some(_) => None,
        None => key_source::count_keys(&files, &args.reading)?,
    };
    let destination = Destination::open(&client, args, &files, expected)?;
    let progress = progress_bar(expected)?;
    let advice = destination.advice();
    advise_on_interrupt(&client, &progress, &advice)?;
    let send = |batches| send(&client, batches, &destination.receiver, &progress);
    let outcome = match &args.exec {
        Some(command) => wait_for_transactions(&client, args, &destination.receiver)
            .and_then(|()| exec::read_keys(command, &args.reading, send)),
        None => send(Batches::of_files(files, args.reading.clone())),
    };
    let outcome = outcome.and_then(|tally| {
        let changed = expected.is_some_and(|expected| expected != tally.keys);
        ensure!(!changed, "a file changed while it was being read");
        Ok(tally)
    });
    progress.finish_and_clear();
    let tally = outcome.map_err(|error| anyhow!("{error:#}\n{advice}"))?;
    destination.finish(&client, tally, args.force)?;

    let (name, seconds) = (&args.name, start.elapsed().as_secs_f64());
    if args.format.json {
        return Ok(args.format.record(&[
            ("name", Cell::name(&name.0)),
            ("keys", Cell::count(tally.keys)),
            ("new", Cell::count(tally.yes)),
            ("seconds", Cell::real(seconds)),
        ])?);
    }
    let keys = count_of_keys(tally.keys);
    Ok(output::print_line(format_args!("{name}: {keys}, {} new, in {seconds:.1} s", tally.yes))?)
}

impl Args {
    /// The files to read. With `--exec` there are none.
    fn files(&self) -> anyhow::Result<Vec<PathBuf>> {
        if self.exec.is_some() || !self.files.is_empty() {
            return Ok(self.files.clone());
        }
        ensure!(
            !io::stdin().is_terminal(),
            "no keys are given: name a file, give --exec COMMAND, or give - to type them"
        );
        Ok(vec!["-".into()])
    }
}

fn wait_for_transactions(
    client: &Client,
    args: &Args,
    receiver: &FilterName,
) -> anyhow::Result<()> {
    if !args.no_writers {
        settle::wait(args.settle, &client.filter(receiver).info()?);
    }
    Ok(())
}

fn send(
    client: &Client,
    batches: Batches,
    receiver: &FilterName,
    progress: &ProgressBar,
) -> anyhow::Result<Tally> {
    let filter = client.as_async().filter(receiver);
    let mut tally = Tally::default();
    batches.pipeline(
        client,
        move |keys| filter.add_many(keys.iter()),
        |_, answers| {
            tally.count(answers);
            progress.set_position(tally.keys);
            Ok(())
        },
    )?;
    Ok(tally)
}

/// The bar is drawn only on a terminal.
pub(super) fn progress_bar(expected: Option<u64>) -> anyhow::Result<ProgressBar> {
    let (bar, template) = match expected {
        Some(keys) => {
            (ProgressBar::new(keys), "{wide_bar} {human_pos} of {human_len} keys, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {human_pos} keys in {elapsed}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}

/// Ends the process on Ctrl-C. That happens on the client's only thread, so no call can follow it,
/// even if the command of `--exec` answers the same signal with a success.
fn advise_on_interrupt(
    client: &Client,
    progress: &ProgressBar,
    advice: &str,
) -> anyhow::Result<()> {
    let _inside = client.runtime().enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (progress, message) = (progress.clone(), format!("interrupted\n{advice}"));
    tokio::spawn(async move {
        if interrupt.recv().await.is_some() {
            progress.finish_and_clear();
            output::remark(message);
            std::process::exit(INTERRUPTED_STATUS);
        }
    });
    Ok(())
}
