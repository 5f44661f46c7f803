//! `LOADCHUNK`: restoring one of our dumps, or a Bloom filter from RedisBloom. Everything here blocks.
//!
//! A dump's header creates a placeholder with the status `Restoring`, which answers Yes and outlives
//! a restart. Chunks wait in memory. Once all are there, one record puts the filter in its place.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Arc, Weak};

use maybed_engine::{
    Attributes, Claim, Definition, Durability, Engine, Entry, Error as EngineError, FilterId,
    LongReservation, Namespace, NewFilter, Status, Ticket, read_filter,
};
use maybed_filter::{FileError, Filter, ForeignFilter};
use maybed_protocol::{Error, Family, Kind, Options};
use parking_lot::Mutex;

use super::chunks::{Chunks, refused};
use super::dump::{self, Label};
use crate::compat::warn_of_raised_prob;
use crate::config::Config;
use crate::errors::from_engine;
use crate::options::settings_from_options;

const IDLE_LIMIT_MS: u64 = 600_000;
/// More than a placeholder takes of the memory budget, with the longest name.
const PLACEHOLDER_BYTES: u64 = 4096;

/// The restores that are under way, by the id of their placeholder, so that they follow a rename.
#[derive(Default)]
pub struct Restores(Mutex<HashMap<FilterId, Restore>>);

struct Restore {
    /// A group's member may reload its filters, and another may then get the placeholder's id.
    namespace: Weak<Namespace>,
    placeholder: Arc<Entry>,
    origin: Origin,
    /// `None` until the dump's length is known.
    chunks: Option<(Chunks, LongReservation)>,
    used_at_ms: u64,
}

/// Who wrote a dump.
enum Origin {
    Redis(ForeignFilter),
    /// With the transfer that its chunks name.
    Maybed(Option<u64>),
}

impl Restores {
    /// Takes one chunk of a dump. Any failure after the header ends the restore.
    pub fn write(
        &self,
        engine: &Engine,
        (name, family): (&[u8], Family),
        (iterator, chunk): (u64, &[u8]),
        durability: Durability,
    ) -> Result<Ticket, Error> {
        if iterator == dump::AFTER_HEADER {
            return self.begin(engine, (name, family), chunk, durability);
        }
        self.end_idle(engine);
        let (placeholder, _) = dump::find(engine, name, family)?;
        match self.add_chunk(engine, (name, placeholder.id), iterator, chunk) {
            Ok(None) => Ok(Ticket::default()),
            Ok(Some(restore)) => restore.finish(engine, name),
            Err(error) => {
                self.0.lock().remove(&placeholder.id);
                Err(error)
            }
        }
    }

    /// Frees the chunks of restores that were abandoned. Their placeholders stay.
    pub fn end_idle(&self, engine: &Engine) {
        let now_ms = engine.namespace.clock.now_ms();
        self.0.lock().retain(|_, restore| {
            now_ms <= restore.used_at_ms + IDLE_LIMIT_MS
                && !restore.placeholder.is_dropped()
                && restore.namespace.as_ptr() == Arc::as_ptr(&engine.namespace)
        });
    }

    /// A header for a placeholder starts its restore again.
    fn begin(
        &self,
        engine: &Engine,
        (name, family): (&[u8], Family),
        header: &[u8],
        durability: Durability,
    ) -> Result<Ticket, Error> {
        let mut claim = claim(engine, name)?;
        let earlier = claim.occupant(name).map_err(from_engine)?;
        match &earlier {
            Some((entry, _)) if entry.family() != family => {
                return Err(from_engine(EngineError::WrongFamily(name.into())));
            }
            Some((_, found)) if found.status != Status::Restoring => {
                return Err(match family {
                    Family::Bloom => bad_data(),
                    Family::Cuckoo => from_engine(EngineError::Exists(name.into())),
                });
            }
            _ => {}
        }
        let origin = match header {
            dump::HEADER => Origin::Maybed(None),
            _ if family == Family::Cuckoo => {
                return Err(refused(
                    "Invalid header: only maybed's own cuckoo dumps can be loaded",
                ));
            }
            _ => Origin::Redis(ForeignFilter::from_redis_header(header).map_err(|_| bad_data())?),
        };
        if let Some((earlier, _)) = &earlier {
            self.0.lock().remove(&earlier.id);
        }
        let chunks = match &origin {
            Origin::Redis(foreign) => {
                Some(room_for_chunks(engine, name, foreign.bytes(), Some(&claim))?)
            }
            Origin::Maybed(_) => None,
        };
        if earlier.is_none() {
            create_placeholder(engine, &mut claim, (name, family), durability)?;
        }
        let (placeholder, _) =
            claim.occupant(name).map_err(from_engine)?.ok_or_else(|| missing(name))?;
        let used_at_ms = engine.namespace.clock.now_ms();
        let namespace = Arc::downgrade(&engine.namespace);
        let restore = Restore { namespace, placeholder, origin, chunks, used_at_ms };
        self.0.lock().insert(restore.placeholder.id, restore);
        Ok(claim.release())
    }

    /// Returns the restore if that was its last chunk.
    fn add_chunk(
        &self,
        engine: &Engine,
        (name, id): (&[u8], FilterId),
        iterator: u64,
        chunk: &[u8],
    ) -> Result<Option<Restore>, Error> {
        let not_begun =
            || refused("received bad data: no load is under way; send the header first");
        let stage = |r: &Restore| (matches!(r.origin, Origin::Maybed(_)), r.chunks.is_none());
        let (is_ours, is_first) = self.0.lock().get(&id).map(stage).ok_or_else(not_begun)?;
        let (mut room, mut transfer) = (None, None);
        let (offset, bytes) = if is_ours {
            let (label, piece) = Label::split(chunk).ok_or_else(bad_data)?;
            room = is_first
                .then(|| room_for_chunks(engine, name, label.file_bytes, None))
                .transpose()?;
            transfer = Some(label.transfer);
            (label.offset, piece.to_vec())
        } else {
            (iterator.checked_sub(1 + chunk.len() as u64).ok_or_else(bad_data)?, chunk.to_vec())
        };

        let mut restores = self.0.lock();
        let restore = restores.get_mut(&id).ok_or_else(not_begun)?;
        let fits = match (&mut restore.origin, transfer) {
            (Origin::Maybed(known), Some(transfer)) => *known.get_or_insert(transfer) == transfer,
            (origin, transfer) => matches!(origin, Origin::Redis(_)) && transfer.is_none(),
        };
        if !fits {
            return Err(refused("received bad data: the chunk is from another dump"));
        }
        restore.chunks = restore.chunks.take().or(room);
        restore.used_at_ms = engine.namespace.clock.now_ms();
        let (chunks, _) = restore.chunks.as_mut().ok_or_else(not_begun)?;
        chunks.insert(offset, bytes)?;
        Ok(if chunks.is_whole() { restores.remove(&id) } else { None })
    }
}

impl Restore {
    fn finish(self, engine: &Engine, name: &[u8]) -> Result<Ticket, Error> {
        let Self { placeholder, origin, chunks, .. } = self;
        // The filter takes over the chunks' part of the budget as they are freed.
        let chunks = chunks.map(|(chunks, _reservation)| chunks).ok_or_else(|| missing(name))?;
        let filter = assemble(engine, name, &origin, chunks)?;
        if filter.settings().kind.name().family() != placeholder.family() {
            return Err(refused("received bad data: the dump is of the other family of filters"));
        }
        let prob = filter.settings().prob;

        let mut claim = claim(engine, name)?;
        let occupant = claim.occupant(name).map_err(from_engine)?;
        let (_, attributes) = occupant
            .filter(|(entry, _)| entry.id == placeholder.id)
            .ok_or_else(|| missing(name))?;
        let attributes = Attributes { status: Status::Ready, ..attributes };
        let durability = placeholder.definition.durability;
        let ticket = engine.transfers.import_claimed(claim, filter, durability, attributes);
        if let (Ok(_), Origin::Redis(foreign)) = (&ticket, &origin) {
            warn_of_raised_prob(name, foreign, prob);
        }
        ticket.map_err(from_engine)
    }
}

fn claim(engine: &Engine, name: &[u8]) -> Result<Claim, Error> {
    let claim = engine.pager.retry_blocking(None, || engine.namespace.claim(&[name]));
    let mut claim = claim.map_err(from_engine)?;
    claim.admit_checks();
    Ok(claim)
}

fn create_placeholder(
    engine: &Engine,
    claim: &mut Claim,
    (name, family): (&[u8], Family),
    durability: Durability,
) -> Result<(), Error> {
    let kind = (family == Family::Cuckoo).then_some(Kind::Cuckoo);
    let smallest =
        Options { kind, capacity: Some(1), prob: Some(0.5), grow: Some(0), ..Options::default() };
    let settings = settings_from_options(&smallest, &Config::default())?;
    let definition = Definition { settings, durability };
    let new = NewFilter {
        definition,
        expires_at_ms: None,
        status: Status::Restoring,
        lease_ms: None,
        tag: None,
    };
    engine.pager.reserve(name, PLACEHOLDER_BYTES, Some(claim)).map_err(from_engine)?;
    engine.pager.retry_blocking(None, || claim.create(name, new, None)).map_err(from_engine)
}

fn assemble(
    engine: &Engine,
    name: &[u8],
    origin: &Origin,
    chunks: Chunks,
) -> Result<Filter, Error> {
    let (budget, total_bytes) = (&engine.namespace.filter_budget(name), chunks.total_bytes());
    let mut chunks = chunks.into_reader();
    let filter = match origin {
        Origin::Redis(foreign) => {
            // Each layer is rounded up to whole lines.
            let bytes = total_bytes + 64 * foreign.layers.len() as u64;
            engine.pager.reserve(name, bytes, None).map_err(from_engine)?;
            foreign.adopt(budget, |_, bits| chunks.read_exact(bits))
        }
        Origin::Maybed(_) => read_filter(&mut chunks, total_bytes, budget),
    };
    filter.map_err(|error| match error {
        FileError::NoMemory(short) => from_engine(EngineError::out_of_memory(
            short.needed_bytes,
            &engine.namespace.budget_for(name),
        )),
        FileError::Damaged(cause) => refused(format!("received bad data: {cause}")),
        error => refused(format!("received bad data: {error}")),
    })
}

fn room_for_chunks(
    engine: &Engine,
    name: &[u8],
    bytes: u64,
    claim: Option<&Claim>,
) -> Result<(Chunks, LongReservation), Error> {
    Ok((Chunks::new(bytes), engine.pager.reserve_long(name, bytes, claim).map_err(from_engine)?))
}

fn bad_data() -> Error {
    refused("received bad data")
}

fn missing(name: &[u8]) -> Error {
    from_engine(EngineError::NoSuchFilter(name.into()))
}
