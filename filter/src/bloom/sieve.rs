//! Checks a chunk of digests against a stack of layers, one probe at a time.
//!
//! Key by key, every probe would be a branch that no predictor can learn, and its line could only
//! be prefetched by fetching all lines that the key might need. Here each pass tests one probe of
//! all keys still in question, without branching, and prefetches just what the next pass reads.

use super::geometry::Spot;
use super::layer::{BURST_LINES, Layer, Prober};
use crate::Digest;
use crate::cpu::Cpu;

/// Long enough that a pass outlasts a trip to memory, and short enough for the L1 cache.
pub(super) const CHUNK_KEYS: usize = 128;
/// About half of a group pass a probe, and their next lines make one burst.
const GROUP_KEYS: usize = 2 * BURST_LINES;

/// A set of places in a chunk, a word for each group. A list would need stores whose addresses
/// depend on the lines. Without speculative store bypass, every load would wait for those.
type Places = [u32; CHUNK_KEYS / GROUP_KEYS];

pub(super) struct Chunk {
    digests: [Digest; CHUNK_KEYS],
    /// Where each key's next probe falls, be it in this layer or the next.
    spots: [Spot; CHUNK_KEYS],
    len: usize,
}

/// Appends whether each digest is in any of `layers`, which are tried in the order given.
#[inline(always)]
pub(crate) fn check<'a>(
    cpu: Cpu,
    layers: impl Iterator<Item = &'a Layer> + Clone,
    mut digests: impl Iterator<Item = Digest>,
    answers: &mut Vec<bool>,
) {
    let Some(first) = digests.next() else { return };
    let Some(second) = digests.next() else {
        return answers.push(check_one(cpu, layers, first));
    };
    let mut chunk = Chunk::new([first, second]);
    while chunk.fill(&mut digests, layers.clone().next()) {
        let start = answers.len();
        answers.resize(start + chunk.len, false);
        chunk.sieve(&mut layers.clone(), &mut answers[start..]);
        chunk.clear();
    }
}

/// Fetches every line that might be needed, so that there is only one wait for memory.
#[inline(always)]
fn check_one<'a>(
    cpu: Cpu,
    layers: impl Iterator<Item = &'a Layer> + Clone,
    digest: Digest,
) -> bool {
    for layer in layers.clone() {
        layer.prober().prefetch_burst(&[digest]);
    }
    for layer in layers {
        if layer.prober().contains(cpu, digest) {
            return true;
        }
    }
    false
}

impl Chunk {
    /// Callers deal with a lone digest themselves, since setting this up costs more than a check.
    #[inline(always)]
    pub fn new(first: [Digest; 2]) -> Self {
        let mut digests = [Digest::default(); CHUNK_KEYS];
        digests[..2].copy_from_slice(&first);
        Self { digests, spots: [Spot::default(); CHUNK_KEYS], len: 2 }
    }

    #[inline(always)]
    pub fn digests(&self) -> &[Digest] {
        &self.digests[..self.len]
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    /// Takes in digests, starts their probe 0 of `head`, and says whether there are any.
    #[inline(always)]
    pub fn fill(&mut self, more: &mut impl Iterator<Item = Digest>, head: Option<&Layer>) -> bool {
        let head = head.map(Layer::prober);
        let mut len = self.len;
        for start in (0..CHUNK_KEYS).step_by(BURST_LINES) {
            let end = start + BURST_LINES;
            while len < end
                && let Some(digest) = more.next()
            {
                self.digests[len] = digest;
                len += 1;
            }
            if let Some(head) = head {
                for (spot, &digest) in self.spots[start..len].iter_mut().zip(&self.digests[start..])
                {
                    *spot = head.prefetch(digest, 0);
                }
            }
            if len < end {
                break;
            }
        }
        self.len = len;
        len > 0
    }

    /// Sets `found` to whether each digest is in any of `layers`. The first of them must be the
    /// `head` that the chunk was filled for.
    pub fn sieve(&mut self, layers: &mut dyn Iterator<Item = &Layer>, found: &mut [bool]) {
        Cpu::run(
            #[inline(always)]
            |cpu| {
                let mut pending: Places = std::array::from_fn(|group| {
                    !u32::MAX.unbounded_shl(self.len.saturating_sub(group * GROUP_KEYS) as u32)
                });
                let mut next = layers.next().map(Layer::prober);
                while let Some(layer) = next {
                    next = layers.next().map(Layer::prober);
                    let passed = self.sieve_layer(cpu, layer, next, pending);
                    pending = std::array::from_fn(|group| pending[group] & !passed[group]);
                }
                for (found, word) in found.chunks_mut(GROUP_KEYS).zip(pending) {
                    for (place, found) in found.iter_mut().enumerate() {
                        *found = word >> place & 1 == 0;
                    }
                }
            },
        );
    }

    /// Those of `places` that are in `layer`. The others move on to probe 0 of `next`.
    #[inline(always)]
    fn sieve_layer(
        &mut self,
        cpu: Cpu,
        layer: Prober,
        next: Option<Prober>,
        mut places: Places,
    ) -> Places {
        let (digests, _) = self.digests.as_chunks::<GROUP_KEYS>();
        let (spots, _) = self.spots.as_chunks_mut::<GROUP_KEYS>();
        for probe in 0..layer.probes {
            for ((word, digests), spots) in places.iter_mut().zip(digests).zip(&mut *spots) {
                let (tested, mut passed) = (*word, 0);
                for place in ones(tested) {
                    passed |= u32::from(layer.passes(cpu, spots[place])) << place;
                }
                *word = passed;
                if probe + 1 < layer.probes {
                    for place in ones(passed) {
                        spots[place] = layer.prefetch(digests[place], probe + 1);
                    }
                }
                if let Some(next) = next {
                    for place in ones(tested & !passed) {
                        spots[place] = next.prefetch(digests[place], 0);
                    }
                }
            }
        }
        places
    }
}

/// The indexes of a word's ones.
#[inline(always)]
fn ones(mut word: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = std::num::NonZero::new(word)?.trailing_zeros();
        word &= word - 1;
        Some(index as usize)
    })
}
