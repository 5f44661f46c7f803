//! Moving in from bloomd: its settings, and the filters in its data directory.
//!
//! bloomd's files are only ever read. A ledger beside them names the folders that have been dealt
//! with. It is written after their filters are durable and before any request could drop one, so a
//! start that finds a folder missing from it has only to skip the names that exist.

mod folder;
mod ini;
mod ledger;
mod settings;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytesize::ByteSize;
use maybed_filter::{Budget, FileError, Settings};
use maybed_protocol::{Options, escape_name};

use self::folder::Folder;
use self::ledger::Ledger;
pub(crate) use self::settings::BloomdFile;
use crate::config::Config;
use crate::executor::settings_from_options;
use crate::storage::disk::{self, Disk};
use crate::store::{Adoption, Store};

const FOLDER_PREFIX: &[u8] = b"bloomd.";
const MAX_LOGGED_NAMES: usize = 20;

/// Adopts the filters of bloomd's in the data directory that are not in the ledger on `disk`. It
/// blocks, and must come before any other use of the store.
pub fn adopt(config: &Config, disk: &dyn Disk, store: &Arc<Store>) -> io::Result<()> {
    let folders = folders(&config.data_dir)?;
    if folders.is_empty() {
        return Ok(());
    }
    let mut ledger = Ledger::read(disk)?;
    let (known, new): (Vec<_>, Vec<_>) =
        folders.iter().partition(|(name, _)| ledger.size(name).is_some());
    let has_grown = |(name, path): &&(Vec<u8>, PathBuf)| {
        Folder::open(path).is_ok_and(|folder| Some(folder.size) > ledger.size(name))
    };
    warn_about(
        "bloomd has added keys to these filters since they were adopted, and maybed lacks those",
        known.into_iter().filter(has_grown),
    );
    if new.is_empty() {
        return Ok(());
    }

    tracing::info!("adopting {} of bloomd's filters", new.len());
    let defaults = settings_from_options(&Options::default(), config).map_err(io::Error::other)?;
    let mut adoption = store.begin_adoption();
    let mut taken = Vec::new();
    for found @ (name, path) in new {
        let folder = Folder::open(path);
        ledger.insert(name, folder.as_ref().map_or(0, |folder| folder.size));
        if adoption.is_free(name) {
            adopt_one(&mut adoption, name, folder, &store.budget, defaults)?;
        } else {
            taken.push(found);
        }
    }
    adoption.commit()?;
    ledger.write(disk)?;
    warn_about(
        "these names already have a filter, as after an interrupted adoption, and keep it",
        taken.into_iter(),
    );
    tracing::info!("bloomd's filters are adopted, and its folders are no longer needed");
    Ok(())
}

/// A filter whose settings are lost gets `defaults`.
fn adopt_one(
    adoption: &mut Adoption,
    name: &[u8],
    folder: Result<Folder, FileError>,
    budget: &Budget,
    defaults: Settings,
) -> io::Result<()> {
    let settings = folder.as_ref().map_or(defaults, Folder::settings);
    if folder.as_ref().is_ok_and(|folder| folder.is_in_memory) {
        return adoption.add_in_memory(name, settings);
    }
    let shown = escape_name(name);
    match folder.and_then(|folder| folder.load(budget)) {
        Ok((foreign, filter)) => adoption.add(name, &foreign, filter),
        Err(FileError::Damaged(cause)) => {
            tracing::error!("bloomd's filter {shown} is adopted as damaged: {cause}");
            adoption.add_damaged(name, settings, format!("in bloomd's folder, {cause}"))
        }
        // These can be mended, and going on without the filter would let a caller create it empty.
        Err(FileError::NoMemory(short)) => Err(io::Error::other(format!(
            "bloomd's filter {shown} needs {}, and the memory budget has {} free; raise max_memory",
            ByteSize(short.needed_bytes),
            ByteSize(budget.limit() - budget.used()),
        ))),
        Err(error) => {
            Err(io::Error::other(format!("cannot read bloomd's filter {shown}: {error}")))
        }
    }
}

/// The names of bloomd's filters and their folders, in order.
fn folders(directory: &Path) -> io::Result<Vec<(Vec<u8>, PathBuf)>> {
    let mut folders = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.as_bytes().strip_prefix(FOLDER_PREFIX));
        if let Some(name) = name.filter(|name| !name.is_empty())
            // A link to nowhere may stand for a disk that is missing, and must not be overlooked.
            && disk::if_present(path.metadata())?.is_none_or(|found| found.is_dir())
        {
            folders.push((name.to_vec(), path));
        }
    }
    folders.sort_unstable();
    Ok(folders)
}

fn warn_about<'a>(problem: &str, folders: impl Iterator<Item = &'a (Vec<u8>, PathBuf)>) {
    let names: Vec<_> = folders.map(|(name, _)| escape_name(name)).collect();
    if !names.is_empty() {
        let shown = names[..names.len().min(MAX_LOGGED_NAMES)].join(" ");
        tracing::warn!(
            "{problem}: {shown} ({} in all). To adopt one anew, drop it and take its line out of \
             the file {}",
            names.len(),
            ledger::PATH
        );
    }
}
