//! The command line of `maybed bench`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use maybed_protocol::{parse_count_in, parse_real};

use crate::protocol::Target;
use crate::workload::{self, Selection};

/// The arguments of `maybed bench`.
#[derive(clap::Args)]
#[command(after_help = workload::help())]
pub struct Args {
    /// Which workloads or groups to run
    #[arg(value_name = "WORKLOAD", default_value = "standard")]
    pub(crate) workloads: Vec<Selection>,

    /// A server to measure: [LABEL=]text|resp|binary://[USER:PASSWORD@]HOST:PORT[?OPTION=VALUE&...]
    ///
    /// The options are those of `create`, such as `sync=os` or `kind=cuckoo`. With `pid=N`, the
    /// memory of that local process is reported too. With `tls-ca=FILE`, it is reached over TLS. A
    /// user needs the prefix `bench-`.
    #[arg(long = "target", value_name = "SERVER", default_value = "text://127.0.0.1:8673")]
    pub(crate) targets: Vec<Target>,

    /// A server to compare with, written like a target; ratios are to the fastest peer
    #[arg(long = "peer", value_name = "SERVER")]
    pub(crate) peers: Vec<Target>,

    /// How many rounds each server gets; speeds are their median
    #[arg(long, default_value_t = 5, value_parser = |word: &str| parse_count_in(word, 1..=1000_u64))]
    pub(crate) rounds: u64,

    /// How long a round lasts at most; one of adds also ends after a fiftieth of the capacity
    #[arg(long, default_value = "500ms", value_parser = humantime::parse_duration)]
    pub(crate) round_time: Duration,

    /// Run three rounds of 200 ms
    #[arg(long, conflicts_with_all = ["rounds", "round_time"])]
    pub(crate) quick: bool,

    /// The standard filter's capacity, from 10k to 1e9; the other workloads scale with it
    #[arg(long, default_value_t = workload::STANDARD_CAPACITY)]
    #[arg(value_parser = |word: &str| parse_count_in(word, 10_000..=1_000_000_000_u64))]
    pub(crate) capacity: u64,

    /// The share of their capacity to which full filters are filled instead, such as 50%
    #[arg(long, value_name = "SHARE", default_value = "100%", value_parser = parse_share)]
    pub(crate) fill: f64,

    /// Run on this core alone
    #[arg(long)]
    pub(crate) core: Option<usize>,

    /// Also time a bare server in the workloads of single-key writes
    ///
    /// It only decodes, changes its filters and logs. It runs in this process, with the first
    /// target's protocol and kind of filter, and syncs unless that target has ?sync=os.
    #[arg(long)]
    pub(crate) bare: bool,

    /// The core that stands in for the server's in the limits and for the bare server
    #[arg(long)]
    pub(crate) server_core: Option<usize>,

    /// A folder on the disk that the limits and the bare server write to
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(crate) disk_dir: PathBuf,

    /// Print JSON instead of a table
    #[arg(long)]
    pub(crate) json: bool,
}

fn parse_share(word: &str) -> Result<f64> {
    let share = parse_real(word)?;
    ensure!(share > 0.0 && share <= 1.0, "it must be above 0 and at most 100%");
    Ok(share)
}
