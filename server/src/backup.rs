//! Makes a data directory out of a running server's exports.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use maybed_filter::{FileError, FileHeader, Summary};
use maybed_protocol::{Error, FilterInfo, Options, Ttl};

use crate::storage::StorageError;
use crate::storage::catalogue::Draft;
use crate::storage::disk::{self, Disk};
use crate::storage::log::{Log, Tail};
use crate::storage::record::{Definition, Durability, FilterId, Listing, Row, Saved};
use crate::storage::restore;
use crate::storage::snapshot_file::{self, Note};
use crate::{Config, settings_from_options};

/// A backup being written. Until it is finished, no server starts on it.
///
/// Its filters are loading, since they lack whatever was added after their export.
pub struct Backup {
    disk: Arc<dyn Disk>,
    rows: BTreeMap<FilterId, Row>,
    /// These get their ids last, since the others bring their own.
    damaged: Vec<Row>,
}

impl Backup {
    /// Begins a backup in a directory that is empty or does not exist.
    pub fn create(directory: &Path) -> Result<Self, StorageError> {
        let disk = Arc::new(restore::begin(directory, "maybed backup", restore::BACKUP_MARKER)?);
        Ok(Self { disk, rows: BTreeMap::new(), damaged: Vec::new() })
    }

    /// Stores and verifies one filter's export, as the server sent it.
    pub fn add(
        &mut self,
        name: &[u8],
        info: &FilterInfo,
        ttl: Option<Ttl>,
        export: &mut impl Read,
    ) -> Result<(), FileError> {
        const INCOMING: &str = "filters/incoming.tmp";

        let mut file = self.disk.create(INCOMING).map_err(FileError::Io)?;
        io::copy(export, &mut file).map_err(FileError::Io)?;
        let mut input = io::BufReader::new(self.disk.open(INCOMING).map_err(FileError::Io)?);
        let header = FileHeader::read(&mut input)?;
        let (note, definition) = identify(&header)?;
        header.verify(&mut input)?;
        self.disk.rename(INCOMING, &snapshot_file::path(note.id)).map_err(FileError::Io)?;

        let saved = Some(Saved { position: note.position, at_ms: crate::clock::wall_ms() });
        self.rows.insert(note.id, Row { id: note.id, saved, ..row(name, definition, info, ttl) });
        Ok(())
    }

    /// Takes only the settings from the export of a filter whose keys are never saved.
    pub fn add_in_memory(
        &mut self,
        name: &[u8],
        info: &FilterInfo,
        ttl: Option<Ttl>,
        export: &mut impl Read,
    ) -> Result<(), FileError> {
        let header = FileHeader::read(export)?;
        let (note, definition) = identify(&header)?;
        // The server keeps a transfer open until its last piece is read.
        header.verify(export)?;
        self.rows.insert(note.id, Row { id: note.id, ..row(name, definition, info, ttl) });
        Ok(())
    }

    /// Records a filter that lacks keys already. Left out, it would read as empty to a Redis
    /// client; as loading, it would be made ready with the others.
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
        let definition = Definition { settings, durability };
        let mut row = Row { lost: true, ..row(name, definition, info, ttl) };
        row.listing.loading = false;
        self.damaged.push(row);
        Ok(())
    }

    /// Makes it durable, and a directory that a server starts on.
    pub fn finish(mut self) -> Result<(), StorageError> {
        let paths: Vec<_> = self.rows.keys().copied().map(snapshot_file::path).collect();
        let first_free_id = self.rows.keys().last().map_or(1, |id| id + 1);
        let damaged = (first_free_id..).zip(self.damaged).map(|(id, row)| (id, Row { id, ..row }));
        self.rows.extend(damaged);
        self.disk.sync_files(&paths)?;
        self.disk.sync_folder(snapshot_file::FOLDER)?;
        self.disk.sync_folder(disk::ROOT)?;
        let positions = self.rows.values().filter_map(|row| Some(row.saved?.position));
        let synced = positions.max().unwrap_or(0);
        Log::new(self.disk.clone(), Tail { synced, frames: Vec::new() }).flush(true)?;
        let next_id = self.rows.keys().last().map_or(1, |id| id + 1);
        let mut draft = Draft::new(synced);
        self.rows.into_values().for_each(|row| draft.push(row));
        draft.commit(&*self.disk, next_id)?;
        Ok(())
    }
}

fn identify(header: &FileHeader) -> Result<(Note, Definition), FileError> {
    let note = Note::decode(header).ok_or(FileError::Damaged("no server wrote it".into()))?;
    let definition = Definition { settings: *header.settings(), durability: note.durability };
    Ok((note, definition))
}

fn row(name: &[u8], definition: Definition, info: &FilterInfo, ttl: Option<Ttl>) -> Row {
    let FilterInfo { size, capacity, bytes, layers, fill, rate, .. } = *info;
    let expires_at_ms = ttl.map(|ttl| ttl.at_unix_ms);
    Row {
        id: 0,
        definition,
        listing: Listing { expires_at_ms, loading: true, ..Listing::new(name.into()) },
        saved: None,
        summary: Summary { size, capacity, bytes, layers, fill, rate, ..Summary::default() },
        lost: false,
    }
}
