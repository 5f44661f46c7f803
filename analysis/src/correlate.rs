//! How alike filters are, judged by their answers for the same keys.

use crate::{Answers, Error, Filter};

/// Bounds the time and memory of comparing every pair.
pub const MAX_PAIRED_FILTERS: usize = 10_000;

/// How alike two filters are. Correlations run from -1 to 1, and are 0 for unrelated filters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Correlation {
    /// Keys for which both answered Yes.
    pub shared: usize,
    /// The correlation of their answers (phi), which false positives pull towards 0.
    pub of_answers: f64,
    /// The estimated correlation of what they really hold: near 1 for the same keys at any rates.
    pub of_keys: f64,
    /// An estimate of how many of the keys both really hold.
    pub both_hold: f64,
    /// That over the keys which either holds, from 0 to 1.
    pub jaccard: f64,
}

/// Every pair's correlation.
#[derive(Clone, Debug)]
pub struct Correlations {
    filter_count: usize,
    key_count: usize,
    spreads: Vec<Spread>,
    /// The lower triangle with its diagonal, row by row.
    shared: Vec<usize>,
}

/// Compares every pair of filters.
pub fn correlate(answers: &Answers) -> Result<Correlations, Error> {
    answers.check_not_empty()?;
    Correlations::over(&[answers])
}

impl Correlations {
    /// Pools sets of answers from the same filters.
    pub(crate) fn over(sets: &[&Answers]) -> Result<Self, Error> {
        let filters = sets[0].filters();
        if !(2..=MAX_PAIRED_FILTERS).contains(&filters.len()) {
            return Err(Error::PairedFilterCount { count: filters.len() });
        }
        let key_count = sets.iter().map(|set| set.key_count()).sum();
        let mut shared = Vec::with_capacity(triangle(filters.len()));
        let mut spreads = Vec::with_capacity(filters.len());
        for (a, filter) in filters.iter().enumerate() {
            let with = |b: usize| -> usize {
                sets.iter().map(|set| set.rows()[a].shared_count(&set.rows()[b])).sum()
            };
            shared.extend((0..=a).map(with));
            spreads.push(Spread::new(filter, shared[triangle(a) + a], key_count));
        }
        Ok(Self { filter_count: filters.len(), key_count, spreads, shared })
    }

    /// The correlation of the filters at two positions. `None` if either is not there, or gave
    /// the same answer for every key.
    pub fn get(&self, a: usize, b: usize) -> Option<Correlation> {
        let (first, second) = (self.spreads.get(a)?, self.spreads.get(b)?);
        if first.of_answers == 0.0 || second.of_answers == 0.0 {
            return None;
        }
        let shared = self.shared[triangle(a.max(b)) + a.min(b)];
        let covariance = shared as f64 / self.key_count as f64 - first.yes_share * second.yes_share;
        let of_answers = (covariance / (first.of_answers * second.of_answers)).clamp(-1.0, 1.0);
        let of_keys = (covariance / (first.of_keys * second.of_keys)).clamp(-1.0, 1.0);
        let of_keys = if a == b { 1.0 } else { of_keys };
        let both = covariance / (first.clear * second.clear) + first.held * second.held;
        let both = if a == b { first.held } else { both.clamp(0.0, first.held.min(second.held)) };
        let either = (first.held + second.held - both).max(first.floor).max(second.floor);
        let (both_hold, jaccard) = (both * self.key_count as f64, both / either);
        Some(Correlation { shared, of_answers, of_keys, both_hold, jaccard })
    }

    /// Every pair of different filters that has a correlation, the lower position first.
    pub fn pairs(&self) -> impl Iterator<Item = (usize, usize, Correlation)> {
        let positions = (0..self.filter_count).flat_map(|b| (0..b).map(move |a| (a, b)));
        positions.filter_map(|(a, b)| Some((a, b, self.get(a, b)?)))
    }
}

fn triangle(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

/// The standard deviation of a filter's answers, and the part of it that its keys cause.
#[derive(Clone, Debug)]
struct Spread {
    yes_share: f64,
    /// The share of the keys that it holds, and the least that stands out from its noise.
    held: f64,
    floor: f64,
    /// The share of absent keys that get No.
    clear: f64,
    of_answers: f64,
    of_keys: f64,
}

impl Spread {
    fn new(filter: &Filter, yes_count: usize, key_count: usize) -> Self {
        let deviation = |share: f64| (share * (1.0 - share)).sqrt();
        let yes_share = yes_count as f64 / key_count as f64;
        let of_answers = deviation(yes_share);
        // A held share lost in the noise would make chance agreement look like identity.
        let noise = 4.0 * deviation(filter.rate()) / (key_count as f64).sqrt();
        let clear = 1.0 - filter.rate();
        let (held, floor) =
            (filter.held_share(yes_share), (noise / clear).clamp(f64::EPSILON, 0.5));
        let of_keys = clear * deviation(held.max(floor));
        Self { yes_share, held, floor, clear, of_answers, of_keys }
    }
}
