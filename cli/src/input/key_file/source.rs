//! Looks at a file's first bytes: decompresses gzip, and refuses other binary formats by name.

use std::io::{self, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::error::Problem;

pub(super) type Source = Box<dyn Read + Send>;

const GZIP: &[u8] = b"\x1f\x8b";
const RDB: &str = "a Redis RDB file, which holds filters' bits and not their keys; \
                   start Redis on it and run `maybed migrate`";

/// Magic numbers, where `?` is any digit, with what the file is and what to do about it.
const SIGNATURES: &[(&[u8], &str)] = &[
    (GZIP, "compressed with gzip twice; pipe it through `gzip -dc`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd; pipe it through `zstd -dc`"),
    (b"\xfd7zXZ", "compressed with xz; pipe it through `xz -dc`"),
    (b"BZh?1AY&SY", "compressed with bzip2; pipe it through `bzip2 -dc`"),
    (b"\x04\x22\x4d\x18", "compressed with lz4; pipe it through `lz4 -dc`"),
    (b"\x1f\x9d", "compressed with compress; pipe it through `gzip -dc`"),
    (b"PK\x03\x04", "a zip archive or a workbook; unpack it, or save the sheet as CSV"),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive; unpack it"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save the sheet as CSV"),
    (b"REDIS????\xfa", RDB),
    (b"REDIS????\xfe", RDB),
    (b"VALKEY???\xfa", RDB),
    (b"SQLite format 3\0", "an SQLite database; select the keys with `sqlite3`"),
    (b"PGDMP\x01", "a pg_dump archive; restore it, and select the keys with `psql -At`"),
    (b"PGCOPY\n\xff", "in COPY's binary format; export it again as text or CSV"),
    (b"PAR1\x15", "a Parquet file; export the column as CSV"),
    (b"Obj\x01", "an Avro file; export the column as CSV"),
    (b"ARROW1\0", "an Arrow file; export the column as CSV"),
    (b"%PDF-?.", "a PDF file; export the keys as text"),
];

/// The file's bytes, decompressed if they are gzip.
pub(super) fn open(source: Source) -> Result<Source, Problem> {
    let (mut head, mut source) = peek(source)?;
    if head.starts_with(GZIP) {
        (head, source) = peek(Box::new(Gzip(MultiGzDecoder::new(source))))?;
    }
    let is_found = |magic: &[u8]| head.len() >= magic.len() && agrees(&head, magic);
    match SIGNATURES.iter().find(|(magic, _)| is_found(magic)) {
        Some((_, description)) => Err(Problem::Binary { description }),
        None => Ok(source),
    }
}

/// Returns the first bytes, and a source that starts with them again. It reads only while a
/// signature may still match, so that a slow pipe's first key is not held back.
fn peek(mut source: Source) -> Result<(Vec<u8>, Source), Problem> {
    let mut head = Vec::new();
    while SIGNATURES.iter().any(|(magic, _)| head.len() < magic.len() && agrees(&head, magic)) {
        if source.by_ref().take(1).read_to_end(&mut head).map_err(Problem::Io)? == 0 {
            // A terminal would wait for more input if it were read again.
            source = Box::new(io::empty());
            break;
        }
    }
    Ok((head.clone(), Box::new(Cursor::new(head).chain(source))))
}

/// Whether the two are the same as far as the shorter one goes.
fn agrees(head: &[u8], magic: &[u8]) -> bool {
    let mut pairs = head.iter().zip(magic);
    pairs.all(|(byte, wanted)| if *wanted == b'?' { byte.is_ascii_digit() } else { byte == wanted })
}

/// Adds to the decoder's errors that they are about gzip.
struct Gzip(MultiGzDecoder<Source>);

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|cause| match cause.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput | ErrorKind::InvalidData => {
                io::Error::other(format!("the gzip data is cut short or damaged ({cause})"))
            }
            _ => cause,
        })
    }
}
