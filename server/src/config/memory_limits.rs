//! How memory is shared between the filters and the connections' buffers.

const MIB: u64 = 1 << 20;

/// The buffer limit is the largest of these three: a share of the filters' budget, room for the
/// largest request with its keys' positions and its reply, and a fixed size.
const MAX_MEMORY_DIVISOR: u64 = 8;
const MAX_REQUEST_MULTIPLE: u64 = 12;
const MIN_BUFFER_BYTES: u64 = 16 * MIB;

/// For the program, its threads and its idle connections.
const PROCESS_BYTES: u64 = 32 * MIB;

/// The values of `max_memory` and `max_request`.
#[derive(Clone, Copy, Debug)]
pub struct MemoryLimits {
    pub max_memory_bytes: u64,
    pub max_request_bytes: u64,
}

impl MemoryLimits {
    /// The defaults, with which the process fits in `available_bytes` when every limit is reached.
    pub fn fitting(available_bytes: u64) -> Self {
        // In a small container, the buffers get about a quarter.
        let max_request_bytes =
            (available_bytes / 4 / MAX_REQUEST_MULTIPLE / MIB).clamp(2, 16) * MIB;
        let usable_bytes = available_bytes.saturating_sub(PROCESS_BYTES);
        // Filters take up to 10/8 of their budget, and the buffers 1/8 of it or their least size.
        let least_buffer_bytes = Self { max_memory_bytes: 0, max_request_bytes }.buffer_bytes();
        let max_memory_bytes = (usable_bytes.saturating_sub(least_buffer_bytes) / 10 * 8)
            .min(usable_bytes / 11 * 8)
            .max(available_bytes / 16);
        Self { max_memory_bytes, max_request_bytes }
    }

    /// The limit on all connections' buffers together.
    pub fn buffer_bytes(self) -> u64 {
        (self.max_memory_bytes / MAX_MEMORY_DIVISOR)
            .max(self.max_request_bytes.saturating_mul(MAX_REQUEST_MULTIPLE))
            .max(MIN_BUFFER_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_fit_any_container_from_64_mib_and_leave_little_of_it_unused() {
        for available_bytes in (64..4096).chain([1 << 16, 1 << 24]).map(|mib| mib * MIB) {
            let limits = MemoryLimits::fitting(available_bytes);
            let peak_bytes =
                limits.max_memory_bytes / 4 * 5 + limits.buffer_bytes() + PROCESS_BYTES;
            assert!((available_bytes - MIB..=available_bytes).contains(&peak_bytes), "{limits:?}");
            assert_eq!(limits.max_request_bytes == 16 * MIB, available_bytes >= 768 * MIB);
        }
    }
}
