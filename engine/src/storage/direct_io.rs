//! Writing past the page cache.
//!
//! Filling the cache with a bulk load's log costs several times what handing it to the disk does,
//! and pushes out pages that will be read again.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::time::{Duration, Instant};

use rustix::param::page_size;

/// Each piece is copied to an aligned buffer, and waits for the disk.
const PIECE_BYTES: usize = 1 << 20;
/// A disk that takes longer over a piece does better when the kernel gives it many at once.
const SLOW_PIECE: Duration = Duration::from_millis(5);
/// After this many of those in a row, the rest of the file goes through the cache.
const MAX_SLOW_PIECES: u8 = 3;

/// Appends to one file.
#[derive(Default)]
pub struct DirectWriter {
    slow_pieces: u8,
}

impl DirectWriter {
    /// Writes at the cursor, which must be at the end of the file. Only whole pages go straight to
    /// the disk, so none of them is also in the cache. Returns how many leading bytes it has written:
    /// the rest need an ordinary write.
    pub fn append(&mut self, file: &mut File, bytes: &[u8]) -> io::Result<usize> {
        let to_page = (file.stream_position()?.wrapping_neg() % page_size() as u64) as usize;
        let Some((head, rest)) = bytes.split_at_checked(to_page) else { return Ok(0) };
        file.write_all(head)?;
        if set_direct(file, true).is_err() {
            return Ok(head.len());
        }
        let written = self.write_pages(file, &rest[..rest.len() - rest.len() % page_size()]);
        set_direct(file, false)?;
        Ok(head.len() + written?)
    }

    /// Stops early if the disk is slow, wants larger blocks, or takes only part of a piece.
    fn write_pages(&mut self, file: &mut impl Write, pages: &[u8]) -> io::Result<usize> {
        let mut buffer = Vec::<u8>::with_capacity(page_size() + pages.len().min(PIECE_BYTES));
        let (start, mut written) = (buffer.as_ptr().addr().wrapping_neg() % page_size(), 0);
        for piece in pages.chunks(PIECE_BYTES) {
            if self.slow_pieces == MAX_SLOW_PIECES {
                break;
            }
            buffer.resize(start, 0);
            buffer.extend_from_slice(piece);
            let began = Instant::now();
            let count = match file.write(&buffer[start..]) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Interrupted) =>
                {
                    0
                }
                outcome => outcome?,
            };
            self.slow_pieces = if began.elapsed() > SLOW_PIECE { self.slow_pieces + 1 } else { 0 };
            written += count;
            if count < piece.len() {
                break;
            }
        }
        Ok(written)
    }
}

#[cfg(target_os = "linux")]
fn set_direct(file: &File, is_direct: bool) -> io::Result<()> {
    let mut flags = rustix::fs::fcntl_getfl(file)?;
    flags.set(rustix::fs::OFlags::DIRECT, is_direct);
    Ok(rustix::fs::fcntl_setfl(file, flags)?)
}

#[cfg(not(target_os = "linux"))]
fn set_direct(_file: &File, _is_direct: bool) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// Reading after each step leaves pages in the cache that the next one must not let go stale.
    #[test]
    fn a_reader_sees_ordinary_and_direct_writes_in_order() {
        let (mut file, mut random) = (tempfile::tempfile().unwrap(), fastrand::Rng::with_seed(1));
        let is_supported = set_direct(&file, true).and(set_direct(&file, false)).is_ok();
        let mut expected = Vec::new();
        for length in [10, 100, 3986, 8192, 1, PIECE_BYTES + 70_000, 4095, 70_000, 0, 300_000] {
            let mut bytes = vec![0; length];
            random.fill(&mut bytes);
            let written = DirectWriter::default().append(&mut file, &bytes).unwrap();
            assert!(length - written < page_size() || !is_supported, "{written} of {length}");
            file.write_all(&bytes[written..]).unwrap();
            expected.extend(bytes);

            let mut found = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut found, 0).unwrap();
            assert!(found == expected, "after {length} bytes");
        }
    }

    /// Answers each write as the function says.
    struct Disk<F>(F);

    impl<F: FnMut(usize) -> io::Result<usize>> Write for Disk<F> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_disk_that_is_slow_or_takes_too_little_is_left_to_the_cache() {
        let (pages, mut writer) = (vec![0; 5 * PIECE_BYTES], DirectWriter::default());
        let mut written_if = |answer: fn(usize) -> io::Result<usize>| {
            writer.write_pages(&mut Disk(answer), &pages).ok()
        };
        assert_eq!(written_if(|_| Err(ErrorKind::StorageFull.into())), None);
        assert_eq!(written_if(|_| Err(ErrorKind::InvalidInput.into())), Some(0));
        assert_eq!(written_if(|length| Ok(length / 2)), Some(PIECE_BYTES / 2));

        let mut slow = Disk(|length| {
            std::thread::sleep(2 * SLOW_PIECE);
            Ok(length)
        });
        let mut writer = DirectWriter::default();
        assert_eq!(writer.write_pages(&mut slow, &pages).unwrap(), 3 * PIECE_BYTES);
        assert_eq!(writer.write_pages(&mut Disk(Ok), &pages).unwrap(), 0);
    }
}
