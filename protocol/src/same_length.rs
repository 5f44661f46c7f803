//! Finds a run of keys of one length in the read buffer.

use crate::Span;

/// Adds up to `most` words from those that follow the last of `spans`, for as long as the
/// `gap_bytes` of framing before each are the same as before that one. Returns how many.
///
/// Keys are often of one length, and then a word's place need not wait for the length before it.
#[inline(always)]
pub(crate) fn extend_same_length(
    input: &[u8],
    gap_bytes: usize,
    most: usize,
    spans: &mut Vec<Span>,
) -> usize {
    let Some(&Span { start, end }) = spans.last() else { return 0 };
    let stride = gap_bytes + (end - start) as usize;
    if !(gap_bytes..=stride).contains(&size_of::<u64>()) {
        return 0;
    }
    let gap = |framed: &[u8]| {
        framed.first_chunk().map(|&head| u64::from_le_bytes(head) << (64 - 8 * gap_bytes))
    };
    let model = gap(&input[start as usize - gap_bytes..]);
    let following = input.get(end as usize..).unwrap_or_default().chunks_exact(stride);
    let count = following.take(most).take_while(|framed| gap(framed) == model).count();
    let shifts = (1..count + 1).map(|place| (place * stride) as u32);
    spans.extend(shifts.map(|shift| Span { start: start + shift, end: end + shift }));
    count
}
