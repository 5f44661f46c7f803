//! Adopting a filter that bloomd or RedisBloom made.

mod redis;

use std::io;

use crate::adopted::{Adopted, ForeignHash, ForeignLayer, Layer, MIN_OWN_FRACTION, check_layers};
use crate::filter::kinds::Body;
use crate::lines::{LINE_BYTES, Lines};
use crate::merging::sufficient_prob;
use crate::{Budget, FileError, Filter, Hasher, Kind, Layout, MAX_CAPACITY, MIN_PROB, Settings};

/// A raised `prob` leaves this fraction to our own layers, as a first layer of ours would.
const RAISED_OWN_FRACTION: f64 = 0.2;

/// The description of a filter from bloomd or RedisBloom: everything but its bits.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignFilter {
    /// How its layers hash keys.
    pub hash: ForeignHash,
    /// Oldest first.
    pub layers: Vec<ForeignLayer>,
    /// The capacity that it was created with.
    pub capacity: u64,
    /// The false-positive rate that it was created with.
    pub prob: f64,
    /// As in [`Settings::growth`].
    pub growth: u16,
}

impl ForeignFilter {
    /// The length of all its layers' bits.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().fold(0, |sum, layer| sum.saturating_add(layer.bytes))
    }

    /// The settings that it asks for. [`Self::adopt`] may have to raise `prob`.
    pub fn settings(&self) -> Settings {
        Settings {
            kind: Kind::Bloom { layout: Layout::Lines, shape: None },
            capacity: self.capacity.clamp(1, MAX_CAPACITY),
            prob: self.prob.max(MIN_PROB),
            growth: self.growth,
            hasher: Hasher::Xxh3 { seed: 0, secret: false },
        }
    }

    /// Makes a Bloom filter that answers as this one did, and takes new keys into layers of its
    /// own. `read` fills in the bits of the layer whose index it is given, oldest first.
    ///
    /// If the bits leave less than a twentieth of `prob`, the result's settings have a higher one.
    /// A filter that would pass `budget` is refused before any of it is read.
    pub fn adopt(
        &self,
        budget: &Budget,
        mut read: impl FnMut(usize, &mut [u8]) -> io::Result<()>,
    ) -> Result<Filter, FileError> {
        let mut settings = self.settings();
        settings.check_ranges().map_err(damaged)?;
        check_layers(self.hash, &self.layers).map_err(damaged)?;
        let line_count: u64 = self.layers.iter().map(ForeignLayer::line_count).sum();
        drop(budget.reserve(line_count * LINE_BYTES)?);
        let mut foreign = Vec::new();
        for (index, &metadata) in self.layers.iter().enumerate() {
            let mut lines = Lines::zeroed(metadata.line_count(), budget)?;
            let bytes = &mut bytemuck::cast_slice_mut(lines.fill())[..metadata.bytes as usize];
            read(index, bytes).map_err(FileError::Io)?;
            let layer = Layer::new(self.hash, metadata, lines);
            // Neither program counts a key that set no bit.
            if layer.ones < metadata.size {
                return Err(damaged(format!("layer {index} has fewer bits set than keys")));
            }
            foreign.push(layer);
        }
        if foreign.iter().all(|layer| layer.ones == 0) {
            drop(foreign);
            return Ok(Filter::new(&settings, budget)?);
        }
        let rate: f64 = foreign.iter().map(|layer| layer.rate).sum();
        if settings.prob - rate < settings.prob * MIN_OWN_FRACTION {
            settings.prob = sufficient_prob(rate / (1.0 - RAISED_OWN_FRACTION))
                .ok_or_else(|| damaged("it answers Yes to nearly every key"))?;
        }
        let own_prob = settings.prob - rate;
        let body = Body::Adopted(Adopted { hash: self.hash, foreign, own_prob, own: None });
        Ok(Filter::from_body(settings, body, budget.clone()))
    }
}

fn damaged(cause: impl ToString) -> FileError {
    FileError::Damaged(cause.to_string())
}
