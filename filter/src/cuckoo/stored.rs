//! A cuckoo filter's part of a file's header.

use serde::{Deserialize, Serialize};

use super::Cuckoo;
use super::layer::{Layer, LayerMetadata};
use super::overflow::Overflow;
use crate::lines::Lines;
use crate::table::{Holds, Table, TableMetadata};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CuckooMetadata {
    layers: Vec<LayerMetadata>,
    /// A file has it at the end of its header, so that one without it is of version 1.
    #[serde(skip)]
    pub table: Option<TableMetadata>,
    overflow_tables: u8,
    size: u64,
    removed: u64,
}

impl Cuckoo {
    pub fn metadata(&self) -> CuckooMetadata {
        CuckooMetadata {
            layers: self.layers.iter().map(|layer| layer.metadata).collect(),
            table: self.table().map(Table::metadata),
            overflow_tables: self.overflow.arrays().count() as u8,
            size: self.size,
            removed: self.removed,
        }
    }
}

impl CuckooMetadata {
    pub fn line_counts(&self) -> Result<Vec<u64>, &'static str> {
        check_layers(&self.layers)?;
        let layers = self.layers.iter().map(|layer| layer.geometry.line_count());
        let table = self.table.as_ref().map(TableMetadata::line_counts).transpose()?;
        let overflow = Overflow::line_counts(self.overflow_tables)?;
        Ok(layers.chain(table.into_iter().flatten()).chain(overflow).collect())
    }

    pub fn restore(
        self,
        prob: f64,
        arrays: &mut impl Iterator<Item = Lines>,
    ) -> Result<Cuckoo, &'static str> {
        let Self { layers, table, size, removed, .. } = self;
        let parts = layers.into_iter().zip(&mut *arrays);
        let layers = parts.map(|(metadata, lines)| Layer { metadata, lines }).collect();
        let table = table.map(|table| table.restore(Holds::Multiset, prob, arrays)).transpose()?;
        let overflow = Overflow::restore(arrays);
        let mut cuckoo = Cuckoo { layers, grown: None, overflow, size, removed };
        if let Some(table) = table {
            cuckoo.attach(table, prob)?;
        }
        Ok(cuckoo)
    }
}

pub(super) fn check_layers(layers: &[LayerMetadata]) -> Result<(), &'static str> {
    if layers.is_empty() || !layers.iter().all(LayerMetadata::is_valid) {
        return Err("it has no layers or an impossible one");
    }
    if !layers.is_sorted_by(|older, newer| newer.geometry.refines(&older.geometry)) {
        return Err("a layer does not refine the one before it");
    }
    Ok(())
}
