//! Finds spaces and line feeds sixteen bytes at a time. Keys are short, so that beats a call to
//! `memchr` for each.

use wide::u8x16;

use crate::Span;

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
    if let Some(block) = bytes.first_chunk::<32>() {
        let found = matches(block, byte);
        if found != 0 {
            return Some(found.trailing_zeros() as usize);
        }
        from = block.len();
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
    // A vector behind a reference has its length stored and loaded again at every push.
    let mut words = std::mem::take(spans);
    let mut end_words = |mut spaces: u64, offset: usize| {
        while spaces != 0 {
            let space = offset + spaces.trailing_zeros() as usize;
            if space > word_start {
                words.push(Span::new(word_start, space));
            }
            word_start = space + 1;
            spaces &= spaces - 1;
        }
    };
    // One loop over a whole block's spaces costs fewer mispredictions than one for each vector.
    let (blocks, rest) = line[from..].as_chunks::<64>();
    for block in blocks {
        end_words(matches(block, b' '), from);
        from += 64;
    }
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    end_words(matches(&last, b' '), from);
    *spans = words;
    word_start
}

/// A bit for each of at most 64 bytes, which is set where it equals `byte`.
#[inline(always)]
fn matches<const N: usize>(block: &[u8; N], byte: u8) -> u64 {
    block.as_chunks().0.iter().rev().fold(0, |bits, &vector| {
        bits << 16 | u64::from(u8x16::from_array(vector).simd_eq(u8x16::splat(byte)).to_bitmask())
    })
}
