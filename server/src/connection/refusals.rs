//! The same error for each of any number of commands, in constant memory.

/// The error is repeated up to about this size, which one write then sends.
const BLOCK_BYTES: usize = 2 << 10;

pub struct Refusals {
    block: Vec<u8>,
    error_bytes: u64,
    total_bytes: u64,
    sent_bytes: u64,
}

impl Refusals {
    /// `error` is one rendered reply.
    pub fn new(error: &[u8]) -> Self {
        let block = error.repeat(BLOCK_BYTES.div_ceil(error.len()));
        Self { block, error_bytes: error.len() as u64, total_bytes: 0, sent_bytes: 0 }
    }

    pub fn add(&mut self, commands: usize) {
        self.total_bytes += commands as u64 * self.error_bytes;
    }

    /// Whether no command has been refused yet.
    pub fn is_unused(&self) -> bool {
        self.total_bytes == 0
    }

    pub fn sendable(&self) -> &[u8] {
        let rest = &self.block[(self.sent_bytes % self.error_bytes) as usize..];
        &rest[..(self.total_bytes - self.sent_bytes).min(rest.len() as u64) as usize]
    }

    pub fn mark_sent(&mut self, count: usize) {
        self.sent_bytes += count as u64;
    }
}
