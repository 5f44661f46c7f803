//! `maybed load`: files of keys into a new, an existing or a rebuilt filter.
//!
//! A filter leaves the loading state only after its last key is acknowledged, and only if this run
//! made it or was told to finish it: another's filter may be waiting for keys from elsewhere.

mod destination;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use maybed_client::blocking::Client;
use tokio::signal::unix::{SignalKind, signal};

use self::destination::Destination;
pub use self::destination::sized;
use crate::args::connect;
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::keys::change::{Tally, count_of_keys};
use crate::input::key_file::{self, KeyReader};
use crate::input::key_input::Batches;
use crate::output::{self, Cell, Format};

/// What a shell reports for a process that SIGINT ended.
const INTERRUPTED_STATUS: i32 = 130;

#[derive(clap::Args)]
pub struct Args {
    /// The filter. It is created if need be
    name: FilterName,

    /// The files of keys, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// Replace the filter's keys: load a rebuild, begun now or by `maybed rebuild`, and promote it
    #[arg(long)]
    replace: bool,

    /// End the loading state of an existing filter afterwards, or promote at the end of a pipe
    #[arg(long, conflicts_with = "loading")]
    ready: bool,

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
    let client = args.server.connect()?;
    // Reading the files twice also finds their faults before anything is changed.
    let expected = count_keys(&args.files, &args.reading)?;
    let destination = Destination::open(&client, args, expected)?;
    let progress = progress_bar(expected)?;
    let advice = destination.advice();
    advise_on_interrupt(&client, &progress, &advice)?;
    let outcome = send(&client, args, &destination, &progress).and_then(|tally| {
        let changed = expected.is_some_and(|expected| expected != tally.keys);
        ensure!(!changed, "a file changed while it was being read");
        Ok(tally)
    });
    progress.finish_and_clear();
    let tally = outcome.map_err(|error| anyhow!("{error:#}\n{advice}"))?;
    destination.finish(&client, tally, expected.is_some())?;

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

/// The keys in all the files, unless one of them can be read only once.
pub fn count_keys(files: &[PathBuf], reading: &key_file::Args) -> anyhow::Result<Option<u64>> {
    let mut total = Some(0);
    for file in files {
        total = total.zip(KeyReader::count(file, reading)?).map(|(sum, count)| sum + count);
    }
    Ok(total)
}

fn send(
    client: &Client,
    args: &Args,
    destination: &Destination,
    progress: &ProgressBar,
) -> anyhow::Result<Tally> {
    let filter = client.as_async().filter(&destination.receiver);
    let mut tally = Tally::default();
    Batches::of_files(args.files.clone(), args.reading.clone()).overlap(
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

/// It shows only on a terminal.
fn progress_bar(expected: Option<u64>) -> anyhow::Result<ProgressBar> {
    let (bar, template) = match expected {
        Some(keys) => {
            (ProgressBar::new(keys), "{wide_bar} {human_pos} of {human_len} keys, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {human_pos} keys in {elapsed}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?))
}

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
