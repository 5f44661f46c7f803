//! Searches for many digests with AVX2, in three stages that each work on a different burst of them.
//!
//! A stage prefetches what the next one reads, so the waits for memory overlap the other stages and
//! the caller's hashing. In the cache the number of instructions sets the speed, so no read has a
//! bounds check of its own. Each extent's length is checked once for a key, and offsets are clamped
//! to it eight at a time. So no read leaves an array, whatever the table holds.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

use super::group::{Header, OFFSET_SHIFT, STASH_SHIFT};
use super::shape::CELL_BITS;
use super::vector::{Lanes, WINDOW_BYTES};
use super::{BURST_KEYS, Extents};
use crate::Digest;
use crate::cpu::{self, Cpu, Selector};
use crate::lines::LINE_BYTES;

/// A number for each key of a burst.
type Numbers = [u32; BURST_KEYS];
type Vectors = [__m256i; BURST_KEYS / 8];

pub(super) struct Pipeline<'a> {
    extents: &'a Extents,
    lanes: &'static Lanes,
    selector: Selector,
    /// The least length of an extent, which has fewer than 2^32 bits.
    extent_lines: usize,
    /// Bursts take these in turn, so that a new one can start while the last is still needed.
    cells: [Cells; 2],
    turn: bool,
    runs: Runs,
    /// For each burst that has passed all stages, a bit for each digest that is found, and a bit for
    /// each that is undecided.
    answers: [[u16; 8]; 2],
    answered: usize,
}

/// A burst whose headers are on their way.
#[derive(Default)]
struct Cells {
    is_set: bool,
    /// While it is set, each is the start of one of the extents.
    extents: [*const u64; BURST_KEYS],
    /// Counted from the start of the extent, and fewer than it has.
    numbers: Numbers,
    /// The bits after the cell's. Slots that fit a lane never reach the digest's low half.
    rests: Numbers,
}

/// A burst whose slots are on their way.
#[derive(Default)]
struct Runs {
    is_set: bool,
    /// While it is set, each lies within one of the extents.
    windows: [*const [u8; WINDOW_BYTES]; BURST_KEYS],
    start_bits: Numbers,
    /// A low bit for each slot, and the top bit if the group has entries in the stash.
    masks: Numbers,
    rests: Numbers,
}

/// What a burst's headers say.
struct Headers {
    /// Where the cell's count starts, and the bits from there on.
    positions: Numbers,
    counts: Numbers,
    high_halves: Numbers,
}

impl<'a> Pipeline<'a> {
    /// `None` if the slots are too wide or the processor has no AVX2.
    #[inline(always)]
    pub fn new(cpu: Cpu, extents: &'a Extents) -> Option<Self> {
        Some(Self {
            extents,
            lanes: Lanes::of(cpu, extents.shape.slot_bits)?,
            selector: cpu.selector(),
            extent_lines: extents.shape.extent_lines() as usize,
            cells: Default::default(),
            turn: false,
            runs: Runs::default(),
            answers: Default::default(),
            answered: 0,
        })
    }

    /// Moves each burst on by one stage. It takes at most 128 digests in all.
    #[inline(always)]
    pub fn advance(&mut self, burst: Option<&[Digest; BURST_KEYS]>) {
        // SAFETY: `Lanes::of` requires a `Cpu` with AVX2, which has the other features too.
        unsafe { self.advance_avx2(burst) }
    }

    /// A bit for each digest that is found, and a bit for each that must be searched for alone
    /// because its run is too long or its group has entries in the stash.
    pub fn answers(&self) -> (u128, u128) {
        let [found, undecided]: [u128; 2] = cast(self.answers);
        (found & !undecided, undecided)
    }

    /// Other work stands between the two sets of prefetches, and between scalar stores and the vector
    /// loads that would have to wait for them.
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    fn advance_avx2(&mut self, burst: Option<&[Digest; BURST_KEYS]>) {
        let mut headers = Headers { positions: [0; _], counts: [0; _], high_halves: [0; _] };
        let (has_runs, masks, mut covering) = (self.runs.is_set, self.runs.masks, [0; BURST_KEYS]);
        let (older, newer) = (usize::from(self.turn), usize::from(!self.turn));
        let has_cells = std::mem::take(&mut self.cells[older].is_set);
        self.turn = !self.turn;
        if has_cells {
            self.read_headers(older, &mut headers);
        }
        if let Some(burst) = burst {
            self.find_cells(newer, burst);
        }
        if has_runs {
            self.compare(&mut covering);
        }
        self.runs.is_set = has_cells;
        if has_cells {
            self.find_runs(older, &headers);
        }
        if has_runs {
            let beyond_lanes = [u32::MAX << self.lanes.count(); BURST_KEYS];
            self.answers[0][self.answered] = overlaps(covering, masks);
            self.answers[1][self.answered] = overlaps(beyond_lanes, masks);
            self.answered += 1;
        }
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    #[inline(never)]
    fn find_cells(&mut self, turn: usize, burst: &[Digest; BURST_KEYS]) {
        let cells = &mut self.cells[turn];
        let Extents { shape, arrays } = self.extents;
        let by = |bits: u32| _mm_cvtsi32_si128(bits as i32);
        let (cell_bits, extent_bits) = (shape.address_bits(), shape.extents().ilog2());
        let last_cell = all(((shape.extent_groups() as u32) << CELL_BITS) - 1);
        let [mut indexes, mut numbers, mut rests] = [[all(0); 2]; 3];
        for (half, digests) in burst.as_chunks::<8>().0.iter().enumerate() {
            let high = |key: usize| digests[key].high as i64;
            let four =
                |key| _mm256_setr_epi64x(high(key), high(key + 1), high(key + 4), high(key + 5));
            let (a, b) = (four(0), four(2));
            let low_halves = |a, b| {
                cast(_mm256_shuffle_ps::<0b10_00_10_00>(
                    cast::<__m256i, _>(a),
                    cast::<__m256i, _>(b),
                ))
            };
            let leading = |a, b, bits: u32| -> __m256i {
                low_halves(_mm256_srl_epi64(a, by(64 - bits)), _mm256_srl_epi64(b, by(64 - bits)))
            };
            indexes[half] = leading(a, b, extent_bits);
            numbers[half] = _mm256_and_si256(leading(a, b, cell_bits), last_cell);
            let after_cell = |highs| _mm256_sll_epi64(highs, by(cell_bits));
            rests[half] = leading(after_cell(a), after_cell(b), 32);
        }
        (cells.numbers, cells.rests) = (cast(numbers), cast(rests));
        // Loads are cheaper than the extractions that the compiler would use.
        let groups = numbers.map(|numbers| _mm256_srli_epi32::<4>(numbers));
        let numbers: [Numbers; 2] = [cast(indexes), cast(groups)];
        let [indexes, groups] = std::hint::black_box(&numbers);
        let (arrays, extent_lines) = (&arrays[..], self.extent_lines);
        for key in 0..BURST_KEYS {
            let start = arrays[indexes[key] as usize][..extent_lines].as_ptr().cast::<u64>();
            cells.extents[key] = start;
            cpu::prefetch_at(start.wrapping_add(groups[key] as usize));
        }
        cells.is_set = true;
    }

    /// Those cells must have been found.
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    #[inline(never)]
    fn read_headers(&self, turn: usize, headers: &mut Headers) {
        let cells = &self.cells[turn];
        for key in 0..BURST_KEYS {
            let cell = cells.numbers[key];
            // SAFETY: an extent starts with a header for each 16 of its cells, and is borrowed.
            let header = Header(unsafe { *cells.extents[key].add(cell as usize / 16) });
            let position = header.position(self.selector, cell % 16);
            headers.positions[key] = position;
            headers.counts[key] = (header.0 >> position) as u32;
            headers.high_halves[key] = (header.0 >> 32) as u32;
        }
    }

    /// Those cells must have been found.
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    #[inline(never)]
    fn find_runs(&mut self, turn: usize, headers: &Headers) {
        let (cells, shape) = (&self.cells[turn], self.extents.shape);
        let (first_bit, slots) = (shape.slot_start(0) as u32, u32::from(shape.slots));
        let last_byte = (self.extent_lines * LINE_BYTES as usize - WINDOW_BYTES) as u32;
        let mut start_bytes = [0; BURST_KEYS];
        for (key, start_byte) in start_bytes.iter_mut().enumerate() {
            let (cell, counts) = (cells.numbers[key], headers.counts[key]);
            let offset = headers.high_halves[key] >> (OFFSET_SHIFT - 32);
            let slot = cell / 16 * slots + offset + headers.positions[key] - cell % 16;
            self.runs.start_bits[key] = first_bit + slot * u32::from(shape.slot_bits);
            *start_byte = (self.runs.start_bits[key] / 8).min(last_byte);
            let has_stashed = headers.high_halves[key] >> (STASH_SHIFT - 32) << 31;
            self.runs.masks[key] = counts & !counts.wrapping_add(1) | has_stashed;
        }
        for (key, &start) in std::hint::black_box(&start_bytes).iter().enumerate() {
            let window = cells.extents[key].wrapping_byte_add(start as usize);
            self.runs.windows[key] = window.cast();
            cpu::prefetch_at(window);
            cpu::prefetch_at(window.wrapping_byte_add(WINDOW_BYTES - 1));
        }
        self.runs.rests = cells.rests;
    }

    /// Gives a bit for each slot of a window that covers its digest. The runs must be set.
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    #[inline(never)]
    fn compare(&self, covering: &mut Numbers) {
        let Runs { windows, start_bits, rests, .. } = &self.runs;
        let mut compare = |key: usize| {
            // SAFETY: the window was clamped to its extent, which is borrowed.
            let window = unsafe { &*windows[key] };
            covering[key] = self.lanes.at(start_bits[key] as usize).compare(window, rests[key]).0;
        };
        for first in (0..BURST_KEYS).step_by(4) {
            (first..first + 4).for_each(&mut compare);
        }
    }
}

#[target_feature(enable = "avx2")]
#[inline]
fn all(number: u32) -> __m256i {
    _mm256_set1_epi32(number as i32)
}

/// A bit for each key whose two numbers have a set bit in common.
#[target_feature(enable = "avx2")]
#[inline]
fn overlaps(a: Numbers, b: Numbers) -> u16 {
    let (a, b): (Vectors, Vectors) = (cast(a), cast(b));
    let zeros = |half: usize| {
        let is_zero = _mm256_cmpeq_epi32(_mm256_and_si256(a[half], b[half]), all(0));
        _mm256_movemask_ps(cast(is_zero)) as u16
    };
    !(zeros(1) << 8 | zeros(0))
}
