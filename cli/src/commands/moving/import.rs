//! `maybed import`.
//!
//! A file replaces a filter that has keys under the same conditions as a dump does in `load`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, FilterInfo, Options, State, SyncMode};
use maybed_filter::PlainFile;

use crate::args::create_options::one_of;
use crate::args::filter_name::FilterName;
use crate::commands::filters::manage::Target;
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
    let Some(live) = endangered_filter(&client, args)? else {
        return send(&client, args, source, name, args.replace);
    };
    ensure!(
        args.no_writers,
        "{name} would deny the keys that it got since the file was made. Give --loading, add \
         those keys and run `maybed ready {name}`; or give --no-writers if there are none"
    );
    if args.force {
        return send(&client, args, source, name, true);
    }
    // The server counts the file's keys, so that the file need not be in memory here.
    let staged_name = FilterName([name.as_ref(), b".import"].concat());
    send(&client, args, source, &staged_name, false)?;
    let staged = client.filter(&staged_name);
    let outcome = staged.info().map_err(anyhow::Error::from).and_then(|new| {
        ensure!(
            new.size >= live.size.div_ceil(2),
            "{} has {} keys, and {name} has {}. If that is right, give --force",
            shown(&args.file),
            new.size,
            live.size
        );
        Ok(staged.rename_replacing(name).map(drop)?)
    });
    // The first error is the one that matters, and the next import names a filter that is left.
    outcome.inspect_err(|_| drop(staged.delete()))
}

/// The filter whose keys could get No after this import, if there is one.
fn endangered_filter(client: &Client, args: &Args) -> anyhow::Result<Option<FilterInfo>> {
    if !args.replace || args.loading {
        return Ok(None);
    }
    match client.filter(&args.target.name).info() {
        // After a repair that may have lost names, the server calls an unknown one damaged.
        Err(error)
            if matches!(error.code(), Some(ErrorCode::NoSuchFilter | ErrorCode::Damaged)) =>
        {
            Ok(None)
        }
        info => Ok(Some(info?).filter(|info| info.size > 0 || info.state == State::Damaged)),
    }
}

fn send(
    client: &Client,
    args: &Args,
    source: PlainFile,
    name: &FilterName,
    replace: bool,
) -> anyhow::Result<()> {
    let options = Options {
        loading: args.loading.then_some(true),
        ttl: args.ttl,
        mirror: args.mirror,
        in_memory: args.in_memory.then_some(true),
        sync: args.sync,
        ..Options::default()
    };
    let begun = client.filter(name).import(source.header().file_bytes(), replace, &options);
    let mut import = begun.map_err(|error| match error.code() {
        Some(ErrorCode::Exists) if args.replace => {
            anyhow!("{name} exists, and --replace needs that name for a moment: drop or rename it")
        }
        Some(ErrorCode::Exists) => anyhow!("{name} exists: choose another name, or give --replace"),
        _ => error.into(),
    })?;
    let not_imported = || format!("{} was not imported", shown(&args.file));
    source.copy_to(&mut import).with_context(not_imported)?;
    Ok(import.finish()?)
}
