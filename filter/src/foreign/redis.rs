//! The header of a RedisBloom dump: the first chunk that `BF.SCANDUMP` gives.

use bytemuck::{Pod, Zeroable};

use super::{ForeignFilter, damaged};
use crate::FileError;
use crate::adopted::{ForeignHash, ForeignLayer, MAX_LAYERS, check_layers};

const HASHES_64_BITS: u32 = 4;
const NON_SCALING: u32 = 8;
const KNOWN_FLAGS: u32 = 15;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Header {
    size: u64,
    layer_count: u32,
    flags: u32,
    expansion: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct LayerHeader {
    bytes: u64,
    bits: u64,
    size: u64,
    error: f64,
    bits_per_key: f64,
    hashes: u32,
    capacity: u64,
    /// Unless it is 0, the modulus is 2 to this power.
    power: u8,
}

impl ForeignFilter {
    /// Reads the header of a RedisBloom dump. The other chunks are the layers' bits, end to end.
    pub fn from_redis_header(bytes: &[u8]) -> Result<Self, FileError> {
        let not_a_header = || damaged("it is not the header of a RedisBloom dump");
        let (header, rest) =
            bytes.split_at_checked(size_of::<Header>()).ok_or_else(not_a_header)?;
        let Header { layer_count, flags, expansion, .. } = *bytemuck::from_bytes(header);
        let layers: &[LayerHeader] = bytemuck::try_cast_slice(rest).map_err(|_| not_a_header())?;
        if layers.len() != layer_count as usize || !(1..=MAX_LAYERS).contains(&layers.len()) {
            return Err(not_a_header());
        }
        if flags & !KNOWN_FLAGS != 0 {
            return Err(damaged(format!("it has the unknown flags {flags}")));
        }
        let LayerHeader { error, capacity, .. } = layers[0];
        if !(error > 0.0 && error < 1.0) {
            return Err(damaged("its error rate is not between 0 and 1"));
        }
        let scales = flags & NON_SCALING == 0;
        let is_wide = flags & HASHES_64_BITS != 0;
        let filter = Self {
            hash: if is_wide { ForeignHash::Redis64 } else { ForeignHash::Redis32 },
            layers: layers.iter().map(LayerHeader::shape).collect(),
            capacity,
            // A scaling filter gives its first layer half.
            prob: if scales && error < 0.5 { 2.0 * error } else { error },
            growth: if scales { expansion.try_into().unwrap_or(u16::MAX) } else { 0 },
        };
        check_layers(filter.hash, &filter.layers).map_err(damaged)?;
        Ok(filter)
    }
}

impl LayerHeader {
    fn shape(&self) -> ForeignLayer {
        let Self { bytes, bits, size, hashes, capacity, power, .. } = *self;
        let modulus = if power == 0 { bits } else { 1u64.checked_shl(power.into()).unwrap_or(0) };
        ForeignLayer { bytes, modulus, hashes, capacity, size }
    }
}
