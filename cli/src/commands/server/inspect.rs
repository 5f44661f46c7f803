//! `maybed verify` and `maybed repair`: offline work on a data directory.

use std::io::{self, Write};
use std::path::PathBuf;

use crate::files::paths::shown;
use anyhow::{Context, bail};
use maybed_server::Report;

#[derive(clap::Args)]
pub struct Args {
    /// A data directory that no server is using
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn verify(args: &Args) -> anyhow::Result<()> {
    let report = maybed_server::verify(&args.directory).with_context(|| args.description())?;
    print(&report, "fault")?;
    if !report.faults.is_empty() {
        bail!("a server will not start on this directory: use `maybed restore` or `maybed repair`");
    }
    if !report.damaged.is_empty() {
        bail!("a server will serve all but the damaged filters: rebuild, reset or drop those");
    }
    Ok(())
}

pub fn repair(args: &Args) -> anyhow::Result<()> {
    let report = maybed_server::repair(&args.directory).with_context(|| args.description())?;
    Ok(print(&report, "repaired")?)
}

impl Args {
    fn description(&self) -> String {
        format!("data directory {}", shown(&self.directory))
    }
}

pub fn print(report: &Report, fault_label: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for fault in &report.faults {
        writeln!(out, "{fault_label}: {fault}")?;
    }
    for (name, cause) in &report.damaged {
        writeln!(out, "filter {name} is damaged: {cause}")?;
    }
    for remark in &report.remarks {
        writeln!(out, "note: {remark}")?;
    }
    writeln!(out, "{} filters, {} damaged", report.filter_count, report.damaged.len())
}
