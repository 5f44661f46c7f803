//! Serving mirrors: a snapshot, and then updates with leases. Only the leader does this.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::error::Error;
use crate::feeds::{LeaseTerms, MirrorCounts, MirrorId, PollStep, Source};
use crate::namespace::{Blocked, Entry, Namespace, State};
use crate::record::FilterId;
use crate::ticket::Ticket;
use crate::transfer::{Copies, Export};

/// Each holds a file open. A filter has at most one, which the mirrors that start together share.
const MAX_SNAPSHOTS: usize = 16;

/// The mirrors of a namespace's filters.
pub struct Mirrors {
    copies: Arc<Copies>,
    /// Held while a mirror is opened, so that the next can share its snapshot.
    opening: Mutex<()>,
    /// The mirrors that have not polled yet.
    downloads: Mutex<HashMap<MirrorId, Arc<Download>>>,
    pub(crate) checks: AtomicU64,
    pub(crate) snapshots: AtomicU64,
}

/// What a caller asks of a new mirror, and what it may have.
#[derive(Clone, Copy, Debug)]
pub struct MirrorLimits {
    /// The largest filter that it takes.
    pub max_bytes: u64,
    /// Whether it may learn a secret seed.
    pub may_export: bool,
    /// How many mirrors this node serves.
    pub max_mirrors: usize,
}

/// A mirror that has been opened.
#[derive(Clone, Copy, Debug)]
pub struct NewMirror {
    /// What its later calls go by.
    pub id: MirrorId,
    /// The last change that its snapshot has.
    pub sequence: u64,
    /// The size of that snapshot.
    pub size_bytes: u64,
}

/// What a mirror says of itself.
#[derive(Clone, Copy, Debug)]
pub struct Poll {
    /// The mirror.
    pub id: MirrorId,
    /// The last change that it has applied.
    pub applied: u64,
    /// How many keys it has answered for since it was opened.
    pub checks: u64,
}

struct Download {
    filter: FilterId,
    sequence: u64,
    size_bytes: u64,
    file: Mutex<Export>,
}

impl Mirrors {
    pub(crate) fn new(copies: Arc<Copies>) -> Self {
        let (opening, downloads, checks, snapshots) = Default::default();
        Self { copies, opening, downloads, checks, snapshots }
    }

    /// Fixes a snapshot of a filter for a new mirror, and keeps the changes after it. It blocks.
    pub fn open(&self, name: &[u8], limits: MirrorLimits) -> Result<NewMirror, Error> {
        let (namespace, _alone) = (self.namespace(), self.opening.lock());
        namespace.require_leader()?;
        namespace.feeds.make_room(limits.max_mirrors, namespace.clock.now_ms())?;
        let (id, download) = self.copies.pager.retry_blocking(None, || {
            let (entry, _) = namespace.find(name, None)?;
            if entry.definition.settings.hasher.is_secret() && !limits.may_export {
                return Err(Error::SecretSeed(name.into()).into());
            }
            let size_bytes = source(name, &entry, &entry.state.read())?.size_bytes;
            if size_bytes > limits.max_bytes {
                let (size, limit) = (ByteSize(size_bytes), ByteSize(limits.max_bytes));
                return Err(Error::MirrorTooLarge { name: name.into(), size, limit }.into());
            }
            self.share_snapshot(name, &entry)?.map_or_else(|| self.take_snapshot(name, &entry), Ok)
        })?;
        let Download { sequence, size_bytes, .. } = *download;
        self.downloads.lock().insert(id, download);
        namespace.feeds.note_reading(id, namespace.clock.now_ms());
        self.snapshots.fetch_add(1, Relaxed);
        Ok(NewMirror { id, sequence, size_bytes })
    }

    /// Refuses the id of a mirror that was opened for another name.
    pub fn require_name(&self, id: MirrorId, name: &[u8]) -> Result<(), Error> {
        match self.namespace().feeds.is_of_another_name(id, name) {
            true => Err(Error::NoSuchMirror),
            false => Ok(()),
        }
    }

    /// The piece of a mirror's snapshot that starts at `offset`. It blocks.
    pub fn read(&self, id: MirrorId, offset: u64) -> Result<Vec<u8>, Error> {
        let Namespace { feeds, clock, .. } = &**self.namespace();
        let download = self.downloads.lock().get(&id).cloned();
        let download = download.filter(|_| feeds.note_reading(id, clock.now_ms()));
        let download = download.ok_or(Error::NoSuchMirror)?;
        let mut file = download.file.lock();
        file.require_piece_at(offset)?;
        file.read(offset)
    }

    /// Waits until there is a change or a lease is due. Returns the update and what it must wait
    /// for, or `None` if the mirror must start anew. `still_leads` must show that no other node has
    /// taken over before it was called.
    pub async fn poll<E>(
        &self,
        name: &[u8],
        Poll { id, applied, checks }: Poll,
        still_leads: impl Future<Output = Result<bool, E>>,
    ) -> Result<Option<(Vec<u8>, Ticket)>, E> {
        let Namespace { feeds, clock, .. } = &**self.namespace();
        let arrived_ms = clock.now_ms();
        self.end_download(id);
        let Some(more_checks) = feeds.note_poll(id, applied, checks, arrived_ms) else {
            return Ok(None);
        };
        self.count_checks(name, more_checks);
        let led_at_ms = loop {
            let now_ms = clock.now_ms();
            match feeds.next(id, arrived_ms, now_ms) {
                PollStep::Hold(until_ms, changed, count) => {
                    let hold = Duration::from_millis(until_ms - now_ms);
                    let _ = timeout(hold, changed.fired_since(count)).await;
                }
                PollStep::Answer => break None,
                PollStep::Renew => break Some(now_ms),
            }
        };
        if led_at_ms.is_some() && !still_leads.await? {
            return Ok(None);
        }
        Ok(feeds.answer((id, applied), led_at_ms, arrived_ms, clock.now_ms()))
    }

    /// Takes back the lease of a mirror that has stopped answering.
    pub fn close(&self, name: &[u8], id: MirrorId, checks: u64) {
        self.end_download(id);
        if let Some(reported) = self.namespace().feeds.remove_mirror(id) {
            self.count_checks(name, checks.saturating_sub(reported));
        }
    }

    /// The present figures of all filters' mirrors.
    pub fn counts(&self) -> MirrorCounts {
        self.namespace().feeds.counts(None, self.namespace().clock.now_ms())
    }

    /// How many keys mirrors have reported answering for.
    pub fn checks(&self) -> u64 {
        self.checks.load(Relaxed)
    }

    /// How many mirrors have been given a snapshot.
    pub fn snapshots(&self) -> u64 {
        self.snapshots.load(Relaxed)
    }

    /// Forgets leases that have run out, and mirrors that are gone. It does not wait for the disk.
    pub fn sweep(&self) {
        let namespace = self.namespace();
        namespace.sweep_leases();
        let mut downloads = self.downloads.lock();
        let gone: Vec<_> = downloads.extract_if(|id, _| !namespace.feeds.knows(*id)).collect();
        drop(downloads);
        drop(gone);
    }

    fn share_snapshot(&self, name: &[u8], entry: &Entry) -> Result<Option<Opened>, Blocked> {
        let existing = self.downloads.lock().values().find(|d| d.filter == entry.id).cloned();
        if let Some(download) = &existing {
            let state = &mut entry.state.write();
            if let Some((id, _)) = self.add_mirror(name, entry, state, Some(download.sequence))? {
                return Ok(Some((id, download.clone())));
            }
        }
        // The changes since then are gone, so it is of no use to its readers either.
        let mut downloads = self.downloads.lock();
        downloads.retain(|_, download| download.filter != entry.id);
        let filters: HashSet<_> = downloads.values().map(|download| download.filter).collect();
        match filters.len() < MAX_SNAPSHOTS {
            true => Ok(None),
            false => Err(Error::TooManySnapshots(MAX_SNAPSHOTS).into()),
        }
    }

    fn take_snapshot(&self, name: &[u8], entry: &Arc<Entry>) -> Result<Opened, Blocked> {
        let mut added = None;
        let copy = self.copies.open_with(entry, false, 0, &mut |state| {
            added = self.add_mirror(name, entry, state, None)?;
            Ok(())
        });
        let (id, sequence) = match (added, &copy) {
            (Some(added), _) => added,
            (None, _) => return Err(copy.err().unwrap_or(Blocked::Busy)),
        };
        let file = copy.and_then(|copy| Ok(Export::new(copy)?));
        let file = file.inspect_err(|_| _ = self.namespace().feeds.remove_mirror(id))?;
        let size_bytes = file.size_bytes;
        Ok((id, Arc::new(Download { filter: entry.id, sequence, size_bytes, file: file.into() })))
    }

    fn add_mirror(
        &self,
        name: &[u8],
        entry: &Entry,
        state: &mut State,
        sequence: Option<u64>,
    ) -> Result<Option<(MirrorId, u64)>, Blocked> {
        // A copy that is on its way here takes its source's keys without telling any mirror.
        if !self.namespace().serves(name) {
            return Err(Error::Moved(name.into()).into());
        }
        let added = self.namespace().feeds.add_mirror(source(name, entry, state)?, sequence);
        state.local.has_mirrors |= added.is_some();
        Ok(added)
    }

    fn end_download(&self, id: MirrorId) {
        // Closing a large file takes a while, so that comes after the lock.
        let _download = self.downloads.lock().remove(&id);
    }

    fn count_checks(&self, name: &[u8], checks: u64) {
        if checks > 0 {
            self.checks.fetch_add(checks, Relaxed);
            let entry = self.namespace().registry.get(name);
            entry.map(|entry| entry.usage.mirror_checks.fetch_add(checks, Relaxed));
        }
    }

    fn namespace(&self) -> &Arc<Namespace> {
        &self.copies.pager.namespace
    }
}

type Opened = (MirrorId, Arc<Download>);

/// A filter that was found under `name`, if a mirror may follow it from this state on.
fn source(name: &[u8], entry: &Entry, state: &State) -> Result<Source, Blocked> {
    let attributes = &state.logged.attributes;
    // A claim tells only those mirrors of its changes that it found when it made them.
    if state.local.claim.is_some() || state.logged.dropped || *attributes.name != *name {
        return Err(Blocked::Busy);
    }
    Ok(Source {
        filter: entry.id,
        name: attributes.name.clone(),
        terms: LeaseTerms::of(attributes).ok_or_else(|| Error::NoMirrors(name.into()))?,
        size_bytes: state.local.summary(0).bytes,
        ticket: Ticket::committed(state.logged.position),
    })
}
