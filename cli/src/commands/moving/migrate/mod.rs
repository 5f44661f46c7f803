//! `maybed migrate`: copies the Bloom filters of a running RedisBloom, or any filters of another
//! maybed.
//!
//! Clients get 0 for every key of a filter that was left behind. So the command succeeds only if
//! each filter that matches, of any type and on any primary, is ready here.

mod cluster;
mod from_maybed;
mod node;
mod source;
mod transfer;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use maybed_protocol::escape_name;

use self::node::FilterType;
use self::source::{Found, Scan, Source};
use self::transfer::Destination;
use crate::args::connect;
use crate::output::{print_line, remark};

#[derive(clap::Args)]
pub struct Args {
    /// redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]. The password can also be in REDISCLI_AUTH
    #[arg(value_name = "URL")]
    source: String,

    /// Copy only the keys that match this glob
    #[arg(default_value = "*")]
    pattern: OsString,

    /// Replace filters that already have these names
    #[arg(long)]
    replace: bool,

    /// Replace even those that have more keys than in Redis, and lose the keys that only they have
    #[arg(long, requires = "replace")]
    force: bool,

    /// List what would be copied and what could not be, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    server: connect::Args,
}

const LEFT_LOADING: &str = "left loading, so it answers Yes to every key";

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut source = Source::connect(&args.source)?;
    let destination = Destination::new(args.server.connect()?, args.replace, args.force)?;
    let pattern = args.pattern.as_bytes();
    let scan = source.scan(pattern)?;
    for (type_name, count) in &scan.other_types {
        remark(format_args!(
            "skipped the keys of type {type_name}, which are not filters: {count}"
        ));
    }
    ensure!(
        !(scan.filters.is_empty() && scan.in_other_databases.is_empty()),
        "no filter in Redis matches; check the URL, its database and PATTERN"
    );

    let mut migration = Migration { source, destination, copied: 0, rebuilt: 0, failed: 0 };
    migration.check_unmovable(&scan);
    if args.dry_run {
        migration.list_copies(&scan)?;
    } else {
        migration.copy_all(&scan)?;
        migration.check_for_new_filters(pattern, &scan)?;
    }
    let Migration { copied, rebuilt, failed, .. } = migration;
    let (are, are_not, done) = match args.dry_run {
        true => ("would be", "would not be", "to copy"),
        false => ("are", "are not", "copied"),
    };
    ensure!(
        failed == 0,
        "filters that {are} ready: {}; that {are_not}: {failed}",
        copied + rebuilt
    );
    Ok(print_line(format_args!("filters {done}: {copied}"))?)
}

struct Migration {
    source: Source,
    destination: Destination,
    copied: u64,
    /// Filters that cannot be copied, and that the operator has loaded here from their keys.
    rebuilt: u64,
    failed: u64,
}

impl Migration {
    fn check_unmovable(&mut self, scan: &Scan) {
        for (database, name) in &scan.in_other_databases {
            let cause = anyhow!(
                "it is in database {database}; run once for each database, with /0, /{database} \
                 and so on at the end of the URL"
            );
            self.fail(name, "not copied", &cause);
        }
        for (name, found) in scan.filters.iter().filter(|(_, found)| !is_movable(found)) {
            let node = &mut self.source.primaries[found.primary];
            match self.destination.check_loaded_from_keys(node, name, found.filter_type) {
                Ok(()) => {
                    remark(format_args!("{}: not copied, but it is ready here", escape_name(name)));
                    self.rebuilt += 1;
                }
                Err(error) => self.fail(name, "not copied", &error),
            }
        }
    }

    fn list_copies(&mut self, scan: &Scan) -> anyhow::Result<()> {
        for (name, found) in scan.filters.iter().filter(|(_, found)| is_movable(found)) {
            let node = &mut self.source.primaries[found.primary];
            match self.destination.check_copy(node, name, found.filter_type) {
                Ok(size_bytes) => {
                    let (name, size) = (escape_name(name), ByteSize(size_bytes));
                    print_line(format_args!("would copy {name} ({size}) from {node}"))?;
                    self.copied += 1;
                }
                Err(error) => self.fail(name, "would not be copied", &error),
            }
        }
        Ok(())
    }

    /// No copy is made ready until all have arrived, so that a writer has longer to show itself.
    fn copy_all(&mut self, scan: &Scan) -> anyhow::Result<()> {
        let mut copies = Vec::new();
        for (name, found) in scan.filters.iter().filter(|(_, found)| is_movable(found)) {
            let node = &mut self.source.primaries[found.primary];
            let checked = self.destination.check_copy(node, name, found.filter_type);
            match checked.and_then(|_| self.destination.copy(node, name, found.filter_type)) {
                Ok(header) => copies.push((name, found, header)),
                Err(error) if !self.destination.is_connected() => {
                    return Err(error.context("stopped, and the copies so far are still loading"));
                }
                Err(error) => self.fail(name, "not copied", &error),
            }
        }
        if let Err(error) = self.source.check_roles() {
            for (name, ..) in copies {
                remark(format_args!("{}: {LEFT_LOADING}", escape_name(name)));
            }
            return Err(error.context("stopped"));
        }
        for (name, found, header) in copies {
            let node = &mut self.source.primaries[found.primary];
            match self.destination.make_ready(node, name, found.filter_type, &header) {
                Ok(()) => self.copied += 1,
                Err(error) => self.fail(name, LEFT_LOADING, &error),
            }
        }
        Ok(())
    }

    fn check_for_new_filters(&mut self, pattern: &[u8], before: &Scan) -> anyhow::Result<()> {
        let now = self.source.check_roles().and_then(|()| self.source.scan(pattern));
        let now = now.context("filters may have been missed")?;
        let new =
            now.filters.iter().filter(|(name, found)| before.filters.get(*name) != Some(found));
        let elsewhere = now.in_other_databases.difference(&before.in_other_databases);
        for name in new.map(|(name, _)| name).chain(elsewhere.map(|(_, name)| name)) {
            self.fail(name, "not copied", &anyhow!("it was created meanwhile"));
        }
        Ok(())
    }

    fn fail(&mut self, name: &[u8], outcome: &str, cause: &anyhow::Error) {
        remark(format_args!("{}: {outcome}: {cause:#}", escape_name(name)));
        self.failed += 1;
    }
}

fn is_movable(found: &Found) -> bool {
    matches!(found.filter_type, FilterType::RedisBloom | FilterType::Maybed)
}
