//! The `maybed` command.

mod bench;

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
    /// Measure the speed of servers, side by side
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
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
