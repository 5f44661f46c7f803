//! A key is hashed once. Every position in every layer follows from that digest.

use std::fmt;

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;
use xxhash_rust::xxh3::xxh3_128_with_seed;

/// The 128-bit hash of a key.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Digest {
    pub(crate) high: u64,
    pub(crate) low: u64,
}

/// How a filter turns keys into digests.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Hasher {
    /// XXH3-128.
    Xxh3 {
        /// Filters with equal seeds give a key the same digest.
        seed: u64,
        /// The seed was drawn at random and must not be shown.
        secret: bool,
    },
    /// SipHash-1-3 with 128 bits of output, for keys that an adversary chooses.
    SipHash {
        /// Always secret.
        key: [u8; 16],
    },
}

impl Digest {
    /// The form in which digests are stored.
    pub fn to_le_bytes(self) -> [u8; 16] {
        (u128::from(self.high) << 64 | u128::from(self.low)).to_le_bytes()
    }

    /// The inverse of [`Self::to_le_bytes`].
    pub fn from_le_bytes(bytes: [u8; 16]) -> Self {
        Self::from_u128(u128::from_le_bytes(bytes))
    }

    #[inline(always)]
    pub(crate) fn from_u128(value: u128) -> Self {
        Self { high: (value >> 64) as u64, low: value as u64 }
    }

    /// The `index`th of a series of independent 64-bit values.
    ///
    /// Plain double hashing would put all of a key's probes in one place whenever `high` is small,
    /// which sets a floor under a small filter's rate. The multiplication breaks that pattern.
    #[inline(always)]
    pub(crate) fn probe(self, index: u32) -> u64 {
        let sum = self.low.wrapping_add(self.high.wrapping_mul(index.into()));
        (sum ^ (sum >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
    }
}

/// Maps a probe evenly onto `0..range` by its high bits. Halving `range` halves the result.
#[inline(always)]
pub(crate) fn scale(probe: u64, range: u64) -> u64 {
    ((u128::from(probe) * u128::from(range)) >> 64) as u64
}

impl Hasher {
    /// Hashes one key.
    #[inline(always)]
    pub fn digest(&self, key: &[u8]) -> Digest {
        Digest::from_u128(match self {
            Self::Xxh3 { seed, .. } => xxh3_128_with_seed(key, *seed),
            Self::SipHash { key: secret } => siphash(secret, key),
        })
    }

    /// The hash without its seed.
    pub fn name(&self) -> maybed_types::Hash {
        match self {
            Self::Xxh3 { .. } => maybed_types::Hash::Xxh3,
            Self::SipHash { .. } => maybed_types::Hash::SipHash,
        }
    }

    /// Whether the seed or key must be kept from those who may only check.
    pub fn is_secret(&self) -> bool {
        !matches!(self, Self::Xxh3 { secret: false, .. })
    }
}

/// The digests of some keys. Unlike `Iterator::map`, it is sure to be inlined.
pub(crate) struct Digests<I> {
    pub keys: I,
    pub hasher: Hasher,
}

impl<'k, I: Iterator<Item = &'k [u8]>> Iterator for Digests<I> {
    type Item = Digest;

    #[inline(always)]
    fn next(&mut self) -> Option<Digest> {
        Some(self.hasher.digest(self.keys.next()?))
    }
}

/// Kept out of line, so that the loops of the default hash stay small.
#[inline(never)]
fn siphash(secret: &[u8; 16], key: &[u8]) -> u128 {
    SipHasher13::new_with_key(secret).hash(key).as_u128()
}

impl fmt::Debug for Hasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Xxh3 { seed, secret: false } => write!(f, "Xxh3(seed {seed})"),
            Self::Xxh3 { .. } => f.write_str("Xxh3(secret seed)"),
            Self::SipHash { .. } => f.write_str("SipHash(secret key)"),
        }
    }
}
