//! Reading a filter in whichever format it comes: plain, compressed or JSON.

use std::io::{self, BufReader, Cursor, Read, Write};

use super::compressed::{self, Decompressor};
use super::{FileError, FileHeader, json};
use crate::lines::LINE_BYTES;
use crate::{Budget, Filter};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The formats in which a filter is exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    /// What [`Filter::write_to`] writes.
    Plain,
    /// The plain file, written through a [`Compressor`](crate::Compressor).
    Compressed,
    /// What [`Filter::write_json`] writes.
    Json,
}

/// A filter in any format, presented as the plain file. Only JSON is held in memory whole.
pub struct PlainFile<'a> {
    format: FileFormat,
    header: FileHeader,
    header_bytes: Vec<u8>,
    rest: Box<dyn Read + 'a>,
}

impl Filter {
    /// Reads a plain file, a compressed file or a JSON document, up to the end of `input`.
    pub fn read_any(input: impl Read, budget: &Budget) -> Result<Filter, FileError> {
        match open_source(input, budget)? {
            Source::Stream(format, plain) => PlainFile::of(format, plain)?.load(budget),
            Source::Loaded(filter) => Ok(*filter),
        }
    }
}

impl<'a> PlainFile<'a> {
    /// Reads as far as the header. `budget` is charged only for a JSON document.
    pub fn open(input: impl Read + 'a, budget: &Budget) -> Result<Self, FileError> {
        match open_source(input, budget)? {
            Source::Stream(format, plain) => Self::of(format, plain),
            Source::Loaded(mut filter) => {
                filter.freeze(b"");
                let pieces = PieceReader::new(move |piece| Ok(filter.read_frozen(piece)));
                Self::of(FileFormat::Json, Box::new(pieces))
            }
        }
    }

    /// The format that it came in.
    pub fn format(&self) -> FileFormat {
        self.format
    }

    /// The header, which gives the settings and the plain file's length.
    pub fn header(&self) -> &FileHeader {
        &self.header
    }

    /// Reads the filter. One that would pass `budget` is refused before any of it is allocated.
    pub fn load(mut self, budget: &Budget) -> Result<Filter, FileError> {
        drop(budget.reserve(self.header.line_counts.iter().sum::<u64>() * LINE_BYTES)?);
        self.header.load(&mut self.rest, budget).map_err(restore_error)
    }

    /// Writes the whole plain file while checking it. After an error, discard what was written.
    pub fn copy_to(mut self, out: &mut impl Write) -> Result<(), FileError> {
        out.write_all(&self.header_bytes).map_err(FileError::Io)?;
        let left_bytes = self.header.file_bytes() - self.header_bytes.len() as u64;
        let input = self.rest.by_ref().take(left_bytes);
        self.header.verify(&mut Tee { input, out }).map_err(restore_error)?;
        match self.rest.read(&mut [0]).map_err(FileError::Io).map_err(restore_error)? {
            0 => Ok(()),
            _ => Err(FileError::Damaged("more follows its end".into())),
        }
    }

    fn of(format: FileFormat, mut plain: Box<dyn Read + 'a>) -> Result<Self, FileError> {
        let mut header_bytes = Vec::new();
        let header = FileHeader::read(&mut Tee { input: &mut plain, out: &mut header_bytes });
        Ok(Self { format, header: header.map_err(restore_error)?, header_bytes, rest: plain })
    }
}

enum Source<'a> {
    Stream(FileFormat, Box<dyn Read + 'a>),
    Loaded(Box<Filter>),
}

fn open_source<'a>(mut input: impl Read + 'a, budget: &Budget) -> Result<Source<'a>, FileError> {
    let mut start = Vec::new();
    let mut magic = input.by_ref().take(compressed::MAGIC.len() as u64);
    magic.read_to_end(&mut start).map_err(FileError::Io)?;
    if start == compressed::MAGIC {
        let mut blocks = Decompressor::new(input)?;
        return Ok(Source::Stream(
            FileFormat::Compressed,
            Box::new(PieceReader::new(move |piece| blocks.read_block(piece))),
        ));
    }
    let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&start);
    if text.first().is_some_and(|first| *first == b'{' || first.is_ascii_whitespace()) {
        let filter = json::read(BufReader::new(text.chain(input)), budget)?;
        return Ok(Source::Loaded(Box::new(filter)));
    }
    Ok(Source::Stream(FileFormat::Plain, Box::new(Cursor::new(start).chain(input))))
}

/// Recovers an error that had to pass through [`Read`].
fn restore_error(error: FileError) -> FileError {
    match error {
        FileError::Io(error) => error.downcast().unwrap_or_else(FileError::Io),
        other => other,
    }
}

/// Reads from a function that fills an empty piece and says whether more follow.
struct PieceReader<F> {
    fill: F,
    piece: Cursor<Vec<u8>>,
    has_more: bool,
}

impl<F: FnMut(&mut Vec<u8>) -> Result<bool, FileError>> PieceReader<F> {
    fn new(fill: F) -> Self {
        Self { fill, piece: Cursor::default(), has_more: true }
    }
}

impl<F: FnMut(&mut Vec<u8>) -> Result<bool, FileError>> Read for PieceReader<F> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        while self.has_more && self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece.set_position(0);
            self.piece.get_mut().clear();
            self.has_more = (self.fill)(self.piece.get_mut()).map_err(io::Error::other)?;
        }
        self.piece.read(bytes)
    }
}

/// Writes whatever is read through it.
struct Tee<R, W> {
    input: R,
    out: W,
}

impl<R: Read, W: Write> Read for Tee<R, W> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(bytes)?;
        self.out.write_all(&bytes[..count])?;
        Ok(count)
    }
}
