//! Prefetching, and the choice of vector code at run time.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, sync::LazyLock};

use crate::lines::Line;

/// Says which instructions may be used. Only [`Cpu::run`] makes one that allows AVX2.
#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    avx2: bool,
}

impl Cpu {
    pub const PORTABLE: Self = Self { avx2: false };

    /// Runs `job`, compiled for the best instructions that this processor has. That reaches only
    /// inlined code, so `job` and the hot functions under it are marked `#[inline(always)]`.
    #[inline(always)]
    pub fn run<T>(job: impl FnOnce(Cpu) -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt")
        {
            #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
            fn with_avx2<T>(job: impl FnOnce(Cpu) -> T) -> T {
                job(Cpu { avx2: true })
            }
            // SAFETY: the processor has all four features.
            return unsafe { with_avx2(job) };
        }
        job(Self::PORTABLE)
    }

    #[inline(always)]
    pub fn has_avx2(self) -> bool {
        self.avx2
    }

    #[inline(always)]
    pub fn selector(self) -> Selector {
        #[cfg(target_arch = "x86_64")]
        return Selector { pdep: self.avx2 && *HAS_FAST_PDEP };
        #[cfg(not(target_arch = "x86_64"))]
        Selector { pdep: false }
    }

    /// Whether `line` has bit [`bit_of`]`(pattern, m)` set for each multiplier `m`.
    #[inline(always)]
    pub fn has_bits(self, line: &Line, pattern: u32, multipliers: &[u32; 8]) -> bool {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            // SAFETY: `avx2` is only set once the feature has been detected.
            return unsafe { has_bits_avx2(line, pattern, multipliers) };
        }
        multipliers.iter().fold(true, |all, &m| all & line.bit(bit_of(pattern, m)))
    }

    /// Sets some bits. Returns the line's ones before and after.
    #[inline(always)]
    pub fn set_bits(self, line: &mut Line, bits: &LineBits) -> [u32; 2] {
        #[cfg(target_arch = "x86_64")]
        if self.avx2 {
            // SAFETY: `avx2` is only set once the feature has been detected.
            return unsafe { set_bits_avx2(line, bits) };
        }
        let before = line.ones();
        for index in 0..8 {
            line.0
                .iter_mut()
                .zip(bits.alone::<[u64; 8]>(index))
                .for_each(|(word, bit)| *word |= bit);
        }
        [before as u32, line.ones() as u32]
    }
}

/// The bits that [`Cpu::has_bits`] tests, each as its start in [`ONE_BIT`]. That is at most 959.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineBits([u32; 8]);

/// Row `r` of 128 bytes has only bit `r` of its byte 63 set. So any line with one bit is some 64 bytes
/// of a row, and loading those is quicker than shifting a bit into place.
static ONE_BIT: [Line; 16] = {
    let (mut lines, mut row) = ([Line([0; 8]); 16], 0);
    while row < 8 {
        lines[2 * row].0[7] = 1 << (56 + row);
        row += 1;
    }
    lines
};

impl LineBits {
    #[inline(always)]
    pub fn new(pattern: u32, multipliers: &[u32; 8]) -> Self {
        let mut starts = [0; 8];
        for (start, &multiplier) in starts.iter_mut().zip(multipliers) {
            let bit = bit_of(pattern, multiplier) as u32;
            *start = bit % 8 * 128 + (63 - bit / 8);
        }
        Self(starts)
    }

    /// A line with only one of the bits.
    #[inline(always)]
    fn alone<T: bytemuck::Pod>(&self, index: usize) -> T {
        const { assert!(size_of::<T>() == size_of::<Line>()) };
        // SAFETY: the table has 64 bytes after any start, and any bytes are a valid `T`.
        unsafe { ONE_BIT.as_ptr().byte_add(self.0[index] as usize).cast::<T>().read_unaligned() }
    }
}

/// Finds a word's set bits by their rank, in the quickest way that the processor has.
#[derive(Clone, Copy)]
pub(crate) struct Selector {
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pdep: bool,
}

impl Selector {
    /// The position of the set bit of `word` that has `rank` others below it. There must be one.
    #[inline(always)]
    pub fn select(self, word: u64, rank: u32) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if self.pdep {
            // SAFETY: `pdep` is only set once BMI2 has been detected.
            return unsafe { _pdep_u64(1 << rank, word) }.trailing_zeros();
        }
        select_portable(word, rank)
    }
}

/// AMD's processors before Zen 3, and Hygon's, take hundreds of cycles for that instruction.
#[cfg(target_arch = "x86_64")]
static HAS_FAST_PDEP: LazyLock<bool> = LazyLock::new(|| {
    let signature = __cpuid(1).eax;
    let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    !(0x15..=0x18).contains(&family)
});

/// Finds the byte from running sums of all bytes' ones, and then the bit in the same way (Vigna,
/// "Broadword Implementation of Rank/Select Queries", 2008).
#[inline(always)]
fn select_portable(word: u64, rank: u32) -> u32 {
    const LOW: u64 = 0x0101_0101_0101_0101;
    const HIGH: u64 = LOW << 7;
    let bytes_at_most = |sums: u64, rank: u64| {
        let flags = (((rank * LOW) | HIGH) - sums) & HIGH;
        ((flags >> 7).wrapping_mul(LOW) >> 56) as u32
    };
    let pairs = word - (word >> 1 & (LOW * 0x55));
    let nibbles = (pairs & (LOW * 0x33)) + (pairs >> 2 & (LOW * 0x33));
    let sums = ((nibbles + (nibbles >> 4)) & (LOW * 0x0f)).wrapping_mul(LOW);
    let shift = 8 * bytes_at_most(sums, rank.into());
    let rank_in_byte = u64::from(rank) - (sums << 8 >> shift & 0xff);
    let spread = ((word >> shift & 0xff) * LOW) & 0x8040_2010_0804_0201;
    let bit_sums = ((spread + (LOW * 0x7f)) >> 7 & LOW).wrapping_mul(LOW);
    shift + bytes_at_most(bit_sums, rank_in_byte)
}

/// One of a line's 512 bits: the top nine bits of the product.
#[inline(always)]
pub(crate) fn bit_of(pattern: u32, multiplier: u32) -> usize {
    (pattern.wrapping_mul(multiplier) >> 23) as usize
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn has_bits_avx2(line: &Line, pattern: u32, multipliers: &[u32; 8]) -> bool {
    let [low, high]: [__m256; 2] = bytemuck::cast(line.0);
    let products =
        _mm256_mullo_epi32(_mm256_set1_epi32(pattern as i32), bytemuck::cast(*multipliers));
    // A product's top bit picks the half of the line, the next three the word, the next five the
    // bit.
    let word_indexes = _mm256_srli_epi32::<28>(products);
    let words = _mm256_blendv_ps(
        _mm256_permutevar8x32_ps(low, word_indexes),
        _mm256_permutevar8x32_ps(high, word_indexes),
        _mm256_castsi256_ps(products),
    );
    // Shifts each wanted bit to the top of its word.
    let shifts = _mm256_andnot_si256(_mm256_srli_epi32::<23>(products), _mm256_set1_epi32(31));
    let wanted = _mm256_sllv_epi32(_mm256_castps_si256(words), shifts);
    _mm256_movemask_ps(_mm256_castsi256_ps(wanted)) == 0xff
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn set_bits_avx2(line: &mut Line, bits: &LineBits) -> [u32; 2] {
    let before: [__m256i; 2] = bytemuck::cast(line.0);
    let [mut low, mut high] = before;
    for index in 0..8 {
        let [in_low, in_high]: [__m256i; 2] = bits.alone(index);
        (low, high) = (_mm256_or_si256(low, in_low), _mm256_or_si256(high, in_high));
    }
    line.0 = bytemuck::cast([low, high]);

    // Both counts share one horizontal sum, in the two halves of a word.
    let counts =
        _mm256_or_si256(ones_avx2(before), _mm256_slli_epi64::<32>(ones_avx2([low, high])));
    let counts: u64 = bytemuck::cast::<_, [u64; 4]>(counts).iter().sum();
    bytemuck::cast(counts)
}

/// Four numbers that sum to the ones of both vectors, from a table of nibbles.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn ones_avx2(vectors: [__m256i; 2]) -> __m256i {
    let table = bytemuck::cast([[0_u8, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4]; 2]);
    let mut counts = _mm256_setzero_si256();
    for vector in vectors {
        for nibbles in [vector, _mm256_srli_epi16::<4>(vector)] {
            let nibbles = _mm256_and_si256(nibbles, _mm256_set1_epi8(0xf));
            counts = _mm256_add_epi8(counts, _mm256_shuffle_epi8(table, nibbles));
        }
    }
    _mm256_sad_epu8(counts, _mm256_setzero_si256())
}

/// Starts loading `items[index]` into the cache. An index out of range does no harm.
#[inline(always)]
pub(crate) fn prefetch<T>(items: &[T], index: usize) {
    prefetch_at(items.as_ptr().wrapping_add(index));
}

/// Any address will do.
#[inline(always)]
pub(crate) fn prefetch_at<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint that never faults, and every x86-64 processor has SSE.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch is a hint that never faults and changes no register or memory.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn select_finds_each_set_bit() {
        let mut rng = fastrand::Rng::with_seed(1);
        for word in (0..2_000).map(|_| rng.u64(..) & rng.u64(..)).chain([1, 1 << 63, u64::MAX]) {
            for (rank, bit) in (0..).zip((0..64).filter(|bit| word >> bit & 1 == 1)) {
                assert_eq!(Cpu::PORTABLE.selector().select(word, rank), bit);
                assert_eq!(Cpu::run(|cpu| cpu.selector().select(word, rank)), bit);
            }
        }
    }

    #[test]
    fn vector_and_portable_code_agree() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut passed = 0;
        for _ in 0..100_000 {
            let line = Line([(); 8].map(|()| rng.u64(..) | rng.u64(..) | rng.u64(..)));
            let (pattern, multipliers) = (rng.u32(..), [(); 8].map(|()| rng.u32(..)));
            let portable = Cpu::PORTABLE.has_bits(&line, pattern, &multipliers);
            assert_eq!(Cpu::run(|cpu| cpu.has_bits(&line, pattern, &multipliers)), portable);
            passed += u32::from(portable);

            let [mut by_vector, mut by_portable] = [Line(line.0.map(|word| !word)); 2];
            let (bits, mut expected) = (LineBits::new(pattern, &multipliers), by_vector);
            let before = expected.ones() as u32;
            let added = multipliers.iter().filter(|&&m| expected.set_bit(bit_of(pattern, m)));
            let ones = [before, before + added.count() as u32];
            assert_eq!(Cpu::run(|cpu| cpu.set_bits(&mut by_vector, &bits)), ones);
            assert_eq!(Cpu::PORTABLE.set_bits(&mut by_portable, &bits), ones);
            assert_eq!([by_vector, by_portable], [expected; 2]);
        }
        assert!((30_000..40_000).contains(&passed), "(7/8)^8 of all should pass, not {passed}");
    }
}
