//! Whether a filter pays at all: the Bloom paradox of Rottenstreich and Keslassy.
//!
//! When members are rare enough, most Yes answers are false and a caller does better without them.

use crate::error::{Error, check_probability};

/// Keeps every sum of costs finite.
const MAX_COST: f64 = 1e100;

/// What each mistake costs beyond the right decision, in any one unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// Looking up a key that is not there.
    pub needless_lookup: f64,
    /// Not looking up a key that is there.
    pub missed_member: f64,
    /// Asking the filter.
    pub check: f64,
}

/// The better way to do without the filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Treat every key as absent.
    NeverLookUp,
    /// Treat every key as present.
    AlwaysLookUp,
}

/// Trusting a filter against ignoring it. Costs are averages for one key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Advice {
    /// P(member | Yes).
    pub precision: f64,
    /// The cost of checking, and looking up on Yes.
    pub trusting_cost: f64,
    /// The cost of `fallback`.
    pub ignoring_cost: f64,
    /// What to do when ignoring the filter.
    pub fallback: Fallback,
    /// Whether trusting is cheaper.
    pub pays: bool,
    /// The filter pays at any prob below this. `None` if even an exact one would not.
    pub break_even_prob: Option<f64>,
}

/// Weighs a filter of this `rate`, where `prior` is the share of checked keys that are members.
pub fn advise(prior: f64, rate: f64, costs: Costs) -> Result<Advice, Error> {
    check_probability("the prior", prior)?;
    check_probability("the rate", rate)?;
    for (what, cost) in [
        ("the cost of a needless lookup", costs.needless_lookup),
        ("the cost of a missed member", costs.missed_member),
        ("the cost of a check", costs.check),
    ] {
        if !(0.0..=MAX_COST).contains(&cost) {
            return Err(Error::NotACost { what });
        }
    }
    let never = prior * costs.missed_member;
    let always = (1.0 - prior) * costs.needless_lookup;
    let (ignoring_cost, fallback) = if never <= always {
        (never, Fallback::NeverLookUp)
    } else {
        (always, Fallback::AlwaysLookUp)
    };
    let trusting_cost = costs.check + rate * always;
    let false_yes = (1.0 - prior) * rate;
    Ok(Advice {
        precision: if false_yes == 0.0 { 1.0 } else { prior / (prior + false_yes) },
        trusting_cost,
        ignoring_cost,
        fallback,
        pays: trusting_cost < ignoring_cost,
        break_even_prob: (ignoring_cost > costs.check)
            .then(|| (ignoring_cost - costs.check) / always),
    })
}
