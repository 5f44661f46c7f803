//! The keys of a request, left where they are in the read buffer.

use std::fmt;
use std::ops::Range;

/// Where one key lies in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The offset of its first byte.
    pub start: u32,
    /// The offset just past its last byte.
    pub end: u32,
}

impl Span {
    /// The decoders look at less than 4 GiB of input, so offsets fit.
    #[inline]
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

/// Adds up to `most` words from those that follow the last of `spans`, for as long as the
/// `gap_bytes` of framing before each are the same as before that one. Returns how many.
///
/// Keys are often of one length, and then a word's place need not wait for the length before it.
#[inline(always)]
pub(crate) fn extend_alike(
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

/// A borrowed list of keys.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Keys<'a> {
    /// The keys that `spans` mark in `bytes`. Every span must lie within `bytes`.
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    /// How many keys there are.
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    /// The key with the given index, if there is one.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|span| &self.bytes[span.start as usize..span.end as usize])
    }

    /// The keys with the given indexes.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { bytes: self.bytes, spans: &self.spans[range] }
    }

    /// The keys in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone + use<'a> {
        let bytes = self.bytes;
        self.spans.iter().map(move |span| &bytes[span.start as usize..span.end as usize])
    }
}

/// Only the keys: the rest of the buffer holds other commands, perhaps with a password.
impl fmt::Debug for Keys<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl PartialEq for Keys<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
