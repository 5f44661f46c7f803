//! The commands that run a server or look after one.

mod allocator;
pub mod inspect;
mod nodes;
pub mod serve;
mod shards;
mod shell;
mod status;

use crate::args::connect;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the server
    Serve(serve::Args),
    /// Succeed if the server answers
    Ping(connect::Args),
    /// Show the server's counters and limits
    Stats(status::StatsArgs),
    /// List the nodes of a group, add or remove one, or move its leadership
    Nodes(nodes::Args),
    /// List the groups of a cluster, even out their memory, or remove one
    Shards(shards::Args),
    /// Type commands of the text protocol, with history and completion
    Shell(connect::Args),
    /// Check every file of a data directory
    Verify(inspect::Args),
    /// Make a damaged data directory start again, marking the filters that may have lost keys
    Repair(inspect::Args),
    /// Let unknown names read as missing again, after a repair that may have lost filters
    AcceptLoss(connect::Args),
    /// Measure the speed of servers, side by side
    Bench(maybed_bench::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(args),
        Command::Ping(server) => status::ping(&server),
        Command::Stats(args) => status::stats(&args),
        Command::Nodes(args) => nodes::run(&args),
        Command::Shards(args) => shards::run(&args),
        Command::Shell(server) => shell::run(&server),
        Command::Verify(args) => inspect::verify(&args),
        Command::Repair(args) => inspect::repair(&args),
        Command::AcceptLoss(server) => Ok(server.connect()?.accept_loss()?),
        Command::Bench(args) => {
            serve::raise_file_limit();
            maybed_bench::run(args)
        }
    }
}
