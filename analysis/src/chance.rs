//! How many Yes answers chance alone gives, and so what an observed count means.

use crate::SATURATED_RATE;
use crate::error::{Error, check_probability};

/// Probabilities below this are dropped, so that the work is less than quadratic in the filters.
const NEGLIGIBLE: f64 = 1e-300;

/// The distribution of false Yes answers over a set of filters. Build it once for many keys.
#[derive(Clone, Debug)]
pub struct Chance {
    rates: Vec<f64>,
    expected: f64,
    /// `at_least[k]` is the probability of `k` or more Yes answers.
    at_least: Vec<f64>,
}

/// What one key's answers mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interpretation {
    /// How many filters answered Yes.
    pub yes_count: usize,
    /// How many would on average if none held the key.
    pub expected_by_chance: f64,
    /// The probability of at least `yes_count` if none held the key.
    pub p_value: f64,
    /// The likeliest number that really hold it, from 0 to `yes_count`.
    pub holders: f64,
}

impl Chance {
    /// Takes each filter's present rate. Empty and saturated filters may be among them.
    pub fn new(rates: &[f64]) -> Result<Self, Error> {
        rates.iter().try_for_each(|&rate| check_probability("a filter's rate", rate))?;
        if rates.is_empty() {
            return Err(Error::NoFilters);
        }
        if rates.iter().all(|&rate| rate >= SATURATED_RATE) {
            return Err(Error::AllSaturated);
        }
        let mut at_least = poisson_binomial(rates);
        // Summed from the far end, so that small tails keep their digits.
        for count in (1..rates.len()).rev() {
            at_least[count] = (at_least[count] + at_least[count + 1]).min(1.0);
        }
        at_least[0] = 1.0;
        Ok(Self { rates: rates.to_vec(), expected: rates.iter().sum(), at_least })
    }

    /// The exact probability of `count` or more Yes answers for a key that no filter holds.
    pub fn at_least(&self, count: usize) -> f64 {
        self.at_least.get(count).copied().unwrap_or(0.0)
    }

    /// Interprets each filter's answer for one key, in the order of the rates.
    pub fn interpret(&self, yes: &[bool]) -> Result<Interpretation, Error> {
        if yes.len() != self.rates.len() {
            return Err(Error::AnswerCount { expected: self.rates.len(), found: yes.len() });
        }
        let yes_rates: Vec<f64> =
            self.rates.iter().zip(yes).filter_map(|(&rate, &yes)| yes.then_some(rate)).collect();
        let yes_count = yes_rates.len();
        let holders = likeliest_share(&yes_rates, yes.len() - yes_count) * yes.len() as f64;
        Ok(Interpretation {
            yes_count,
            expected_by_chance: self.expected,
            p_value: self.at_least(yes_count),
            holders: holders.min(yes_count as f64),
        })
    }
}

/// The Poisson binomial distribution: the probability of each number of successes in trials with
/// these probabilities.
fn poisson_binomial(rates: &[f64]) -> Vec<f64> {
    let mut exactly = vec![0.0; rates.len() + 1];
    exactly[0] = 1.0;
    let (mut low, mut high) = (0, 0);
    for &rate in rates {
        high += 1;
        for count in (low + 1..=high).rev() {
            exactly[count] = exactly[count] * (1.0 - rate) + exactly[count - 1] * rate;
        }
        exactly[low] *= 1.0 - rate;
        while exactly[low] < NEGLIGIBLE {
            exactly[low] = 0.0;
            low += 1;
        }
        while exactly[high] < NEGLIGIBLE {
            exactly[high] = 0.0;
            high -= 1;
        }
    }
    exactly
}

/// The maximum-likelihood share of filters that hold a key. Unlike subtracting the expected count,
/// this trusts the Yes of a nearly exact filter however noisy the others are.
fn likeliest_share(yes_rates: &[f64], no_count: usize) -> f64 {
    if no_count == 0 {
        return 1.0;
    }
    let likelihood_rises = |share: f64| {
        let slopes = yes_rates.iter().map(|rate| (1.0 - rate) / (rate + (1.0 - rate) * share));
        slopes.sum::<f64>() > no_count as f64 / (1.0 - share)
    };
    if !likelihood_rises(0.0) {
        return 0.0;
    }
    let (mut low, mut high) = (0.0, 1.0);
    for _ in 0..32 {
        let middle = f64::midpoint(low, high);
        if likelihood_rises(middle) { low = middle } else { high = middle }
    }
    high
}

/// The probability of `hits` or more successes in `trials`, each with probability `rate`.
pub(crate) fn binomial_tail(trials: u64, hits: u64, rate: f64) -> f64 {
    if hits == 0 || rate >= 1.0 {
        return 1.0;
    }
    if hits > trials || rate <= 0.0 {
        return 0.0;
    }
    if hits as f64 > trials as f64 * rate {
        tail_above_mean(trials, hits, rate)
    } else {
        1.0 - tail_above_mean(trials, trials - hits + 1, 1.0 - rate)
    }
}

/// A tail that starts above the mean, where the terms only shrink and the sum can stop early.
fn tail_above_mean(trials: u64, hits: u64, rate: f64) -> f64 {
    let ln_factorial = |number: u64| libm::lgamma(number as f64 + 1.0);
    let ln_ways = ln_factorial(trials) - ln_factorial(hits) - ln_factorial(trials - hits);
    let ln_first = ln_ways + hits as f64 * rate.ln() + (trials - hits) as f64 * (-rate).ln_1p();
    let (mut term, mut sum) = (1.0, 1.0);
    for count in hits..trials {
        term *= (trials - count) as f64 / (count + 1) as f64 * rate / (1.0 - rate);
        sum += term;
        if term < sum * f64::EPSILON {
            break;
        }
    }
    (ln_first.exp() * sum).min(1.0)
}
