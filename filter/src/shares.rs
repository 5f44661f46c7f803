//! How large the layers of a growing filter are, and how they divide its `prob`.

use crate::MAX_CAPACITY;

/// A growth of 1 acts as 2, so that the number of layers stays logarithmic.
pub(crate) fn next_capacity(capacity: u64, growth: u16) -> u64 {
    capacity.saturating_mul(growth.max(2).into()).min(MAX_CAPACITY)
}

/// The capacity of a table for `keys` keys behind a layer of `capacity`. It rises in the steps that
/// stacked layers would take, since programs read it to learn how far a filter has grown.
pub(crate) fn grown_capacity(mut capacity: u64, growth: u16, keys: u64) -> u64 {
    let mut sum = 0;
    while sum < keys {
        capacity = next_capacity(capacity, growth);
        sum += capacity;
    }
    sum
}

/// Most filters never grow, so the first layer gets most of `prob`.
pub(crate) fn first_share(prob: f64, growth: u16) -> f64 {
    if growth == 0 { prob } else { prob * 0.8 }
}

/// Layer i gets 1/(i + 1) of what the others have left of `prob`, which comes to 0.2/(i(i + 1)) of
/// the whole. Halving instead would cost every Bloom layer 1.44 more bits a key.
pub(crate) fn next_share(prob: f64, shares: impl ExactSizeIterator<Item = f64>) -> f64 {
    let layer_count = shares.len();
    (prob - shares.sum::<f64>()) / (layer_count + 1) as f64
}

/// All that closed layers with these rates leave of `prob`. The margin covers rounding errors.
pub(crate) fn remaining_share(prob: f64, rates: impl Iterator<Item = f64>) -> f64 {
    prob * (1.0 - 1e-12) - rates.sum::<f64>()
}
