//! `maybed which`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::ensure;
use maybed_analysis::Chance;
use maybed_client::WhichRow;

use super::key_list::KeyList;
use super::{cells, source};
use crate::input::key_file;
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
#[command(override_usage = "maybed which [OPTIONS] <PREFIX> <KEY>...\n       \
    maybed which [OPTIONS] <KEY>... --filters <FILE>...")]
pub struct Args {
    /// The start of the filters' names, unless --prefix or --filters is given, and then the keys
    #[arg(value_name = "KEY")]
    words: Vec<OsString>,

    /// Take the keys from a file, or from standard input with -
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    source: source::Args,
}

pub fn run(mut args: Args) -> anyhow::Result<()> {
    if args.source.prefix.is_none() && args.source.filters.is_empty() && !args.words.is_empty() {
        args.source.prefix = Some(args.words.remove(0).into());
    }
    let mut list = match &args.file {
        Some(path) => KeyList::read_some(path, &args.reading)?,
        None => KeyList::default(),
    };
    args.words.iter().try_for_each(|key| list.push(key.as_encoded_bytes(), ""))?;
    let keys = list.keys();
    ensure!(
        !keys.is_empty(),
        "no key is given: write `which PREFIX KEY` or `which KEY --filters FILE...`"
    );

    let (mut ready, mut unknown) = (Vec::new(), Vec::new());
    for row in args.source.open()?.ask(&keys)? {
        match source::require_ready(&row.name, row.state) {
            Ok(()) => ready.push(row),
            Err(cause) => {
                output::remark(format_args!("may hold any key, and is not counted: {cause}"));
                unknown.push(row.name);
            }
        }
    }
    ensure!(!ready.is_empty(), "no filter is left to ask");
    // An uninformative filter gets a remark but is still counted, since its rate allows for it.
    ready.iter().filter_map(|row| source::informative(row).err()).for_each(output::remark);

    let chance = Chance::new(&ready.iter().map(|row| row.rate).collect::<Vec<_>>())?;
    let mut columns = vec!["key", "yes", "of", "by_chance", "p_value", "holders", "filters"];
    let shows_unknown = args.format.json || !unknown.is_empty();
    columns.extend(shows_unknown.then_some("unknown"));
    let mut rows = Vec::new();
    for (position, key) in keys.iter().enumerate() {
        let mut row = vec![Cell::name(key)];
        row.extend(meaning(&chance, &ready, position)?);
        row.extend(shows_unknown.then(|| cells::all_names(&unknown)));
        rows.push(row);
    }
    Ok(args.format.table(&columns, &rows)?)
}

fn meaning(chance: &Chance, filters: &[WhichRow], key: usize) -> anyhow::Result<[Cell; 6]> {
    let answers: Vec<bool> = filters.iter().map(|row| row.is_yes(key)).collect();
    let meaning = chance.interpret(&answers)?;
    let names: Vec<_> = filters.iter().filter(|row| row.is_yes(key)).map(|row| &row.name).collect();
    Ok([
        Cell::count(meaning.yes_count as u64),
        Cell::count(filters.len() as u64),
        Cell::real(meaning.expected_by_chance),
        Cell::real(meaning.p_value),
        cells::decimal(meaning.holders),
        cells::all_names(&names),
    ])
}
