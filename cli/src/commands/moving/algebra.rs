//! `maybed merge`, `shrink` and `compare`, on a server or on files.

use std::collections::HashSet;

use anyhow::{Context, ensure};
use maybed_filter::{Filter, Summary, Union};
use maybed_protocol::{Options, parse_real};

use crate::args::filter_name::FilterName;
use crate::args::location;
use crate::commands::filters::describe::{figures, print_outcome};
use crate::files::filter_file::{self, FormatArgs, OutputFile};
use crate::files::paths::shown;
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
pub struct MergeArgs {
    /// The filter that gets the keys and keeps its own. A new one has the first source's settings
    #[arg(value_name = "DEST")]
    destination: FilterName,

    /// The filters that give them, and then prob=P if you like
    #[arg(value_name = "SRC", required = true)]
    sources: Vec<FilterName>,

    #[command(flatten)]
    result: ResultArgs,
}

#[derive(clap::Args)]
pub struct ShrinkArgs {
    /// The filter
    name: FilterName,

    /// The same as --prob
    #[arg(value_name = "prob=P", conflicts_with = "prob")]
    word: Option<String>,

    #[command(flatten)]
    result: ResultArgs,
}

#[derive(clap::Args)]
pub struct CompareArgs {
    /// A filter
    a: FilterName,

    /// Another, made with the same options
    b: FilterName,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    location: location::Args,
}

#[derive(clap::Args)]
struct ResultArgs {
    /// The result's ceiling on its false-positive rate [default: the one that it has]
    #[arg(long, value_name = "P", value_parser = parse_real)]
    prob: Option<f64>,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    location: location::Args,
}

pub fn merge(args: &MergeArgs) -> anyhow::Result<()> {
    let (word, sources) = match args.sources.split_last() {
        Some((last, rest @ [_, ..])) if last.0.starts_with(b"prob=") => (Some(last), rest),
        _ => (None, &args.sources[..]),
    };
    let prob = args.result.prob(word.map(ToString::to_string).as_deref())?;
    let done = format!("merged into {}", args.destination);
    if !args.result.is_offline()? {
        return args.result.location.on_server(&sources[0], |client| {
            let filter = client.filter(&args.destination);
            filter.merge(sources, prob)?;
            print_outcome(&filter, &done)
        });
    }
    let destination = OutputFile::in_place(args.destination.as_path(), &args.result.format)?;
    let own = destination.holds_filter().then_some(&args.destination);
    // A file that is named twice would be counted twice in a counting filter.
    let mut seen = HashSet::new();
    let paths = own.into_iter().chain(sources).map(FilterName::as_path);
    let paths = paths.filter(|path| seen.insert(path.canonicalize().unwrap_or(path.to_path_buf())));
    let (budget, mut union) = (filter_file::budget(), None::<Union>);
    for path in paths {
        let filter = filter_file::read(path, &budget)?;
        let merged = match union {
            Some(mut union) => union.add(filter).map(|()| union),
            None => Union::new(filter),
        };
        union = Some(merged.with_context(|| shown(path))?);
    }
    write_file(&destination, &union.context("there is nothing to merge")?.finish(prob)?, &done)
}

pub fn shrink(args: &ShrinkArgs) -> anyhow::Result<()> {
    let (name, prob) = (&args.name, args.result.prob(args.word.as_deref())?);
    let done = |bytes| format!("shrank {name} from {}", Cell::bytes(bytes));
    if !args.result.is_offline()? {
        return args.result.location.on_server(name, |client| {
            let filter = client.filter(name);
            let before = filter.info()?;
            filter.shrink(prob)?;
            print_outcome(&filter, &done(before.bytes))
        });
    }
    let destination = OutputFile::in_place(name.as_path(), &args.result.format)?;
    let filter = filter_file::read(name.as_path(), &filter_file::budget())?;
    let done = done(filter.summary(0).bytes);
    write_file(&destination, &filter.shrink(prob)?, &done)
}

/// The file may be standard output, so the outcome goes to standard error.
fn write_file(file: &OutputFile, filter: &Filter, done: &str) -> anyhow::Result<()> {
    file.write(filter)?;
    let Summary { size, capacity, bytes, .. } = filter.summary(filter_file::now_ms());
    output::remark(format_args!(
        "{done}: {}",
        figures(size, capacity, filter.settings().prob, bytes)
    ));
    Ok(())
}

pub fn compare(args: &CompareArgs) -> anyhow::Result<()> {
    let found = if args.location.offline {
        let budget = filter_file::budget();
        let [a, b] = [&args.a, &args.b].map(|name| filter_file::read(name.as_path(), &budget));
        a?.compare(&b?)?
    } else {
        args.location.on_server(&args.a, |client| Ok(client.filter(&args.a).compare(&args.b)?))?
    };
    let count = |estimate: f64| Cell::count(estimate.round() as u64);
    let jaccard = (found.jaccard * 1e4).round() / 1e4;
    Ok(args.format.record(&[
        ("size_a", count(found.size_a)),
        ("size_b", count(found.size_b)),
        ("union", count(found.union)),
        ("intersection", count(found.intersection)),
        ("jaccard", Cell::new(format_args!("{jaccard:.4}"), jaccard)),
    ])?)
}

impl ResultArgs {
    /// The server's refusals suggest `prob=P`, so that form is accepted as well as the flag.
    fn prob(&self, word: Option<&str>) -> anyhow::Result<Option<f64>> {
        let Some(word) = word else { return Ok(self.prob) };
        ensure!(self.prob.is_none(), "give the prob only once");
        ensure!(word.starts_with("prob="), "the only option is prob=P");
        Ok(word.parse::<Options>()?.prob)
    }

    fn is_offline(&self) -> anyhow::Result<bool> {
        let offline = self.location.offline;
        ensure!(
            offline || self.format.chosen().is_none(),
            "only files have a format: add --offline"
        );
        Ok(offline)
    }
}
