//! Searches for many digests at once, in passes that each do one simple thing to all of them.
//!
//! The passes that read the table are short loops, so their waits for memory overlap. The others are
//! plain arithmetic on arrays, which the compiler turns into vector code.

use super::Extents;
use super::group::Header;
use super::shape::CELL_BITS;
use super::vector::{Lanes, WINDOW_BYTES};
use crate::Digest;
use crate::cpu::{self, Cpu};

pub(super) const PASS_KEYS: usize = 64;

/// For up to [`PASS_KEYS`] digests, a bit for each that is found, and a bit for each that must be
/// searched for alone because its run is too long or its group has entries in the stash.
#[inline(always)]
pub(super) fn search(cpu: Cpu, lanes: &Lanes, extents: &Extents, digests: &[Digest]) -> (u64, u64) {
    let (shape, arrays, selector) = (extents.shape, &extents.arrays[..], cpu.selector());
    let len = digests.len().min(PASS_KEYS);

    let (mut words, mut header_words) = ([&[][..]; PASS_KEYS], [&0; PASS_KEYS]);
    for key in 0..len {
        let address = shape.address(digests[key]);
        words[key] = bytemuck::cast_slice::<_, u64>(&arrays[address.extent]);
        header_words[key] = &words[key][address.group];
        cpu::prefetch(std::slice::from_ref(header_words[key]), 0);
    }

    // A cell's number in its extent, and the bits after it. Slots that fit a lane never reach the
    // digest's low half.
    let (mut cells, mut rests) = ([0; PASS_KEYS], [0; PASS_KEYS]);
    let cell_mask = ((shape.extent_groups() as u32) << CELL_BITS) - 1;
    for key in 0..len {
        cells[key] = (digests[key].high >> (64 - shape.address_bits())) as u32 & cell_mask;
        rests[key] = (digests[key].high << shape.address_bits() >> 32) as u32;
    }

    let (mut headers, mut positions) = ([Header(0); PASS_KEYS], [0; PASS_KEYS]);
    for key in 0..len {
        headers[key] = Header(*header_words[key]);
        positions[key] = headers[key].position(selector, cells[key] % 16);
    }

    // An extent has fewer than 2^32 bits.
    let (first_bit, slots) = (shape.slot_start(0) as u32, u32::from(shape.slots));
    let (mut starts, mut runs, mut undecided) = ([0; PASS_KEYS], [0; PASS_KEYS], 0);
    for key in 0..PASS_KEYS {
        let (header, position, cell) = (headers[key], positions[key], cells[key]);
        let slot = cell / 16 * slots + header.offset() as u32 + position - cell % 16;
        starts[key] = first_bit + slot * u32::from(shape.slot_bits);
        runs[key] = header.run_mask(position) as u32;
        let is_undecided = (runs[key] >> lanes.count() != 0) | header.has_stashed();
        undecided |= u64::from(is_undecided) << key;
    }

    let mut windows = [&[0; WINDOW_BYTES]; PASS_KEYS];
    for key in 0..len {
        let bytes = &bytemuck::cast_slice(words[key])[starts[key] as usize / 8..][..WINDOW_BYTES];
        windows[key] = bytes.try_into().expect("the range has this length");
        cpu::prefetch(bytes, 0);
        cpu::prefetch(bytes, WINDOW_BYTES - 1);
    }

    let mut covering = [0; PASS_KEYS];
    for key in 0..len {
        covering[key] = lanes.at(starts[key] as usize).compare(windows[key], rests[key]).0;
    }
    let mut found = 0;
    for key in 0..PASS_KEYS {
        found |= u64::from(covering[key] & runs[key] != 0) << key;
    }
    (found & !undecided, undecided)
}
