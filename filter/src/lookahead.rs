//! Prefetching for kinds that take their keys one at a time.

use crate::Digest;

/// Enough keys to cover a cache miss, and few enough that their lines stay in the L1 cache.
const LOOKAHEAD_KEYS: usize = 16;

/// Yields digests in order, and prefetches the lines of those up to [`LOOKAHEAD_KEYS`] ahead.
pub(crate) struct Lookahead<I> {
    /// It must go on giving `None` once it has.
    digests: I,
    ring: [Digest; LOOKAHEAD_KEYS],
    fetched: usize,
    handed_out: usize,
}

impl<I: Iterator<Item = Digest>> Lookahead<I> {
    #[inline(always)]
    pub fn new(digests: I) -> Self {
        Self { digests, ring: Default::default(), fetched: 0, handed_out: 0 }
    }

    #[inline(always)]
    pub fn next(&mut self, burst_keys: usize, prefetch: impl Fn(Digest)) -> Option<Digest> {
        if self.handed_out.is_multiple_of(burst_keys) {
            let (first, length) = (self.fetched, self.ring.len());
            while self.fetched - self.handed_out < length
                && let Some(digest) = self.digests.next()
            {
                self.ring[self.fetched % length] = digest;
                self.fetched += 1;
            }
            for index in first..self.fetched {
                prefetch(self.ring[index % length]);
            }
        }
        if self.handed_out == self.fetched {
            return None;
        }
        let digest = self.ring[self.handed_out % self.ring.len()];
        self.handed_out += 1;
        Some(digest)
    }
}
