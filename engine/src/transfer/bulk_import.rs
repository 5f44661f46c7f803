//! Taking in many filters before the first request.
//!
//! Each gets its file and leaves memory at once. A batch shares its syncs, and one frame creates
//! all its filters once their files are durable.

use std::io;

use maybed_filter::{Filter, Settings};

use crate::namespace::empty_summary;
use crate::paging::{BATCH_FILES, Pager, first_header};
use crate::record::{Attributes, Base, Definition, Durability, Record, Row, Snapshot};
use crate::storage::disk::{self, SyncBatch};
use crate::storage::snapshot_file::{self, FOLDER};

/// Filters on their way in. None exists before the next [`BulkImport::commit`].
pub struct BulkImport<'a> {
    pager: &'a Pager,
    /// Each with the cause of its damage, if it is damaged.
    rows: Vec<(Row, Option<String>)>,
    syncs: Option<SyncBatch>,
}

impl<'a> BulkImport<'a> {
    pub(super) fn new(pager: &'a Pager) -> Self {
        Self { pager, rows: Vec::new(), syncs: None }
    }

    /// Whether no filter has the name.
    pub fn is_free(&self, name: &[u8]) -> bool {
        self.pager.namespace.registry.get(name).is_none()
    }

    /// Adds a filter with its keys.
    pub fn add(&mut self, name: &[u8], filter: Filter) -> io::Result<()> {
        let Pager { namespace, snapshots, .. } = self.pager;
        let base = Base::Snapshot(Snapshot { position: 0, at_ms: namespace.clock.now_ms() });
        let definition =
            Definition { settings: *filter.settings(), durability: Durability::ServerDefault };
        let row = Row { summary: filter.summary(0), ..self.row(name, definition, base) };
        let syncs = match self.syncs.take() {
            Some(syncs) => syncs,
            None => SyncBatch::begin(&*snapshots.disk, FOLDER, BATCH_FILES)?,
        };
        let header = first_header(namespace, row.id, &definition, &row.attributes);
        let mut file =
            snapshots.disk.create(&disk::temporary_path(&snapshot_file::path(row.id)))?;
        filter.write_to(&header.encode(), &mut file)?;
        drop(filter);
        self.syncs.insert(syncs).add(file)?;
        self.push(row, None)
    }

    /// Adds a filter that has no keys.
    pub fn add_empty(&mut self, name: &[u8], definition: Definition) -> io::Result<()> {
        let base = Base::Empty(Filter::first_layer(&definition.settings));
        self.push(self.row(name, definition, base), None)
    }

    /// Adds a filter whose keys could not be read.
    pub fn add_damaged(
        &mut self,
        name: &[u8],
        settings: Settings,
        cause: String,
    ) -> io::Result<()> {
        let definition = Definition { settings, durability: Durability::ServerDefault };
        self.push(self.row(name, definition, Base::Lost), Some(cause))
    }

    /// Makes durable all that has been added, and all that the journal had before.
    pub fn commit(&mut self) -> io::Result<()> {
        let Pager { namespace, snapshots, .. } = self.pager;
        let rows = std::mem::take(&mut self.rows);
        self.syncs.take().map_or(Ok(()), SyncBatch::finish)?;
        for (row, _) in rows.iter().filter(|(row, _)| row.base.snapshot().is_some()) {
            let path = snapshot_file::path(row.id);
            snapshots.disk.rename(&disk::temporary_path(&path), &path)?;
        }
        snapshots.disk.sync_folder(FOLDER)?;
        let names: Vec<_> = rows.iter().map(|(row, _)| row.attributes.name.clone()).collect();
        let claim = self.pager.retry_blocking(None, || namespace.claim_now(&names));
        let mut claim = claim.map_err(io::Error::other)?;
        for ((row, damage), name) in rows.into_iter().zip(&names) {
            claim.log(Record::Create(Box::new(row)), &[]);
            if let Some((entry, cause)) = claim.get(name).zip(damage) {
                entry.state.write().local.set_damaged(cause);
            }
        }
        claim.release();
        namespace.journal.commit_blocking(namespace.journal.end())
    }

    fn row(&self, name: &[u8], definition: Definition, base: Base) -> Row {
        Row {
            id: self.pager.namespace.registry.allocate_id(),
            definition,
            attributes: Attributes::new(name),
            base,
            unsaved: Vec::new(),
            summary: empty_summary(&definition),
        }
    }

    fn push(&mut self, row: Row, damage: Option<String>) -> io::Result<()> {
        self.rows.push((row, damage));
        if self.rows.len() < BATCH_FILES { Ok(()) } else { self.commit() }
    }
}
