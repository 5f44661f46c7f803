//! `maybed backup`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use maybed_client::blocking::{Export, Filter};
use maybed_client::{ErrorCode, FilterInfo, State, Ttl};
use maybed_server::Backup;

use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::files::paths::shown;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A directory that is empty or does not exist
    dir: PathBuf,

    #[command(flatten)]
    server: connect::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (client, dir) = (args.server.connect()?, shown(&args.dir));
    let rows = client.list("")?;
    let mut backup =
        Backup::create(&args.dir).with_context(|| format!("cannot back up to {dir}"))?;
    let unfinished = || format!("the backup in {dir} is unfinished; remove it and try again");
    let (mut copied, mut damaged) = (0, 0);
    for name in rows.into_iter().map(|row| FilterName(row.name)) {
        let (info, ttl, export) = match begin(&client.filter(&name)) {
            Err(error) if error.code() == Some(ErrorCode::NoSuchFilter) => {
                output::remark(format_args!("{name} was dropped or renamed meanwhile"));
                continue;
            }
            begun => begun.context(name.to_string()).with_context(unfinished)?,
        };
        if let Some(mut export) = export {
            copied += 1;
            let added = if info.sync.is_some() {
                backup.add(&name.0, &info, ttl, &mut export)
            } else {
                output::remark(format_args!(
                    "{name} has in_memory=1, so the backup has none of its keys; export saves them"
                ));
                backup.add_in_memory(&name.0, &info, ttl, &mut export)
            };
            added.context(name.to_string()).with_context(unfinished)?;
        } else {
            output::remark(format_args!(
                "{name} is {}, so the backup has it as damaged",
                info.state
            ));
            backup.add_damaged(&name.0, &info, ttl).with_context(unfinished)?;
            damaged += u64::from(info.state == State::Damaged);
        }
    }
    backup.finish().with_context(unfinished)?;
    ensure!(damaged == 0, "the backup in {dir} has all filters but the damaged ones named above");
    let filters = if copied == 1 { "filter" } else { "filters" };
    Ok(output::print_line(format_args!(
        "{dir}: {copied} {filters}, which a server will hold as loading until `maybed ready --all`"
    ))?)
}

/// Only a ready filter has an export.
fn begin(filter: &Filter) -> maybed_client::Result<(FilterInfo, Option<Ttl>, Option<Export>)> {
    let (info, ttl) = (filter.info()?, filter.ttl()?);
    let export = (info.state == State::Ready).then(|| filter.export()).transpose()?;
    Ok((info, ttl, export))
}
