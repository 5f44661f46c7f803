//! Where the server's log goes: standard error, a line at a time unless a thread has many at hand.

use std::cell::RefCell;
use std::io::{self, BufWriter, Stderr, Write, stderr};

/// A pipe takes this much in one piece, so no other writer's line gets in between.
const GATHERED_BYTES: usize = 4096;

thread_local! {
    static GATHERED: RefCell<Option<BufWriter<Stderr>>> = const { RefCell::new(None) };
}

/// The writer to give to the log's subscriber. Each write must be whole lines.
#[derive(Default)]
pub struct LogOutput;

/// Writes the lines that `work` logs several at a time, which saves a system call for each.
pub fn gather(work: impl FnOnce()) {
    GATHERED.set(Some(BufWriter::with_capacity(GATHERED_BYTES, stderr())));
    work();
    GATHERED.set(None);
}

impl Write for LogOutput {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        // A thread may still log while its locals are being dropped.
        let gathered = GATHERED.try_with(|it| Some(it.borrow_mut().as_mut()?.write_all(lines)));
        gathered.ok().flatten().unwrap_or_else(|| stderr().write_all(lines)).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
