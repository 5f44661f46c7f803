//! The columns to follow: one from the arguments, or several from a TOML file.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use maybed_client::{Hash, Options};
use maybed_postgres::Database;
use maybed_protocol::{parse_count, parse_duration, parse_lease, parse_real};
use serde::{Deserialize, Deserializer, de};

use super::Args;
use crate::args::create_options::one_of;
use crate::args::filter_name::FilterName;
use crate::files::paths::shown;

/// Less would leave no time to renew the filter's readiness.
const MIN_LAG: Duration = Duration::from_millis(100);
const MAX_DEAD: f64 = 0.25;

/// The flags that describe a column, which are also the keys of a `[[follow]]` table.
#[derive(clap::Args, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    /// The filter
    #[arg(required_unless_present = "file")]
    #[serde(rename = "filter", deserialize_with = "name")]
    name: Option<FilterName>,

    /// postgres://USER@HOST:PORT/DATABASE. PGHOST, PGPASSWORD, ~/.pgpass and the like give the rest
    url: Option<String>,

    /// The table, with its schema if that is not on the search path
    #[arg(long, required_unless_present_any = ["file", "stop"])]
    #[serde(deserialize_with = "Option::deserialize")]
    pub table: Option<String>,

    /// Its column of keys: text, varchar, uuid, bytea or an integer
    #[arg(long, required_unless_present_any = ["file", "stop"])]
    #[serde(deserialize_with = "Option::deserialize")]
    pub column: Option<String>,

    /// Let commits go on without waiting. A new row may then get No for up to this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[serde(default, deserialize_with = "duration")]
    pub max_lag: Option<Duration>,

    /// Rebuild the filter when this share of its keys is of rows that are gone [default: 0.25]
    #[arg(long, value_name = "SHARE", value_parser = parse_real)]
    #[serde(default, deserialize_with = "real")]
    max_dead: Option<f64>,

    /// Room for at least this many keys [default: a quarter more than the table has]
    #[arg(help_heading = "Options of each copy", long, value_name = "N", value_parser = parse_count)]
    #[serde(default, deserialize_with = "count")]
    capacity: Option<u64>,

    /// The ceiling on its false-positive rate
    #[arg(help_heading = "Options of each copy", long, value_name = "P", value_parser = parse_real)]
    #[serde(default, deserialize_with = "real")]
    prob: Option<f64>,

    /// Allow mirrors, with leases of this length, such as 250ms
    #[arg(help_heading = "Options of each copy", long, value_name = "DURATION", value_parser = parse_lease)]
    #[serde(default, deserialize_with = "lease")]
    mirror: Option<Duration>,

    /// siphash is for keys that an adversary chooses
    #[arg(help_heading = "Options of each copy", long, value_parser = one_of::<Hash>(Hash::WORDS))]
    #[serde(default, deserialize_with = "hash")]
    hash: Option<Hash>,
}

/// A column whose filter and database are known.
pub struct Located {
    pub name: FilterName,
    pub database: Database,
    pub column: Column,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    url: Option<String>,
    follow: Vec<Column>,
}

pub fn read(args: &Args) -> anyhow::Result<Vec<Located>> {
    let columns = match &args.file {
        Some(path) => read_file(path).with_context(|| shown(path))?,
        None => vec![args.column.clone().locate(None)?],
    };
    for (index, Located { name, .. }) in columns.iter().enumerate() {
        ensure!(columns[..index].iter().all(|other| other.name != *name), "{name} is named twice");
    }
    Ok(columns)
}

impl Column {
    pub fn max_dead(&self) -> f64 {
        self.max_dead.unwrap_or(MAX_DEAD)
    }

    pub fn options(&self) -> Options {
        let Self { capacity, prob, mirror, hash, .. } = *self;
        Options { capacity, prob, mirror, hash, ..Options::default() }
    }

    fn locate(self, shared_url: Option<&str>) -> anyhow::Result<Located> {
        let name = self.name.clone().context("name a filter")?;
        // A name is shown in messages, and a URL may hold a password.
        ensure!(
            !name.0.windows(3).any(|part| part == b"://"),
            "give the filter's name before the URL"
        );
        ensure!(self.max_lag.is_none_or(|lag| lag >= MIN_LAG), "the lag must be at least 100ms");
        ensure!(
            self.max_dead() > 0.0 && self.max_dead() <= 1.0,
            "the share of dead keys must be above 0, and at most 1"
        );
        let url = self.url.as_deref().or(shared_url);
        let database = Database::new(url, |name| std::env::var(name).ok())?;
        Ok(Located { name, database, column: self })
    }
}

fn read_file(path: &Path) -> anyhow::Result<Vec<Located>> {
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
    follow.into_iter().map(|column| column.locate(url.as_deref())).collect()
}

/// Defines functions that read a TOML string or number as its flag's value is read.
macro_rules! like_flags {
    ($($function:ident: $type:ty = $parse:expr;)+) => {$(
        fn $function<'de, D: Deserializer<'de>>(value: D) -> Result<Option<$type>, D::Error> {
            let word = match toml::Value::deserialize(value)? {
                toml::Value::String(word) => word,
                toml::Value::Integer(number) => number.to_string(),
                toml::Value::Float(number) => number.to_string(),
                _ => return Err(de::Error::custom("it must be a string or a number")),
            };
            $parse(&word).map(Some).map_err(de::Error::custom)
        }
    )+};
}

like_flags! {
    count: u64 = parse_count;
    real: f64 = parse_real;
    duration: Duration = parse_duration;
    lease: Duration = parse_lease;
    hash: Hash = str::parse;
}

fn name<'de, D: Deserializer<'de>>(value: D) -> Result<Option<FilterName>, D::Error> {
    String::deserialize(value).map(|name| Some(FilterName(name.into_bytes())))
}
