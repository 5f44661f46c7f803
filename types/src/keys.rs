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
    /// The span between two offsets, which must be below 4 GiB.
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// The length of the key.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "no caller treats an empty key apart")]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }
}

/// A borrowed list of keys.
#[derive(Clone, Copy, Default)]
pub struct Keys<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
}

impl<'a> Keys<'a> {
    /// The keys that `spans` mark in `bytes`. Every span must lie within `bytes`.
    #[inline]
    pub fn new(bytes: &'a [u8], spans: &'a [Span]) -> Self {
        Self { bytes, spans }
    }

    /// How many keys there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Whether there are none.
    #[inline]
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

/// A list of keys that owns their bytes.
pub struct KeyBuffer {
    bytes: Vec<u8>,
    spans: Vec<Span>,
}

impl KeyBuffer {
    /// Copies the keys, which must take less than 4 GiB together.
    pub fn new<'a>(keys: impl Iterator<Item = &'a [u8]> + Clone) -> Self {
        let mut bytes = Vec::with_capacity(keys.clone().map(<[u8]>::len).sum());
        let spans = Vec::from_iter(keys.map(|key| {
            bytes.extend_from_slice(key);
            Span::new(bytes.len() - key.len(), bytes.len())
        }));
        Self { bytes, spans }
    }

    /// Lends the keys.
    pub fn keys(&self) -> Keys<'_> {
        Keys::new(&self.bytes, &self.spans)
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
