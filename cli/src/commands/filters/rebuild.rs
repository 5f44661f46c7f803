//! `maybed rebuild` and `maybed promote`. Both take the live filter's name.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, FilterInfo, Options};
use maybed_protocol::{escape_name, name_in_slot_of};

use super::settle;
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::filters::manage::Target;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Call the rebuild off, and drop the new filter
    #[arg(long, conflicts_with = "CreateOptions")]
    cancel: bool,

    /// How long to wait for transactions in flight [default: until 10s after the last earlier add]
    #[arg(long, value_name = "DURATION", value_parser = settle::parse, conflicts_with = "cancel")]
    settle: Option<Duration>,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    options: CreateOptions,
}

#[derive(clap::Args)]
pub struct PromoteArgs {
    /// Do so even if the rebuild was given under half of the filter's keys
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    target: Target,
}

/// Returns once it is safe to dump the keys.
pub fn rebuild(args: &Args) -> anyhow::Result<()> {
    let (client, live) = (args.target.server.connect()?, &args.target.name);
    match (next_name(&client, &client.filter(live).info()?)?, args.cancel) {
        (Some(next), true) => Ok(client.filter(next).delete()?),
        (None, true) => bail!("{live} is not being rebuilt"),
        (Some(next), false) => bail!(
            "{live} is already being rebuilt into {next}: finish with `maybed load --replace`, \
             or call it off with --cancel"
        ),
        (None, false) => {
            let next = begin(&client, live, &args.options.to_options())?;
            settle::wait(args.settle, &client.filter(&next).info()?);
            output::remark(format_args!(
                "{next} now gets every add to {live}. Dump the keys, then run `maybed load {live} FILE --replace`"
            ));
            Ok(())
        }
    }
}

pub fn promote(args: &PromoteArgs) -> anyhow::Result<()> {
    let (client, name) = (args.target.server.connect()?, &args.target.name);
    let next = next_name(&client, &client.filter(name).info()?)?;
    finish(&client, next.as_ref().unwrap_or(name), args.force)
}

/// Promotes the new filter of a rebuild.
pub fn finish(client: &Client, next: &FilterName, force: bool) -> anyhow::Result<()> {
    let next = client.filter(next);
    let outcome = if force { next.force_promote() } else { next.promote() };
    outcome.map_err(with_force_flag)
}

/// The server names the option as the text protocol writes it.
pub fn with_force_flag(error: maybed_client::Error) -> anyhow::Error {
    match error.code() {
        Some(ErrorCode::Conflict) => anyhow!(error.to_string().replace("force=1", "--force")),
        _ => error.into(),
    }
}

/// Whether [`finish`] failed only because the rebuild was given too few keys.
pub fn is_too_few_keys(error: &anyhow::Error) -> bool {
    error.to_string().ends_with("--force")
}

/// Begins a rebuild, and returns the new filter's name.
pub fn begin(client: &Client, live: &FilterName, options: &Options) -> anyhow::Result<FilterName> {
    let mut next = FilterName([live.as_ref(), b".next"].concat());
    let mut outcome = client.filter(live).rebuild(&next, options);
    if outcome.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::CrossSlot)) {
        next = FilterName(name_in_slot_of(live.as_ref(), ".next"));
        outcome = client.filter(live).rebuild(&next, options);
    }
    outcome.with_context(|| format!("cannot rebuild {live} into {next}"))?;
    Ok(next)
}

/// The filter that a live one is being rebuilt into, if there is one.
pub fn next_name(client: &Client, live: &FilterInfo) -> anyhow::Result<Option<FilterName>> {
    // `info` shows the name escaped, and two names can look the same that way.
    let Some(shown) = live.detail("rebuild_into") else { return Ok(None) };
    let mut rows = client.list(shown.split(['\\', '"']).next().unwrap_or_default())?;
    rows.retain(|row| escape_name(&row.name) == shown);
    match &rows[..] {
        [row] => Ok(Some(FilterName(row.name.clone()))),
        _ => bail!("the rebuild is into {shown}, but {} filters show as that name", rows.len()),
    }
}
