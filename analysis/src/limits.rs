//! The limits on input that errors name.

/// From this rate up, a filter's answers carry too little information to use.
pub const SATURATED_RATE: f64 = 0.99;
/// Fewer checks than this give no estimate.
pub const MIN_CHECKS: u64 = 100;
/// Bounds the time and memory of comparing every pair.
pub const MAX_PAIRED_FILTERS: usize = 10_000;
/// The most clusters that can be asked for or found.
pub const MAX_CLUSTERS: usize = 100;
