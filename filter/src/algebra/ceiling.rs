//! How much of `prob` a result may use, and how its layers divide the rest.

use super::{AlgebraError, refused};
use crate::shares::first_share;
use crate::{MIN_PROB, Settings};

/// A growing filter keeps this much of `prob` at the least, for the layers to come.
const GROWTH_RESERVE: f64 = 1e-4;
/// Outweighs rounding in a sum of shares.
const MARGIN: f64 = 1.0 - 1e-12;

/// Refuses a union of `size` keys whose layers' rates sum to too much.
pub(super) fn check_union(rate: f64, size: u64, settings: &Settings) -> Result<(), AlgebraError> {
    if is_within_prob(rate, settings) {
        return Ok(());
    }
    let cause = excess(rate, settings);
    let prob = enough_prob(rate).map(|prob| format!("merge with prob={prob}, or "));
    Err(refused(format!(
        "{cause}; {}create all the filters with capacity={} and prob={}",
        prob.unwrap_or_default(),
        round_up(size.max(1) as f64),
        settings.prob,
    )))
}

/// Whether layers whose rates sum to `rate` make a filter of these settings.
pub(crate) fn is_within_prob(rate: f64, settings: &Settings) -> bool {
    rate <= settings.prob * if settings.growth == 0 { 1.0 } else { 1.0 - GROWTH_RESERVE }
}

pub(crate) fn too_full_to_fold(folded_rate: f64, settings: &Settings) -> AlgebraError {
    let cause = excess(folded_rate, settings);
    refused(match enough_prob(folded_rate) {
        Some(prob) => format!("{cause}; shrink with prob={prob} to accept that"),
        None => format!("{cause}; it is too full to shrink at any prob"),
    })
}

/// How much the present layers may add to `rate`. A growing filter keeps a fifth of what is left,
/// as a new one does.
pub(super) fn spendable(rate: f64, settings: &Settings) -> f64 {
    first_share((settings.prob - rate).max(0.0), settings.growth)
}

/// A share for each layer, given its rate and the share that it could use. The rates must be
/// within `prob`.
pub(crate) fn allot_shares(layers: &[(f64, f64)], settings: &Settings) -> Vec<f64> {
    let lack = |&(rate, wanted): &(f64, f64)| (wanted - rate).max(0.0);
    let spendable = spendable(layers.iter().map(|(rate, _)| rate).sum(), settings);
    let total_lack: f64 = layers.iter().map(lack).sum();
    let granted = if total_lack > spendable { spendable / total_lack } else { 1.0 };
    let share = |layer: &(f64, f64)| (layer.0 + granted * lack(layer)) * MARGIN;
    layers.iter().map(|layer| share(layer).max(f64::MIN_POSITIVE)).collect()
}

fn excess(rate: f64, settings: &Settings) -> String {
    let shown = round_up(rate).min(1.0);
    format!("the result's rate would be {shown}, which passes prob={}", settings.prob)
}

/// A round `prob` that `rate` is within, if there is one.
pub(crate) fn enough_prob(rate: f64) -> Option<f64> {
    Some(round_up(rate / (1.0 - 2.0 * GROWTH_RESERVE)).max(MIN_PROB)).filter(|&prob| prob < 1.0)
}

/// To two significant digits, which print as such.
fn round_up(value: f64) -> f64 {
    let exponent = libm::log10(value).floor() as i32 - 1;
    let digits = (value / libm::exp10(exponent.into())).ceil();
    format!("{digits}e{exponent}").parse().unwrap_or(value)
}
