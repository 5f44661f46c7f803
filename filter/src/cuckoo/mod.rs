//! The growing cuckoo filter (Fan, Andersen, Kaminsky and Mitzenmacher, "Cuckoo Filter"): one layer,
//! or several from format 1, and then a quotient table.
//!
//! A layer knows a key only by its *class*: a fingerprint and a pair of buckets. In the table, a
//! class is the keys that an entry covers. Each add leaves one *copy* of a class, in a slot or in
//! the overflow counts. Three rules keep the promises:
//!
//! - A class that has overflow counts is also in its layer or the table, so checks skip the counts.
//! - A layer holds at most its capacity in classes, and the table its share, which bounds the rate.
//! - Keys that share a class in the table or in one layer share one in every older layer, and a
//!   removal takes a copy of the narrowest class that matches. If that copy belonged to another key,
//!   the removed key's own copy stays and matches that other key. So a removal never makes another
//!   key absent.

mod bucket;
mod geometry;
mod growth;
mod insert;
mod layer;
mod overflow;
mod positions;
mod search;
mod stored;

use self::geometry::{BUCKET_SLOTS, Class, Geometry};
pub(crate) use self::growth::CuckooPlan;
use self::layer::Layer;
use self::overflow::{Key, Overflow};
use self::positions::Positions;
pub(crate) use self::stored::CuckooMetadata;
use crate::checksum::Checksum;
use crate::cpu::Cpu;
use crate::lines::Lines;
use crate::shares::grown_capacity;
use crate::structure::{Context, Outcome, Structure};
use crate::table::{Added, Copied, Entry, Growth, Table};
use crate::{Budget, Change, Digest, NoMemory, Refusal, ReplayError, Settings, Summary};

/// Many times a layer's prefetch distance, and still small enough for the L1 cache.
const BLOCK_KEYS: usize = 128;
/// A few keys should not pay for setting up a whole block.
const FIRST_BLOCK_KEYS: usize = 4;

pub(crate) struct Cuckoo {
    /// Oldest first, and never empty.
    layers: Vec<Layer>,
    grown: Option<Box<Grown>>,
    overflow: Overflow,
    size: u64,
    removed: u64,
}

/// What takes the keys for which the layers have no room.
struct Grown {
    table: Table,
    positions: Positions,
}

/// A class that holds a key.
#[derive(Clone, Copy)]
enum Match {
    Layer(usize, Class),
    Table(Entry),
}

/// Scratch space for checking several keys together.
struct KeyBlock<const KEYS: usize> {
    digests: [Digest; KEYS],
    classes: [Class; KEYS],
}

impl<const KEYS: usize> KeyBlock<KEYS> {
    #[inline(always)]
    fn new() -> Self {
        Self { digests: [Digest::default(); KEYS], classes: [Class::default(); KEYS] }
    }
}

impl Match {
    #[inline(always)]
    fn overflow_key(self) -> Key {
        match self {
            Self::Layer(index, class) => overflow::layer_key(index, class),
            Self::Table(entry) => overflow::table_key(entry.interval),
        }
    }
}

impl Cuckoo {
    pub fn new(plan: &CuckooPlan, prob: f64, budget: &Budget) -> Result<Self, ReplayError> {
        let layers = vec![plan.make(&[], prob, budget)?];
        Ok(Self { layers, grown: None, overflow: Overflow::new(budget)?, size: 0, removed: 0 })
    }

    fn table(&self) -> Option<&Table> {
        self.grown.as_ref().map(|grown| &grown.table)
    }

    #[inline(always)]
    fn newest_geometry(&self) -> &Geometry {
        self.layers[self.layers.len() - 1].geometry()
    }

    /// The digest's class in the newest layer. It is worked out once, and passed on as `newest`.
    #[inline(always)]
    fn newest_class(&self, digest: Digest) -> Class {
        self.newest_geometry().class_of(digest)
    }

    /// The table, and the digest's position in it.
    #[inline(always)]
    fn in_table(&self, digest: Digest, newest: Class) -> Option<(&Table, Digest)> {
        let Grown { table, positions } = self.grown.as_deref()?;
        Some((table, positions.of(digest, newest)))
    }

    #[inline(always)]
    fn table_entry(&self, cpu: Cpu, digest: Digest, newest: Class) -> Option<Entry> {
        let (table, position) = self.in_table(digest, newest)?;
        table.entry(cpu, position)
    }

    #[inline(always)]
    fn newest_layer_match(&self, digest: Digest, newest: Class) -> Option<Match> {
        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let class = if index == last { newest } else { layer.geometry().class_of(digest) };
            if layer.contains(class) {
                return Some(Match::Layer(index, class));
            }
        }
        None
    }

    #[inline(always)]
    fn narrowest_match(&self, cpu: Cpu, digest: Digest, newest: Class) -> Option<Match> {
        match self.table_entry(cpu, digest, newest) {
            Some(entry) => Some(Match::Table(entry)),
            None => self.newest_layer_match(digest, newest),
        }
    }

    /// Answers a block of digests in passes, so that each class is worked out only once. Returns
    /// whether more may follow.
    #[inline(always)]
    fn check_block<const KEYS: usize>(
        &self,
        cpu: Cpu,
        digests: &mut impl Iterator<Item = Digest>,
        block: &mut KeyBlock<KEYS>,
        answers: &mut Vec<bool>,
    ) -> bool {
        let mut count = 0;
        while count < KEYS
            && let Some(digest) = digests.next()
        {
            block.digests[count] = digest;
            count += 1;
        }
        let first = answers.len();
        answers.resize(first + count, false);
        let (digests, answers) = (&mut block.digests[..count], &mut answers[first..]);
        // A few keys would otherwise wait for memory twice: for the layer, and then for the table.
        if KEYS == FIRST_BLOCK_KEYS && self.grown.is_some() {
            let in_table = |&digest: &Digest| self.in_table(digest, self.newest_class(digest));
            for (table, position) in digests.iter().filter_map(in_table) {
                table.prefetch(position);
            }
        }
        for layer in &self.layers {
            layer.mark_present(digests, &mut block.classes, answers);
        }
        if let Some(grown) = &self.grown {
            // The newest layer came last, so these are its classes.
            for (digest, &class) in digests.iter_mut().zip(&block.classes) {
                *digest = grown.positions.of(*digest, class);
            }
            let found: [u32; 4] = bytemuck::cast(grown.table.find(cpu, digests));
            for (index, answer) in answers.iter_mut().enumerate() {
                *answer |= found[index / 32] >> (index % 32) & 1 != 0;
            }
        }
        count == KEYS
    }

    /// Adds a key that nothing matches, or returns false if there is no room. The layers come first,
    /// so that the room which removals left in them is used again.
    #[inline(always)]
    fn insert(
        &mut self,
        digest: Digest,
        newest: Class,
        context: &Context,
    ) -> Result<bool, NoMemory> {
        let last = self.layers.len() - 1;
        for (index, layer) in self.layers.iter_mut().enumerate().rev() {
            let spill =
                |class| self.overflow.add(overflow::layer_key(index, class), context.budget);
            let class = if index == last { newest } else { layer.geometry().class_of(digest) };
            if layer.insert(class, spill)? {
                return Ok(true);
            }
        }
        let position = self.in_table(digest, newest).map(|(_, position)| position);
        let Some((grown, position)) = self.grown.as_mut().zip(position) else { return Ok(false) };
        Ok(grown.table.add(context.cpu, position, context)? == Added::New)
    }

    /// Returns false if there is no room.
    fn add_copy(&mut self, found: Match, context: &Context) -> Result<bool, NoMemory> {
        let copied = match (found, &mut self.grown) {
            (Match::Layer(index, class), _) if self.layers[index].add_copy(class) => Copied::Stored,
            (Match::Table(entry), Some(grown)) => grown.table.add_copy(entry, context),
            _ => Copied::NoSlot,
        };
        if copied == Copied::NoSlot {
            self.overflow.add(found.overflow_key(), context.budget)?;
        }
        Ok(copied != Copied::NoRoom)
    }

    #[inline(always)]
    fn remove_copy(&mut self, found: Match) {
        if self.overflow.remove(found.overflow_key()) {
            return;
        }
        match (found, &mut self.grown) {
            (Match::Layer(index, class), _) => self.layers[index].remove(class),
            (Match::Table(entry), Some(grown)) => grown.table.remove(entry),
            (Match::Table(_), None) => unreachable!("an entry comes from the table"),
        }
    }
}

impl Structure for Cuckoo {
    type Plan = Growth<CuckooPlan>;

    #[inline(always)]
    fn prefetch_shape(&self) {
        crate::prefetch(&*self.layers);
    }

    #[inline(always)]
    fn prefetch(&self, digest: Digest) {
        for layer in &self.layers {
            for bucket in layer.geometry().class_of(digest).buckets {
                layer.prefetch(bucket);
            }
        }
        if self.grown.is_some()
            && let Some((table, position)) = self.in_table(digest, self.newest_class(digest))
        {
            table.prefetch(position);
        }
    }

    #[inline(always)]
    fn contains(&self, cpu: Cpu, digest: Digest, _now_ms: u64) -> bool {
        let newest = self.newest_class(digest);
        if let Some((table, position)) = self.in_table(digest, newest)
            && table.contains(cpu, position)
        {
            return true;
        }
        self.newest_layer_match(digest, newest).is_some()
    }

    #[inline(always)]
    fn check(
        &self,
        cpu: Cpu,
        mut digests: impl Iterator<Item = Digest>,
        _now_ms: u64,
        answers: &mut Vec<bool>,
    ) {
        if self.check_block(cpu, &mut digests, &mut KeyBlock::<FIRST_BLOCK_KEYS>::new(), answers) {
            let mut block = KeyBlock::<BLOCK_KEYS>::new();
            while self.check_block(cpu, &mut digests, &mut block, answers) {}
        }
    }

    fn count(&self, digest: Digest, _now_ms: u64) -> u64 {
        let in_layers = self.layers.iter().enumerate().map(|(index, layer)| {
            let class = layer.geometry().class_of(digest);
            (Match::Layer(index, class), layer.copies(class))
        });
        let entry = self.table_entry(Cpu::PORTABLE, digest, self.newest_class(digest));
        let in_table = entry.map(|entry| (Match::Table(entry), entry.copies as u64));
        in_layers.chain(in_table).fold(0, |count, (found, copies)| {
            count.saturating_add(copies).saturating_add(self.overflow.count(found.overflow_key()))
        })
    }

    #[inline(always)]
    fn apply(&mut self, context: &Context, digest: Digest) -> Result<Option<Outcome>, Refusal> {
        let newest = self.newest_class(digest);
        let found = self.narrowest_match(context.cpu, digest, newest);
        let is_added = match (context.change, found) {
            (Change::AddNew, Some(_)) | (Change::Remove, None) => {
                return Ok(Some(Outcome { answer: false, is_effect: false }));
            }
            (Change::Remove, Some(found)) => {
                self.remove_copy(found);
                self.size = self.size.saturating_sub(1);
                self.removed = self.removed.saturating_add(1);
                return Ok(Some(Outcome { answer: true, is_effect: true }));
            }
            (Change::Add, Some(found)) => self.add_copy(found, context)?,
            (Change::Add | Change::AddNew, None) => self.insert(digest, newest, context)?,
        };
        self.size = self.size.saturating_add(is_added.into());
        Ok(is_added.then_some(Outcome { answer: found.is_none(), is_effect: true }))
    }

    fn plan_layer(&self, context: &Context) -> Result<Self::Plan, Refusal> {
        self.next_plan(context)
    }

    fn push_layer(&mut self, plan: &Self::Plan, context: &Context) -> Result<(), ReplayError> {
        self.push(plan, context)
    }

    /// A table's arrays never wait to be prefaulted, and it may have thousands.
    #[inline(always)]
    fn delays_writes(&self) -> bool {
        let layers = self.layers.iter().map(|layer| &layer.lines);
        layers.chain(self.overflow.arrays()).any(Lines::delays_writes)
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn summary(&self, settings: &Settings, _now_ms: u64) -> Summary {
        let sum = |figure: fn(&Layer) -> u64| self.layers.iter().map(figure).sum::<u64>();
        let (mut used_slots, mut slots) =
            (sum(|layer| layer.metadata.used_slots), sum(|layer| layer.geometry().slots()));
        let mut capacity = sum(|layer| layer.metadata.capacity);
        // A key enters only where nothing matches it, so the parts hardly overlap.
        let mut rate: f64 = self.layers.iter().map(Layer::rate).sum();
        if let Some(Grown { table, positions }) = self.grown.as_deref() {
            used_slots += table.entries();
            slots += table.slots();
            // By its slots and not its keys, so that removals do not lower it.
            let step = self.layers[self.layers.len() - 1].metadata.capacity;
            capacity += grown_capacity(step, settings.growth, table.capacity());
            rate += table.rate() / positions.used_part();
        }
        Summary {
            size: self.size,
            capacity,
            bytes: self.arrays().map(Lines::size_bytes).sum(),
            layers: self.layers.len() as u32 + u32::from(self.grown.is_some()),
            fill: (used_slots as f64 / slots as f64).min(1.0),
            rate: rate.min(1.0),
            removed: self.removed,
            buckets: slots / BUCKET_SLOTS,
        }
    }

    fn add_counts(&self, checksum: &mut Checksum) {
        for layer in &self.layers {
            checksum.add(layer.counts());
        }
        if let Some(table) = self.table() {
            table.add_counts(checksum);
        }
        for used_entries in self.overflow.used_entries() {
            checksum.add([used_entries]);
        }
        checksum.add([self.size, self.removed]);
    }

    fn arrays(&self) -> impl Iterator<Item = &Lines> {
        let of_table = self.grown.iter().flat_map(|grown| grown.table.arrays());
        self.layers.iter().map(|layer| &layer.lines).chain(of_table).chain(self.overflow.arrays())
    }

    fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Lines> {
        let of_table = self.grown.iter_mut().flat_map(|grown| grown.table.arrays_mut());
        let of_layers = self.layers.iter_mut().map(|layer| &mut layer.lines);
        of_layers.chain(of_table).chain(self.overflow.arrays_mut())
    }
}
