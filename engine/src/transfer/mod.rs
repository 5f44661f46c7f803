//! Whole filters on the move: exports, imports, merges and bulk imports. Everything here blocks.
//!
//! A transfer belongs to the engine and not to a connection, since pooled clients send each piece
//! on whichever connection is free.

mod algebra;
mod bulk_import;
mod copies;
mod export;
mod import;

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytesize::ByteSize;
use maybed_filter::{Filter, Summary};
use maybed_types::GroupNumber;
use parking_lot::Mutex;

pub use self::algebra::Algebra;
pub use self::bulk_import::BulkImport;
pub(crate) use self::copies::{Copies, FileCopy};
pub(crate) use self::export::Export;
pub use self::import::Destination;
use self::import::Import;
use crate::error::Error;
use crate::namespace::{Claim, Namespace};
use crate::paging::file_bytes;
use crate::record::{Attributes, Durability, Name, Status};
use crate::storage::disk;
use crate::ticket::Ticket;

/// Each holds a file open.
const MAX_TRANSFERS: usize = 16;
const IDLE_LIMIT_MS: u64 = 60_000;
/// A transfer's id has its group's number above these bits. Clients that hold numbers as floats
/// can keep all 52.
const COUNT_BITS: u32 = 40;

/// The group that has the transfer with this id, if any has.
pub fn group_of_transfer(id: u64) -> Option<GroupNumber> {
    (id >> COUNT_BITS).try_into().ok()
}

/// The exports and imports that are under way.
pub struct Transfers {
    copies: Arc<Copies>,
    table: Mutex<Table>,
}

struct Table {
    open: HashMap<u64, Arc<Mutex<Transfer>>>,
    last_id: u64,
}

struct Transfer {
    /// The name that it was begun for.
    name: Name,
    stage: Stage,
    used_at_ms: u64,
}

enum Stage {
    /// It is being set up, or has ended.
    Closed,
    Export(Export),
    Import(Import),
}

impl Transfers {
    pub(crate) fn new(copies: Arc<Copies>) -> Self {
        // A random start keeps an id from another node, or from before a restart, from meaning a
        // transfer here.
        let last_id = RandomState::new().hash_one(());
        Self { copies, table: Mutex::new(Table { open: HashMap::new(), last_id }) }
    }

    /// Fixes a copy of a filter's file. Returns the transfer and the size of the file.
    pub fn begin_export(&self, name: &[u8]) -> Result<(u64, u64), Error> {
        let mut size_bytes = 0;
        let id = self.begin(name, || {
            let open = || self.copies.open(&self.copies.find_ready(name, None)?, true);
            let export = Export::new(self.copies.pager.retry_blocking(None, open)?)?;
            size_bytes = export.size_bytes;
            Ok(Stage::Export(export))
        })?;
        Ok((id, size_bytes))
    }

    /// The piece of an export that starts at `offset`. Reading the last one ends the transfer.
    pub fn read_export(&self, id: u64, offset: u64) -> Result<Vec<u8>, Error> {
        let transfer = self.get(id)?;
        let mut transfer = transfer.lock();
        let Stage::Export(export) = &mut transfer.stage else {
            return Err(Error::NoSuchTransfer(id));
        };
        export.require_piece_at(offset)?;
        let piece = export.read(offset);
        if !piece.as_ref().is_ok_and(|piece| offset + (piece.len() as u64) < export.size_bytes) {
            self.end(id, &mut transfer);
        }
        piece
    }

    /// The name that a transfer was begun for, and whether it may replace a filter of that name.
    pub fn subject(&self, id: u64) -> Option<(Name, bool)> {
        let transfer = self.table.lock().open.get(&id).cloned()?;
        let Transfer { name, stage, .. } = &*transfer.lock();
        Some((name.clone(), matches!(stage, Stage::Import(import) if import.destination.replace)))
    }

    /// The open export whose id is wanted, and the size of its file.
    pub fn find_export(&self, is_wanted: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        let id = self.table.lock().open.keys().copied().find(|id| is_wanted(*id))?;
        match &self.get(id).ok()?.lock().stage {
            Stage::Export(export) => Some((id, export.size_bytes)),
            Stage::Closed | Stage::Import(_) => None,
        }
    }

    /// Announces a filter's file, and returns the transfer.
    pub fn begin_import(&self, destination: Destination, size_bytes: u64) -> Result<u64, Error> {
        let limit = self.namespace().budget_for(&destination.attributes.name).limit();
        if size_bytes == 0 {
            return Err(Error::BadPiece("the file is empty".to_owned()));
        }
        if size_bytes > limit {
            return Err(Error::ImportTooLarge {
                size: ByteSize(size_bytes),
                limit: ByteSize(limit),
            });
        }
        self.namespace().require_writable()?;
        // A refusal now spares the caller sending it all. The name is claimed again at the end.
        self.claim(&destination)?;
        self.begin(&destination.attributes.name.clone(), || {
            let (snapshots, path) = (&self.copies.pager.snapshots, self.copies.scratch_path());
            snapshots.require_room(file_bytes(size_bytes)).map_err(Error::copy_failed)?;
            let file = snapshots.disk.create(&path).map_err(Error::copy_failed)?;
            Ok(Stage::Import(Import { destination, path, file, received_bytes: 0, size_bytes }))
        })
    }

    /// Takes the next piece. The last one puts the filter in place. Any failure ends the transfer.
    pub fn write_import(&self, id: u64, offset: u64, piece: &[u8]) -> Result<Ticket, Error> {
        let transfer = self.get(id)?;
        let mut transfer = transfer.lock();
        let Stage::Import(import) = &mut transfer.stage else {
            return Err(Error::NoSuchTransfer(id));
        };
        let written = import.write(offset, piece);
        if written.is_ok() && import.received_bytes < import.size_bytes {
            return Ok(Ticket::default());
        }
        let disk = &self.copies.pager.snapshots.disk;
        let file = written.and_then(|()| disk.open(&import.path).map_err(Error::copy_failed));
        let destination = import.destination.clone();
        self.end(id, &mut transfer);
        let filter = self.copies.read_file(file?, &destination.attributes.name, None, 0)?;
        self.import(filter, destination)
    }

    /// Puts in place a filter whose memory is charged to the engine's budget.
    pub fn import(&self, filter: Filter, destination: Destination) -> Result<Ticket, Error> {
        let clock = &self.namespace().clock;
        let Summary { rate, size, .. } = filter.summary(clock.on_wall(clock.now_ms()));
        let prob = filter.settings().prob;
        if rate > prob {
            let cause = format!("the filter's rate of {rate:.3e} is above its prob of {prob:e}");
            return Err(Error::Incompatible(cause));
        }
        let staged =
            self.copies.stage(filter, destination.durability, &destination.attributes, None)?;
        let claim = self.claim(&destination)?;
        // A loading filter denies no key.
        if !destination.force && destination.attributes.status == Status::Ready {
            let name = &destination.attributes.name;
            let held = claim
                .get(name)
                .map_or(0, |live| self.namespace().describe_entry(live).summary.size);
            if size < held.div_ceil(2) {
                return Err(Error::ImportLacksKeys { name: name.into(), given: size, held });
            }
        }
        staged.install(claim, destination.attributes)
    }

    /// Does the same under a name that the caller has claimed, in place of whatever has that name.
    pub fn import_claimed(
        &self,
        claim: Claim,
        filter: Filter,
        durability: Durability,
        attributes: Attributes,
    ) -> Result<Ticket, Error> {
        self.copies.replace(claim, filter, durability, attributes)
    }

    /// Begins to take in many filters under names that are free. No request may run meanwhile.
    pub fn begin_bulk_import(&self) -> BulkImport<'_> {
        BulkImport::new(&self.copies.pager)
    }

    /// Ends the exports that their callers have abandoned, since writes may be waiting for one.
    /// This does not wait for the disk.
    pub(crate) fn end_idle_exports(&self) {
        self.end_idle(|stage| matches!(stage, Stage::Export(_)));
    }

    pub(crate) fn end_idle_imports(&self) {
        self.end_idle(|stage| matches!(stage, Stage::Import(_)));
    }

    fn end_idle(&self, is_wanted: impl Fn(&Stage) -> bool) {
        let (open, now_ms) = (self.table.lock().open.clone(), self.namespace().clock.now_ms());
        for (id, transfer) in open {
            let is_idle =
                |t: &Transfer| t.used_at_ms + IDLE_LIMIT_MS < now_ms && is_wanted(&t.stage);
            if let Some(mut transfer) = transfer.try_lock().filter(|transfer| is_idle(transfer)) {
                self.end(id, &mut transfer);
            }
        }
    }

    fn claim(&self, destination: &Destination) -> Result<Claim, Error> {
        let name = &destination.attributes.name;
        let mut claim =
            self.copies.pager.retry_blocking(None, || self.namespace().claim(&[name]))?;
        // The pieces of an import name no filter, so nothing has looked at its slot since the first.
        if !self.namespace().serves(name) {
            return Err(Error::Moved(name.into()));
        }
        claim.require_replaceable(name, destination.replace)?;
        Ok(claim)
    }

    fn begin(
        &self,
        name: &[u8],
        set_up: impl FnOnce() -> Result<Stage, Error>,
    ) -> Result<u64, Error> {
        let clock = &self.namespace().clock;
        let shared = Arc::new(Mutex::new(Transfer {
            name: name.into(),
            stage: Stage::Closed,
            used_at_ms: 0,
        }));
        let mut transfer = shared.lock();
        let mut table = self.table.lock();
        if table.open.len() >= MAX_TRANSFERS {
            return Err(Error::TooManyTransfers(MAX_TRANSFERS));
        }
        table.last_id = table.last_id.wrapping_add(1) % (1 << COUNT_BITS);
        let group = self.namespace().ownership().map_or(0, |ownership| ownership.number);
        let id = u64::from(group) << COUNT_BITS | table.last_id;
        table.open.insert(id, shared.clone());
        drop(table);
        let stage = set_up().inspect_err(|_| self.end(id, &mut transfer))?;
        (transfer.stage, transfer.used_at_ms) = (stage, clock.now_ms());
        Ok(id)
    }

    fn get(&self, id: u64) -> Result<Arc<Mutex<Transfer>>, Error> {
        let transfer = self.table.lock().open.get(&id).cloned().ok_or(Error::NoSuchTransfer(id))?;
        transfer.lock().used_at_ms = self.namespace().clock.now_ms();
        Ok(transfer)
    }

    fn end(&self, id: u64, transfer: &mut Transfer) {
        self.table.lock().open.remove(&id);
        if let Stage::Import(import) = std::mem::replace(&mut transfer.stage, Stage::Closed) {
            disk::discard(&*self.copies.pager.snapshots.disk, &import.path);
        }
    }

    fn namespace(&self) -> &Arc<Namespace> {
        &self.copies.pager.namespace
    }
}
