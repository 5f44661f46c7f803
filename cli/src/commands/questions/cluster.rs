//! `maybed cluster`.

use maybed_analysis::{Cluster, cluster};

use super::candidates::Candidates;
use super::cells;
use super::source::{self, InformativeFilters};
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    candidates: Candidates,

    /// How many groups to make [default: as many as stand out from noise]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = |word: &str| maybed_protocol::parse_count_in(word, 0..=usize::MAX))]
    clusters: Option<usize>,

    /// How many keys of each group a table shows, the clearest first. JSON has them all
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = |word: &str| maybed_protocol::parse_count_in(word, 0..=usize::MAX))]
    show: usize,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    source: source::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let candidates = args.candidates.read()?;
    let keys = candidates.keys();
    let informative = InformativeFilters::of(args.source.open()?.ask(&keys)?)?;
    let found = cluster(&informative.answers(0..keys.len())?, args.clusters)?;
    if !found.ungrouped.is_empty() {
        let (count, total) = (found.ungrouped.len(), keys.len());
        output::remark(format_args!(
            "{count} of {total} keys are in no group, since their answers could be chance"
        ));
    }
    let shown = if args.format.json { usize::MAX } else { args.show };
    let row = |(group, number): (&Cluster, u64)| {
        let filters: Vec<_> = group.filters.iter().map(|&(at, _)| informative.name(at)).collect();
        let members: Vec<_> = group.keys.iter().take(shown).map(|&at| keys[at]).collect();
        vec![
            Cell::count(number),
            Cell::count(group.keys.len() as u64),
            cells::first_names(&filters),
            cells::all_names(&members),
        ]
    };
    let rows: Vec<_> = found.clusters.iter().zip(1..).map(row).collect();
    Ok(args.format.table(&["cluster", "size", "filters", "keys"], &rows)?)
}
