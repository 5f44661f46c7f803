//! What the fuzz targets share.

#[path = "../../protocol/tests/codecs/harness.rs"]
mod harness;

pub use harness::check_forwarded;

/// Decodes `start` and then `data` whole and in pieces, checks that the outcomes agree, and
/// returns the replies. Some inputs get a request limit that they can exceed.
pub fn converse(start: &[u8], data: &[u8]) -> Vec<u8> {
    let limit = if data.len().is_multiple_of(4) { 96 } else { 1 << 20 };
    harness::check_any_input(&[start, data].concat(), limit).output
}
