//! Finds spaces and line feeds eight bytes at a time. Keys are short, so that beats a call to
//! `memchr` for each.

use crate::Span;

const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);

/// The first line feed at or after `from`.
#[inline(always)]
pub(super) fn find_line_feed(input: &[u8], from: usize) -> Option<usize> {
    find(b'\n', &input[from..], usize::MAX).map(|offset| from + offset)
}

/// The first space among the first `within` bytes.
#[inline(always)]
pub(super) fn find_space(bytes: &[u8], within: usize) -> Option<usize> {
    find(b' ', bytes, within).filter(|offset| *offset < within)
}

/// May look a little further than `within`.
#[inline(always)]
fn find(byte: u8, bytes: &[u8], within: usize) -> Option<usize> {
    let mut from = 0;
    for word in bytes.as_chunks().0.iter().take(4) {
        let found = matching_bytes(word, byte);
        if found != 0 {
            return Some(from + found.trailing_zeros() as usize / 8);
        }
        from += 8;
    }
    memchr::memchr(byte, bytes.get(from..within.min(bytes.len()))?).map(|offset| from + offset)
}

/// Adds the words that the spaces of `line[from..]` end, of which the first began at `word_start`.
/// Returns where the unfinished word begins.
#[inline]
pub(super) fn split_words(
    line: &[u8],
    mut from: usize,
    mut word_start: usize,
    spans: &mut Vec<Span>,
) -> usize {
    let mut end_words = |mut spaces: u64, offset: usize| {
        while spaces != 0 {
            let space = offset + spaces.trailing_zeros() as usize;
            if space > word_start {
                spans.push(Span::new(word_start, space));
            }
            word_start = space + 1;
            spaces &= spaces - 1;
        }
    };
    // One loop over a whole block's spaces costs fewer mispredictions than one for each word.
    let (blocks, rest) = line[from..].as_chunks::<64>();
    for block in blocks {
        end_words(space_bits(block), from);
        from += 64;
    }
    end_words(space_bits(rest), from);
    word_start
}

/// A bit for each space in at most 64 bytes.
#[inline]
fn space_bits(bytes: &[u8]) -> u64 {
    // The product gathers the top bit of every byte in the top byte.
    let of_word = |word| matching_bytes(word, b' ').wrapping_mul(0x0002_0408_1020_4081) >> 56;
    let Some(last) = bytes.last_chunk() else {
        return bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte == b' '));
    };
    let words = bytes.as_chunks().0.iter().enumerate();
    // The last eight bytes may overlap the last whole word, which does no harm.
    words
        .fold(of_word(last) << (bytes.len() - 8), |bits, (i, word)| bits | of_word(word) << (8 * i))
}

/// The top bit of each byte that equals `byte`. No carry passes between bytes.
#[inline]
fn matching_bytes(word: &[u8; 8], byte: u8) -> u64 {
    let difference = u64::from_le_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
    !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS)
}
