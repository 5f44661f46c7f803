//! The commands that are one call to the server. Most print nothing when they succeed.

use std::time::Duration;

use maybed_client::State;
use maybed_client::blocking::Filter;

use crate::args::connect;
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::filters::describe;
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

    /// Succeed if the name is taken, and leave that filter as it is
    #[arg(long)]
    if_missing: bool,

    #[command(flatten)]
    options: CreateOptions,
}

#[derive(clap::Args)]
pub struct RenameArgs {
    /// The filter
    old: FilterName,

    /// Its new name. A filter that has it is dropped
    new: FilterName,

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

    /// Every loading filter but the rebuilds, as after a restore. Prints their names
    #[arg(long, conflicts_with = "name")]
    all: bool,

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
    let mut options = args.options.to_options();
    args.words.iter().try_for_each(|word| options.set(word))?;
    let (client, name) = (args.target.server.connect()?, &args.target.name);
    match args.if_missing {
        true => client.open_or_create(name, &options)?,
        false => client.create(name, &options)?,
    };
    Ok(())
}

pub fn ready(args: &ReadyArgs) -> anyhow::Result<()> {
    let client = args.server.connect()?;
    if let Some(name) = &args.name {
        return Ok(client.filter(name).ready()?);
    }
    let mut filters = describe::describe_all(&client, b"")?;
    filters.retain(|(_, info)| info.state == State::Loading && info.detail("rebuild_of").is_none());
    filters.iter().try_for_each(|(name, _)| client.filter(name).ready())?;
    Ok(filters.iter().try_for_each(|(name, _)| output::print_line(name))?)
}

pub fn rename(args: &RenameArgs) -> anyhow::Result<()> {
    args.server.connect()?.filter(&args.old).rename(&args.new)?;
    Ok(())
}

pub fn expire(args: &ExpireArgs) -> anyhow::Result<()> {
    args.target.call(|filter| filter.expire(args.duration))
}

pub fn flush(args: &FlushArgs) -> anyhow::Result<()> {
    let client = args.server.connect()?;
    Ok(args.name.as_ref().map_or_else(|| client.flush(), |name| client.filter(name).flush())?)
}

pub fn ping(server: &connect::Args) -> anyhow::Result<()> {
    server.connect()?.ping()?;
    Ok(output::print_line("Pong")?)
}
