//! One array of a table: the headers of its groups, and then their packed slots.
//!
//! A group's entries lie side by side, sorted, from its own first slot or from the end of the group
//! before it, whichever is later. Free slots are zeros.

use std::ops::Range;

use super::group::{Header, MAX_GROUP_ENTRIES, MAX_OFFSET, Run};
use super::shape::{Address, TableShape};
use super::vector::{self, Lanes, WINDOW_BYTES};
use crate::cpu::Cpu;
use crate::lines::{LINE_BITS, Line, Lines};
use crate::packed;

/// An insertion moves at most this many groups, which bounds its time whatever the keys are.
const MAX_PUSHED_GROUPS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Extent<'a> {
    pub shape: TableShape,
    pub lines: &'a [Line],
}

/// Where to prefetch for an address. Nothing is read through these.
#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    pub header: *const u64,
    /// The line where its run would start if the entries were evenly spread. That needs no header, so
    /// the two waits for memory can overlap.
    pub run: *const Line,
}

/// What a cell's entries say about an address.
#[derive(Clone, Copy)]
pub(super) struct Search {
    pub header: Header,
    pub run: Run,
    pub is_covered: bool,
    /// How many of the cell's entries sort before the address, unless it is covered.
    pub rank: usize,
}

impl<'a> Extent<'a> {
    #[inline(always)]
    pub fn words(self) -> &'a [u64] {
        bytemuck::cast_slice(self.lines)
    }

    #[inline(always)]
    pub fn header(self, group: usize) -> Header {
        Header(self.words()[group])
    }

    #[inline(always)]
    pub fn first_slot(self, group: usize, header: Header) -> usize {
        group * usize::from(self.shape.slots) + header.offset()
    }

    /// The bit at which a run starts.
    #[inline(always)]
    pub fn run_start(self, group: usize, header: Header, run: Run) -> usize {
        self.shape.slot_start(self.first_slot(group, header) + run.start)
    }

    /// The value of the slot that starts at `bit`.
    #[inline(always)]
    pub fn value_at(self, bit: usize) -> u64 {
        packed::bits_from(self.lines, bit as u64) & ((1 << self.shape.slot_bits) - 1)
    }

    /// The bytes from the one that holds `bit`.
    #[inline(always)]
    pub fn window(self, bit: usize) -> &'a [u8; WINDOW_BYTES] {
        let bytes = &bytemuck::cast_slice::<_, u8>(self.lines)[bit / 8..bit / 8 + WINDOW_BYTES];
        bytes.try_into().expect("the range has this length")
    }

    /// The cell and the value of each entry of a group, in order.
    #[inline(always)]
    pub fn entries(self, group: usize) -> impl Iterator<Item = (u32, u64)> + 'a {
        let header = self.header(group);
        let start = self.shape.slot_start(self.first_slot(group, header));
        let width = usize::from(self.shape.slot_bits);
        let cells = header.cells().enumerate();
        cells.map(move |(index, cell)| (cell, self.value_at(start + index * width)))
    }

    #[inline(always)]
    pub fn place(self, address: Address) -> Place {
        let cell = address.group * 16 + address.cell as usize;
        let bit = self.shape.slot_start(cell * usize::from(self.shape.slots) / 16);
        Place {
            header: self.words().as_ptr().wrapping_add(address.group),
            run: self.lines.as_ptr().wrapping_add(bit / LINE_BITS as usize),
        }
    }

    #[inline(always)]
    pub fn search(self, cpu: Cpu, address: Address) -> Search {
        let header = self.header(address.group);
        let run = header.run(cpu.selector(), address.cell);
        let bit = self.run_start(address.group, header, run);
        let (is_covered, rank) = match Lanes::of(cpu, self.shape.slot_bits) {
            Some(lanes) if run.len <= lanes.count() => {
                lanes.at(bit).search(self.window(bit), run.len, address.rest)
            }
            _ => self.search_slots(bit, run.len, address.rest),
        };
        Search { header, run, is_covered, rank }
    }

    /// The portable twin of the vector search, for runs and slots of any length.
    #[inline(always)]
    pub fn search_slots(self, bit: usize, len: usize, rest: u64) -> (bool, usize) {
        let width = usize::from(self.shape.slot_bits);
        let (mut is_covered, mut rank) = (false, 0);
        for index in 0..len {
            let value = self.value_at(bit + index * width);
            is_covered |= self.shape.covers(value, rest);
            rank += usize::from(value << (64 - width) < rest);
        }
        (is_covered, rank)
    }
}

/// Puts `value` where `search` says, or returns false and changes nothing if that is too crowded.
#[inline(always)]
pub(super) fn insert(
    cpu: Cpu,
    lines: &mut Lines,
    shape: TableShape,
    address: Address,
    search: Search,
    value: u64,
) -> bool {
    let (Address { group, cell, .. }, Search { header, run, rank, .. }) = (address, search);
    let slots = usize::from(shape.slots);
    let first = group * slots + header.offset();
    let mut is_crowded = header.entries() == MAX_GROUP_ENTRIES;
    // Pushes later groups along, up to the first free slot.
    let (mut free, mut unmoved) = (first + header.entries(), group + 1);
    let limit = shape.extent_groups().min(unmoved + MAX_PUSHED_GROUPS);
    while free >= unmoved * slots && unmoved < limit {
        let pushed = move_group(lines, unmoved, 1);
        is_crowded |= pushed.offset() == MAX_OFFSET;
        free += pushed.entries();
        unmoved += 1;
    }
    if is_crowded || free == shape.extent_slots() || unmoved > group + MAX_PUSHED_GROUPS {
        for pushed in group + 1..unmoved {
            move_group(lines, pushed, -1);
        }
        return false;
    }
    *packed::word_mut(lines, group) = header.with_entry(cell, run).0;
    let bits = shape.slot_start(first + run.start + rank)..shape.slot_start(free + 1);
    if !vector::shift_in(cpu, lines, bits.clone(), shape.slot_bits.into(), value) {
        shift_in(lines, bits, shape.slot_bits.into(), value);
    }
    true
}

/// Frees the slot at the rank that `search` gives, and lets the groups that were pushed move back.
#[inline(always)]
pub(super) fn remove(lines: &mut Lines, shape: TableShape, address: Address, search: Search) {
    let (Address { group, cell, .. }, Search { header, run, rank, .. }) = (address, search);
    let first = group * usize::from(shape.slots) + header.offset();
    let (mut end, mut next) = (first + header.entries(), group + 1);
    while next < shape.extent_groups() && (Extent { shape, lines }).header(next).offset() > 0 {
        end += move_group(lines, next, -1).entries();
        next += 1;
    }
    *packed::word_mut(lines, group) = header.without_entry(cell, run).0;
    let bits = shape.slot_start(first + run.start + rank)..shape.slot_start(end);
    shift_out(lines, bits, shape.slot_bits.into());
}

/// Changes a group's offset, and returns its header as it was.
#[inline(always)]
fn move_group(lines: &mut Lines, group: usize, by_slots: i64) -> Header {
    let word = packed::word_mut(lines, group);
    let header = Header(*word);
    *word = header.moved(by_slots).0;
    header
}

/// Moves `bits` up by `width`, dropping the last of them, and puts `value` in the gap.
#[inline(never)]
fn shift_in(lines: &mut Lines, bits: Range<usize>, width: usize, value: u64) {
    let words = lines.words_mut(bits.start / 64..bits.end / 64 + 1);
    let (start, last) = (bits.start % 64, words.len() - 1);
    let (below_start, below_end) = ((1 << start) - 1, (1 << (bits.end % 64)) - 1);
    let kept = words[last] & !below_end;
    let moved = u128::from(words[0] & !below_start) << width | u128::from(value) << start;
    words[0] = words[0] & below_start | moved as u64;
    let mut carry = (moved >> 64) as u64;
    for word in &mut words[1..] {
        (*word, carry) = (*word << width | carry, *word >> (64 - width));
    }
    words[last] = words[last] & below_end | kept;
}

/// Moves `bits` down by `width`, dropping the first of them, and leaves zeros in the gap.
#[inline(always)]
fn shift_out(lines: &mut Lines, bits: Range<usize>, width: usize) {
    let words = lines.words_mut(bits.start / 64..bits.end / 64 + 1);
    let (below_start, below_end) = ((1 << (bits.start % 64)) - 1, (1 << (bits.end % 64)) - 1);
    let last = words.len() - 1;
    let (before, after) = (words[0] & below_start, words[last] & !below_end);
    words[last] &= below_end;
    for index in 0..last {
        words[index] = words[index] >> width | words[index + 1] << (64 - width);
    }
    words[last] = words[last] >> width | after;
    words[0] = words[0] & !below_start | before;
}
