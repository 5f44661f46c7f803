//! Commands that ask many filters at once, and weigh what filters' answers are worth.
//!
//! The statistics are in `maybed_analysis`. These modules gather its input and show its results.

mod advise;
mod audit;
mod candidates;
mod cells;
mod cluster;
mod correlate;
mod key_list;
mod links;
mod page;
mod recommend;
mod related;
mod source;
mod token_key;
mod which;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Tell which filters may hold a key, and how much of that is chance
    Which(which::Args),
    /// Rank candidates by the answers of the filters that predict your history
    Recommend(recommend::Args),
    /// Order candidates by how often they share filters with a key, beyond chance
    Related(related::Args),
    /// Tell how alike each pair of filters is
    Correlate(correlate::Args),
    /// Group keys that share filters
    Cluster(cluster::Args),
    /// Tell whether a filter gives away a group of related keys
    Audit(audit::Args),
    /// Tell whether a filter pays, or is better ignored
    Advise(advise::Args),
    /// Make 16-byte keys for URLs that can still be asked about their tokens
    TokenKey(token_key::Args),
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Which(args) => which::run(args),
        Command::Recommend(args) => recommend::run(&args),
        Command::Related(args) => related::run(&args),
        Command::Correlate(args) => correlate::run(&args),
        Command::Cluster(args) => cluster::run(&args),
        Command::Audit(args) => audit::run(&args),
        Command::Advise(args) => advise::run(&args),
        Command::TokenKey(args) => token_key::run(args),
    }
}
