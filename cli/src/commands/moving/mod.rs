//! The commands that move, make or combine whole filters.

mod algebra;
mod backup;
mod build;
mod export;
mod import;
mod migrate;
mod noise_file;
mod restore;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a filter to a file
    Export(export::Args),
    /// Put a filter's file on the server
    Import(import::Args),
    /// Copy every filter into a directory
    Backup(backup::Args),
    /// Make a data directory from a backup
    Restore(restore::Args),
    /// Copy the Bloom filters of a running RedisBloom, or the filters of another maybed
    Migrate(migrate::Args),
    /// Make a filter's file from keys, with no server
    Build(build::Args),
    /// Make a filter the union of itself and others
    Merge(algebra::MergeArgs),
    /// Fold a Bloom filter in half for as long as it stays within its prob
    Shrink(algebra::ShrinkArgs),
    /// Estimate how many keys two Bloom filters share
    Compare(algebra::CompareArgs),
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Backup(args) => backup::run(args),
        Command::Restore(args) => restore::run(args),
        Command::Migrate(args) => migrate::run(args),
        Command::Build(args) => build::run(args),
        Command::Merge(args) => algebra::merge(args),
        Command::Shrink(args) => algebra::shrink(args),
        Command::Compare(args) => algebra::compare(args),
    }
}
