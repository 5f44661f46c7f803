//! Combining, folding and comparing Bloom layers.

use super::Bloom;
use super::geometry::Geometry;
use super::layer::{Layer, LayerMetadata};
use crate::cpu::Cpu;
use crate::lines::{LINE_BITS, Line, Lines};
use crate::merging::{
    AlgebraError, Mergeable, UnionLayers, assign_shares, is_within_prob, refused, too_full_to_fold,
};
use crate::table::Table;
use crate::{Budget, Layout, MAX_CAPACITY, NoMemory, Settings};

/// Builds the union of Bloom filters.
pub(crate) struct Merger {
    layers: UnionLayers<Layer>,
    /// Each has under half the entries of the one before, so an entry is copied only a few times.
    tables: Vec<Table>,
}

impl Merger {
    pub fn new(first: Bloom, prob: f64) -> Self {
        let tables = first.table.into_iter().map(|table| *table).collect();
        Self { layers: UnionLayers::new(first.layers, prob), tables }
    }

    pub fn add(&mut self, other: Bloom, budget: &Budget) -> Result<(), AlgebraError> {
        self.layers.add(other.layers)?;
        self.tables.extend(other.table.map(|table| *table));
        Ok(self.join_tables(|older, newer| older.entries() <= 2 * newer.entries(), budget)?)
    }

    /// Makes one table of all, and returns the most that the union's rate can be.
    pub fn settle(&mut self, budget: &Budget) -> Result<f64, NoMemory> {
        self.join_tables(|_, _| true, budget)?;
        Ok(self.layers.rate() + self.tables.iter().map(Table::rate).sum::<f64>())
    }

    /// To be called after [`Self::settle`].
    pub fn finish(mut self, settings: &Settings) -> Bloom {
        let table = self.tables.pop();
        let layers = self.layers.finish(&beside(table.as_ref(), settings));
        into_filter(layers, table, settings)
    }

    fn join_tables(
        &mut self,
        should_join: impl Fn(&Table, &Table) -> bool,
        budget: &Budget,
    ) -> Result<(), NoMemory> {
        while let [.., older, newer] = &mut self.tables[..]
            && should_join(older, newer)
        {
            *older = older.union(newer, budget)?;
            self.tables.pop();
        }
        Ok(())
    }
}

/// The settings for layers that share `prob` with a closed table.
pub(super) fn beside(table: Option<&Table>, settings: &Settings) -> Settings {
    Settings { prob: settings.prob - table.map_or(0.0, Table::rate), ..*settings }
}

/// Halves each layer, largest first, as often as its length and `prob` allow, and then shortens a
/// table's fingerprints. Also returns how often the most folded layer was halved.
pub(crate) fn fold(
    bloom: Bloom,
    settings: &Settings,
    budget: &Budget,
) -> Result<(Bloom, u32), AlgebraError> {
    let mut table = bloom.table.map(|table| *table);
    let table_rate = table.as_ref().map_or(0.0, Table::rate);
    let mut layers = bloom.layers;
    layers.sort_by_key(|layer| layer.metadata.geometry.bits);
    let (mut most_folds, mut least_refused_rate) = (0, f64::INFINITY);
    for index in (0..layers.len()).rev() {
        let others = layers[..index].iter().chain(&layers[index + 1..]);
        let (others_rate, mut folds) = (others.map(Layer::rate).sum::<f64>() + table_rate, 0);
        while let Some(half) = fold_layer(&layers[index], budget)? {
            if !is_within_prob(others_rate + half.rate(), settings) {
                least_refused_rate = least_refused_rate.min(others_rate + half.rate());
                break;
            }
            layers[index] = half;
            folds += 1;
        }
        most_folds = most_folds.max(folds);
    }
    let mut is_smaller = most_folds > 0;
    if let Some(table) = &mut table {
        let (layers_rate, mut fewest_bits) = (layers.iter().map(Layer::rate).sum::<f64>(), None);
        for (bits, rate) in table.rates_when_cut() {
            if !is_within_prob(layers_rate + rate, settings) {
                least_refused_rate = least_refused_rate.min(layers_rate + rate);
                break;
            }
            fewest_bits = Some(bits);
        }
        if let Some(cut) = fewest_bits.map(|bits| table.cut(bits, budget)).transpose()?
            && cut.summary().bytes < table.summary().bytes
        {
            (*table, is_smaller) = (cut, true);
        }
    }
    if is_smaller {
        Ok((into_filter(layers, table, settings), most_folds))
    } else if least_refused_rate.is_finite() {
        Err(too_full_to_fold(least_refused_rate, settings))
    } else {
        Err(refused("its length is odd and cannot be halved; add the keys to a smaller filter"))
    }
}

/// The keys in each of two filters, and in either.
pub(crate) fn estimate_sizes(a: &Bloom, b: &Bloom) -> Result<[f64; 3], AlgebraError> {
    let ([a], [b], None, None) = (&a.layers[..], &b.layers[..], a.table(), b.table()) else {
        let [a, b] = [a, b].map(|bloom| bloom.layers.len() + usize::from(bloom.table.is_some()));
        return Err(refused(format!(
            "only filters of one layer can be compared, and these have {a} and {b}; \
             create both with a capacity that holds their keys",
        )));
    };
    if !a.matches(b) {
        let [a, b] = [a, b].map(|layer| {
            let Geometry { bits, probes, probe_bits, .. } = layer.metadata.geometry;
            format!("{bits} bits with {} hashes", u32::from(probes) * u32::from(probe_bits))
        });
        return Err(refused(format!(
            "the filters differ in size ({a} and {b}); create them with the same capacity, prob \
             and grow"
        )));
    }
    let geometry = a.metadata.geometry;
    let (union_ones, _) = measure_union(a, b);
    if union_ones >= geometry.bits {
        return Err(refused(
            "together the filters have every bit set; create them with a greater capacity",
        ));
    }
    Ok([a.ones, b.ones, union_ones].map(|ones| estimate_keys(&geometry, ones)))
}

/// Makes a filter from the given layers. The one with the most room becomes the newest, and the
/// others keep only as much of `prob` as their rates take. A table is closed until that layer is full.
fn into_filter(mut layers: Vec<Layer>, mut table: Option<Table>, settings: &Settings) -> Bloom {
    table.iter_mut().for_each(Table::close);
    let (settings, table) = (&beside(table.as_ref(), settings), table.map(Box::new));
    if layers.is_empty() {
        return Bloom { layers, table };
    }
    let room = |layer: &Layer| layer.metadata.capacity.saturating_sub(layer.metadata.size);
    let by_room = |&index: &usize| (room(&layers[index]), layers[index].metadata.capacity);
    let roomiest = (0..layers.len()).max_by_key(by_room).unwrap_or(0);
    layers[roomiest..].rotate_left(1);

    let mut rates_and_wanted: Vec<_> = layers.iter().map(|layer| (layer.rate(), 0.0)).collect();
    let newest = layers.len() - 1;
    rates_and_wanted[newest].1 = layers[newest].metadata.share;
    let shares = assign_shares(&rates_and_wanted, settings);
    let layers = layers.into_iter().zip(shares).enumerate().map(|(index, (layer, share))| {
        let LayerMetadata { geometry, capacity, size, .. } = layer.metadata;
        let size = size.min(geometry.bits);
        let capacity = if index == newest { capacity.max(size) } else { size };
        let capacity = capacity.clamp(1, geometry.bits.min(MAX_CAPACITY));
        Layer::restore(LayerMetadata { capacity, share, size, ..layer.metadata }, layer.lines)
    });
    Bloom { layers: layers.collect(), table }
}

impl Mergeable for Layer {
    fn matches(&self, other: &Self) -> bool {
        self.metadata.geometry == other.metadata.geometry
    }

    fn is_empty(&self) -> bool {
        self.ones == 0
    }

    fn present_rate(&self) -> f64 {
        self.rate()
    }

    fn rate_with(&self, other: &Self) -> f64 {
        self.metadata.geometry.rate(measure_union(self, other).1)
    }

    fn combine(mut self, other: Self) -> Self {
        for (line, other) in self.lines.fill().iter_mut().zip(other.lines.iter()) {
            *line = bitwise_or(line, other);
        }
        let (a, b) = (self.metadata, other.metadata);
        let metadata = LayerMetadata {
            capacity: a.capacity.max(b.capacity),
            share: a.share.max(b.share),
            ..a
        };
        let mut combined = Layer::restore(metadata, self.lines);
        // Only the part of the smaller layer that is new is estimated, so a repeat adds nothing.
        let [less, more, both] =
            [self.ones.min(other.ones), self.ones.max(other.ones), combined.ones]
                .map(|ones| estimate_keys(&a.geometry, ones));
        let new_part = if both > more { ((both - more) / less).min(1.0) } else { 0.0 };
        let new_keys = (new_part * a.size.min(b.size) as f64).round() as u64;
        combined.metadata.size = a.size.max(b.size).saturating_add(new_keys);
        combined
    }
}

/// The set bits and the weight that two matching layers would have together.
fn measure_union(a: &Layer, b: &Layer) -> (u64, u128) {
    let (mut ones, mut weight) = (0, 0);
    Cpu::run(
        #[inline(always)]
        |_| {
            for (line, other) in a.lines.iter().zip(b.lines.iter()) {
                let line_ones = bitwise_or(line, other).ones();
                ones += line_ones as u64;
                weight += u128::from(a.metadata.geometry.line_weight(line_ones));
            }
        },
    );
    (ones, weight)
}

#[inline(always)]
fn bitwise_or(a: &Line, b: &Line) -> Line {
    Line(std::array::from_fn(|word| a.0[word] | b.0[word]))
}

/// The number of keys that is expected to set `ones` bits (Swamidass and Baldi, 2007).
pub(super) fn estimate_keys(geometry: &Geometry, ones: u64) -> f64 {
    let (bits, probes) = (geometry.bits as f64, f64::from(geometry.probes));
    // The logarithm of the chance that a key leaves a given bit clear.
    let log_clear = match geometry.layout {
        Layout::Lines => {
            let line_bits = LINE_BITS as f64;
            let in_line = 1.0 - libm::pow(1.0 - 1.0 / line_bits, geometry.probe_bits.into());
            probes * libm::log1p(-in_line * line_bits / bits)
        }
        Layout::Standard => probes * libm::log1p(-1.0 / bits),
        Layout::Partitioned => libm::log1p(-probes / bits),
    };
    let fill = (ones as f64).min(bits - 0.5) / bits;
    (libm::log1p(-fill) / log_clear).abs()
}

fn halved(geometry: Geometry) -> Option<Geometry> {
    let half = Geometry { bits: geometry.bits / 2, ..geometry };
    (geometry.bits.is_multiple_of(2) && half.is_valid()).then_some(half)
}

/// Positions come from a probe's high bits, so half the range joins neighbours: lines in
/// [`Layout::Lines`], and bits in the others.
fn fold_layer(layer: &Layer, budget: &Budget) -> Result<Option<Layer>, NoMemory> {
    let Some(geometry) = halved(layer.metadata.geometry) else { return Ok(None) };
    let mut lines = Lines::zeroed(geometry.line_count(), budget)?;
    for (line, pair) in lines.fill().iter_mut().zip(layer.lines.chunks(2)) {
        if geometry.layout == Layout::Lines {
            *line = bitwise_or(&pair[0], &pair[1]);
        } else {
            let halves: &mut [u32; 16] = bytemuck::cast_mut(&mut line.0);
            for (half, &word) in halves.iter_mut().zip(pair.iter().flat_map(|line| &line.0)) {
                *half = join_neighbours(word);
            }
        }
    }
    let capacity = layer.metadata.capacity.div_ceil(2);
    Ok(Some(Layer::restore(LayerMetadata { geometry, capacity, ..layer.metadata }, lines)))
}

/// Bit `i` of the result is bit `2i` or bit `2i + 1` of `word`.
fn join_neighbours(word: u64) -> u32 {
    let mut bits = (word | word >> 1) & 0x5555_5555_5555_5555;
    bits = (bits | bits >> 1) & 0x3333_3333_3333_3333;
    bits = (bits | bits >> 2) & 0x0f0f_0f0f_0f0f_0f0f;
    bits = (bits | bits >> 4) & 0x00ff_00ff_00ff_00ff;
    bits = (bits | bits >> 8) & 0x0000_ffff_0000_ffff;
    (bits | bits >> 16) as u32
}
