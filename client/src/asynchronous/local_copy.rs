//! A downloaded filter, which answers without a round trip.

use std::time::{Duration, Instant, SystemTime};

use maybed_filter::{Budget, FileHeader};

use crate::{Error, Filter, Result};

/// A filter as it was at its download. It answers `false` for keys added since, so watch its
/// [`age`](Self::age). A window filter's copy forgets nothing more.
#[derive(Debug)]
pub struct LocalCopy {
    filter: maybed_filter::Filter,
    taken: Instant,
    taken_at: SystemTime,
}

impl Filter {
    /// Fetches a copy, unless its file is over `max_bytes`. That takes twice its memory for a moment.
    pub async fn download(&self, max_bytes: u64) -> Result<LocalCopy> {
        let (taken, taken_at) = (Instant::now(), SystemTime::now());
        let mut export = self.export().await?;
        let size_bytes = export.size_bytes();
        if size_bytes > max_bytes {
            let cause = format!("the filter has {size_bytes} bytes, over the limit of {max_bytes}");
            return Err(Error::Transfer(cause));
        }
        let mut file = Vec::new();
        while let Some(piece) = export.next_piece().await? {
            file.extend(piece);
        }
        let decode = move || {
            let mut input = &file[..];
            FileHeader::read(&mut input)?.load(&mut input, &Budget::new(size_bytes))
        };
        let filter = tokio::task::spawn_blocking(decode).await.map_err(failed)?.map_err(failed)?;
        Ok(LocalCopy { filter, taken, taken_at })
    }
}

impl LocalCopy {
    /// Whether the key may have been present at the download.
    pub fn check(&self, key: impl AsRef<[u8]>) -> bool {
        self.check_many(&[key]) == [true]
    }

    /// [`check`](Self::check) for many keys, which is faster.
    pub fn check_many(&self, keys: &[impl AsRef<[u8]>]) -> Vec<bool> {
        let mut answers = Vec::with_capacity(keys.len());
        self.filter.check(keys.iter().map(AsRef::as_ref), self.taken_at_ms(), &mut answers);
        answers
    }

    /// The time since the download began. The copy has every key acknowledged before that.
    pub fn age(&self) -> Duration {
        // One clock stops while the machine sleeps, and the other may be set back.
        self.taken.elapsed().max(self.taken_at.elapsed().unwrap_or_default())
    }

    /// The filter itself, for its settings and figures.
    pub fn filter(&self) -> &maybed_filter::Filter {
        &self.filter
    }

    fn taken_at_ms(&self) -> u64 {
        self.taken_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
    }
}

fn failed(cause: impl ToString) -> Error {
    Error::Transfer(cause.to_string())
}
