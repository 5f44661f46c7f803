//! `maybed related`.

use std::ffi::OsString;

use anyhow::ensure;
use maybed_analysis::{Related, related};

use super::candidates::Candidates;
use super::cells::{self, Top};
use super::source::{self, InformativeFilters};
use crate::output::{Cell, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The key to compare the candidates with
    key: OsString,

    #[command(flatten)]
    candidates: Candidates,

    #[command(flatten)]
    top: Top,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    source: source::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let key = args.key.as_encoded_bytes();
    let mut candidates = args.candidates.read()?;
    candidates.remove_if(|candidate| candidate == key);
    let count = candidates.len();
    ensure!(count > 0, "the key itself is the only candidate");
    let mut keys = candidates.keys();
    keys.push(key);

    let informative = InformativeFilters::of(args.source.open()?.ask(&keys)?)?;
    let for_key: Vec<bool> = informative.answers(count..count + 1)?.for_key(0).collect();
    let ranking = related(&for_key, &informative.answers(0..count)?)?;

    let have_titles = args.candidates.have_titles();
    let mut columns = vec!["score", "shared", "typical", "key"];
    columns.extend(have_titles.then_some("title"));
    let row = |found: &Related| {
        let mut row = vec![
            cells::decimal(found.score),
            Cell::count(found.shared as u64),
            cells::decimal(found.expected_shared),
            Cell::name(keys[found.key]),
        ];
        row.extend(have_titles.then(|| cells::title(candidates.title(found.key))));
        row
    };
    let rows: Vec<_> = ranking.iter().take(args.top.count()).map(row).collect();
    Ok(args.format.table(&columns, &rows)?)
}
