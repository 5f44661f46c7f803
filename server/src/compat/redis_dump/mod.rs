//! RedisBloom's commands for dumping and restoring a filter: `SCANDUMP`, `LOADCHUNK` and
//! `BF.DEBUG`.

mod chunks;
mod dump;
mod restore;

use std::fmt::Write;

use maybed_filter::{ForeignHash, LayerSummary};

pub use self::dump::read;
pub use self::restore::Restores;

/// The reply to `BF.DEBUG`.
pub fn describe_layers(size: u64, layers: &[LayerSummary]) -> String {
    let mut text = format!("size:{size}");
    for LayerSummary { foreign, bytes, bits, hashes, capacity, size, share } in layers {
        let (width, origin) = match foreign {
            None => (128, ""),
            Some(ForeignHash::Bloomd) => (64, " from:bloomd"),
            Some(ForeignHash::Redis64) => (64, " from:redisbloom"),
            Some(ForeignHash::Redis32) => (32, " from:redisbloom"),
        };
        let _ = write!(
            text,
            "\nbytes:{bytes} bits:{bits} hashes:{hashes} hashwidth:{width} \
             capacity:{capacity} size:{size} ratio:{share:.3e}{origin}"
        );
    }
    text
}
