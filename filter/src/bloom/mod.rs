//! The growing Bloom filter: layers, of which the newest takes the adds until it is full, and then a
//! quotient table. In the `standard` and `partitioned` layouts it stacks more layers instead.
//!
//! No layer and no table takes a key that would lift its rate above its share, and a table's share
//! is what the closed layers' rates leave of `prob`. That holds the ceiling whatever the keys are.

pub(crate) mod algebra;
pub(crate) mod block;
mod block_adds;
pub(crate) mod deniable;
mod geometry;
mod growth;
mod insert;
mod layer;
mod plan;
mod sizing;
mod stored;
mod table_noise;

use self::block::KeyBlock;
pub(crate) use self::block_adds::BlockAdds;
#[cfg(feature = "formats")]
pub(crate) use self::geometry::Geometry;
pub(crate) use self::growth::Growth;
pub(crate) use self::layer::{Layer, LayerMetadata};
pub(crate) use self::plan::{BloomPlan, StackSettings};
pub(crate) use self::sizing::prob_of_shape;
pub(crate) use self::stored::BloomMetadata;
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::grown_capacity;
use crate::structure::{Context, Event, Outcome, Structure};
use crate::table::{Added, Table};
use crate::{Change, Digest, Refusal, ReplayError, Settings, Summary};

#[derive(Default)]
pub(crate) struct Bloom {
    /// Oldest first. There is at least one, or else a table.
    layers: Vec<Layer>,
    /// While it is open, it takes all adds.
    table: Option<Box<Table>>,
}

impl Bloom {
    /// Adds a digest that the filter lacks, or returns false if there is no room.
    #[inline(always)]
    pub fn insert(&mut self, digest: Digest, context: &Context) -> Result<bool, Refusal> {
        if let Some(table) = self.table.as_mut().filter(|table| table.is_open()) {
            return Ok(table.add(context.cpu, digest, context)? != Added::NoRoom);
        }
        let Some(newest) = self.layers.last_mut() else { return Ok(false) };
        let fits = newest.has_room_for(digest) || context.may_overfill();
        if fits {
            newest.insert(context.cpu, digest);
        }
        Ok(fits)
    }

    /// The layers that take no more keys.
    #[inline(always)]
    fn closed_layers(&self) -> &[Layer] {
        let open_count = usize::from(!self.table().is_some_and(Table::is_open));
        &self.layers[..self.layers.len().saturating_sub(open_count)]
    }

    /// Reads a block's digests, and prefetches their first probe of the layer that is looked at
    /// first. Returns false if there are none.
    #[inline(always)]
    fn fill(&self, block: &mut KeyBlock, more: &mut impl Iterator<Item = Digest>) -> bool {
        block.fill(more, self.closed_layers().last().or(self.layers.last()))
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    #[inline(always)]
    pub fn table(&self) -> Option<&Table> {
        self.table.as_deref()
    }

    pub fn table_summary(&self, settings: &Settings) -> Option<Summary> {
        let mut summary = self.table()?.summary();
        let step = self.layers.last().map_or(settings.capacity, |it| it.metadata.capacity);
        if settings.growth != 0 {
            summary.capacity = grown_capacity(step, settings.growth, summary.size);
        }
        Some(summary)
    }
}

/// The summary of any set of filters. A table counts as one layer.
pub(crate) fn summarize<'a>(
    blooms: impl Iterator<Item = &'a Bloom>,
    settings: &Settings,
) -> Summary {
    let mut summary = Summary::default();
    let (mut used_bits, mut bits) = (0.0, 0);
    let mut add = |part: Summary, part_used_bits: f64, part_bits: u64| {
        summary.size += part.size;
        summary.capacity += part.capacity;
        summary.bytes += part.bytes;
        summary.layers += 1;
        // The layers' false positives are not independent, but the sum of their rates is a bound.
        summary.rate = (summary.rate + part.rate).min(1.0);
        used_bits += part_used_bits;
        bits += part_bits;
    };
    for bloom in blooms {
        for layer in &bloom.layers {
            let LayerMetadata { size, capacity, geometry, .. } = layer.metadata;
            let (bytes, rate) = (layer.lines.size_bytes(), layer.rate());
            let part = Summary { size, capacity, bytes, rate, ..Summary::default() };
            add(part, layer.ones as f64, geometry.bits);
        }
        if let Some(part) = bloom.table_summary(settings) {
            add(part, part.fill * 8.0 * part.bytes as f64, 8 * part.bytes);
        }
    }
    Summary { fill: used_bits / bits.max(1) as f64, ..summary }
}

impl BlockAdds for Bloom {
    const LOGS_REPEATS: bool = false;

    #[inline(always)]
    fn open_bloom(&self) -> &Bloom {
        self
    }

    fn add_while_room(
        &mut self,
        block: &mut KeyBlock,
        was_present: &mut [bool],
        context: &Context,
    ) -> usize {
        let closed_table = self.table().filter(|table| !table.is_open());
        let found = closed_table.map_or(0, |table| table.find(context.cpu, block.digests()));
        block.check_layers(
            &mut self.closed_layers().iter().rev(),
            bytemuck::cast(found),
            was_present,
        );
        match (&mut self.table, self.layers.last_mut()) {
            (Some(table), _) if table.is_open() => {
                table.add_while_room(block.digests(), was_present, context)
            }
            (_, Some(newest)) => Cpu::run(
                #[inline(always)]
                |cpu| newest.insert_while_room(cpu, block.digests(), was_present),
            ),
            (_, None) => 0,
        }
    }
}

impl Structure for Bloom {
    type Plan = Growth;

    #[inline(always)]
    fn prefetch_shape(&self) {
        crate::prefetch(&*self.layers);
        self.table().into_iter().for_each(crate::prefetch);
    }

    /// A new key writes all its lines in an open layer. In closed layers it usually fails the first
    /// probe, so only that line is fetched.
    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for layer in &self.layers {
            layer.view().prefetch(digest, 0);
        }
        if let Some(table) = self.table() {
            table.prefetch(digest);
        } else if let Some(newest) = self.layers.last() {
            let newest = newest.view();
            for probe in 1..newest.probes {
                newest.prefetch(digest, probe);
            }
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        if let Some(table) = self.table()
            && table.contains(cpu, digest)
        {
            return true;
        }
        for layer in self.layers.iter().rev() {
            if layer.view().contains(cpu, digest) {
                return true;
            }
        }
        false
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        if context.change == Change::Remove {
            return Err(Refusal::NoRemoval);
        }
        let is_new = !self.contains(context.cpu, digest, context.now_ms);
        if is_new && !self.insert(digest, context)? {
            return Ok(None);
        }
        Ok(Some(Outcome { answer: is_new, is_effect: is_new }))
    }

    fn plan_layer(&self, context: &Context) -> Result<Growth, Refusal> {
        self.next_plan(&StackSettings::of(context.settings), context)
    }

    fn push_layer(&mut self, plan: &Growth, context: &Context) -> Result<(), ReplayError> {
        self.push(plan, &StackSettings::of(context.settings), context.budget)
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        digests: impl Iterator<Item = Digest>,
        _now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        block::check(cpu, self.table().into_iter(), self.layers.iter().rev(), digests, answers);
    }

    #[inline(always)]
    fn apply_each(
        &mut self,
        context: &Context,
        mut digests: impl Iterator<Item = Digest>,
        report: impl FnMut(Event<Growth>),
    ) -> Result<(), Refusal> {
        match context.change {
            Change::Add | Change::AddNew => self.add_blocks(context, digests, report),
            Change::Remove => digests.next().map_or(Ok(()), |_| Err(Refusal::NoRemoval)),
        }
    }

    /// A table's arrays never wait to be prefaulted, and it may have thousands.
    #[inline(always)]
    fn delays_writes(&self) -> bool {
        self.layers.iter().any(|layer| layer.lines.delays_writes())
    }

    fn size(&self) -> u64 {
        let in_layers: u64 = self.layers.iter().map(|layer| layer.metadata.size).sum();
        in_layers + self.table().map_or(0, Table::size)
    }

    fn summary(&self, settings: &Settings, _now_ms: u64) -> Summary {
        summarize([self].into_iter(), settings)
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for layer in &self.layers {
            checksum.add(layer.counts());
        }
        if let Some(table) = self.table() {
            table.add_counts(checksum);
        }
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        let of_table = self.table.iter().flat_map(|table| table.arrays());
        self.layers.iter().map(|layer| &layer.lines).chain(of_table)
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        let of_table = self.table.iter_mut().flat_map(|table| table.arrays_mut());
        self.layers.iter_mut().map(|layer| &mut layer.lines).chain(of_table)
    }
}
