//! The commands that are one call to the server. Most print nothing when they succeed.

use std::time::Duration;

use anyhow::bail;
use maybed_client::blocking::Filter;
use maybed_client::{ErrorCode, OptionError, State};

use super::{describe, existing};
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::args::{connect, option_words};
use crate::output;

#[derive(clap::Args)]
pub struct Target {
    /// The filter
    pub name: FilterName,

    #[command(flatten)]
    pub server: connect::Args,
}

#[derive(clap::Args)]
pub struct CreateArgs {
    #[command(flatten)]
    target: Target,

    /// Options as the text protocol writes them, such as prob=0.001
    #[arg(value_name = "OPTION=VALUE")]
    words: Vec<String>,

    /// Succeed if the filter exists and has these options
    #[arg(long)]
    if_missing: bool,

    #[command(flatten)]
    options: CreateOptions,
}

#[derive(clap::Args)]
pub struct RenameArgs {
    /// The filter
    old: FilterName,

    /// Its new name
    new: FilterName,

    /// Drop a filter that has the new name, and lose its keys
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    server: connect::Args,
}

#[derive(clap::Args)]
pub struct ExpireArgs {
    #[command(flatten)]
    target: Target,

    /// Such as 90s, 15m, 1h30m or 7d
    #[arg(value_parser = maybed_protocol::parse_duration)]
    duration: Duration,
}

#[derive(clap::Args)]
pub struct MirrorArgs {
    #[command(flatten)]
    pub target: Target,

    /// The mirrors' lease, such as 250ms. One that stalls delays writes once, by up to this long
    #[arg(value_name = "DURATION|off", value_parser = Lease::parse)]
    pub lease: Lease,
}

/// `None` allows no mirrors.
#[derive(Clone, Copy)]
pub struct Lease(pub Option<Duration>);

impl Lease {
    fn parse(word: &str) -> Result<Self, OptionError> {
        let is_on = !word.eq_ignore_ascii_case("off");
        is_on.then(|| maybed_protocol::parse_lease(word)).transpose().map(Self)
    }
}

#[derive(clap::Args)]
pub struct FlushArgs {
    /// The filter [default: all]
    name: Option<FilterName>,

    #[command(flatten)]
    server: connect::Args,
}

#[derive(clap::Args)]
pub struct ReadyArgs {
    /// The filter
    #[arg(required_unless_present = "all")]
    name: Option<FilterName>,

    /// Every filter that is loading only because it was restored. Prints their names
    #[arg(long, conflicts_with = "name")]
    all: bool,

    /// Only for this long, unless the command is run again
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "all")]
    #[arg(value_parser = maybed_protocol::parse_duration)]
    time: Option<Duration>,

    #[command(flatten)]
    server: connect::Args,
}

impl Target {
    pub fn call(
        &self,
        call: impl FnOnce(&Filter) -> maybed_client::Result<()>,
    ) -> anyhow::Result<()> {
        Ok(call(&self.server.connect()?.filter(&self.name))?)
    }
}

pub fn create(args: &CreateArgs) -> anyhow::Result<()> {
    let options = option_words::combine(args.options.to_options(), &args.words)?;
    let (client, name) = (args.target.server.connect()?, &args.target.name);
    match client.create(name, &options) {
        Err(error) if args.if_missing && error.code() == Some(ErrorCode::Exists) => {
            existing::require_options(name, &client.filter(name).info()?, &options)?;
            describe::print_outcome(&client.filter(name), &format!("{name} exists already"))
        }
        outcome => describe::print_outcome(&outcome?, &format!("created {name}")),
    }
}

pub fn ready(args: &ReadyArgs) -> anyhow::Result<()> {
    let client = args.server.connect()?;
    if let Some(name) = &args.name {
        let filter = client.filter(name);
        return Ok(args.time.map_or_else(|| filter.ready(), |time| filter.ready_for(time))?);
    }
    let mut filters = describe::describe_all(&client, b"")?;
    filters.retain(|(_, info)| info.state == State::Loading && info.detail("rebuild_of").is_none());
    let (restored, others): (Vec<_>, Vec<_>) =
        filters.into_iter().partition(|(_, info)| info.detail("from_backup").is_some());
    restored.iter().try_for_each(|(name, _)| client.filter(name).ready())?;
    for (name, _) in others {
        output::remark(format_args!(
            "{name} stays loading, since it may lack more than the keys that came after a backup. \
             Once it has them all, run `maybed ready {name}`"
        ));
    }
    Ok(restored.iter().try_for_each(|(name, _)| output::print_line(name))?)
}

pub fn rename(args: &RenameArgs) -> anyhow::Result<()> {
    let (filter, new) = (args.server.connect()?.filter(&args.old), &args.new);
    match if args.replace { filter.rename_replacing(new) } else { filter.rename(new) } {
        Err(error) if error.code() == Some(ErrorCode::Exists) && !args.replace => {
            bail!("{new} exists: choose another name, or give --replace to drop it")
        }
        outcome => Ok(outcome.map(drop)?),
    }
}

pub fn expire(args: &ExpireArgs) -> anyhow::Result<()> {
    args.target.call(|filter| filter.expire(args.duration))
}

pub fn flush(args: &FlushArgs) -> anyhow::Result<()> {
    let client = args.server.connect()?;
    Ok(args.name.as_ref().map_or_else(|| client.flush(), |name| client.filter(name).flush())?)
}
