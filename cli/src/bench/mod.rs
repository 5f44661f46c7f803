//! `maybed bench`: a load generator for maybed, bloomd and RedisBloom.
//!
//! Every server gets the same keys in the same order, in rounds that take turns, so that a noisy
//! moment falls on all alike. Requests are encoded before the clock starts, and every reply is
//! checked: an error or a wrong No fails the run.

mod connection;
mod control;
mod driver;
mod echo;
mod filters;
mod interrupt;
mod limits;
mod measure;
mod process;
mod report;
mod script;
mod target;
mod which;
mod wire;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::value_parser;

use report::Report;
use target::Target;
use workload::Selection;

/// The arguments of `maybed bench`.
#[derive(clap::Args)]
#[command(after_help = workload::help())]
pub struct Args {
    /// Which workloads or groups to run
    #[arg(value_name = "WORKLOAD", default_value = "standard")]
    workloads: Vec<Selection>,

    /// A server to measure: [LABEL=]text|resp|binary://HOST:PORT[?OPTION=VALUE&...]
    ///
    /// The options are those of `create`, such as `sync=os` or `kind=cuckoo`. With `pid=N`, the
    /// memory of that local process is reported too.
    #[arg(long = "target", value_name = "SERVER", default_value = "text://127.0.0.1:8673")]
    targets: Vec<Target>,

    /// A server to compare with, written like a target; ratios are to the fastest peer
    #[arg(long = "peer", value_name = "SERVER")]
    peers: Vec<Target>,

    /// How many rounds each server gets; speeds are their median
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..=1000))]
    rounds: u64,

    /// How long a round lasts
    #[arg(long, default_value = "500ms", value_parser = humantime::parse_duration)]
    round_time: Duration,

    /// Run three rounds of 200 ms
    #[arg(long, conflicts_with_all = ["rounds", "round_time"])]
    quick: bool,

    /// The standard filter's capacity; the other workloads scale with it
    #[arg(long, default_value_t = workload::STANDARD_CAPACITY)]
    #[arg(value_parser = value_parser!(u64).range(10_000..=1_000_000_000))]
    capacity: u64,

    /// Run on this core alone
    #[arg(long)]
    core: Option<usize>,

    /// The core that stands in for the server's in the limits
    #[arg(long)]
    server_core: Option<usize>,

    /// A folder on the disk whose limit is measured
    #[arg(long, value_name = "DIR", default_value = ".")]
    disk_dir: PathBuf,

    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

/// Runs the chosen workloads and prints their figures.
pub fn run(mut args: Args) -> Result<()> {
    if args.quick {
        (args.rounds, args.round_time) = (3, Duration::from_millis(200));
    }
    args.peers.iter_mut().for_each(|peer| peer.is_peer = true);
    args.targets.append(&mut args.peers);

    process::pin_thread(args.core)?;
    crate::commands::server::serve::raise_file_limit();
    interrupt::watch()?;

    let mut report = Report::new(&args);
    measure::run(&args, &workload::in_running_order(&args.workloads), &mut report)?;
    report.finish()
}
