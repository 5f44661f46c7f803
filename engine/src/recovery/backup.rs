//! Makes a data directory out of a running server's exports.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use maybed_filter::{FileError, FileHeader, Filter, Summary};

use super::restore;
use crate::record::{Attributes, Base, Definition, FilterId, Row, Snapshot, Status};
use crate::storage::StorageError;
use crate::storage::catalogue::{self, Globals};
use crate::storage::disk::{self, Disk, SyncBatch};
use crate::storage::log::Log;
use crate::storage::snapshot_file::{self, SnapshotHeader};

/// A backup being written. It has no catalogue until it is finished, so it cannot be restored.
///
/// Its filters are loading, since they lack whatever was added after their export.
pub struct Backup {
    disk: Arc<dyn Disk>,
    syncs: SyncBatch,
    rows: BTreeMap<FilterId, Row>,
    /// These get their ids last, since the others bring their own.
    damaged: Vec<Row>,
    lacks_a_name: bool,
}

impl Backup {
    /// Begins a backup in a directory that is empty or does not exist.
    pub fn create(directory: &Path) -> Result<Self, StorageError> {
        let disk =
            Arc::new(restore::begin(directory, restore::BACKUP_HOLDER, restore::BACKUP_MARKER)?);
        let syncs = SyncBatch::begin(&*disk, snapshot_file::FOLDER, usize::MAX)?;
        Ok(Self { disk, syncs, rows: BTreeMap::new(), damaged: Vec::new(), lacks_a_name: false })
    }

    /// Stores and verifies one filter's export, as the server sent it.
    pub fn add(
        &mut self,
        attributes: Attributes,
        summary: Summary,
        export: &mut impl Read,
    ) -> Result<(), FileError> {
        const INCOMING: &str = "filters/incoming.tmp";

        let mut file = self.disk.create(INCOMING).map_err(FileError::Io)?;
        io::copy(export, &mut file).and_then(|_| self.syncs.add(file)).map_err(FileError::Io)?;
        let mut input = io::BufReader::new(self.disk.open(INCOMING).map_err(FileError::Io)?);
        let (header, definition) = verify_export(&mut input)?;
        self.disk.rename(INCOMING, &snapshot_file::path(header.id)).map_err(FileError::Io)?;
        let base =
            Base::Snapshot(Snapshot { position: header.position, at_ms: crate::clock::wall_ms() });
        self.push(header.id, row(definition, attributes, base, summary));
        Ok(())
    }

    /// Takes only the settings from the export of a filter whose keys are never saved.
    pub fn add_in_memory(
        &mut self,
        attributes: Attributes,
        summary: Summary,
        export: &mut impl Read,
    ) -> Result<(), FileError> {
        // All of it is read, since the server keeps a transfer open until its last piece.
        let (header, definition) = verify_export(export)?;
        let base = Base::Empty(Filter::first_layer(&definition.settings));
        self.push(header.id, row(definition, attributes, base, summary));
        Ok(())
    }

    /// Records a filter that lacks keys already. Left out, it would read as empty to a Redis
    /// client; with the status of the others, it would be made ready with them.
    pub fn add_damaged(
        &mut self,
        attributes: Attributes,
        summary: Summary,
        definition: Definition,
    ) {
        self.damaged.push(row(definition, attributes, Base::Lost, summary));
    }

    /// Makes it durable and whole. Returns false instead if it must be made again: a filter was
    /// renamed and so came twice, and a backup has room for it under one name only.
    pub fn finish(mut self) -> Result<bool, StorageError> {
        if self.lacks_a_name {
            return Ok(false);
        }
        let first_free_id = self.rows.keys().last().map_or(1, |id| id + 1);
        self.rows
            .extend((first_free_id..).zip(self.damaged).map(|(id, row)| (id, Row { id, ..row })));
        self.syncs.finish()?;
        self.disk.sync_folder(snapshot_file::FOLDER)?;
        self.disk.sync_folder(disk::ROOT)?;
        let position = self.rows.values().map(|row| row.base.position()).max().unwrap_or(0);
        Log::create(&self.disk, position)?;
        catalogue::write(&*self.disk, position, self.rows.into_values(), &Globals::default())?;
        Ok(true)
    }

    fn push(&mut self, id: FilterId, mut row: Row) {
        (row.id, row.attributes.status) = (id, Status::FromBackup);
        self.lacks_a_name |= self.rows.insert(id, row).is_some();
    }
}

fn verify_export(input: &mut impl Read) -> Result<(SnapshotHeader, Definition), FileError> {
    let file_header = FileHeader::read(input)?;
    let header = SnapshotHeader::decode(&file_header)
        .ok_or(FileError::Damaged("no server wrote it".into()))?;
    let definition =
        Definition { settings: *file_header.settings(), durability: header.durability };
    file_header.verify(input)?;
    Ok((header, definition))
}

fn row(definition: Definition, attributes: Attributes, base: Base, summary: Summary) -> Row {
    Row { id: 0, definition, attributes, base, unsaved: Vec::new(), summary }
}
