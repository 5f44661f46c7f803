//! How the layers of a growing filter divide its `prob`.

use crate::Settings;

/// Most filters never grow, so the first layer gets most of `prob`.
pub(crate) fn first_share(settings: &Settings) -> f64 {
    if settings.growth == 0 { settings.prob } else { settings.prob * 0.8 }
}

/// Layer i gets 1/(i + 1) of what the others have left.
pub(crate) fn next_share(prob: f64, shares: impl ExactSizeIterator<Item = f64>) -> f64 {
    let layer_count = shares.len();
    (prob - shares.sum::<f64>()) / (layer_count + 1) as f64
}
