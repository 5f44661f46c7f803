//! Redis's Lua scripts, as far as callers see them: what they can ask, and what is cached.

mod cache;
mod one_liner;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::cache::ScriptCache;
pub(crate) use self::one_liner::{OneLiner, Passed};
use crate::Keys;
use crate::name::hex;

/// A request about scripts. Only a group's leader keeps and runs them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum ScriptOp<'a> {
    /// Answers `Reply::Bytes`, which is RESP. For a one-liner that was named by its digest, it
    /// answers `Reply::Many` of that and the text, so that the caller's node can keep it.
    Run(#[serde(borrow)] ScriptCall<'a>),
    /// Keeps a script. If it does not compile, the answer is `Reply::Bytes`, a RESP error.
    Load { text: &'a [u8] },
    /// Answers `Reply::Answers`: which of the digests are those of kept scripts.
    Exists {
        #[serde(skip)]
        digests: Keys<'a>,
    },
    /// Forgets the caller's scripts.
    Flush,
}

/// A script, and what it is called with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptCall<'a> {
    /// Its text, or with `by_digest` its digest in hexadecimal.
    pub script: &'a [u8],
    /// See `script`.
    pub by_digest: bool,
    /// Its `KEYS` and then its `ARGV`.
    #[serde(skip)]
    pub words: Keys<'a>,
    /// How many of the words are `KEYS`.
    pub key_count: usize,
    /// Whether its writes are refused.
    pub read_only: bool,
    /// Whether its reply is to be RESP3.
    pub is_resp3: bool,
}

impl<'a> ScriptCall<'a> {
    /// The names of the filters that it may use.
    pub fn keys(&self) -> Keys<'a> {
        self.words.slice(0..self.key_count)
    }

    /// Its `ARGV`.
    pub fn arguments(&self) -> Keys<'a> {
        self.words.slice(self.key_count..self.words.len())
    }
}

/// The SHA-1 of a script's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptDigest([u8; 20]);

impl ScriptDigest {
    /// The digest of a text.
    pub fn of(text: &[u8]) -> Self {
        Self(sha1_smol::Sha1::from(text).digest().bytes())
    }

    /// Reads hexadecimal, in either letter case.
    pub fn parse(word: &[u8]) -> Option<Self> {
        let mut bytes = [0; 20];
        for (byte, [high, low]) in bytes.iter_mut().zip(word.as_chunks().0) {
            *byte = hex(*high, *low)?;
        }
        (word.len() == 2 * bytes.len()).then_some(Self(bytes))
    }
}

impl fmt::Display for ScriptDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
