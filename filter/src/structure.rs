//! What each kind provides, and the prefetching loop that all of them share.

use crate::cpu::Cpu;
use crate::kinds::Metadata;
use crate::lines::Lines;
use crate::{Budget, Change, Digest, Refusal, Settings, Summary};

/// One kind of filter, seen through digests. The per-key methods should be `#[inline(always)]`.
pub(crate) trait Structure {
    /// Starts loading the lines that `contains` or `apply` will read.
    fn prefetch(&self, digest: Digest);

    fn contains(&self, cpu: Cpu, digest: Digest, now_ms: u64) -> bool;

    /// Appends an answer for each digest.
    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        let mut ahead = Lookahead::new(digests);
        while let Some(digest) = ahead.next(self) {
            answers.push(self.contains(cpu, digest, now_ms));
        }
    }

    /// An upper bound on the copies held.
    fn count(&self, digest: Digest, now_ms: u64) -> u64 {
        self.contains(Cpu::PORTABLE, digest, now_ms).into()
    }

    /// Applies one change, deterministically. A refusal leaves everything as it was.
    fn apply(&mut self, request: &Request, digest: Digest) -> Result<Outcome, Refusal>;

    /// Applies the change to each digest in turn, up to the first refusal.
    #[inline(always)]
    fn apply_each(
        &mut self,
        request: &Request,
        digests: impl Iterator<Item = Digest>,
        mut report: impl FnMut(Digest, Outcome),
    ) -> Result<(), Refusal> {
        let mut ahead = Lookahead::new(digests);
        while let Some(digest) = ahead.next(self) {
            self.require_committed(request)?;
            report(digest, self.apply(request, digest)?);
        }
        Ok(())
    }

    /// To be called before any write that may follow the making of a layer.
    #[inline(always)]
    fn require_committed(&self, request: &Request) -> Result<(), Refusal> {
        let pauses = request.budget.pauses() && !request.is_replay;
        if pauses && !self.arrays().all(Lines::is_committed) {
            Err(Refusal::Uncommitted)
        } else {
            Ok(())
        }
    }

    fn release_expired(&mut self, _now_ms: u64) {}

    fn size(&self) -> u64;

    fn summary(&self, settings: &Settings, now_ms: u64) -> Summary;

    /// Everything that a file must hold besides the settings and the arrays.
    fn metadata(&self) -> Metadata;

    /// The arrays, in the order in which a file holds them.
    fn arrays(&self) -> impl Iterator<Item = &Lines>;

    /// The same arrays in the same order.
    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines>;
}

/// What the keys of one batch of changes have in common.
pub(crate) struct Request<'a> {
    pub change: Change,
    pub now_ms: u64,
    /// The change was acknowledged earlier, so it must not be refused as [`Refusal::Full`].
    pub is_replay: bool,
    pub settings: &'a Settings,
    pub budget: &'a Budget,
    pub cpu: Cpu,
}

/// What became of one key.
pub(crate) struct Outcome {
    /// It was new, or it was removed.
    pub answer: bool,
    /// A replay needs it.
    pub is_effect: bool,
}

/// Enough keys to cover a trip to memory, and few enough that their lines stay in the L1 cache.
const LOOKAHEAD_KEYS: usize = 16;

/// Hands out digests in order, each some keys after its lines were prefetched.
pub(crate) struct Lookahead<I> {
    digests: std::iter::Fuse<I>,
    ring: [Digest; LOOKAHEAD_KEYS],
    fetched: usize,
    handed_out: usize,
}

impl<I: Iterator<Item = Digest>> Lookahead<I> {
    #[inline(always)]
    pub fn new(digests: I) -> Self {
        Self { digests: digests.fuse(), ring: Default::default(), fetched: 0, handed_out: 0 }
    }

    #[inline(always)]
    pub fn next(&mut self, structure: &(impl Structure + ?Sized)) -> Option<Digest> {
        while self.fetched - self.handed_out < LOOKAHEAD_KEYS
            && let Some(digest) = self.digests.next()
        {
            structure.prefetch(digest);
            self.ring[self.fetched % LOOKAHEAD_KEYS] = digest;
            self.fetched += 1;
        }
        if self.handed_out == self.fetched {
            return None;
        }
        let digest = self.ring[self.handed_out % LOOKAHEAD_KEYS];
        self.handed_out += 1;
        Some(digest)
    }
}
