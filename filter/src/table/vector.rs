//! Searching a run of slots, and moving slots along, with AVX2. `extent.rs` has the portable twins.
#![allow(unsafe_code)]
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::ops::Range;

use crate::cpu::Cpu;
use crate::lines::Lines;

pub(super) const WINDOW_BYTES: usize = 16;
/// A slot must fit in a lane of 32 bits, wherever in a byte it starts.
const MAX_LANE_BITS: usize = 25;

/// How to unpack slots of one width. Only [`Lanes::of`] hands one out, so holding a reference to
/// it or to its parts proves that the processor has AVX2.
pub(super) struct Lanes {
    /// By the bit of its first byte at which the run starts.
    unpackers: [Unpacker; 8],
    count: usize,
}

/// Puts slot `i` of a run at the top of lane `i`.
#[derive(Clone, Copy)]
#[repr(align(128))]
pub(super) struct Unpacker {
    bytes: [u32; 8],
    shifts: [u32; 8],
    masks: [u32; 8],
}

/// By width, less one.
static LANES: [Lanes; MAX_LANE_BITS] = {
    const BLANK: Unpacker = Unpacker { bytes: [0; 8], shifts: [0; 8], masks: [0; 8] };
    let mut all = [const { Lanes { unpackers: [BLANK; 8], count: 0 } }; MAX_LANE_BITS];
    let mut index = 0;
    while index < MAX_LANE_BITS * 64 {
        let (width, start, lane) = (index / 64 + 1, index / 8 % 8, index % 8);
        let (bit, lanes) = ((start + lane * width) as u32, &mut all[width - 1]);
        lanes.unpackers[start].bytes[lane] = bit / 8 * 0x0101_0101 + 0x0302_0100;
        lanes.unpackers[start].shifts[lane] = 32 - width as u32 - bit % 8;
        lanes.unpackers[start].masks[lane] = u32::MAX << (32 - width);
        if 7 + (lane + 1) * width <= 8 * WINDOW_BYTES {
            lanes.count = lane + 1;
        }
        index += 1;
    }
    all
};

impl Lanes {
    /// `None` if the slots are too wide or the processor has no AVX2.
    #[inline(always)]
    pub fn of(cpu: Cpu, slot_bits: u8) -> Option<&'static Self> {
        LANES.get(usize::from(slot_bits).wrapping_sub(1)).filter(|_| cpu.has_avx2())
    }

    /// The longest run that one step takes.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    /// For a run that starts at `bit`.
    #[inline(always)]
    pub fn at(&self, bit: usize) -> &Unpacker {
        &self.unpackers[bit % 8]
    }
}

impl Unpacker {
    /// Whether one of the first `len` slots covers `rest`, and if not, how many sort before it.
    #[inline(always)]
    pub fn search(&self, window: &[u8; WINDOW_BYTES], len: usize, rest: u64) -> (bool, usize) {
        let ((covering, earlier), in_run) =
            (self.compare(window, (rest >> 32) as u32), (1 << len) - 1);
        (covering & in_run != 0, (earlier & in_run).count_ones() as usize)
    }

    /// A bit for each lane that covers `rest`, and one for each that sorts before it.
    #[inline(always)]
    pub fn compare(&self, window: &[u8; WINDOW_BYTES], rest: u32) -> (u32, u32) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an unpacker is only reached through `Lanes::of`, which requires AVX2.
        return unsafe { self.compare_avx2(window, rest) };
        #[cfg(not(target_arch = "x86_64"))]
        unreachable!("only AVX2 has lanes for {window:?} and {rest}")
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    #[inline]
    fn compare_avx2(&self, window: &[u8; WINDOW_BYTES], rest: u32) -> (u32, u32) {
        let (zero, rest) = (_mm256_setzero_si256(), _mm256_set1_epi32(rest as i32));
        let window = _mm256_broadcastsi128_si256(bytemuck::cast(*window));
        let entries = _mm256_shuffle_epi8(window, bytemuck::cast(self.bytes));
        let entries = _mm256_sllv_epi32(entries, bytemuck::cast(self.shifts));
        let entries = _mm256_and_si256(entries, bytemuck::cast(self.masks));
        let fingerprint_bits = _mm256_xor_si256(entries, _mm256_sub_epi32(zero, entries));
        let differences = _mm256_and_si256(_mm256_xor_si256(entries, rest), fingerprint_bits);
        let covering = _mm256_cmpeq_epi32(differences, zero);
        let earlier = _mm256_cmpeq_epi32(_mm256_min_epu32(entries, rest), entries);
        let bits = |lanes| _mm256_movemask_ps(_mm256_castsi256_ps(lanes)) as u32;
        (bits(covering), bits(earlier))
    }
}

/// The words that one step of a shift writes.
const STEP_WORDS: usize = 8;

/// Moves `bits` up by `width`, dropping the last of them, and puts `value` in the gap. Returns false
/// and does nothing without AVX2, or if the array has too few words before them.
#[inline(always)]
pub(super) fn shift_in(
    cpu: Cpu,
    lines: &mut Lines,
    bits: Range<usize>,
    width: usize,
    value: u64,
) -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        let end_word = bits.end / 64 + 1;
        let word_count = (end_word - bits.start / 64).next_multiple_of(STEP_WORDS) + 1;
        if let Some(first_word) = end_word.checked_sub(word_count).filter(|_| cpu.has_avx2()) {
            let words = lines.words_mut(first_word..end_word + 1);
            let bits = bits.start - 64 * first_word..bits.end - 64 * first_word;
            // SAFETY: `cpu` says that the processor has AVX2.
            unsafe { shift_avx2(&mut words[..word_count], bits.start + width..bits.end, width) };
            let gap = &mut bytemuck::cast_slice_mut(words)[bits.start / 8..][..8];
            let (old, shift) = (bytemuck::pod_read_unaligned::<u64>(gap), bits.start % 8);
            let new = old & !(((1 << width) - 1) << shift) | value << shift;
            gap.copy_from_slice(&new.to_le_bytes());
            return true;
        }
    }
    let _ = (cpu, lines, bits, width, value);
    false
}

/// Gives each of `bits` the value of the bit `width` below it. Works down from the last word, in whole steps, so that most shifts take the same branches. The
/// first word is only read.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn shift_avx2(words: &mut [u64], bits: Range<usize>, width: usize) {
    let all = |number: usize| _mm256_set1_epi64x(number as i64);
    let load = |words: &[u64]| bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..4]));
    let (zero, ones) = (all(0), all(usize::MAX));
    let mut end = words.len();
    while end > STEP_WORDS {
        let step = &mut words[end - STEP_WORDS - 1..end];
        end -= STEP_WORDS;
        for half in [4, 0] {
            let word_starts =
                _mm256_add_epi64(all(64 * (end + half)), _mm256_setr_epi64x(0, 64, 128, 192));
            // Where a bit lies in each word. A shift by 64 or more, or by less than 0, gives zero.
            let place = |bit: usize| _mm256_sub_epi64(all(bit), word_starts);
            let from = |bit: usize| _mm256_sllv_epi64(ones, _mm256_max_epi32(place(bit), zero));
            let (lower, old): (__m256i, __m256i) = (load(&step[half..]), load(&step[half + 1..]));
            let moved = _mm256_or_si256(
                _mm256_sllv_epi64(old, all(width)),
                _mm256_srlv_epi64(lower, all(64 - width)),
            );
            let changed = _mm256_andnot_si256(from(bits.end), from(bits.start));
            let result =
                _mm256_xor_si256(old, _mm256_and_si256(_mm256_xor_si256(old, moved), changed));
            step[half + 1..half + 5].copy_from_slice(&bytemuck::cast::<_, [u64; 4]>(result));
        }
    }
}
