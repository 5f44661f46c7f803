//! A backup, put together from what a client is told of a running server's filters.

use std::io::Read;
use std::path::Path;

use maybed_engine::{Attributes, Definition, Durability, StorageError};
use maybed_filter::{FileError, Summary};
use maybed_protocol::{Error, FilterInfo, Options, Ttl, lease_ms, parse_lease};

use crate::config::Config;
use crate::options::settings_from_options;

/// A backup being written. Until it is finished, it cannot be restored.
///
/// Its filters are loading, since they lack whatever was added after their export.
pub struct Backup(maybed_engine::Backup);

impl Backup {
    /// Begins a backup in a directory that is empty or does not exist.
    pub fn create(directory: &Path) -> Result<Self, StorageError> {
        maybed_engine::Backup::create(directory).map(Self)
    }

    /// Stores and verifies one filter's export, as the server sent it. Of a filter whose keys are
    /// never saved, it takes only the settings.
    pub fn add(
        &mut self,
        name: &[u8],
        info: &FilterInfo,
        ttl: Option<Ttl>,
        export: &mut impl Read,
    ) -> Result<(), FileError> {
        let (attributes, summary) = (attributes(name, info, ttl), summary(info));
        match info.sync {
            Some(_) => self.0.add(attributes, summary, export),
            None => self.0.add_in_memory(attributes, summary, export),
        }
    }

    /// Records a filter that lacks keys already, and so has no export.
    pub fn add_damaged(
        &mut self,
        name: &[u8],
        info: &FilterInfo,
        ttl: Option<Ttl>,
    ) -> Result<(), Error> {
        let (kind, capacity, grow) = (Some(info.kind), Some(info.capacity), Some(info.grow));
        let mut options =
            Options { kind, capacity, grow, prob: Some(info.prob), ..Options::default() };
        for option in ["hash", "seed", "layout", "scheme", "window"] {
            info.detail(option)
                .map_or(Ok(()), |value| options.set(&format!("{option}={value}")))?;
        }
        let settings = settings_from_options(&options, &Config::default())?;
        let durability = info.sync.map_or(Durability::Memory, |_| Durability::ServerDefault);
        self.0.add_damaged(
            attributes(name, info, ttl),
            summary(info),
            Definition { settings, durability },
        );
        Ok(())
    }

    /// Makes it durable and whole. Returns false instead if it must be made again, because a
    /// filter was renamed after it was added and came a second time.
    pub fn finish(self) -> Result<bool, StorageError> {
        self.0.finish()
    }
}

fn attributes(name: &[u8], info: &FilterInfo, ttl: Option<Ttl>) -> Attributes {
    let lease_ms = info.detail("mirror").and_then(|word| parse_lease(word).and_then(lease_ms).ok());
    Attributes { expires_at_ms: ttl.map(|ttl| ttl.at_unix_ms), lease_ms, ..Attributes::new(name) }
}

fn summary(info: &FilterInfo) -> Summary {
    let FilterInfo { size, capacity, bytes, layers, fill, rate, .. } = *info;
    Summary { size, capacity, bytes, layers, fill, rate, ..Summary::default() }
}
