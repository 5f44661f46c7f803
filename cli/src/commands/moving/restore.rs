//! `maybed restore`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::commands::server::inspect;
use crate::files::paths::{directory, shown};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A directory that `maybed backup` wrote. It is only read
    #[arg(value_parser = directory())]
    backup: PathBuf,

    /// The new data directory, which is empty or does not exist
    #[arg(value_parser = directory())]
    dir: PathBuf,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (backup, dir) = (shown(&args.backup), shown(&args.dir));
    ensure!(!is_inside(&args.dir, &args.backup), "{dir} is inside the backup: choose another");
    let report = maybed_server::restore(&args.backup, &args.dir)
        .with_context(|| format!("cannot restore {backup} into {dir}"))?;
    inspect::print(&report, "fault")?;
    ensure!(
        report.faults.is_empty(),
        "{backup} is damaged, and no server will start on {dir}: remove that, and restore another"
    );
    output::remark(format_args!(
        "start a server with --data-dir {dir}. Its filters answer Yes to every check until you \
         have added the keys that came after the backup and run `maybed ready --all`"
    ));
    ensure!(
        report.damaged.is_empty(),
        "{dir} has all filters but the damaged ones above: rebuild, reset or drop those"
    );
    Ok(())
}

/// `path` need not exist.
fn is_inside(path: &Path, folder: &Path) -> bool {
    let path = Path::new(".").join(path);
    let existing = path.ancestors().find_map(|ancestor| ancestor.canonicalize().ok());
    existing.zip(folder.canonicalize().ok()).is_some_and(|(path, folder)| path.starts_with(folder))
}
