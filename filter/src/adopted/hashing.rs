//! Where bloomd and RedisBloom put a key's bits.

use serde::{Deserialize, Serialize};

use super::{ForeignLayer, spooky};

const REDIS_64_SEED: u64 = 0xc6a4_a793_5bd1_e995;
const REDIS_32_SEED: u32 = 0x9747_b28c;
/// The largest prime of 64 bits.
const BLOOMD_PRIME: u64 = u64::MAX - 58;

/// How a foreign layer hashes keys. Stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ForeignHash {
    /// bloomd's MurmurHash3 and SpookyHash V1, with a slice for each hash.
    Bloomd,
    /// RedisBloom's MurmurHash64A.
    Redis64,
    /// The 32-bit MurmurHash2 of RedisBloom's early releases.
    Redis32,
}

/// The hashes of a key, from which its bits in every layer are computed.
pub(super) type KeyHashes = [u64; 4];

impl ForeignHash {
    pub(super) fn hashes(self, key: &[u8]) -> KeyHashes {
        match self {
            Self::Bloomd => {
                let murmur = murmur3::murmur3_x64_128_of_slice(key, 0);
                let [third, fourth] = spooky::hash(key);
                [murmur as u64, (murmur >> 64) as u64, third, fourth]
            }
            Self::Redis64 => {
                let start = murmur2::murmur64a(key, REDIS_64_SEED);
                [start, murmur2::murmur64a(key, start), 0, 0]
            }
            Self::Redis32 => {
                let start = murmur2::murmur2(key, REDIS_32_SEED);
                [start.into(), murmur2::murmur2(key, start).into(), 0, 0]
            }
        }
    }

    /// The index of a key's `probe`th bit.
    #[inline(always)]
    pub(super) fn bit_index(self, hashes: &KeyHashes, probe: u64, layer: &ForeignLayer) -> u64 {
        if self != Self::Bloomd {
            return hashes[0].wrapping_add(probe.wrapping_mul(hashes[1])) % layer.modulus;
        }
        let derived = || hashes[1].wrapping_add(probe.wrapping_mul(hashes[3]) % BLOOMD_PRIME);
        let hash = hashes.get(probe as usize).copied().unwrap_or_else(derived);
        probe * layer.modulus + hash % layer.modulus
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hashes_match_their_vectors() {
        let vectors = include_str!("../../tests/files/foreign-hashes.txt").lines();
        let mut longest = 0;
        for line in vectors {
            let fields: Vec<_> = line.splitn(7, ' ').collect();
            let hex = |field: &&str| u64::from_str_radix(field, 16).expect("hex");
            let hashes: Vec<_> = fields[..6].iter().map(hex).collect();
            let key = fields[6].as_bytes();
            assert_eq!(ForeignHash::Bloomd.hashes(key), hashes[..4], "{line}");
            assert_eq!(ForeignHash::Redis64.hashes(key)[..2], hashes[4..], "{line}");
            longest = longest.max(key.len());
        }
        assert_eq!(longest, 400);
    }

    /// The vectors of Apache Kafka, whose partitioner has this hash and seed.
    #[test]
    fn the_old_hash_is_murmur2_with_its_usual_seed() {
        for (key, first) in
            [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)]
        {
            assert_eq!(
                ForeignHash::Redis32.hashes(key.as_bytes())[0],
                u64::from(first.cast_unsigned())
            );
        }
    }
}
