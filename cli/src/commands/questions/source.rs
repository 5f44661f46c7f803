//! The filters to ask: a server's, or exported files. Both answer in the same rows.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use maybed_analysis::{Answers, Error};
use maybed_client::blocking::Client;
use maybed_client::{State, WhichRow};
use maybed_filter::Filter;
use maybed_protocol::escape_name;

use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::files::filter_file;
use crate::output::{self, json_text};

#[derive(clap::Args)]
#[group(id = "source")]
pub struct Args {
    /// Ask the server's filters whose names start with this
    #[arg(long, value_name = "PREFIX")]
    pub prefix: Option<FilterName>,

    /// Ask these exported files instead of a server
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with = "prefix")]
    pub filters: Vec<PathBuf>,

    #[command(flatten)]
    server: connect::Args,
}

pub enum Source {
    Server { client: Client, prefix: Vec<u8> },
    Files(Vec<(Vec<u8>, PathBuf)>),
}

impl Args {
    pub fn open(&self) -> anyhow::Result<Source> {
        if !self.filters.is_empty() {
            return Ok(Source::Files(name_files(&self.filters)));
        }
        let prefix = self.prefix.clone().map(|prefix| prefix.0).unwrap_or_default();
        Ok(Source::Server { client: self.server.connect()?, prefix })
    }
}

impl Source {
    /// Returns at least one row. Files are read one at a time, so only one need fit in memory.
    pub fn ask(&self, keys: &[&[u8]]) -> anyhow::Result<Vec<WhichRow>> {
        let (client, prefix) = match self {
            Self::Server { client, prefix } => (client, prefix),
            Self::Files(files) => {
                let ask = |(name, path): &(Vec<u8>, PathBuf)| ask_file(name, path, keys);
                return files.iter().map(ask).collect();
            }
        };
        let found = client.which_many(prefix, keys)?;
        ensure!(!found.filters_changed, "filters came or went while they were asked: try again");
        match (found.rows.is_empty(), prefix.is_empty()) {
            (true, true) => bail!("the server has no filters"),
            (true, false) => bail!("no filter's name starts with {}", escape_name(prefix)),
            (false, _) => Ok(found.rows),
        }
    }
}

pub fn ask_file(name: &[u8], path: &Path, keys: &[&[u8]]) -> anyhow::Result<WhichRow> {
    Ok(ask_filter(name, &filter_file::read(path, &filter_file::budget())?, keys))
}

pub fn ask_filter(name: &[u8], filter: &Filter, keys: &[&[u8]]) -> WhichRow {
    let now_ms = filter_file::now_ms();
    let mut answers = Vec::new();
    filter.check(keys.iter().copied(), now_ms, &mut answers);
    let (mut row, summary) = (WhichRow::new(name.to_vec()), filter.summary(now_ms));
    row.note(State::Ready, summary.rate, summary.size);
    row.extend(0, &answers);
    row
}

/// The rows whose answers carry information. Each of the others gets a remark.
pub struct InformativeFilters(Vec<(maybed_analysis::Filter, WhichRow)>);

impl InformativeFilters {
    pub fn of(rows: Vec<WhichRow>) -> anyhow::Result<Self> {
        let mut members = Vec::new();
        for row in rows {
            match informative(&row) {
                Ok(filter) => members.push((filter, row)),
                Err(cause) => output::remark(format_args!("left out: {cause}")),
            }
        }
        ensure!(!members.is_empty(), "no filter is left to ask");
        Ok(Self(members))
    }

    /// Their answers for these positions among the keys that were asked.
    pub fn answers(&self, keys: Range<usize>) -> Result<Answers, Error> {
        let mut answers = Answers::new(keys.len());
        for (filter, row) in &self.0 {
            answers.push(filter.clone(), keys.clone().map(|key| row.is_yes(key)))?;
        }
        Ok(answers)
    }

    pub fn name(&self, position: usize) -> &[u8] {
        &self.0[position].1.name
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

/// The filter as the statistics take it, or why its answers say nothing.
pub fn informative(row: &WhichRow) -> anyhow::Result<maybed_analysis::Filter> {
    require_ready(&row.name, row.state)?;
    Ok(maybed_analysis::Filter::new(json_text(&row.name), row.rate, Some(row.size))?)
}

pub fn require_ready(name: &[u8], state: State) -> anyhow::Result<()> {
    let name = json_text(name);
    match state {
        State::Ready => Ok(()),
        State::Loading => bail!("filter {name:?} is still loading, so it answers Yes to every key"),
        State::Damaged => bail!("filter {name:?} is damaged: rebuild, reset or drop it"),
    }
}

/// Names each file by its stem, or by its path if two stems are equal.
fn name_files(paths: &[PathBuf]) -> Vec<(Vec<u8>, PathBuf)> {
    let stems: HashSet<_> = paths.iter().filter_map(|path| path.file_stem()).collect();
    let name = |path: &PathBuf| {
        let stem = path.file_stem().filter(|_| stems.len() == paths.len());
        (stem.unwrap_or(path.as_os_str()).as_encoded_bytes().to_vec(), path.clone())
    };
    paths.iter().map(name).collect()
}
