//! `maybed rebuild` and `maybed promote`. Both take the live filter's name.

use anyhow::{Context, bail};
use maybed_client::blocking::Client;
use maybed_client::{FilterInfo, Options};
use maybed_protocol::escape_name;

use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::filters::manage::Target;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Call the rebuild off, and drop the new filter
    #[arg(long, conflicts_with = "CreateOptions")]
    cancel: bool,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    options: CreateOptions,
}

pub fn rebuild(args: &Args) -> anyhow::Result<()> {
    let (client, live) = (args.target.server.connect()?, &args.target.name);
    match (successor(&client, &client.filter(live).info()?)?, args.cancel) {
        (Some(next), true) => Ok(client.filter(next).delete()?),
        (None, true) => bail!("{live} is not being rebuilt"),
        (Some(next), false) => bail!(
            "{live} is already being rebuilt into {next}: finish with `maybed load --replace`, \
             or call it off with --cancel"
        ),
        (None, false) => {
            let next = begin(&client, live, &args.options.to_options())?;
            output::remark(format_args!(
                "{next} now gets every add to {live}. Let transactions in flight finish, dump the \
                 keys, then run `maybed load {live} FILE --replace`"
            ));
            Ok(())
        }
    }
}

pub fn promote(target: &Target) -> anyhow::Result<()> {
    let client = target.server.connect()?;
    let next = successor(&client, &client.filter(&target.name).info()?)?;
    Ok(client.filter(next.as_ref().unwrap_or(&target.name)).promote()?)
}

/// Begins a rebuild, and returns the new filter's name.
pub fn begin(client: &Client, live: &FilterName, options: &Options) -> anyhow::Result<FilterName> {
    let next = FilterName([live.as_ref(), b".next"].concat());
    let outcome = client.filter(live).rebuild(&next, options);
    outcome.with_context(|| format!("cannot rebuild {live} into {next}"))?;
    Ok(next)
}

/// The filter that a live one is being rebuilt into, if there is one.
pub fn successor(client: &Client, live: &FilterInfo) -> anyhow::Result<Option<FilterName>> {
    // `info` shows the name escaped, and two names can look the same that way.
    let Some(shown) = live.detail("rebuild_into") else { return Ok(None) };
    let mut rows = client.list(shown.split(['\\', '"']).next().unwrap_or_default())?;
    rows.retain(|row| escape_name(&row.name) == shown);
    match &rows[..] {
        [row] => Ok(Some(FilterName(row.name.clone()))),
        _ => bail!("the rebuild is into {shown}, but {} filters show as that name", rows.len()),
    }
}
