//! Fields of any width up to 57 bits, packed without gaps across an array of lines.
//!
//! Bit `i` of an array is bit `i % 8` of byte `i / 8`, and a field's lowest bit comes first.

use crate::lines::{LINE_BITS, Line, Lines};

/// A read takes a whole word from a field's first byte, so arrays end in a spare one.
pub(crate) const SPARE_BITS: u64 = 64;

/// The length of an array whose fields take `bits` in all.
pub(crate) fn line_count(bits: u64) -> u64 {
    (bits + SPARE_BITS).div_ceil(LINE_BITS)
}

/// The 57 or more bits that start at `first_bit`.
#[inline(always)]
pub(crate) fn bits_from(lines: &[Line], first_bit: u64) -> u64 {
    let first_byte = (first_bit / 8) as usize;
    let bytes = &bytemuck::cast_slice::<_, u8>(lines)[first_byte..first_byte + 8];
    bytemuck::pod_read_unaligned::<u64>(bytes) >> (first_bit % 8)
}

#[inline(always)]
pub(crate) fn get(lines: &[Line], width: u8, index: u64) -> u64 {
    bits_from(lines, index * u64::from(width)) & ((1 << width) - 1)
}

/// `value` must fit in `width` bits.
#[inline(always)]
pub(crate) fn set(lines: &mut Lines, width: u8, index: u64, value: u64) {
    let first_bit = index * u64::from(width);
    let (bytes, shift) = (bytes_mut(lines, first_bit), first_bit % 8);
    let others = u64::from_le_bytes(*bytes) & !(((1 << width) - 1) << shift);
    *bytes = (others | value << shift).to_le_bytes();
}

/// [`get`] for a field that lies within two bytes. It seldom reads from a second line.
#[inline(always)]
pub(crate) fn get_short(lines: &[Line], width: u8, index: u64) -> u16 {
    let first_bit = index * u64::from(width);
    let bytes = &bytemuck::cast_slice::<_, u8>(lines)[(first_bit / 8) as usize..][..2];
    bytemuck::pod_read_unaligned::<u16>(bytes) >> (first_bit % 8) & ((1 << width) - 1)
}

/// Flips the bits of such a field that are set in `change`.
#[inline(always)]
pub(crate) fn flip_short(lines: &mut Lines, width: u8, index: u64, change: u16) {
    let first_bit = index * u64::from(width);
    let bytes = bytes_mut::<2>(lines, first_bit);
    *bytes = (u16::from_le_bytes(*bytes) ^ change << (first_bit % 8)).to_le_bytes();
}

/// Up to a word's bytes, from the one that holds `first_bit`.
#[inline(always)]
fn bytes_mut<const N: usize>(lines: &mut Lines, first_bit: u64) -> &mut [u8; N] {
    let byte = (first_bit / 8) as usize;
    let words = bytemuck::cast_slice_mut(lines.words_mut(byte / 8..byte / 8 + 2));
    words[byte % 8..].first_chunk_mut().expect("two words hold them")
}

#[inline(always)]
pub(crate) fn word_mut(lines: &mut Lines, index: usize) -> &mut u64 {
    &mut lines.line_mut(index / 8).0[index % 8]
}
