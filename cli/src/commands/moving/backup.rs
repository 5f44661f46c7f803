//! `maybed backup`.
//!
//! Filters are copied one after another while others may create, rename, replace and drop them.
//! The server's list is therefore read again until it has no name that the backup lacks.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use maybed_client::blocking::{Client, Export, Filter};
use maybed_client::{ErrorCode, FilterInfo, Shard, ShardUsage, State, Ttl};
use maybed_server::Backup;

use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::files::paths::{directory, shown};
use crate::output;

/// How often a step is repeated because filters changed under it.
const MAX_ATTEMPTS: usize = 20;
/// How often the list is read. A pass copies only the names that are new, so it is short.
const MAX_PASSES: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// A directory that is empty or does not exist
    #[arg(value_parser = directory())]
    dir: PathBuf,

    #[command(flatten)]
    server: connect::Args,
}

/// What a backup has so far.
#[derive(Default)]
struct Contents {
    names: HashSet<Vec<u8>>,
    exported: usize,
    damaged: usize,
}

/// A filter that is about to be copied.
struct Found {
    info: FilterInfo,
    ttl: Option<Ttl>,
    /// Only a ready filter has an export.
    export: Option<Export>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (client, dir) = (args.server.connect()?, shown(&args.dir));
    require_all_names(&client)?;
    for _ in 0..MAX_ATTEMPTS {
        let backup =
            Backup::create(&args.dir).with_context(|| format!("cannot back up to {dir}"))?;
        let contents = write(&client, backup, &args.dir).with_context(|| {
            format!("the backup in {dir} is unfinished; remove it and try again")
        })?;
        let Some(Contents { exported, damaged, .. }) = contents else {
            output::remark("a filter may have been renamed meanwhile, so the backup starts again");
            continue;
        };
        ensure!(damaged == 0, "the backup in {dir} has all filters but the damaged ones above");
        let filters = if exported == 1 { "filter" } else { "filters" };
        return Ok(output::print_line(format_args!(
            "{dir}: {exported} {filters}, which `maybed restore` turns into a data directory"
        ))?);
    }
    bail!("filters keep being renamed, so no backup was made")
}

/// A restored server would answer for a lost name as if it had never had a key.
fn require_all_names(client: &Client) -> anyhow::Result<()> {
    ensure!(
        client.stats()?.number("lost_names").unwrap_or(0) == 0
            && !other_groups(client)?.iter().any(|group| group.has_lost_names),
        "a repair may have lost the names of some filters, and a backup would hide that: load \
         the missing filters again, then run `maybed accept-loss`"
    );
    Ok(())
}

/// What each group holds, if the server is in a cluster of several.
fn other_groups(client: &Client) -> anyhow::Result<Vec<ShardUsage>> {
    if client.stats()?.get("cluster_groups").is_none() {
        return Ok(Vec::new());
    }
    let usage = |it: Shard| it.usage.with_context(|| format!("group {} does not answer", it.group));
    client.shards()?.into_iter().map(usage).collect()
}

/// Returns `None`, and leaves the directory empty, if the backup must start again.
fn write(client: &Client, mut backup: Backup, dir: &Path) -> anyhow::Result<Option<Contents>> {
    // A filter that takes a name which is already copied would be in the backup under no name.
    // Another node, or the same one after a restart, has another count.
    let replacing_renames = || {
        let fields = ["replacing_renames", "run_id"];
        let own =
            client.stats().map(|stats| fields.map(|field| stats.get(field).map(str::to_owned)));
        let others = other_groups(client)?.into_iter().map(|group| group.renames_mark);
        anyhow::Ok((own?, others.collect::<Vec<_>>()))
    };
    let renames_before = replacing_renames()?;
    let contents = copy_all(client, &mut backup)?;
    require_all_names(client)?;
    if replacing_renames()? == renames_before && backup.finish()? {
        return Ok(Some(contents));
    }
    for entry in dir.read_dir()? {
        let path = entry?.path();
        // A new volume has this folder, which belongs to its file system.
        if path.ends_with("lost+found") {
            continue;
        }
        if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
    }
    Ok(None)
}

fn copy_all(client: &Client, backup: &mut Backup) -> anyhow::Result<Contents> {
    let mut contents = Contents::default();
    for pass in 0..MAX_PASSES {
        let mut has_vanished = false;
        for name in client.list("")?.into_iter().map(|row| FilterName(row.name)) {
            if contents.names.contains(&name.0) {
                continue;
            }
            match find(&client.filter(&name)) {
                Err(error) if error.code() == Some(ErrorCode::NoSuchFilter) => has_vanished = true,
                Err(error) => return Err(error).context(name.to_string()),
                // The live filter has the name that matters, before the promotion and after it.
                Ok(found) if found.info.detail("rebuild_of").is_some() => {}
                Ok(found) => copy(&name, found, backup, &mut contents).context(name.to_string())?,
            }
        }
        // A name that vanished may live on under another. The first pass can also miss a filter
        // that was renamed and whose old name was given to a new one.
        if pass > 0 && !has_vanished {
            return Ok(contents);
        }
    }
    bail!("filters keep being renamed or dropped")
}

fn copy(
    name: &FilterName,
    Found { info, ttl, export }: Found,
    backup: &mut Backup,
    contents: &mut Contents,
) -> anyhow::Result<()> {
    contents.names.insert(name.0.clone());
    contents.exported += usize::from(export.is_some());
    contents.damaged += usize::from(info.state == State::Damaged);
    match export {
        Some(mut export) => {
            if info.sync.is_none() {
                output::remark(format_args!(
                    "{name} has in_memory=1, so the backup has none of its keys; export saves them"
                ));
            }
            backup.add(&name.0, &info, ttl, &mut export)?;
        }
        None => {
            let state = info.state;
            output::remark(format_args!("{name} is {state}, so the backup has it as damaged"));
            backup.add_damaged(&name.0, &info, ttl)?;
        }
    }
    Ok(())
}

/// Each call here may meet another filter under the name, or the same one in another state.
fn find(filter: &Filter) -> maybed_client::Result<Found> {
    let mut attempts = 1;
    loop {
        let (info, ttl) = (filter.info()?, filter.ttl()?);
        if info.state != State::Ready {
            return Ok(Found { info, ttl, export: None });
        }
        let export = match filter.export() {
            Err(error)
                if matches!(error.code(), Some(ErrorCode::Conflict | ErrorCode::Damaged))
                    && attempts < MAX_ATTEMPTS =>
            {
                attempts += 1;
                continue;
            }
            export => Some(export?),
        };
        // The export is of the filter that had the name just before it or just after it. Keeping
        // its keys, and for the longer time, is right for both.
        let later = filter.info().ok().filter(|later| later.state == State::Ready);
        let info = later.filter(|later| later.sync.is_some()).unwrap_or(info);
        let ttls = ttl.zip(filter.ttl().unwrap_or(ttl));
        let ttl = ttls.map(|(a, b)| std::cmp::max_by_key(a, b, |ttl| ttl.at_unix_ms));
        return Ok(Found { info, ttl, export });
    }
}
