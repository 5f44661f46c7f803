//! The commands that make, describe and manage filters.

pub mod describe;
pub mod existing;
pub mod manage;
pub mod rebuild;
pub mod settle;
mod size;

use maybed_client::blocking::Filter;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the filters and their health
    List(describe::ListArgs),
    /// Describe a filter
    Info(describe::InfoArgs),
    /// Make a filter
    Create(manage::CreateArgs),
    /// Delete a filter and its files
    Drop(manage::Target),
    /// End a filter's loading state
    Ready(manage::ReadyArgs),
    /// Put a filter back into the loading state, where every check answers Yes
    Unready(manage::Target),
    /// Begin to rebuild a filter while it stays in use
    Rebuild(rebuild::Args),
    /// Replace a filter with its rebuild
    Promote(rebuild::PromoteArgs),
    /// Rename a filter
    Rename(manage::RenameArgs),
    /// Empty a filter and keep its settings
    Reset(manage::Target),
    /// Drop a filter after a time
    Expire(manage::ExpireArgs),
    /// Cancel a filter's expiry
    Persist(manage::Target),
    /// Allow copies of a filter in callers' processes, or end them
    Mirror(manage::MirrorArgs),
    /// Write a snapshot of one filter, or of all
    Flush(manage::FlushArgs),
    /// Page a filter out of memory until it is next used
    Close(manage::Target),
    /// Show the memory that each kind of filter would need
    Size(size::Args),
}

pub fn run(command: &Command) -> anyhow::Result<()> {
    match command {
        Command::List(args) => describe::list(args),
        Command::Info(args) => describe::info(args),
        Command::Create(args) => manage::create(args),
        Command::Drop(target) => target.call(Filter::delete),
        Command::Ready(args) => manage::ready(args),
        Command::Unready(target) => target.call(Filter::unready),
        Command::Rebuild(args) => rebuild::rebuild(args),
        Command::Promote(args) => rebuild::promote(args),
        Command::Rename(args) => manage::rename(args),
        Command::Reset(target) => target.call(Filter::reset),
        Command::Expire(args) => manage::expire(args),
        Command::Persist(target) => target.call(Filter::persist),
        Command::Mirror(args) => args.target.call(|filter| filter.set_lease(args.lease.0)),
        Command::Flush(args) => manage::flush(args),
        Command::Close(target) => target.call(Filter::close),
        Command::Size(args) => size::run(args),
    }
}
