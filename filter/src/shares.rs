//! How the layers of a growing filter divide its `prob`. Replay repeats this arithmetic, so it is
//! part of the stored format.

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
