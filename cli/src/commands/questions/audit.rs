//! `maybed audit`.

use std::path::PathBuf;

use anyhow::Context;
use maybed_analysis::{Audit, DENIABLE_SHARE, audit};
use maybed_client::WhichRow;

use super::key_list::KeyList;
use super::{cells, source};
use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::input::key_file;
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The filter on the server
    #[arg(required_unless_present = "filter")]
    name: Option<FilterName>,

    /// An exported file to audit instead
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    filter: Option<PathBuf>,

    /// A file of related keys, such as every page of one site
    #[arg(long, value_name = "FILE")]
    keys: PathBuf,

    /// How often a group that the filter holds nothing of may be called exposed
    #[arg(long, value_name = "P", default_value_t = 0.05)]
    #[arg(value_parser = maybed_protocol::parse_real)]
    significance: f64,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let list = KeyList::read_some(&args.keys, &args.reading)?;
    let row = ask(args, &list.keys())?;
    let key_count = list.len() as u64;
    let hits = (0..list.len()).filter(|&key| row.is_yes(key)).count() as u64;
    let found = audit(&source::informative(&row)?, key_count, hits, args.significance)?;
    args.format.record(&[
        ("keys", Cell::count(key_count)),
        ("hits", Cell::count(hits)),
        ("rate", Cell::real(row.rate)),
        ("by_chance", Cell::real(found.expected_by_chance)),
        ("p_value", Cell::real(found.p_value)),
        ("exposed", Cell::flag(found.exposed)),
        ("held", Cell::count(found.held.round() as u64)),
        ("deniable_rate", cells::optional(found.deniable_rate)),
    ])?;
    if !args.format.json {
        output::print_line(format_args!("\n{}", verdict(&found)))?;
    }
    Ok(())
}

fn ask(args: &Args, keys: &[&[u8]]) -> anyhow::Result<WhichRow> {
    if let Some(path) = &args.filter {
        return source::ask_file(path.as_os_str().as_encoded_bytes(), path, keys);
    }
    let name = args.name.as_ref().context("no filter is named")?;
    let filter = args.server.connect()?.filter(name);
    let info = filter.info()?;
    source::require_ready(&name.0, info.state)?;
    let mut row = WhichRow::new(name.0.clone());
    row.note(info.state, info.rate, info.size);
    row.extend(0, &filter.check_many(keys)?);
    Ok(row)
}

fn verdict(found: &Audit) -> String {
    const EXPOSED: &str = "The filter gives this group away.";
    match (found.exposed, found.deniable_rate) {
        (false, _) => "These hits could be chance, so the group is deniable.".to_owned(),
        (true, None) => {
            format!("{EXPOSED} No useful rate hides it: keep these keys out of what you publish.")
        }
        (true, Some(rate)) => format!(
            "{EXPOSED} An export with --min-rate {rate} hides it with a probability of at least \
             {DENIABLE_SHARE}: audit that file before you publish it."
        ),
    }
}
