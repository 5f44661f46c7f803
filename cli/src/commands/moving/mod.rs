//! The commands that move, make or combine whole filters.

mod algebra;
mod backup;
mod build;
mod export;
mod import;
pub mod migrate;
mod noise_file;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a filter to a file
    Export(export::Args),
    /// Put a filter's file on the server
    Import(import::Args),
    /// Copy every filter into a directory that a server can start on
    Backup(backup::Args),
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
        Command::Build(args) => build::run(args),
        Command::Merge(args) => algebra::merge(args),
        Command::Shrink(args) => algebra::shrink(args),
        Command::Compare(args) => algebra::compare(args),
    }
}
