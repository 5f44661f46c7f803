//! What a filter's own counts of checks and hits say about its callers' keys.

use crate::error::{Error, check_probability};
use crate::{MIN_CHECKS, SATURATED_RATE};

const MIN_HITS: u64 = 30;
/// The largest standard error with which a precision is still reported.
const MAX_PRECISION_ERROR: f64 = 0.05;
/// Standard errors on each side of a 95% interval.
const Z_95: f64 = 1.96;

/// A filter's traffic. Estimates assume that the rate held throughout, and that no few absent
/// keys made up most of the checks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HitCounts {
    /// Keys checked.
    pub checks: u64,
    /// Checks answered Yes.
    pub hits: u64,
    /// The filter's present rate.
    pub rate: f64,
}

/// The share of checked keys that are members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prior {
    /// The likeliest value.
    pub estimate: f64,
    /// The lower end of a 95% interval.
    pub low: f64,
    /// The upper end. Advice that differs between the two ends needs more checks.
    pub high: f64,
}

impl HitCounts {
    /// The prior for [`advise`](crate::advise): the hits beyond chance, with a Wilson interval.
    pub fn prior(&self) -> Result<Prior, Error> {
        self.check()?;
        if self.rate >= SATURATED_RATE {
            return Err(Error::AllSaturated);
        }
        if self.checks < MIN_CHECKS {
            return Err(Error::TooFewChecks { checks: self.checks });
        }
        let (checks, hits) = (self.checks as f64, self.hits as f64);
        let members =
            |yes_share: f64| ((yes_share - self.rate) / (1.0 - self.rate)).clamp(0.0, 1.0);
        let z_squared = Z_95 * Z_95;
        let centre = (hits + z_squared / 2.0) / (checks + z_squared);
        let half_width =
            Z_95 * (hits * (1.0 - hits / checks) + z_squared / 4.0).sqrt() / (checks + z_squared);
        let estimate = members(hits / checks);
        Ok(Prior {
            estimate,
            low: members(centre - half_width).min(estimate),
            high: members(centre + half_width).max(estimate),
        })
    }

    /// The share of Yes answers that were true. `None` until there are enough checks to say.
    pub fn precision(&self) -> Option<f64> {
        let prior = self.prior().ok().filter(|_| self.hits >= MIN_HITS)?;
        let hits = self.hits as f64;
        let precision = (prior.estimate * self.checks as f64 / hits).min(1.0);
        let standard_error = ((1.0 - precision) / (1.0 - self.rate) / hits).sqrt();
        (standard_error <= MAX_PRECISION_ERROR).then_some(precision)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.hits > self.checks {
            return Err(Error::MoreHitsThanChecks { hits: self.hits, checks: self.checks });
        }
        check_probability("the rate", self.rate)
    }
}
