//! A copy of a filter to publish, in which no single Yes proves anything.
//!
//! Each bit of a layer has a secret pseudorandom number, its *draw*, and is set as noise if that is
//! below the layer's noise *level*. The first export finds the lowest level that gives the rate.
//! Later exports never lower the level, even when new keys alone would give the rate. Otherwise a
//! reader could remove noise by intersecting several exports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher24;

use super::algebra::{beside, estimate_keys};
use super::layer::{Layer, LayerMetadata};
use super::table_noise::noisy_table;
use super::{Bloom, StackSettings};
use crate::lines::LINE_BITS;
use crate::merging::{Mergeable, assign_shares, refused, sufficient_prob};
use crate::table::Table;
use crate::{AlgebraError, Budget, Kind, MAX_CAPACITY, Settings};

const LEVELS: usize = 1 << u16::BITS;

/// A publisher's secret, and how much noise each layer has had. Keep it between exports.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Noise {
    secret: [u8; 16],
    /// By a keyed hash of the filter's name and the layer's geometry, or what `table_noise.rs` records.
    levels: BTreeMap<u64, u32>,
}

/// The draws of one layer's bits.
struct BitDraws {
    hasher: SipHasher24,
    bits: u64,
}

impl Noise {
    /// `secret` must be random and known to nobody who gets an export.
    pub fn new(secret: [u8; 16]) -> Noise {
        Self { secret, levels: BTreeMap::new() }
    }

    /// The source of the noise for whatever `identity` names.
    fn hasher(&self, identity: &impl Serialize) -> SipHasher24 {
        let identity = postcard::to_stdvec(identity).expect("plain data");
        SipHasher24::new_with_key(
            &SipHasher24::new_with_key(&self.secret).hash(&identity).as_bytes(),
        )
    }
}

/// One Bloom filter with the keys of `blooms` and enough noise for `min_rate`, and its settings.
pub(crate) fn add_noise(
    mut blooms: Vec<Bloom>,
    settings: Settings,
    name: &str,
    min_rate: f64,
    noise: &mut Noise,
    budget: &Budget,
) -> Result<(Settings, Bloom), AlgebraError> {
    let tables: Vec<_> = blooms.iter_mut().filter_map(|bloom| Some(*bloom.table.take()?)).collect();
    let layers = combine_matching(blooms);
    // A reader sees which layer says Yes, so each needs noise in proportion to its room for keys.
    let table_bits: u64 = tables.iter().map(|table| 8 * table.summary().bytes).sum();
    let all_bits =
        table_bits + layers.iter().map(|layer| layer.metadata.geometry.bits).sum::<u64>();
    let rate_for = |bits: u64| -libm::expm1(bits as f64 / all_bits as f64 * libm::log1p(-min_rate));
    let noisy = layers.into_iter().map(|layer| {
        let geometry = layer.metadata.geometry;
        let hasher = noise.hasher(&(name, settings.hasher, geometry));
        with_noise(layer, rate_for(geometry.bits), hasher, noise)
    });
    let layers = noisy.collect();
    let table = (!tables.is_empty()).then(|| {
        let hasher = noise.hasher(&(name, settings.hasher, "table"));
        noisy_table(tables, rate_for(table_bits), hasher, &mut noise.levels, budget)
    });
    without_counts(layers, table.transpose()?, settings)
}

/// Combines all layers that match, whatever it does to the rate.
fn combine_matching(blooms: Vec<Bloom>) -> Vec<Layer> {
    let mut flat = BTreeMap::<_, Layer>::new();
    for layer in blooms.into_iter().flat_map(|bloom| bloom.layers) {
        let geometry = layer.metadata.geometry;
        let key = (geometry.bits, geometry.probes, geometry.probe_bits);
        let combined = match flat.remove(&key) {
            Some(held) => held.combine(layer),
            None => layer,
        };
        flat.insert(key, combined);
    }
    flat.into_values().collect()
}

fn with_noise(mut layer: Layer, rate: f64, hasher: SipHasher24, noise: &mut Noise) -> Layer {
    let draws = BitDraws { hasher, bits: layer.metadata.geometry.bits };
    let level = noise.levels.entry(draws.hasher.hash(b"level").h1).or_default();
    *level = (*level).max(level_for(&layer, &draws, rate));
    for (index, line) in layer.lines.fill().iter_mut().enumerate() {
        for (bit, _) in draws.of_line(index).filter(|&(_, draw)| u32::from(draw) < *level) {
            line.set_bit(bit);
        }
    }
    Layer::restore(layer.metadata, layer.lines)
}

/// The lowest level at which the layer has `rate`.
fn level_for(layer: &Layer, draws: &BitDraws, rate: f64) -> u32 {
    let geometry = layer.metadata.geometry;
    // What each level adds to the weight.
    let mut gains = vec![0_u128; LEVELS + 1];
    let mut clear = Vec::new();
    for (index, line) in layer.lines.iter().enumerate() {
        clear.clear();
        clear.extend(draws.of_line(index).filter(|&(bit, _)| !line.bit(bit)).map(|(_, draw)| draw));
        clear.sort_unstable();
        gains[0] += u128::from(geometry.line_weight(line.ones()));
        for (ones, &draw) in (line.ones()..).zip(&clear) {
            let gain = geometry.line_weight(ones + 1) - geometry.line_weight(ones);
            gains[usize::from(draw) + 1] += u128::from(gain);
        }
    }
    let mut weight = 0;
    let reaches_rate = |gain: &u128| {
        weight += gain;
        geometry.rate(weight) >= rate
    };
    gains.iter().position(reaches_rate).unwrap_or(LEVELS) as u32
}

/// Recomputes the sizes, capacities and shares from the bits, so that they reveal nothing more.
fn without_counts(
    layers: Vec<Layer>,
    table: Option<Table>,
    source: Settings,
) -> Result<(Settings, Bloom), AlgebraError> {
    let rates_and_wanted: Vec<_> = layers.iter().map(|layer| (layer.rate(), 0.0)).collect();
    let rates = rates_and_wanted.iter().map(|(rate, _)| *rate).chain(table.iter().map(Table::rate));
    let prob = sufficient_prob(rates.sum()).ok_or_else(|| {
        refused(
            "the result would answer Yes to nearly every key; lower the rate or raise the capacity",
        )
    })?;
    let kind = Kind::Bloom { layout: StackSettings::of(&source).layout, shape: None };
    let capacity = table.as_ref().map_or(0, Table::size);
    let mut settings = Settings { kind, capacity, prob, growth: 0, hasher: source.hasher };
    let shares = assign_shares(&rates_and_wanted, &beside(table.as_ref(), &settings));
    let layers = layers.into_iter().zip(shares).map(|(layer, share)| {
        let geometry = layer.metadata.geometry;
        let size =
            (estimate_keys(&geometry, layer.ones) as u64).clamp(1, geometry.bits.min(MAX_CAPACITY));
        settings.capacity = (settings.capacity + size).min(MAX_CAPACITY);
        Layer::restore(LayerMetadata { geometry, capacity: size, share, size }, layer.lines)
    });
    let bloom = Bloom { layers: layers.collect(), table: table.map(Box::new) };
    Ok((settings, bloom))
}

impl BitDraws {
    /// Each bit of a line that belongs to the layer, and its draw.
    fn of_line(&self, index: usize) -> impl Iterator<Item = (usize, u16)> {
        let first_bit = index as u64 * LINE_BITS;
        let blocks: [[u8; 16]; LINE_BITS as usize / 8] = std::array::from_fn(|block| {
            self.hasher.hash(&(first_bit / 8 + block as u64).to_le_bytes()).as_bytes()
        });
        let draws: [u16; LINE_BITS as usize] = bytemuck::cast(blocks);
        draws.into_iter().enumerate().take((self.bits - first_bit).min(LINE_BITS) as usize)
    }
}
