//! `maybed recommend`.

use std::fs;
use std::path::PathBuf;

use anyhow::ensure;
use maybed_analysis::{Discount, Error, FilterWeight, recommend};

use super::candidates::Candidates;
use super::cells::{self, Top};
use super::key_list::KeyList;
use super::page::{self, Entry};
use super::source::{self, InformativeFilters};
use crate::files::paths::shown;
use crate::input::key_file;
use crate::output::{Cell, Format};

#[derive(clap::Args)]
pub struct Args {
    /// A file of the keys that you liked, such as the URLs that you visited
    #[arg(long, value_name = "FILE")]
    history: PathBuf,

    /// Like --column, for the history alone
    #[arg(long, value_name = "NAME")]
    history_column: Option<String>,

    #[command(flatten)]
    candidates: Candidates,

    /// Write the ranking as a page of links, to a file or to standard output
    #[arg(long, value_name = "FILE", conflicts_with_all = ["json", "weights"])]
    html: Option<Option<PathBuf>>,

    /// Show what was learnt about each filter instead of the ranking
    #[arg(long)]
    weights: bool,

    /// Give filters that duplicate one another a full vote each
    #[arg(long)]
    no_discount: bool,

    #[command(flatten)]
    top: Top,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    source: source::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    refuse_to_overwrite_inputs(args)?;
    let (history, candidates) = read_keys(args)?;
    let keys = [candidates.keys(), history.keys()].concat();
    let informative = InformativeFilters::of(args.source.open()?.ask(&keys)?)?;
    let answers = informative.answers(0..candidates.len())?;
    let discount = if args.no_discount { Discount::Off } else { Discount::On };
    let result =
        recommend(&informative.answers(candidates.len()..keys.len())?, &answers, discount)?;
    if args.weights {
        return print_weights(&result.weights, &informative, args.format);
    }
    let entries = result.ranking.iter().take(args.top.count()).map(|ranked| Entry {
        key: keys[ranked.key],
        title: candidates.title(ranked.key),
        score: ranked.score,
        filters: result
            .speakers(&answers, ranked.key)
            .iter()
            .map(|&at| informative.name(at))
            .collect(),
    });
    match &args.html {
        Some(destination) => page::write(entries, destination.as_deref()),
        None => print_ranking(entries, args),
    }
}

fn refuse_to_overwrite_inputs(args: &Args) -> anyhow::Result<()> {
    let Some(Ok(page)) = args.html.iter().flatten().next().map(fs::canonicalize) else {
        return Ok(());
    };
    for input in args.source.filters.iter().chain(args.candidates.path()).chain([&args.history]) {
        let is_page = input.canonicalize().is_ok_and(|input| input == page);
        ensure!(!is_page, "--html would overwrite {}, which is an input", shown(input));
    }
    Ok(())
}

/// The history, and the candidates that are not in it.
fn read_keys(args: &Args) -> anyhow::Result<(KeyList, KeyList)> {
    let reading = match args.history_column.clone() {
        None => args.candidates.reading.clone(),
        column => key_file::Args { column, ..key_file::Args::default() },
    };
    let history = KeyList::read(&args.history, &reading)?;
    ensure!(history.len() > 0, Error::EmptyHistory);
    let mut candidates = args.candidates.read()?;
    candidates.remove_if(|key| history.contains(key));
    ensure!(candidates.len() > 0, "every candidate is in the history already");
    Ok((history, candidates))
}

fn print_ranking<'a>(entries: impl Iterator<Item = Entry<'a>>, args: &Args) -> anyhow::Result<()> {
    let have_titles = args.candidates.have_titles();
    let mut columns = vec!["rank", "score", "key", "filters"];
    columns.extend(have_titles.then_some("title"));
    let row = |(entry, rank): (Entry, u64)| {
        let mut row = vec![
            Cell::count(rank),
            cells::decimal(entry.score),
            Cell::name(entry.key),
            cells::first_names(&entry.filters),
        ];
        row.extend(have_titles.then(|| cells::title(entry.title)));
        row
    };
    Ok(args.format.table(&columns, &entries.zip(1..).map(row).collect::<Vec<_>>())?)
}

fn print_weights(
    weights: &[FilterWeight],
    informative: &InformativeFilters,
    format: Format,
) -> anyhow::Result<()> {
    let columns = ["filter", "history_share", "yes_weight", "no_weight", "copies", "own"];
    let row = |(position, weight): (usize, &FilterWeight)| {
        let numbers = [weight.history_share, weight.yes_weight, weight.no_weight, weight.copies];
        let mut row = vec![Cell::name(informative.name(position))];
        row.extend(numbers.map(cells::decimal));
        row.push(Cell::flag(weight.is_own));
        row
    };
    Ok(format.table(&columns, &weights.iter().enumerate().map(row).collect::<Vec<_>>())?)
}
