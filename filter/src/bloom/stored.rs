//! A Bloom filter's part of a file's header.

use serde::{Deserialize, Serialize};

use super::{Bloom, Layer, LayerMetadata, StackSettings};
use crate::lines::Lines;
use crate::table::{Holds, Table, TableMetadata};
use crate::{Layout, MAX_CAPACITY};

/// Far more layers than any memory holds, since each is at least twice the last.
pub(super) const MAX_LAYERS: usize = 1024;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct BloomMetadata {
    pub layers: Vec<LayerMetadata>,
    /// A file has the tables at the end of its header, so that one without them is of version 1.
    #[serde(skip)]
    pub table: Option<TableMetadata>,
}

impl Bloom {
    pub fn metadata(&self) -> BloomMetadata {
        let layers = self.layers.iter().map(|layer| layer.metadata).collect();
        BloomMetadata { layers, table: self.table().map(Table::metadata) }
    }
}

impl BloomMetadata {
    pub fn line_counts(&self, stack: &StackSettings) -> Result<Vec<u64>, &'static str> {
        if self.layers.len() > MAX_LAYERS || self.layers.is_empty() && self.table.is_none() {
            return Err("it has no layers or too many");
        }
        for layer in &self.layers {
            if !layer.geometry.is_valid() || layer.geometry.layout != stack.layout {
                return Err("a layer has an impossible geometry");
            }
            // Each new key sets a bit. Bounding counts by bits also bounds the next layer's size.
            if !(1..=layer.geometry.bits.min(MAX_CAPACITY)).contains(&layer.capacity)
                || layer.size > layer.geometry.bits
            {
                return Err("a layer has more keys than bits");
            }
        }
        let spent: f64 = self.layers.iter().map(|layer| layer.share).sum();
        if !(spent <= stack.prob && self.layers.iter().all(|layer| layer.share > 0.0)) {
            return Err("its layers' shares do not fit its prob");
        }
        let mut line_counts: Vec<_> =
            self.layers.iter().map(|layer| layer.geometry.line_count()).collect();
        if let Some(table) = &self.table {
            if stack.layout != Layout::Lines {
                return Err("its layout has no table");
            }
            line_counts.extend(table.line_counts()?);
        }
        Ok(line_counts)
    }

    pub fn restore(
        self,
        prob: f64,
        arrays: &mut impl Iterator<Item = Lines>,
    ) -> Result<Bloom, &'static str> {
        let mut layers = Vec::with_capacity(self.layers.len());
        let parts = self.layers.into_iter().zip(&mut *arrays);
        layers.extend(parts.map(|(metadata, lines)| Layer::restore(metadata, lines)));
        let table = self.table.map(|table| table.restore(Holds::Set, prob, arrays)).transpose()?;
        Ok(Bloom { layers, table: table.map(Box::new) })
    }
}
