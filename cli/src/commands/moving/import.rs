//! `maybed import`.
//!
//! A file replaces a filter that has keys under the same conditions as a dump does in `load`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, Options, State, SyncMode};

use crate::args::create_options::one_of;
use crate::commands::filters::manage::Target;
use crate::commands::filters::rebuild::with_force_flag;
use crate::files::filter_file;
use crate::files::paths::shown;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// A plain, compressed or JSON filter file, or - for standard input
    file: PathBuf,

    /// Take the place of a filter of that name, whose keys are lost
    #[arg(long)]
    replace: bool,

    /// Nothing has been added to that filter since before the file was made
    #[arg(long, requires = "replace", conflicts_with = "loading")]
    no_writers: bool,

    /// Replace it even if the file has under half as many keys
    #[arg(long, requires = "replace", conflicts_with = "loading")]
    force: bool,

    /// Leave it in the loading state, where every check answers Yes
    #[arg(long)]
    loading: bool,

    /// Drop the filter after this long
    #[arg(long, value_name = "DURATION", value_parser = maybed_protocol::parse_duration)]
    ttl: Option<Duration>,

    /// Allow mirrors, with leases of this length, such as 250ms
    #[arg(long, value_name = "DURATION", value_parser = maybed_protocol::parse_lease)]
    mirror: Option<Duration>,

    /// Never save its keys
    #[arg(long)]
    in_memory: bool,

    /// Acknowledge writes once the disk has them, or once the kernel has them
    #[arg(long, value_parser = one_of::<SyncMode>(SyncMode::WORDS))]
    sync: Option<SyncMode>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let source = filter_file::open(&args.file, &filter_file::budget())?;
    let (client, name) = (args.target.server.connect()?, &args.target.name);
    ensure!(
        args.no_writers || !endangers_keys(&client, args)?,
        "{name} would deny the keys that it got since the file was made. Give --loading, add \
         those keys and run `maybed ready {name}`; or give --no-writers if there are none"
    );
    let options = Options {
        loading: args.loading.then_some(true),
        ttl: args.ttl,
        mirror: args.mirror,
        in_memory: args.in_memory.then_some(true),
        sync: args.sync,
        ..Options::default()
    };
    let (filter, file_bytes) = (client.filter(name), source.header().file_bytes());
    let begun = match args.force {
        true => filter.force_import(file_bytes, &options),
        false => filter.import(file_bytes, args.replace, &options),
    };
    let mut import = begun.map_err(|error| match error.code() {
        Some(ErrorCode::Exists) => anyhow!("{name} exists: choose another name, or give --replace"),
        _ => error.into(),
    })?;
    let not_imported = || format!("{} was not imported", shown(&args.file));
    source.copy_to(&mut import).with_context(not_imported)?;
    import.finish().map_err(with_force_flag)
}

/// Whether some filter's keys could get No after this import.
fn endangers_keys(client: &Client, args: &Args) -> anyhow::Result<bool> {
    if !args.replace || args.loading {
        return Ok(false);
    }
    match client.filter(&args.target.name).info() {
        // After a repair that may have lost names, the server calls an unknown one damaged.
        Err(error)
            if matches!(error.code(), Some(ErrorCode::NoSuchFilter | ErrorCode::Damaged)) =>
        {
            Ok(false)
        }
        info => Ok(info.map(|info| info.size > 0 || info.state == State::Damaged)?),
    }
}
