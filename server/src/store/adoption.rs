//! Taking in many filters before the first request. Everything here blocks.
//!
//! Each gets its file and leaves memory at once. A batch shares its syncs, and is listed by one
//! frame of the log once all its files are durable.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use maybed_filter::{Filter, ForeignFilter, Settings, Summary};

use super::entry::{Body, Damage, OVERHEAD_BYTES, Unloaded};
use super::loads::log_raised_prob;
use super::snapshot::BATCH_FILES;
use super::{Entry, Store};
use crate::storage::disk;
use crate::storage::record::{Definition, Durability, Listing, Row, Saved};
use crate::storage::snapshot_file::{self, Note};

/// Filters on their way in, under names that are free. No other thread may be using the store.
pub struct Adoption<'a> {
    store: &'a Arc<Store>,
    batch: Vec<Arc<Entry>>,
}

impl Store {
    pub fn begin_adoption(self: &Arc<Self>) -> Adoption<'_> {
        Adoption { store: self, batch: Vec::new() }
    }
}

impl Adoption<'_> {
    pub fn is_free(&self, name: &[u8]) -> bool {
        self.store.registry.get(name).is_none()
    }

    /// `filter` is what `foreign` has become.
    pub fn add(&mut self, name: &[u8], foreign: &ForeignFilter, filter: Filter) -> io::Result<()> {
        let mut row = self.row(name, *filter.settings(), Durability::ServerDefault);
        row.summary = filter.summary(0);
        if filter.has_foreign_layers() {
            let (id, log_end, durability) =
                (row.id, self.store.log.end(), row.definition.durability);
            let note = Note { id, position: 0, log_end, name: name.into(), durability };
            let mut file = self.store.disk.create(&disk::aside(&snapshot_file::path(id)))?;
            filter.write_to(&note.encode(), &mut file)?;
            row.saved = Some(Saved { position: 0, at_ms: self.store.clock.now_ms() });
            log_raised_prob(name, foreign, filter.settings().prob);
        }
        drop(filter);
        self.push_unloaded(row)
    }

    /// One whose keys are never saved.
    pub fn add_in_memory(&mut self, name: &[u8], settings: Settings) -> io::Result<()> {
        self.push_unloaded(self.row(name, settings, Durability::Memory))
    }

    pub fn add_damaged(
        &mut self,
        name: &[u8],
        settings: Settings,
        cause: String,
    ) -> io::Result<()> {
        let row = Row { lost: true, ..self.row(name, settings, Durability::ServerDefault) };
        let damage = Damage { summary: row.summary, cause, lost: true };
        self.push(row, Body::Damaged(Box::new(damage)))
    }

    /// Makes durable all that has been added, and all that the log had before.
    pub fn commit(&mut self) -> io::Result<()> {
        let (store, batch) = (self.store, std::mem::take(&mut self.batch));
        let saved = batch.iter().filter(|entry| entry.state.read().saved.is_some());
        let paths: Vec<_> = saved.map(|entry| snapshot_file::path(entry.id)).collect();
        let asides: Vec<_> = paths.iter().map(|path| disk::aside(path)).collect();
        store.disk.sync_files(&asides)?;
        asides.iter().zip(&paths).try_for_each(|(aside, path)| store.disk.rename(aside, path))?;
        store.disk.sync_folder(snapshot_file::FOLDER)?;
        // With the log synced there is no backlog for the claim to wait on.
        store.log.sync_through(store.log.end())?;
        let names: Vec<_> = batch.iter().map(|e| e.state.read().listing.name.clone()).collect();
        let mut claim = store.persist(None, || store.claim(&names)).map_err(io::Error::other)?;
        batch.into_iter().for_each(|entry| claim.install(entry));
        claim.commit();
        store.log.sync_through(store.log.end())
    }

    fn row(&self, name: &[u8], settings: Settings, durability: Durability) -> Row {
        Row {
            id: self.store.next_id.fetch_add(1, Ordering::Relaxed),
            definition: Definition { settings, durability },
            listing: Listing::new(name.into()),
            saved: None,
            summary: Summary { capacity: settings.capacity, ..Summary::default() },
            lost: false,
        }
    }

    fn push_unloaded(&mut self, row: Row) -> io::Result<()> {
        let unloaded = Unloaded { summary: row.summary, verified: true, ..Unloaded::default() };
        self.push(row, unloaded.into())
    }

    fn push(&mut self, row: Row, body: Body) -> io::Result<()> {
        let overhead = self.store.budget.reserve(OVERHEAD_BYTES + row.listing.name.len() as u64);
        self.batch.push(Arc::new(Entry::new(row, body, 0, overhead.ok())));
        if self.batch.len() < BATCH_FILES { Ok(()) } else { self.commit() }
    }
}
