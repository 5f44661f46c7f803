//! `BF.LOADCHUNK`: dumps from RedisBloom or from us, on their way in. Everything here blocks.
//!
//! A dump's header lists a placeholder, which is loading and so answers Yes. It takes no keys and
//! cannot be made ready, and it outlives a restart. Chunks wait in memory, and once all are there
//! one record puts the filter in its place.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use maybed_filter::{FileError, FileHeader, Filter, ForeignFilter, Reservation};
use maybed_protocol::{Error, Family, escape_name};

use super::chunks::{Chunks, refused};
use super::dumps::{self, Label};
use super::entry::{OVERHEAD_BYTES, Presence};
use super::{Claim, Entry, NewFilter, Stop, Store, errors};
use crate::storage::log::Ticket;
use crate::storage::record::{Definition, Durability, FilterId, Listing};

const IDLE_LIMIT_MS: u64 = 600_000;

/// By the id of their placeholder, so that they follow a rename.
pub type Loads = HashMap<FilterId, Load>;

pub struct Load {
    placeholder: Arc<Entry>,
    source: Source,
    /// `None` until the dump's length is known.
    chunks: Option<(Chunks, Reservation)>,
    used_at_ms: u64,
}

enum Source {
    Redis(ForeignFilter),
    /// With the transfer that its chunks name.
    Maybed(Option<u64>),
}

impl Store {
    /// Takes one chunk of a dump. Any failure after the header ends the load.
    pub fn write_dump(
        self: &Arc<Self>,
        name: &[u8],
        (iterator, chunk): (u64, &[u8]),
        durability: Durability,
    ) -> Result<Ticket, Error> {
        if iterator == dumps::AFTER_HEADER {
            return self.begin_load(name, chunk, durability);
        }
        let (placeholder, _) = self.persist(None, || self.find(name, None))?;
        if placeholder.family() != Family::Bloom {
            return Err(errors::wrong_family(name));
        }
        match self.add_chunk(placeholder.id, iterator, chunk) {
            Ok(None) => Ok(Ticket::default()),
            Ok(Some(load)) => self.finish_load(name, load),
            Err(error) => {
                self.loads.lock().remove(&placeholder.id);
                Err(error)
            }
        }
    }

    /// Frees the chunks of loads that were abandoned. Their placeholders stay.
    pub(super) fn end_idle_loads(&self) {
        let now_ms = self.clock.now_ms();
        self.loads.lock().retain(|_, load| {
            now_ms <= load.used_at_ms + IDLE_LIMIT_MS
                && load.placeholder.state.read().presence != Presence::Dropped
        });
    }

    /// The memory that unfinished loads have reserved.
    pub(super) fn loads_bytes(&self) -> u64 {
        let reserved = |load: &Load| load.chunks.as_ref().map_or(0, |(_, room)| room.bytes());
        self.loads.lock().values().map(reserved).sum()
    }

    /// A header for a placeholder starts its load again.
    fn begin_load(
        self: &Arc<Self>,
        name: &[u8],
        header: &[u8],
        durability: Durability,
    ) -> Result<Ticket, Error> {
        let mut claim = self.persist(None, || self.claim(&[name]))?;
        claim.admit_checks();
        let earlier = match claim.listed_if_any(name)? {
            Some(entry) if entry.family() != Family::Bloom => {
                return Err(errors::wrong_family(name));
            }
            Some(entry) if !entry.is_placeholder() => return Err(refused("received bad data")),
            earlier => earlier,
        };
        let source = match header {
            dumps::HEADER => Source::Maybed(None),
            _ => Source::Redis(
                ForeignFilter::from_redis_header(header)
                    .map_err(|_| refused("received bad data"))?,
            ),
        };
        if let Some(earlier) = &earlier {
            self.loads.lock().remove(&earlier.id);
        }
        let chunks = match &source {
            Source::Redis(foreign) => Some(self.room_for_chunks(foreign.bytes(), Some(&claim))?),
            Source::Maybed(_) => None,
        };
        claim.rely_on_listings();
        if earlier.is_none() {
            self.require_room(2 * OVERHEAD_BYTES + name.len() as u64, Some(&claim))?;
            let definition = Definition { settings: Definition::PLACEHOLDER, durability };
            let new = NewFilter { definition, expires_at_ms: None, loading: true };
            claim.create(name, new, None).map_err(|stop| match stop {
                Stop::Fail(error) => error,
                _ => errors::out_of_memory(OVERHEAD_BYTES, &self.budget),
            })?;
        }
        let placeholder = claim.get(name).ok_or_else(|| errors::no_such_filter(name))?;
        let load = Load { placeholder, source, chunks, used_at_ms: self.clock.now_ms() };
        self.loads.lock().insert(load.placeholder.id, load);
        Ok(claim.commit())
    }

    /// Returns the load if that was its last chunk.
    fn add_chunk(&self, id: FilterId, iterator: u64, chunk: &[u8]) -> Result<Option<Load>, Error> {
        let no_load = || refused("received bad data: no load is under way; send the header first");
        let is_ours =
            |load: &Load| (matches!(load.source, Source::Maybed(_)), load.chunks.is_none());
        let (is_ours, is_first) = self.loads.lock().get(&id).map(is_ours).ok_or_else(no_load)?;
        let (mut room, mut transfer) = (None, None);
        let (offset, bytes) = if is_ours {
            let (label, piece) = Label::split(chunk).ok_or_else(|| refused("received bad data"))?;
            room = is_first.then(|| self.room_for_chunks(label.file_bytes, None)).transpose()?;
            transfer = Some(label.transfer);
            (label.offset, piece.to_vec())
        } else {
            let offset = iterator.checked_sub(1 + chunk.len() as u64);
            (offset.ok_or_else(|| refused("received bad data"))?, chunk.to_vec())
        };

        let mut loads = self.loads.lock();
        let load = loads.get_mut(&id).ok_or_else(no_load)?;
        let fits = match (&mut load.source, transfer) {
            (Source::Maybed(known), Some(transfer)) => *known.get_or_insert(transfer) == transfer,
            (source, transfer) => matches!(source, Source::Redis(_)) && transfer.is_none(),
        };
        if !fits {
            return Err(refused("received bad data: the chunk is from another dump"));
        }
        load.chunks = load.chunks.take().or(room);
        load.used_at_ms = self.clock.now_ms();
        let (chunks, _) = load.chunks.as_mut().ok_or_else(no_load)?;
        chunks.insert(offset, bytes)?;
        Ok(if chunks.is_whole() { loads.remove(&id) } else { None })
    }

    fn finish_load(self: &Arc<Self>, name: &[u8], load: Load) -> Result<Ticket, Error> {
        let Load { placeholder, source, chunks, .. } = load;
        // The filter takes over the chunks' part of the budget as they are freed.
        let chunks = chunks.map(|(chunks, _reservation)| chunks);
        let filter = self.assemble(&source, chunks.ok_or_else(|| errors::no_such_filter(name))?)?;
        let prob = filter.settings().prob;

        let mut claim = self.persist(None, || self.claim(&[name]))?;
        claim.admit_checks();
        let present = claim.listed_if_any(name)?.filter(|entry| entry.id == placeholder.id);
        let listing =
            present.ok_or_else(|| errors::no_such_filter(name))?.state.read().listing.clone();
        let listing = Listing { loading: false, ..listing };
        let staged =
            self.stage(filter, placeholder.definition.durability, listing, Some(&claim))?;
        staged.install(&mut claim)?;
        if let Source::Redis(foreign) = &source {
            log_raised_prob(name, foreign, prob);
        }
        Ok(claim.commit())
    }

    fn assemble(&self, source: &Source, mut chunks: Chunks) -> Result<Filter, Error> {
        let filter = match source {
            Source::Redis(foreign) => {
                // Each layer is rounded up to whole lines.
                self.require_room(chunks.total_bytes() + 64 * foreign.layers.len() as u64, None)?;
                foreign.adopt(&self.budget, |_, bits| chunks.read_exact(bits))
            }
            Source::Maybed(_) => FileHeader::read(&mut chunks).and_then(|header| {
                crate::storage::snapshot_file::require_length(&header, chunks.total_bytes())?;
                header.load(&mut chunks, &self.budget)
            }),
        };
        filter.map_err(|error| match error {
            FileError::NoMemory(short) => errors::out_of_memory(short.needed_bytes, &self.budget),
            FileError::Damaged(cause) => refused(format!("received bad data: {cause}")),
            error => refused(format!("received bad data: {error}")),
        })
    }

    fn room_for_chunks(
        &self,
        bytes: u64,
        claim: Option<&Claim>,
    ) -> Result<(Chunks, Reservation), Error> {
        Ok((Chunks::new(bytes), self.reserve(bytes, claim)?))
    }

    fn require_room(&self, bytes: u64, claim: Option<&Claim>) -> Result<(), Error> {
        self.reserve(bytes, claim).map(drop)
    }
}

pub(super) fn log_raised_prob(name: &[u8], foreign: &ForeignFilter, prob: f64) {
    if prob > foreign.prob {
        tracing::warn!(
            "the prob of filter {} is raised from {} to {prob}, since its adopted layers leave too \
             little for new keys; rebuild it to lower that",
            escape_name(name),
            foreign.prob
        );
    }
}
