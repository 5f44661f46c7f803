//! The copy: many threads check it while one applies updates.
//!
//! The filter is kept twice. An update goes to the spare, and then the two change places. So a
//! check takes no lock, never waits, and sees all of an update or none of it.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use maybed_filter::{Budget, Effects, FileError, FileHeader, Filter, ReplayError};
use maybed_types::read_pieces;

use crate::update::{Update, replay};

/// A lease is cut short by this share, so the server's clock may run 5% faster than the mirror's.
const DRIFT_SHARE: u64 = 20;
/// How long the writer sleeps while a check that began before the last update is still running.
const READER_WAIT: Duration = Duration::from_micros(50);

/// Answers checks while there is a copy and it has a lease. Clones share the copy.
#[derive(Clone, Debug, Default)]
pub struct Reader(Arc<ArcSwapOption<Side>>);

/// Keeps a [`Reader`]'s copy fresh. Dropping it takes the copy away.
#[derive(Debug)]
pub struct Writer {
    reader: Reader,
    spare: Arc<Side>,
    /// The records of the last update, which the spare lacks.
    spare_lacks: Vec<u8>,
    effects: Effects,
}

/// Why a copy cannot be made or kept.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// The snapshot cannot be read, or does not fit.
    #[error(transparent)]
    Snapshot(#[from] FileError),
    /// An update cannot be applied, or does not fit.
    #[error(transparent)]
    Update(#[from] ReplayError),
}

#[derive(Debug)]
struct Side {
    filter: Filter,
    lease_end_ns: AtomicU64,
    /// The server's time at the last update. A window that goes by it only forgets late.
    server_ms: AtomicU64,
}

impl Reader {
    /// The copy's answer, or `None` if it has no lease. `now_ns` reads the mirror's clock.
    #[inline]
    pub fn check(&self, key: &[u8], now_ns: impl FnOnce() -> u64) -> Option<bool> {
        let side = self.0.load();
        let side = side.as_deref()?;
        let digest = side.filter.settings().hasher.digest(key);
        // The clock is read while the filter's lines are on their way.
        side.filter.prefetch(digest);
        let server_ms = side.server_ms_if_leased(now_ns())?;
        let answer = side.filter.contains(digest, server_ms);
        Some(answer.unwrap_or_else(|_| side.filter.count(key, server_ms) > 0))
    }

    /// Appends an answer for each key, or returns false if it has no lease. The next update but
    /// one waits for this, so give it a bounded number of keys.
    pub fn check_many<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        now_ns: u64,
        answers: &mut Vec<bool>,
    ) -> bool {
        let side = self.0.load();
        let leased = side.as_deref().and_then(|s| Some((s, s.server_ms_if_leased(now_ns)?)));
        leased.map(|(side, server_ms)| side.filter.check(keys, server_ms, answers)).is_some()
    }

    /// Whether it would answer.
    pub fn has_lease(&self, now_ns: u64) -> bool {
        self.0.load().as_deref().is_some_and(|side| side.server_ms_if_leased(now_ns).is_some())
    }
}

impl Writer {
    /// Gives a reader that has no other writer a copy, with no lease yet. It takes twice the
    /// filter's memory, within `max_bytes`.
    pub fn load(reader: &Reader, file: &mut impl Read, max_bytes: u64) -> Result<Self, CopyError> {
        let budget = Budget::new(max_bytes);
        let mut first = FileHeader::read(file)?.load(file, &budget)?;
        first.freeze(&[]);
        let second = {
            let file = &mut read_pieces(|piece| {
                first.read_frozen(piece);
                Ok(())
            });
            FileHeader::read(file)?.load(file, &budget)?
        };
        first.thaw();
        reader.0.store(Some(Side::new(first)));
        let (reader, spare) = (reader.clone(), Side::new(second));
        Ok(Self { reader, spare, spare_lacks: Vec::new(), effects: Effects::default() })
    }

    /// Applies the reply to a poll that was sent at `polled_ns`. After an error, drop the writer.
    pub fn apply(&mut self, update: &Update, polled_ns: u64) -> Result<(), CopyError> {
        let lease_ns = update.lease_ms.saturating_mul(1_000_000);
        let lease_end_ns = match lease_ns {
            0 => 0,
            _ => polled_ns.saturating_add(lease_ns - lease_ns / DRIFT_SHARE),
        };
        if update.records.is_empty() {
            self.reader.0.load().iter().for_each(|side| side.renew(update.now_ms, lease_end_ns));
            return Ok(());
        }
        let spare = loop {
            match Arc::get_mut(&mut self.spare) {
                Some(spare) => break spare,
                None => std::thread::sleep(READER_WAIT),
            }
        };
        replay(&self.spare_lacks, &mut spare.filter, &mut self.effects)?;
        replay(update.records, &mut spare.filter, &mut self.effects)?;
        spare.renew(update.now_ms, lease_end_ns);
        self.spare = self.reader.0.swap(Some(self.spare.clone())).expect("it has one writer");
        self.spare_lacks.clear();
        self.spare_lacks.extend_from_slice(update.records);
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.reader.0.store(None);
    }
}

impl Side {
    fn new(filter: Filter) -> Arc<Self> {
        Arc::new(Self { filter, lease_end_ns: 0.into(), server_ms: 0.into() })
    }

    #[inline]
    fn server_ms_if_leased(&self, now_ns: u64) -> Option<u64> {
        (now_ns < self.lease_end_ns.load(SeqCst)).then(|| self.server_ms.load(Relaxed))
    }

    fn renew(&self, server_ms: u64, lease_end_ns: u64) {
        self.server_ms.store(server_ms, Relaxed);
        // A lease that is taken away must be gone for every thread before the next poll says so.
        self.lease_end_ns.store(lease_end_ns, SeqCst);
    }
}
