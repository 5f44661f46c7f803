//! The commands that add, check and remove keys.

pub mod change;
mod check;
mod dedupe;
mod follow;
pub mod load;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Load keys into a new or an existing filter, or replace its keys
    Load(Box<load::Args>),
    /// Keep a filter in step with a column of a PostgreSQL table
    Follow(Box<follow::Args>),
    /// Tell whether keys may be present
    Check(check::Args),
    /// Add keys
    Add(change::Args),
    /// Remove keys from a cuckoo or counting filter. Remove only keys that were added
    Remove(change::Args),
    /// Pass on only the lines that a filter has not seen
    Dedupe(dedupe::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Load(args) => load::run(&args),
        Command::Follow(args) => follow::run(&args),
        Command::Check(args) => check::run(args),
        Command::Add(args) => change::add(args),
        Command::Remove(args) => change::remove(args),
        Command::Dedupe(args) => dedupe::run(args),
    }
}
