//! Moving in from bloomd: its settings, and the filters in its data directory.
//!
//! bloomd's files are only ever read. A list beside them has a fingerprint of each folder that has
//! been adopted. A line is finished only after its filter is durable, and before any request could
//! drop that filter. A filter that may lack keys of its folder goes to the loading state before
//! the folder's new fingerprint is written.

mod adopted_list;
mod fingerprint;
mod folder;
mod ini;
mod settings;
mod watch;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use maybed_engine::disk::{self, Disk};
use maybed_engine::{BulkImport, Definition, Durability, Engine, Error as EngineError};
use maybed_filter::{Budget, FileError, Settings};
use maybed_protocol::{Options, escape_name};

use self::adopted_list::{AdoptedList, Line};
use self::fingerprint::Fingerprint;
use self::folder::Folder;
pub(crate) use self::settings::BloomdFile;
pub use self::watch::Watch;
use super::warn_of_raised_prob;
use crate::config::Config;
use crate::options::settings_from_options;

const FOLDER_PREFIX: &[u8] = b"bloomd.";
const MAX_LOGGED_NAMES: usize = 20;

/// Adopts bloomd's filters in the data directory that are not in the list on `disk`, and puts those
/// that may lack keys in the loading state. It blocks, and must come before any other use of the
/// engine.
pub fn adopt(config: &Config, disk: &dyn Disk, engine: &Engine) -> io::Result<()> {
    let folders = folders(&config.data_dir)?;
    let mut adoption = engine.transfers.begin_bulk_import();
    let old_list = AdoptedList::read(disk)?;
    let mut list = old_list.clone();
    list.remove_unfinished();
    let (mut new, mut incomplete) = (Vec::new(), Vec::new());
    for (name, path) in &folders {
        let line = old_list.get(name);
        let earlier = line.map(|line| line.fingerprint);
        let found = Fingerprint::of(path, earlier).map_err(|error| unreadable(name, error))?;
        let fingerprint = found.or(earlier).unwrap_or_else(Fingerprint::empty);
        let is_new = adoption.is_free(name) && !line.is_some_and(|line| line.is_finished);
        list.insert(name, Line { fingerprint, is_finished: !is_new });
        if is_new {
            new.push((name, path, fingerprint));
        } else if !adoption.is_free(name)
            && found.is_some_and(|found| earlier.is_none_or(|then| found.may_differ_from(then)))
        {
            incomplete.push(name.as_slice());
        }
    }
    mark_loading(&incomplete, |names| unready(engine, names))?;
    if list != old_list {
        // An interrupted adoption may have left its filters in the log without a sync.
        engine.log.flush(true)?;
        list.write(disk)?;
    }
    if new.is_empty() {
        return Ok(());
    }

    tracing::info!("adopting {} of bloomd's filters", new.len());
    let defaults = settings_from_options(&Options::default(), config).map_err(io::Error::other)?;
    for (name, path, fingerprint) in new {
        adopt_one(&mut adoption, name, Folder::open(path), engine.namespace.budget(), defaults)?;
        list.insert(name, Line { fingerprint, is_finished: true });
    }
    adoption.commit()?;
    list.write(disk)?;
    tracing::info!("bloomd's filters are adopted, and its folders are no longer needed");
    Ok(())
}

/// On a single node, durably puts filters in the loading state, in which every check answers Yes.
pub fn unready(engine: &Engine, names: &[&[u8]]) -> io::Result<()> {
    let claim = engine.pager.retry_blocking(None, || engine.namespace.claim_now(names));
    let mut claim = claim.map_err(io::Error::other)?;
    for name in names {
        match claim.unready(name) {
            // It has expired.
            Err(EngineError::NoSuchFilter(_)) => {}
            outcome => outcome.map_err(io::Error::other)?,
        }
    }
    claim.release();
    engine.log.flush(true)
}

fn mark_loading(names: &[&[u8]], unready: impl Fn(&[&[u8]]) -> io::Result<()>) -> io::Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    unready(names)?;
    let shown: Vec<_> = names.iter().take(MAX_LOGGED_NAMES).map(|name| escape_name(name)).collect();
    tracing::warn!(
        "bloomd's folders may hold keys that these filters lack, so they are now loading and \
         answer Yes to every check: {} ({} in all). Add the missing keys and give `ready`; or, to \
         adopt one anew, drop it and take its line out of the file {}",
        shown.join(" "),
        names.len(),
        adopted_list::PATH
    );
    Ok(())
}

fn unreadable(name: &[u8], error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot read bloomd's filter {}: {error}", escape_name(name)))
}

/// A filter whose settings are lost gets `defaults`.
fn adopt_one(
    adoption: &mut BulkImport,
    name: &[u8],
    folder: Result<Folder, FileError>,
    budget: &Budget,
    defaults: Settings,
) -> io::Result<()> {
    let settings = folder.as_ref().map_or(defaults, Folder::settings);
    if folder.as_ref().is_ok_and(|folder| folder.is_in_memory) {
        return adoption.add_empty(name, Definition { settings, durability: Durability::Memory });
    }
    let shown = escape_name(name);
    match folder.and_then(|folder| folder.load(budget)) {
        Ok((foreign, filter)) if filter.has_foreign_layers() => {
            warn_of_raised_prob(name, &foreign, filter.settings().prob);
            adoption.add(name, filter)
        }
        Ok((_, empty)) => {
            let durability = Durability::ServerDefault;
            adoption.add_empty(name, Definition { settings: *empty.settings(), durability })
        }
        Err(FileError::Damaged(cause)) => {
            tracing::error!("bloomd's filter {shown} is adopted as damaged: {cause}");
            adoption.add_damaged(name, settings, format!("in bloomd's folder, {cause}"))
        }
        // These can be fixed, and going on without the filter would let a caller create it empty.
        Err(FileError::NoMemory(short)) => Err(io::Error::other(format!(
            "bloomd's filter {shown} needs {}, and the memory budget has {} free; raise max_memory",
            ByteSize(short.needed_bytes),
            ByteSize(budget.limit() - budget.used()),
        ))),
        Err(error) => Err(unreadable(name, error)),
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
