//! Memory that is used as a filter's is: at random cache lines, with prefetching.

use anyhow::Result;
use maybed_filter::prefetch;
use memmap2::MmapMut;

const LINE_BYTES: usize = 64;
const LINES_AHEAD: usize = 64;

pub struct ScratchLines {
    memory: MmapMut,
    random: fastrand::Rng,
    /// The offsets that have been prefetched.
    upcoming: [usize; LINES_AHEAD],
}

impl ScratchLines {
    pub fn new(size_bytes: usize) -> Result<Self> {
        let mut memory = MmapMut::map_anon(size_bytes.max(LINE_BYTES))?;
        #[cfg(target_os = "linux")]
        let _ = memory.advise(memmap2::Advice::HugePage);
        memory.fill(1);
        Ok(Self { memory, random: fastrand::Rng::with_seed(0), upcoming: [0; LINES_AHEAD] })
    }

    /// Reads a byte of each of `count` lines. The result only keeps the reads from being left out.
    pub fn read(&mut self, count: usize) -> u8 {
        let (memory, mut random, mut sum) = (&*self.memory, self.random.fork(), 0);
        for step in 0..count {
            let offset = random.usize(..memory.len() / LINE_BYTES) * LINE_BYTES;
            prefetch(&memory[offset]);
            sum ^= memory[std::mem::replace(&mut self.upcoming[step % LINES_AHEAD], offset)];
        }
        sum
    }
}
