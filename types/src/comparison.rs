//! The overlap of two filters.

/// What two filters' bits say about their keys. All are estimates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// Keys in the first.
    pub size_a: f64,
    /// Keys in the second.
    pub size_b: f64,
    /// Keys in either.
    pub union: f64,
    /// Keys in both.
    pub intersection: f64,
    /// The intersection over the union, and 1 for two empty filters.
    pub jaccard: f64,
}
