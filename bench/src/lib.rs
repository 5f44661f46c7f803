//! `maybed bench`: a load generator for maybed, bloomd and RedisBloom.
//!
//! Every server gets the same keys in the same order, in rounds that take turns, so that a noisy
//! moment falls on all alike. Requests are encoded before the clock starts, and every reply is
//! checked: an error or a wrong No fails the run.

mod args;
mod driver;
mod measure;
mod protocol;
mod report;
mod requests;
mod system;
mod workload;

use std::time::Duration;

use anyhow::Result;

pub use self::args::Args;
use self::report::Report;
use self::system::{interrupt, process};
pub use self::workload::has_bare_server;

/// Runs the chosen workloads and prints the results. The caller raises the limit on open files,
/// since one workload has 1,000 connections.
pub fn run(mut args: Args) -> Result<()> {
    if args.quick {
        (args.rounds, args.round_time) = (3, Duration::from_millis(200));
    }
    args.peers.iter_mut().for_each(|peer| peer.is_peer = true);
    args.targets.append(&mut args.peers);

    process::pin_thread(args.core)?;
    interrupt::watch()?;

    let mut report = Report::new(&args);
    measure::run(&args, &workload::in_running_order(&args.workloads), &mut report)?;
    report.finish()
}
