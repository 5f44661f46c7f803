//! The `maybed` command.

mod args;
mod commands;
mod files;
mod input;
mod output;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use maybed_client::blocking::Filter;

use crate::args::connect;
use crate::commands::filters::{describe, manage, rebuild, size};
use crate::commands::keys::{change, check, dedupe, load};
use crate::commands::moving::{self, migrate};
use crate::commands::questions;
use crate::commands::server::{inspect, serve, shell};

/// A daemon that serves many named membership filters
#[derive(Parser)]
#[command(version, after_help = "In place of bloomd: maybed -f bloomd.conf [-w N]")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Args),
    /// Make a filter
    Create(manage::CreateArgs),
    /// Load files of keys into a new or an existing filter, or replace its keys
    Load(load::Args),
    /// Add keys
    Add(change::Args),
    /// Tell whether keys may be present
    Check(check::Args),
    /// Remove keys from a cuckoo or counting filter. Remove only keys that were added
    Remove(change::Args),
    /// Pass on only the lines that a filter has not seen
    Dedupe(dedupe::Args),
    /// List the filters and their health
    List(describe::ListArgs),
    /// Describe a filter
    Info(describe::InfoArgs),
    /// End a filter's loading state
    Ready(manage::ReadyArgs),
    /// Begin to rebuild a filter while it stays in use
    Rebuild(rebuild::Args),
    /// Replace a filter with its rebuild
    Promote(manage::Target),
    /// Empty a filter and keep its settings
    Reset(manage::Target),
    /// Rename a filter
    Rename(manage::RenameArgs),
    /// Drop a filter after a time
    Expire(manage::ExpireArgs),
    /// Cancel a filter's expiry
    Persist(manage::Target),
    /// Delete a filter and its files
    Drop(manage::Target),
    /// Write a snapshot of one filter, or of all
    Flush(manage::FlushArgs),
    /// Put a filter out of memory until it is next used
    Close(manage::Target),
    #[command(flatten)]
    Moving(moving::Command),
    /// Show the server's counters and limits
    Stats(describe::StatsArgs),
    /// Succeed if the server answers
    Ping(connect::Args),
    /// Type commands of the text protocol, with history and completion
    Shell(connect::Args),
    #[command(flatten)]
    Question(questions::Command),
    /// Show the memory that each kind of filter would need
    Size(size::Args),
    /// Copy the Bloom filters of a running RedisBloom
    Migrate(migrate::Args),
    /// Check every file of a data directory
    Verify(inspect::Args),
    /// Make a damaged data directory start again, marking the filters that may have lost keys
    Repair(inspect::Args),
    /// Measure the speed of servers, side by side
    Bench(maybed_bench::Args),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let arguments = command_first(serve::implied(std::env::args_os().collect()));
    let result = match Cli::parse_from(arguments).command {
        Command::Serve(args) => serve::run(args),
        Command::Create(args) => manage::create(&args),
        Command::Load(args) => load::run(&args),
        Command::Add(args) => change::add(args),
        Command::Check(args) => check::run(args),
        Command::Remove(args) => change::remove(args),
        Command::Dedupe(args) => dedupe::run(args),
        Command::List(args) => describe::list(&args),
        Command::Info(args) => describe::info(&args),
        Command::Ready(args) => manage::ready(&args),
        Command::Rebuild(args) => rebuild::rebuild(&args),
        Command::Promote(target) => rebuild::promote(&target),
        Command::Reset(target) => target.call(Filter::reset),
        Command::Rename(args) => manage::rename(&args),
        Command::Expire(args) => manage::expire(&args),
        Command::Persist(target) => target.call(Filter::persist),
        Command::Drop(target) => target.call(Filter::delete),
        Command::Flush(args) => manage::flush(&args),
        Command::Close(target) => target.call(Filter::close),
        Command::Moving(command) => moving::run(&command),
        Command::Stats(args) => describe::stats(&args),
        Command::Ping(server) => manage::ping(&server),
        Command::Shell(server) => shell::run(&server),
        Command::Question(command) => questions::run(command),
        Command::Size(args) => size::run(&args),
        Command::Migrate(args) => migrate::run(&args),
        Command::Verify(args) => inspect::verify(&args),
        Command::Repair(args) => inspect::repair(&args),
        Command::Bench(args) => {
            serve::raise_file_limit();
            maybed_bench::run(args)
        }
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Lets `--server` and its like stand before the command. As global flags they would also be
/// offered by the commands that use no server.
fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut index = 1;
    while let Some(word) = arguments.get(index).map(|word| word.to_string_lossy()) {
        index += match word.split_once('=') {
            Some((flag, _)) if connect::FLAGS.contains(&flag) => 1,
            None if connect::FLAGS.contains(&&*word) => 2,
            None if word == "--json" => 1,
            _ => {
                arguments[1..=index].rotate_right(1);
                break;
            }
        };
    }
    arguments
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "maybed", &mut script);
    let mut out = output::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}
