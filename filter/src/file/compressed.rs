//! The compressed file: a plain file's bytes, entropy-coded a block at a time.
//!
//! A filter's bits are close to independent, so a byte's chance follows from its number of ones,
//! and nine frequencies describe a block. With them an ANS coder comes within 0.3% of the entropy,
//! so a sparse filter compresses well (Mitzenmacher, "Compressed Bloom Filters", 2002).

use std::io::{self, Read, Write};

use constriction::stream::Decode;
use constriction::stream::model::{
    ContiguousCategoricalEntropyModel, ContiguousLookupDecoderModel,
};
use constriction::stream::stack::DefaultAnsCoder;

use super::{FileError, continue_crc};

pub(super) const MAGIC: [u8; 8] = *b"\x89maybez\n";
const VERSION: u32 = 1;
/// The length of every block but the last, which is shorter and may be empty.
const BLOCK_BYTES: usize = 1 << 20;
const PRECISION: usize = 16;

/// For 0 to 8 ones, the chance of each byte with so many, in 65,536ths.
type Frequencies = [u16; 9];
/// How many bytes have 0 to 8 ones.
const CLASS_SIZES: [u64; 9] = [1, 8, 28, 56, 70, 56, 28, 8, 1];

/// Takes a plain filter file, and writes it compressed while holding one block.
pub struct Compressor<W> {
    out: W,
    block: Vec<u8>,
    crc: u32,
}

impl<W: Write> Compressor<W> {
    /// Writes the start of the file.
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        Ok(Self { out, block: Vec::new(), crc: 0 })
    }

    /// Writes the last block, without which the file is cut short.
    pub fn finish(mut self) -> io::Result<W> {
        self.write_block()?;
        Ok(self.out)
    }

    fn write_block(&mut self) -> io::Result<()> {
        let coded = encode(&self.block).filter(|coded| coded.len() < self.block.len());
        let body = coded.as_ref().unwrap_or(&self.block);
        let lengths = [self.block.len() as u32, body.len() as u32];
        for part in [bytemuck::bytes_of(&lengths), body] {
            self.crc = continue_crc(self.crc, part);
            self.out.write_all(part)?;
        }
        self.block.clear();
        self.out.write_all(&self.crc.to_le_bytes())
    }
}

impl<W: Write> Write for Compressor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(BLOCK_BYTES - self.block.len());
        self.block.extend_from_slice(&bytes[..taken]);
        if self.block.len() == BLOCK_BYTES {
            self.write_block()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Gives back the plain file's blocks.
pub(super) struct Decompressor<R> {
    input: R,
    offset: u64,
    crc: u32,
}

impl<R: Read> Decompressor<R> {
    /// `input` starts after the magic number.
    pub fn new(input: R) -> Result<Self, FileError> {
        let mut this = Self { input, offset: MAGIC.len() as u64, crc: 0 };
        match this.read_number()? {
            VERSION => Ok(this),
            0 => Err(FileError::Damaged("it has no version".into())),
            found => Err(FileError::NewerVersion { found, supported: VERSION }),
        }
    }

    /// Puts the next block in `block`, and returns whether more follow.
    pub fn read_block(&mut self, block: &mut Vec<u8>) -> Result<bool, FileError> {
        let start = self.offset;
        let damaged = |fault| FileError::Damaged(format!("the block at byte {start} {fault}"));
        let lengths = [self.read_number()?, self.read_number()?];
        let [plain_bytes, body_bytes] = lengths.map(|length| length as usize);
        if plain_bytes > BLOCK_BYTES || body_bytes > plain_bytes {
            return Err(damaged("has an impossible length"));
        }
        let mut body = vec![0; body_bytes];
        self.read_exact(&mut body)?;
        self.crc = continue_crc(continue_crc(self.crc, bytemuck::bytes_of(&lengths)), &body);
        if self.read_number()? != self.crc {
            return Err(damaged("fails its checksum"));
        }
        let is_last = plain_bytes < BLOCK_BYTES;
        if is_last && self.input.by_ref().take(1).read_to_end(block).map_err(FileError::Io)? > 0 {
            return Err(damaged("is the last, yet more follows it"));
        }
        let plain = if body_bytes == plain_bytes { Some(body) } else { decode(&body, plain_bytes) };
        *block = plain.ok_or_else(|| damaged("cannot be decoded"))?;
        Ok(!is_last)
    }

    fn read_number(&mut self) -> Result<u32, FileError> {
        let mut bytes = [0; 4];
        self.read_exact(&mut bytes)?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<(), FileError> {
        self.offset += bytes.len() as u64;
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                FileError::Damaged(format!("it is cut short before byte {}", self.offset))
            }
            _ => FileError::Io(error),
        })
    }
}

// Inlining here would compile the coder with the caller's settings, unoptimized in a debug build.
#[inline(never)]
fn encode(block: &[u8]) -> Option<Vec<u8>> {
    let frequencies = frequencies(block)?;
    let model = ContiguousCategoricalEntropyModel::<u16, _, PRECISION>::from_nonzero_fixed_point_probabilities(
        by_byte(&frequencies),
        false,
    );
    let mut coder = DefaultAnsCoder::new();
    let symbols = block.iter().map(|&byte| usize::from(byte));
    coder.encode_iid_symbols_reverse(symbols, model.ok()?.as_view()).ok()?;
    let words = coder.into_compressed().ok()?;
    Some([bytemuck::bytes_of(&frequencies), bytemuck::cast_slice(&words)].concat())
}

#[inline(never)]
fn decode(body: &[u8], plain_bytes: usize) -> Option<Vec<u8>> {
    let (frequencies, words) = body.split_first_chunk::<{ size_of::<Frequencies>() }>()?;
    let frequencies: Frequencies = bytemuck::cast(*frequencies);
    let total: u64 = by_byte(&frequencies).map(u64::from).sum();
    if total != 1 << PRECISION || frequencies.contains(&0) || !words.len().is_multiple_of(4) {
        return None;
    }
    let model = ContiguousLookupDecoderModel::<u16, _, _, PRECISION>::from_nonzero_fixed_point_probabilities(
        by_byte(&frequencies),
        false,
    )
    .ok()?;
    let mut coder = DefaultAnsCoder::from_compressed(bytemuck::pod_collect_to_vec(words)).ok()?;
    let symbols = coder.decode_iid_symbols(plain_bytes, model.as_view());
    let block = symbols.map(|Ok(symbol)| symbol as u8).collect();
    coder.is_empty().then_some(block)
}

/// The coder needs every byte's chance to be above 0, and their sum to be exact.
fn frequencies(block: &[u8]) -> Option<Frequencies> {
    let mut counts = [0_u64; 9];
    for byte in block {
        counts[byte.count_ones() as usize] += 1;
    }
    let mut frequencies = [1; 9];
    let mut spare = (1 << PRECISION) - 256;
    let mut uncounted = std::num::NonZero::new(block.len() as u64)?.get();
    // The classes of one byte come last, to take exactly what the others' rounding has left.
    for ones in [4, 3, 5, 2, 6, 1, 7, 8] {
        let extra = spare * counts[ones] / uncounted.max(1) / CLASS_SIZES[ones];
        frequencies[ones] += extra as u16;
        spare -= extra * CLASS_SIZES[ones];
        uncounted -= counts[ones];
    }
    frequencies[0] += spare as u16;
    Some(frequencies)
}

fn by_byte(frequencies: &Frequencies) -> impl Iterator<Item = u16> {
    (0..=u8::MAX).map(|byte| frequencies[byte.count_ones() as usize])
}
