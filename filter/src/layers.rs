//! A filter's layers, described one by one.

use crate::kinds::Body;
use crate::{Filter, ForeignHash};

/// The figures of one Bloom layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerSummary {
    /// Whose hashing it has, if not ours. Such a layer takes no more keys.
    pub foreign: Option<ForeignHash>,
    /// Its length.
    pub bytes: u64,
    /// The bits that keys can set.
    pub bits: u64,
    /// Bits that each key sets.
    pub hashes: u32,
    /// The keys that it was made for.
    pub capacity: u64,
    /// The keys that it holds.
    pub size: u64,
    /// Its part of the filter's `prob`.
    pub share: f64,
}

impl Filter {
    /// A Bloom filter's layers, oldest first. Other kinds give none.
    pub fn layers(&self) -> Vec<LayerSummary> {
        match &self.body {
            Body::Bloom(bloom) => bloom.layer_summaries().collect(),
            Body::Adopted(adopted) => adopted.layer_summaries(),
            _ => Vec::new(),
        }
    }

    /// Whether some of its keys are in layers that bloomd or RedisBloom made.
    #[inline]
    pub fn has_foreign_layers(&self) -> bool {
        matches!(self.body, Body::Adopted(_))
    }
}
