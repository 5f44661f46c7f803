//! `maybed correlate`.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use maybed_analysis::correlate;
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, WhichRow};
use maybed_filter::{AlgebraError, Filter};
use maybed_protocol::escape_name;

use super::cells;
use super::key_list::KeyList;
use super::source::{self, InformativeFilters, Source};
use crate::files::filter_file;
use crate::input::key_file;
use crate::output::{self, Cell, Format};

/// Every pair costs a pass over two filters' bits, and a row.
const MAX_FILTERS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Keys by which to compare the filters whose bits do not match
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// Compare every pair by those keys, even where the bits match
    #[arg(long, requires = "keys")]
    keys_only: bool,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    source: source::Args,
}

#[derive(Clone, Copy)]
struct Overlap {
    jaccard: f64,
    shared: f64,
}

/// Compares two filters' bits, on the server or in this process.
enum BitComparer<'a> {
    Server(&'a Client),
    Files(HashMap<&'a [u8], Filter>),
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let list =
        args.keys.as_ref().map(|path| KeyList::read_some(path, &args.reading)).transpose()?;
    // Any key will do to learn the filters' states and rates.
    let keys = list.as_ref().map_or(vec![b"".as_slice()], KeyList::keys);
    let source = args.source.open()?;
    let (bits, rows) = BitComparer::open(&source, &keys)?;
    let informative = InformativeFilters::of(rows)?;
    let count = informative.len();
    ensure!(
        (2..=MAX_FILTERS).contains(&count),
        "this compares 2 to {MAX_FILTERS} filters, not {count}"
    );
    let by_keys = match list {
        Some(_) => Some(correlate(&informative.answers(0..keys.len())?)?),
        None => None,
    };

    let (mut pairs, mut undecided) = (Vec::new(), 0);
    for (a, b) in (0..count).flat_map(|a| (a + 1..count).map(move |b| (a, b))) {
        let names = [informative.name(a), informative.name(b)];
        let from_bits = if args.keys_only { Err(String::new()) } else { bits.compare(names)? };
        match (from_bits, &by_keys) {
            (Ok(overlap), _) => pairs.push((names, overlap, "bits")),
            (Err(_), Some(by_keys)) => match by_keys.get(a, b) {
                Some(found) => {
                    let overlap = Overlap { jaccard: found.jaccard, shared: found.both_hold };
                    pairs.push((names, overlap, "keys"));
                }
                None => undecided += 1,
            },
            (Err(cause), None) => {
                let [a, b] = names.map(escape_name);
                bail!(
                    "give --keys FILE, since {a} and {b} cannot be compared by their bits: {cause}"
                );
            }
        }
    }
    if undecided > 0 {
        let cause = "a filter gave the same answer for every key; give keys that it holds some of";
        ensure!(!pairs.is_empty(), "no pair can be compared: {cause}");
        output::remark(format_args!("{undecided} pairs are left out: {cause}"));
    }
    pairs.sort_by(|a, b| b.1.jaccard.total_cmp(&a.1.jaccard));
    let row = |([a, b], overlap, basis): ([&[u8]; 2], Overlap, &str)| {
        let shared = Cell::count(overlap.shared.round() as u64);
        vec![
            Cell::name(a),
            Cell::name(b),
            cells::decimal(overlap.jaccard),
            shared,
            Cell::text(basis),
        ]
    };
    let rows: Vec<_> = pairs.into_iter().map(row).collect();
    Ok(args.format.table(&["a", "b", "jaccard", "shared", "from"], &rows)?)
}

impl<'a> BitComparer<'a> {
    /// Also asks the filters about the keys, so that each file is read once.
    fn open(source: &'a Source, keys: &[&[u8]]) -> anyhow::Result<(Self, Vec<WhichRow>)> {
        let files = match source {
            Source::Server { client, .. } => return Ok((Self::Server(client), source.ask(keys)?)),
            Source::Files(files) => files,
        };
        let budget = filter_file::budget();
        let (mut filters, mut rows) = (HashMap::new(), Vec::new());
        for (name, path) in files {
            let filter = filter_file::read(path, &budget)?;
            rows.push(source::ask_filter(name, &filter, keys));
            filters.insert(name.as_slice(), filter);
        }
        Ok((Self::Files(filters), rows))
    }

    /// The inner error says why the two filters' bits do not match.
    fn compare(&self, names: [&[u8]; 2]) -> anyhow::Result<Result<Overlap, String>> {
        let overlap = |jaccard, shared| Ok(Ok(Overlap { jaccard, shared }));
        match self {
            Self::Server(client) => match client.filter(names[0]).compare(names[1]) {
                Ok(found) => overlap(found.jaccard, found.intersection),
                Err(error) if error.code() == Some(ErrorCode::Incompatible) => {
                    Ok(Err(error.to_string()))
                }
                Err(error) => Err(error.into()),
            },
            Self::Files(files) => match files[names[0]].compare(&files[names[1]]) {
                Ok(found) => overlap(found.jaccard, found.intersection),
                Err(AlgebraError::Refused(cause)) => Ok(Err(cause)),
                Err(error) => Err(error.into()),
            },
        }
    }
}
