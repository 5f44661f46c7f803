//! `maybed list` and `maybed info`.

use std::path::Path;

use anyhow::Context;
use maybed_client::blocking::{Client, Filter};
use maybed_client::{ErrorCode, FilterInfo, Options, State};

use crate::args::filter_name::FilterName;
use crate::args::{connect, location};
use crate::files::filter_file;
use crate::files::paths::shown;
use crate::output::{self, Cell, Format};

/// How many filters are asked about in one round trip.
const INFOS_IN_FLIGHT: usize = 1024;

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the filters whose names start with this
    prefix: Option<FilterName>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

#[derive(clap::Args)]
pub struct InfoArgs {
    /// The filter
    name: FilterName,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    location: location::Args,
}

pub fn list(args: &ListArgs) -> anyhow::Result<()> {
    let prefix = args.prefix.as_ref().map_or(&[][..], |prefix| &prefix.0);
    let row = |(name, info): (FilterName, FilterInfo)| {
        vec![
            Cell::name(&name.0),
            Cell::text(info.kind),
            Cell::text(info.state),
            Cell::count(info.size),
            Cell::count(info.capacity),
            Cell::real(info.rate),
            Cell::real(info.prob),
            Cell::bytes(info.bytes),
            bits_per_key(info.bytes, info.size),
            info.detail("grown_from")
                .and_then(|word| word.parse().ok())
                .map_or(Cell::none(), Cell::count),
        ]
    };
    let filters = describe_all(&args.server.connect()?, prefix)?;
    let columns = [
        "name",
        "kind",
        "state",
        "size",
        "capacity",
        "rate",
        "prob",
        "bytes",
        "bits_per_key",
        "grown_from",
    ];
    Ok(args.format.table(&columns, &filters.into_iter().map(row).collect::<Vec<_>>())?)
}

pub fn info(args: &InfoArgs) -> anyhow::Result<()> {
    if args.location.offline {
        return file_info(args.name.as_path(), args.format);
    }
    let info =
        args.location.on_server(&args.name, |client| Ok(client.filter(&args.name).info()?))?;
    Ok(args.format.record(&info_fields(&args.name, &info))?)
}

/// Reads the whole file, and so also verifies it.
fn file_info(path: &Path, format: Format) -> anyhow::Result<()> {
    let budget = filter_file::budget();
    let file = filter_file::open(path, &budget)?;
    let mut fields = vec![("format", Cell::text(format!("{:?}", file.format()).to_lowercase()))];
    let filter = file.load(&budget).with_context(|| shown(path))?;
    let summary = filter.summary(filter_file::now_ms());
    fields.extend([
        ("size", Cell::count(summary.size)),
        ("capacity", Cell::count(summary.capacity)),
        ("rate", Cell::real(summary.rate)),
        ("fill", Cell::real(summary.fill)),
        ("bytes", Cell::bytes(summary.bytes)),
        ("bits_per_key", bits_per_key(summary.bytes, summary.size)),
        ("layers", Cell::count(summary.layers.into())),
    ]);
    fields.extend(
        summary.grown_from(filter.settings()).map(|from| ("grown_from", Cell::count(from))),
    );
    let options = filter.settings().to_options();
    let words = Options { capacity: None, ..options }.to_words();
    let settings = words.iter().filter_map(|word| word.split_once('='));
    fields.extend(settings.map(|(name, word)| field(name, word)));
    Ok(format.record(&fields)?)
}

/// The filters whose names start with `prefix`, sorted by name.
pub fn describe_all(
    client: &Client,
    prefix: &[u8],
) -> anyhow::Result<Vec<(FilterName, FilterInfo)>> {
    let mut filters = Vec::new();
    for rows in client.list(prefix)?.chunks(INFOS_IN_FLIGHT) {
        let ask = |row: &maybed_client::ListRow| {
            let filter = client.as_async().filter(&row.name);
            client.runtime().spawn(async move { filter.info().await })
        };
        for (row, call) in rows.iter().zip(rows.iter().map(ask).collect::<Vec<_>>()) {
            match client.runtime().block_on(call)? {
                Err(error) if error.code() == Some(ErrorCode::NoSuchFilter) => {}
                info => filters.push((FilterName(row.name.clone()), info?)),
            }
        }
    }
    Ok(filters)
}

fn info_fields<'a>(name: &FilterName, info: &'a FilterInfo) -> Vec<(&'a str, Cell)> {
    let counters = info.counters;
    let mut fields = vec![
        ("name", Cell::name(&name.0)),
        ("kind", Cell::text(info.kind)),
        ("state", Cell::text(info.state)),
        ("size", Cell::count(info.size)),
        ("capacity", Cell::count(info.capacity)),
        ("rate", Cell::real(info.rate)),
        ("prob", Cell::new(info.prob, info.prob)),
        ("fill", Cell::real(info.fill)),
        ("bytes", Cell::bytes(info.bytes)),
        ("bits_per_key", bits_per_key(info.bytes, info.size)),
        ("layers", Cell::count(info.layers.into())),
        ("grow", Cell::count(info.grow.into())),
        ("sync", info.sync.map_or(Cell::text("none"), Cell::text)),
        ("loaded", Cell::new(info.loaded, info.loaded)),
        ("check_hits", Cell::count(counters.check_hits)),
        ("check_misses", Cell::count(counters.check_misses)),
        ("set_hits", Cell::count(counters.set_hits)),
        ("set_misses", Cell::count(counters.set_misses)),
        ("page_ins", Cell::count(counters.page_ins)),
        ("page_outs", Cell::count(counters.page_outs)),
    ];
    fields.extend(info.details.iter().map(|(name, word)| field(name, word)));
    fields
}

/// What each of `keys` costs, if there are any.
pub fn bits_per_key(bytes: u64, keys: u64) -> Cell {
    let bits = 8.0 * bytes as f64 / keys as f64;
    if keys == 0 { Cell::none() } else { Cell::new(format_args!("{bits:.1}"), bits) }
}

/// A name and a value from the server, as they are shown.
pub fn field<'a>(name: &'a str, word: &str) -> (&'a str, Cell) {
    let cell = match word.parse() {
        Ok(bytes) if name.ends_with("_bytes") => Cell::bytes(bytes),
        // These may look like numbers. A seed is one, but too large for many readers of JSON.
        _ if name.starts_with("rebuild_") || name == "seed" => Cell::text(word),
        _ => Cell::word(word),
    };
    (name, cell)
}

/// Says what a command has made of a filter. The command has succeeded even if the filter is gone
/// by now.
pub fn print_outcome(filter: &Filter, done: &str) -> anyhow::Result<()> {
    let Ok(info) = filter.info() else { return Ok(output::print_line(done)?) };
    let mut parts =
        vec![info.kind.to_string(), figures(info.size, info.capacity, info.prob, info.bytes)];
    parts.extend((info.grow == 0).then(|| "fixed".to_owned()));
    parts.extend(info.sync.is_none().then(|| "in memory only".to_owned()));
    parts.extend(info.detail("ttl").map(|_| "expiring".to_owned()));
    parts.extend((info.state != State::Ready).then(|| info.state.to_string()));
    Ok(output::print_line(format_args!("{done}: {}", parts.join(", ")))?)
}

/// A filter's main figures, within a sentence.
pub fn figures(size: u64, capacity: u64, prob: f64, bytes: u64) -> String {
    format!("{size} of {capacity} keys, prob {}, {}", Cell::real(prob), Cell::bytes(bytes))
}
