//! The columns to follow: one from the arguments, or several from a TOML file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use maybed_client::Options;
use maybed_postgres::Database;
use maybed_protocol::parse_duration;
use serde::Deserialize;

use super::Args;
use crate::args::filter_name::FilterName;
use crate::files::paths::shown;

/// Less would leave no time to renew the filter's readiness.
const MIN_LAG: Duration = Duration::from_millis(100);
const MAX_DEAD: f64 = 0.25;

pub struct Column {
    pub filter: FilterName,
    pub database: Database,
    /// Empty with `--stop`, like `column`.
    pub table: String,
    pub column: String,
    pub max_lag: Option<Duration>,
    pub max_dead: f64,
    pub options: Options,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    url: Option<String>,
    follow: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    filter: String,
    url: Option<String>,
    table: String,
    column: String,
    max_lag: Option<String>,
    max_dead: Option<f64>,
    capacity: Option<u64>,
    prob: Option<f64>,
    mirror: Option<String>,
    hash: Option<String>,
}

pub fn read(args: &Args) -> anyhow::Result<Vec<Column>> {
    let columns = match (&args.file, &args.name) {
        (Some(path), _) => read_file(path).with_context(|| shown(path))?,
        (None, name) => vec![Column {
            filter: checked(name.clone().context("name a filter")?)?,
            database: database(args.url.as_deref())?,
            table: args.table.clone().unwrap_or_default(),
            column: args.column.clone().unwrap_or_default(),
            max_lag: args.max_lag,
            max_dead: args.max_dead.unwrap_or(MAX_DEAD),
            options: Options {
                capacity: args.capacity,
                prob: args.prob,
                mirror: args.mirror,
                hash: args.hash,
                ..Options::default()
            },
        }],
    };
    for (index, Column { filter, max_lag, max_dead, .. }) in columns.iter().enumerate() {
        ensure!(
            columns[..index].iter().all(|other| other.filter != *filter),
            "{filter} is named twice"
        );
        ensure!(max_lag.is_none_or(|lag| lag >= MIN_LAG), "the lag must be at least 100ms");
        ensure!(
            *max_dead > 0.0 && *max_dead <= 1.0,
            "the share of dead keys must be above 0, and at most 1"
        );
    }
    Ok(columns)
}

fn read_file(path: &Path) -> anyhow::Result<Vec<Column>> {
    let text = std::fs::read_to_string(path)?;
    // The whole error would quote the line, which may hold a password.
    let File { url, follow } = toml::from_str(&text).map_err(|error| {
        let line = error
            .span()
            .and_then(|span| text.get(..span.start))
            .map_or(0, |t| t.matches('\n').count());
        let cause = Some(error.message()).filter(|message| !message.contains("://"));
        anyhow!(
            "line {}: {}",
            line + 1,
            cause.unwrap_or("a URL does not belong here").escape_debug()
        )
    })?;
    ensure!(!follow.is_empty(), "it has no [[follow]] table");
    let column = |entry: Entry| {
        Ok(Column {
            filter: checked(FilterName(entry.filter.into_bytes()))?,
            database: database(entry.url.as_deref().or(url.as_deref()))?,
            table: entry.table,
            column: entry.column,
            max_lag: entry.max_lag.as_deref().map(parse_duration).transpose()?,
            max_dead: entry.max_dead.unwrap_or(MAX_DEAD),
            options: Options {
                capacity: entry.capacity,
                prob: entry.prob,
                mirror: entry.mirror.as_deref().map(maybed_protocol::parse_lease).transpose()?,
                hash: entry.hash.as_deref().map(str::parse).transpose()?,
                ..Options::default()
            },
        })
    };
    follow.into_iter().map(column).collect()
}

/// A name is shown in messages, and a URL may hold a password.
fn checked(name: FilterName) -> anyhow::Result<FilterName> {
    ensure!(!name.0.windows(3).any(|part| part == b"://"), "give the filter's name before the URL");
    Ok(name)
}

fn database(url: Option<&str>) -> anyhow::Result<Database> {
    Ok(Database::new(url, |name| std::env::var(name).ok())?)
}
