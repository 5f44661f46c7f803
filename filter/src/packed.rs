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
    let (word, shift, mask) = ((first_bit / 64) as usize, first_bit % 64, (1 << width) - 1);
    let low = word_mut(lines, word);
    *low = *low & !(mask << shift) | value << shift;
    if shift + u64::from(width) > 64 {
        let high = word_mut(lines, word + 1);
        *high = *high & !(mask >> (64 - shift)) | value >> (64 - shift);
    }
}

#[inline(always)]
pub(crate) fn word_mut(lines: &mut Lines, index: usize) -> &mut u64 {
    &mut lines.line_mut(index / 8).0[index % 8]
}
