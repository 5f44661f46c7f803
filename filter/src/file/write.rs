//! Writing a file, in one go or piece by piece while the filter goes on changing.

use std::io::{self, Write};
use std::sync::PoisonError;

use super::{Header, MAGIC, MAX_NOTE_BYTES, continue_crc};
use crate::Filter;
use crate::filter::FrozenFile;
use crate::filter::kinds::with_structure;
use crate::lines::{DroppedArrays, LINE_BYTES, Lines, REGION_LINES};
use crate::structure::Structure;

/// Regions are appended to a piece until it is this long.
const MIN_PIECE_BYTES: usize = REGION_LINES * LINE_BYTES as usize / 2;

impl Filter {
    /// Writes the filter's file. `note` is the caller's own, and comes back from
    /// [`FileHeader::note`](crate::FileHeader::note).
    ///
    /// # Panics
    /// If `note` is longer than [`MAX_NOTE_BYTES`].
    pub fn write_to(&self, note: &[u8], out: &mut impl Write) -> io::Result<()> {
        let (header, mut crc) = self.encode_header(note);
        out.write_all(&header)?;
        let arrays: Vec<_> = with_structure!(&self.body, structure => structure.arrays().collect());
        for region in arrays.iter().flat_map(|array| array.chunks(REGION_LINES)) {
            let bytes = bytemuck::cast_slice(region);
            crc = continue_crc(crc, bytes);
            out.write_all(bytes)?;
            out.write_all(&crc.to_le_bytes())?;
        }
        Ok(())
    }

    /// Fixes the bytes that [`Self::write_to`] would write now, for [`Self::read_frozen`] to hand
    /// out. Copies nothing yet, and abandons any earlier freeze.
    ///
    /// # Panics
    /// If `note` is longer than [`MAX_NOTE_BYTES`].
    pub fn freeze(&mut self, note: &[u8]) {
        let (header, crc) = self.encode_header(note);
        let dropped_arrays = DroppedArrays::default();
        for (array_index, array) in self.arrays_mut().into_iter().enumerate() {
            array.freeze(array_index, &dropped_arrays);
        }
        self.freeze = Some(Box::new(FrozenFile { header, crc, dropped_arrays }));
    }

    /// Appends the next piece of the frozen file, under 400 KiB besides the header. Returns whether
    /// more remains, and thaws after the last piece. Does nothing unless the filter is frozen.
    pub fn read_frozen(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(mut freeze) = self.freeze.take() else { return false };
        out.append(&mut freeze.header);
        let piece_start = out.len();
        let mut dropped_arrays =
            freeze.dropped_arrays.lock().unwrap_or_else(PoisonError::into_inner);
        let mut arrays = self.arrays_mut();
        arrays.extend(dropped_arrays.iter_mut());
        arrays.sort_by_key(|array| array.frozen_index());
        for array in &mut arrays {
            while array.frozen_index().is_some() && out.len() - piece_start < MIN_PIECE_BYTES {
                let region_start = out.len();
                array.read_frozen_region(out);
                freeze.crc = continue_crc(freeze.crc, &out[region_start..]);
                out.extend_from_slice(&freeze.crc.to_le_bytes());
            }
        }
        let more_remains = arrays.iter().any(|array| array.frozen_index().is_some());
        dropped_arrays.retain(|array| array.frozen_index().is_some());
        drop(dropped_arrays);
        self.freeze = more_remains.then_some(freeze);
        more_remains
    }

    /// Abandons a freeze.
    pub fn thaw(&mut self) {
        self.freeze = None;
        self.arrays_mut().into_iter().for_each(Lines::thaw);
    }

    /// The memory held by copies of lines that changed since the freeze. It is not charged to the
    /// budget: a caller bounds it by holding back changes until more has been read.
    pub fn frozen_copy_bytes(&self) -> u64 {
        let Some(freeze) = &self.freeze else { return 0 };
        let dropped_arrays = freeze.dropped_arrays.lock().unwrap_or_else(PoisonError::into_inner);
        with_structure!(&self.body, structure => {
            structure.arrays().chain(dropped_arrays.iter()).map(Lines::frozen_copy_bytes).sum()
        })
    }

    fn arrays_mut(&mut self) -> Vec<&mut Lines> {
        with_structure!(&mut self.body, structure => structure.arrays_mut().collect())
    }

    /// Everything before the first region, and the CRC that ends it.
    pub(super) fn encode_header(&self, note: &[u8]) -> (Vec<u8>, u32) {
        assert!(note.len() <= MAX_NOTE_BYTES, "a note of {} bytes is too long", note.len());
        let metadata = self.body.metadata();
        let header = Header { settings: self.settings, note: note.to_vec(), metadata };
        let (version, encoded) = header.encode();
        let length = (encoded.len() as u32).to_le_bytes();
        let mut bytes = [&MAGIC[..], &version.to_le_bytes(), &length, &encoded].concat();
        let crc = continue_crc(0, &bytes);
        bytes.extend_from_slice(&crc.to_le_bytes());
        (bytes, crc)
    }
}
