//! How much of `prob` a result may use, and how its layers divide the rest.

use super::{AlgebraError, refused};
use crate::shares::first_share;
use crate::{MIN_PROB, Settings};

/// A growing filter keeps at least this fraction of `prob` for its future layers.
const GROWTH_RESERVE: f64 = 1e-4;
/// Covers rounding errors in a sum of shares.
const MARGIN: f64 = 1.0 - 1e-12;

/// Refuses a union of `size` keys whose layers' rates sum to too much.
pub(crate) fn check_union(rate: f64, size: u64, settings: &Settings) -> Result<(), AlgebraError> {
    if is_within_prob(rate, settings) {
        return Ok(());
    }
    let cause = describe_excess(rate, settings);
    let prob = sufficient_prob(rate).map(|prob| format!("merge with prob={prob}, or "));
    Err(refused(format!(
        "{cause}; {}create all the filters with capacity={} and prob={}",
        prob.unwrap_or_default(),
        round_up(size.max(1) as f64),
        settings.prob,
    )))
}

/// Whether a filter with these settings may have layers whose rates sum to `rate`.
pub(crate) fn is_within_prob(rate: f64, settings: &Settings) -> bool {
    rate <= settings.prob * if settings.growth == 0 { 1.0 } else { 1.0 - GROWTH_RESERVE }
}

pub(crate) fn too_full_to_fold(folded_rate: f64, settings: &Settings) -> AlgebraError {
    let cause = describe_excess(folded_rate, settings);
    refused(match sufficient_prob(folded_rate) {
        Some(prob) => format!("{cause}; shrink with prob={prob} to accept that"),
        None => format!("{cause}; it is too full to shrink at any prob"),
    })
}

/// How much the present layers may add to `rate`. A growing filter keeps a fifth of what is left,
/// as a new one does.
pub(super) fn spare_rate(rate: f64, settings: &Settings) -> f64 {
    first_share((settings.prob - rate).max(0.0), settings.growth)
}

/// A share for each layer, given its rate and the share that it could use. The rates must be
/// within `prob`.
pub(crate) fn assign_shares(layers: &[(f64, f64)], settings: &Settings) -> Vec<f64> {
    let shortfall = |&(rate, wanted): &(f64, f64)| (wanted - rate).max(0.0);
    let spare_rate = spare_rate(layers.iter().map(|(rate, _)| rate).sum(), settings);
    let total_shortfall: f64 = layers.iter().map(shortfall).sum();
    let granted_fraction =
        if total_shortfall > spare_rate { spare_rate / total_shortfall } else { 1.0 };
    let share = |layer: &(f64, f64)| (layer.0 + granted_fraction * shortfall(layer)) * MARGIN;
    layers.iter().map(|layer| share(layer).max(f64::MIN_POSITIVE)).collect()
}

fn describe_excess(rate: f64, settings: &Settings) -> String {
    let shown = round_up(rate).min(1.0);
    format!("the result's rate would be {shown}, which is over prob={}", settings.prob)
}

/// A round `prob` that `rate` is within, if there is one.
pub(crate) fn sufficient_prob(rate: f64) -> Option<f64> {
    Some(round_up(rate / (1.0 - 2.0 * GROWTH_RESERVE)).max(MIN_PROB)).filter(|&prob| prob < 1.0)
}

/// Rounds up to a number that prints with two significant digits.
fn round_up(value: f64) -> f64 {
    let exponent = libm::log10(value).floor() as i32 - 1;
    let digits = (value / libm::exp10(exponent.into())).ceil();
    format!("{digits}e{exponent}").parse().unwrap_or(value)
}
