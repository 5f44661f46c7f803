//! The `maybed` command.

mod bench;
mod inspect;
mod serve;
#[allow(dead_code, reason = "no command reads key files yet")]
mod key_file;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A daemon that serves many named membership filters
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(serve::Args),
    /// Check every file of a data directory
    Verify(inspect::Args),
    /// Make a damaged data directory start again, marking the filters that may have lost keys
    Repair(inspect::Args),
    /// Measure the speed of servers, side by side
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Verify(args) => inspect::verify(&args),
        Command::Repair(args) => inspect::repair(&args),
        Command::Bench(args) => bench::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("maybed: {error:#}");
            ExitCode::FAILURE
        }
    }
}
