//! A filter's layers, described one by one.

use super::kinds::Body;
use crate::bloom::Bloom;
use crate::table::Table;
use crate::{Filter, ForeignHash, ForeignLayer, Settings, Summary, adopted, bloom};

/// The statistics of one Bloom layer, or of the table that follows them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerSummary {
    /// The hashing of a layer from bloomd or RedisBloom. Such a layer takes no more keys.
    pub foreign: Option<ForeignHash>,
    /// Its length.
    pub bytes: u64,
    /// The bits that keys can set.
    pub bits: u64,
    /// Bits that each key sets, and 1 for a table.
    pub hashes: u32,
    /// The keys that it was made for.
    pub capacity: u64,
    /// The keys that it holds.
    pub size: u64,
    /// Its part of the filter's `prob`.
    pub share: f64,
}

impl LayerSummary {
    fn of(layer: &bloom::Layer) -> Self {
        let bloom::LayerMetadata { geometry, capacity, share, size } = layer.metadata;
        let hashes = u32::from(geometry.probes) * u32::from(geometry.probe_bits);
        let (bytes, bits) = (layer.lines.size_bytes(), geometry.bits);
        Self { foreign: None, bytes, bits, hashes, capacity, size, share }
    }

    fn all_of(bloom: &Bloom, settings: &Settings) -> impl Iterator<Item = Self> {
        // An open table has taken over what the layers did not use of their shares.
        let is_closed = bloom.table().is_some_and(Table::is_open);
        let layers = bloom.layers().iter().map(move |layer| {
            let summary = Self::of(layer);
            if is_closed { Self { share: layer.rate(), ..summary } } else { summary }
        });
        let table = bloom.table().zip(bloom.table_summary(settings)).map(|(table, summary)| {
            let (Summary { bytes, capacity, size, .. }, share) = (summary, table.share());
            Self { foreign: None, bytes, bits: 8 * bytes, hashes: 1, capacity, size, share }
        });
        layers.chain(table)
    }

    fn of_foreign(layer: &adopted::Layer, hash: ForeignHash) -> Self {
        let ForeignLayer { bytes, modulus, hashes, capacity, size } = layer.metadata;
        let bits = modulus * layer.metadata.slices(hash);
        Self { foreign: Some(hash), bytes, bits, hashes, capacity, size, share: layer.rate }
    }
}

impl Filter {
    /// A Bloom filter's layers, oldest first. Other kinds give none.
    pub fn layers(&self) -> Vec<LayerSummary> {
        match &self.body {
            Body::Bloom(bloom) => LayerSummary::all_of(bloom, &self.settings).collect(),
            Body::Adopted(adopted) => {
                let foreign =
                    adopted.foreign.iter().map(|it| LayerSummary::of_foreign(it, adopted.hash));
                let own =
                    adopted.own.iter().flat_map(|own| LayerSummary::all_of(own, &self.settings));
                foreign.chain(own).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether some of its keys are in layers that bloomd or RedisBloom made.
    #[inline]
    pub fn has_foreign_layers(&self) -> bool {
        matches!(self.body, Body::Adopted(_))
    }
}
