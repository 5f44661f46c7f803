//! A grown filter's table in a JSON document.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::table::{SweepMetadata, Table, TableMetadata, TableShape};

#[derive(Serialize, Deserialize)]
pub(super) struct DocumentTable<'a> {
    shape: TableShape,
    sweep: Option<SweepMetadata>,
    stashed: u32,
    share: Option<f64>,
    size: u64,
    /// The extents and then the stash, as a plain file has them.
    pub arrays: Vec<Cow<'a, [u32]>>,
}

impl<'a> DocumentTable<'a> {
    pub fn of(table: &'a Table) -> Self {
        let TableMetadata { shape, sweep, stashed, share, size } = table.metadata();
        let arrays = table.arrays().map(|lines| bytemuck::cast_slice(lines).into()).collect();
        Self { shape, sweep, stashed, share, size, arrays }
    }

    pub fn metadata(&self) -> TableMetadata {
        let Self { shape, sweep, stashed, share, size, .. } = *self;
        TableMetadata { shape, sweep, stashed, share, size }
    }

    /// Adds all that an answer depends on to the document's checksum.
    pub fn add_to(&self, crc: &mut crc32fast::Hasher) {
        let (next, steps) = self.sweep.map_or((self.shape, 0), |sweep| (sweep.shape, sweep.steps));
        for TableShape { group_bits, slots, slot_bits } in [self.shape, next] {
            crc.update(format!(" {group_bits} {slots} {slot_bits}").as_bytes());
        }
        crc.update(format!(" {steps} {} ", self.stashed).as_bytes());
        for words in &self.arrays {
            crc.update(bytemuck::cast_slice(words));
        }
    }

    /// The rest, for the checksum of the figures.
    pub fn figures(&self) -> [f64; 3] {
        [
            self.share.unwrap_or(0.0),
            self.size as f64,
            self.sweep.map_or(0, |sweep| sweep.due) as f64,
        ]
    }
}
