//! `maybed import`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use maybed_client::{ErrorCode, Options, SyncMode};

use crate::args::create_options::one_of;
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

    /// Leave it in the loading state, where every check answers Yes
    #[arg(long)]
    loading: bool,

    /// Drop the filter after this long
    #[arg(long, value_name = "DURATION", value_parser = maybed_protocol::parse_duration)]
    ttl: Option<Duration>,

    /// Never save its keys
    #[arg(long)]
    in_memory: bool,

    /// Acknowledge writes once the disk has them, or once the kernel has them
    #[arg(long, value_parser = one_of::<SyncMode>(SyncMode::WORDS))]
    sync: Option<SyncMode>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let source = filter_file::open(&args.file, &filter_file::budget())?;
    let options = Options {
        loading: args.loading.then_some(true),
        ttl: args.ttl,
        in_memory: args.in_memory.then_some(true),
        sync: args.sync,
        ..Options::default()
    };
    let name = &args.target.name;
    let filter = args.target.server.connect()?.filter(name);
    let mut import = match filter.import(source.header().file_bytes(), args.replace, &options) {
        Err(error) if error.code() == Some(ErrorCode::Exists) => {
            Err(anyhow!("{name} exists: choose another name, or give --replace"))
        }
        begun => Ok(begun?),
    }?;
    let not_imported = || format!("{} was not imported", shown(&args.file));
    source.copy_to(&mut import).with_context(not_imported)?;
    Ok(import.finish()?)
}
