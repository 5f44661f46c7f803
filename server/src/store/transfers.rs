//! Exports and imports: a filter's file, sent in pieces. Everything here blocks.
//!
//! A transfer belongs to the server and not to a connection, since pooled clients send each piece
//! on whichever connection is free.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use bytesize::ByteSize;
use maybed_filter::Filter;
use maybed_protocol::{Error, ErrorCode, MAX_PIECE_BYTES};
use parking_lot::Mutex;

use super::{Store, errors};
use crate::storage::disk::{self, File};
use crate::storage::log::Ticket;
use crate::storage::record::{Durability, Listing};

/// Each holds a file open.
const MAX_TRANSFERS: usize = 16;
const IDLE_LIMIT_MS: u64 = 60_000;

#[derive(Default)]
pub struct Transfers {
    open: HashMap<u64, Arc<Mutex<Transfer>>>,
    last_id: u64,
}

struct Transfer {
    /// `None` until it has begun.
    file: Option<Box<dyn File>>,
    size_bytes: u64,
    used_at_ms: u64,
    import: Option<Import>,
}

struct Import {
    arrival: Arrival,
    path: String,
    received_bytes: u64,
}

/// Where and how a filter from outside is to appear.
#[derive(Clone)]
pub struct Arrival {
    pub listing: Listing,
    pub durability: Durability,
    pub replace: bool,
}

impl Store {
    /// Returns the transfer and the size of the file.
    pub fn begin_export(&self, name: &[u8]) -> Result<(u64, u64), Error> {
        self.begin_transfer(|transfer| {
            let file = self.persist(None, || self.open_named(name, None))?;
            transfer.size_bytes = file.size_bytes().map_err(errors::copy_failed)?;
            transfer.file = Some(file);
            Ok(())
        })
    }

    /// Reading the last piece ends the transfer.
    pub fn read_export(&self, id: u64, offset: u64) -> Result<Vec<u8>, Error> {
        let transfer = self.transfer(id)?;
        let Transfer { file: Some(file), size_bytes, import: None, .. } = &mut *transfer.lock()
        else {
            return Err(no_such_transfer(id));
        };
        let left = size_bytes.checked_sub(offset).filter(|left| *left > 0);
        let left = left.ok_or_else(|| bad_piece(format!("offset must be below {size_bytes}")))?;
        let mut piece = vec![0; left.min(MAX_PIECE_BYTES as u64) as usize];
        let read = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut piece));
        if read.is_err() || piece.len() as u64 == left {
            self.transfers.lock().open.remove(&id);
        }
        read.map(|()| piece).map_err(errors::copy_failed)
    }

    pub fn begin_import(self: &Arc<Self>, arrival: Arrival, size_bytes: u64) -> Result<u64, Error> {
        if size_bytes == 0 {
            return Err(bad_piece("the file is empty".to_owned()));
        }
        if size_bytes > self.budget.limit() {
            let (size, limit) = (ByteSize(size_bytes), ByteSize(self.budget.limit()));
            let message = format!("the file has {size}, and the server's memory budget is {limit}");
            return Err(Error::new(ErrorCode::OutOfMemory, message));
        }
        self.require_log()?;
        // Told now, the caller is spared sending it all. It is checked again at the end.
        self.persist(None, || self.claim(&[&arrival.listing.name]))?.require_room_for(&arrival)?;
        let (id, _) = self.begin_transfer(|transfer| {
            let path = self.scratch_path();
            transfer.file = Some(self.disk.create(&path).map_err(errors::copy_failed)?);
            transfer.size_bytes = size_bytes;
            transfer.import = Some(Import { arrival, path, received_bytes: 0 });
            Ok(())
        })?;
        Ok(id)
    }

    /// The last piece puts the filter in place. Any failure ends the transfer.
    pub fn write_import(
        self: &Arc<Self>,
        id: u64,
        offset: u64,
        piece: &[u8],
    ) -> Result<Ticket, Error> {
        let transfer = self.transfer(id)?;
        let mut transfer = transfer.lock();
        let Transfer { file: Some(file), size_bytes, import: Some(import), .. } = &mut *transfer
        else {
            return Err(no_such_transfer(id));
        };
        let (received, left) = (import.received_bytes, *size_bytes - import.received_bytes);
        let written = if offset != received || piece.len() as u64 > left {
            Err(bad_piece(format!(
                "the next piece starts at {received} and has up to {left} bytes"
            )))
        } else {
            file.write_all(piece).map_err(errors::copy_failed)
        };
        if written.is_ok() && (piece.len() as u64) < left {
            import.received_bytes += piece.len() as u64;
            return Ok(Ticket::default());
        }
        let file = written.and_then(|()| self.disk.open(&import.path).map_err(errors::copy_failed));
        let arrival = import.arrival.clone();
        self.end_transfer(id, &mut transfer);
        self.bring_in(self.load_file(file?, None, 0)?, arrival)
    }

    /// Puts in place a filter whose memory is charged to the store's budget.
    pub fn bring_in(self: &Arc<Self>, filter: Filter, arrival: Arrival) -> Result<Ticket, Error> {
        let wall_ms = self.clock.on_wall(self.clock.now_ms());
        let (rate, prob) = (filter.summary(wall_ms).rate, filter.settings().prob);
        if rate > prob {
            let message = format!("the filter's rate of {rate:.3e} is above its prob of {prob:e}");
            return Err(Error::new(ErrorCode::Incompatible, message));
        }
        let staged = self.stage(filter, arrival.durability, arrival.listing.clone(), None)?;
        let mut claim = self.persist(None, || self.claim(&[&arrival.listing.name]))?;
        claim.require_room_for(&arrival)?;
        staged.install(&mut claim)?;
        Ok(claim.commit())
    }

    /// The open transfer whose id is wanted, and the size of its file.
    pub(super) fn find_export(&self, is_wanted: impl Fn(u64) -> bool) -> Option<(u64, u64)> {
        let id = self.transfers.lock().open.keys().copied().find(|id| is_wanted(*id))?;
        Some((id, self.transfer(id).ok()?.lock().size_bytes))
    }

    /// Ends the transfers that their callers have abandoned.
    pub(super) fn end_idle_transfers(&self) {
        let open = self.transfers.lock().open.clone();
        for (id, transfer) in open {
            let idle =
                |transfer: &Transfer| transfer.used_at_ms + IDLE_LIMIT_MS < self.clock.now_ms();
            if let Some(mut transfer) = transfer.try_lock().filter(|transfer| idle(transfer)) {
                self.end_transfer(id, &mut transfer);
            }
        }
    }

    fn begin_transfer(
        &self,
        prepare: impl FnOnce(&mut Transfer) -> Result<(), Error>,
    ) -> Result<(u64, u64), Error> {
        let shared = Arc::new(Mutex::new(Transfer {
            file: None,
            size_bytes: 0,
            used_at_ms: 0,
            import: None,
        }));
        let mut transfer = shared.lock();
        let mut transfers = self.transfers.lock();
        if transfers.open.len() >= MAX_TRANSFERS {
            let message =
                format!("{MAX_TRANSFERS} exports and imports are under way: try again later");
            return Err(Error::new(ErrorCode::Overloaded, message));
        }
        // Following the clock keeps an id from before a restart from meaning another transfer.
        let id = (transfers.last_id + 1).max(self.clock.now_ms());
        transfers.last_id = id;
        transfers.open.insert(id, shared.clone());
        drop(transfers);
        prepare(&mut transfer).inspect_err(|_| self.end_transfer(id, &mut transfer))?;
        transfer.used_at_ms = self.clock.now_ms();
        Ok((id, transfer.size_bytes))
    }

    fn transfer(&self, id: u64) -> Result<Arc<Mutex<Transfer>>, Error> {
        let transfer = self.transfers.lock().open.get(&id).cloned();
        let transfer = transfer.ok_or_else(|| no_such_transfer(id))?;
        transfer.lock().used_at_ms = self.clock.now_ms();
        Ok(transfer)
    }

    fn end_transfer(&self, id: u64, transfer: &mut Transfer) {
        self.transfers.lock().open.remove(&id);
        transfer.file = None;
        if let Some(import) = transfer.import.take() {
            disk::discard(&*self.disk, &import.path);
        }
    }
}

fn no_such_transfer(id: u64) -> Error {
    let message = format!("there is no transfer {id}: it has ended, or was idle for a minute");
    Error::new(ErrorCode::Conflict, message)
}

fn bad_piece(cause: String) -> Error {
    Error::new(ErrorCode::BadArguments, cause)
}
