//! How alike filters are, judged by their answers for the same keys.

use crate::{Answers, Error, Filter, MAX_PAIRED_FILTERS};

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
    /// `both_hold` over the keys which either holds, from 0 to 1.
    pub jaccard: f64,
}

/// Every pair's correlation.
#[derive(Clone, Debug)]
pub struct Correlations {
    filter_count: usize,
    key_count: usize,
    stats: Vec<FilterStats>,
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
        let mut stats = Vec::with_capacity(filters.len());
        for (a, filter) in filters.iter().enumerate() {
            let with = |b: usize| -> usize {
                sets.iter().map(|set| set.rows()[a].shared_count(&set.rows()[b])).sum()
            };
            shared.extend((0..=a).map(with));
            stats.push(FilterStats::new(filter, shared[triangle(a) + a], key_count));
        }
        Ok(Self { filter_count: filters.len(), key_count, stats, shared })
    }

    /// The correlation of the filters at two positions. `None` if either is not there, or gave
    /// the same answer for every key.
    pub fn get(&self, a: usize, b: usize) -> Option<Correlation> {
        let (first, second) = (self.stats.get(a)?, self.stats.get(b)?);
        if first.of_answers == 0.0 || second.of_answers == 0.0 {
            return None;
        }
        let shared = self.shared[triangle(a.max(b)) + a.min(b)];
        let covariance = shared as f64 / self.key_count as f64 - first.yes_share * second.yes_share;
        let of_answers = (covariance / (first.of_answers * second.of_answers)).clamp(-1.0, 1.0);
        let of_keys = (covariance / (first.of_keys * second.of_keys)).clamp(-1.0, 1.0);
        let of_keys = if a == b { 1.0 } else { of_keys };
        let both = covariance / (first.specificity * second.specificity) + first.held * second.held;
        let both = if a == b { first.held } else { both.clamp(0.0, first.held.min(second.held)) };
        let either =
            (first.held + second.held - both).max(first.noise_floor).max(second.noise_floor);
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
struct FilterStats {
    yes_share: f64,
    /// The estimated share of the keys that it holds.
    held: f64,
    /// The smallest held share that can be told from false positives.
    noise_floor: f64,
    /// The share of absent keys that get No.
    specificity: f64,
    of_answers: f64,
    of_keys: f64,
}

impl FilterStats {
    fn new(filter: &Filter, yes_count: usize, key_count: usize) -> Self {
        let deviation = |share: f64| (share * (1.0 - share)).sqrt();
        let yes_share = yes_count as f64 / key_count as f64;
        let of_answers = deviation(yes_share);
        // With a held share below the noise, chance agreement would look like a perfect correlation.
        let noise = 4.0 * deviation(filter.rate()) / (key_count as f64).sqrt();
        let specificity = 1.0 - filter.rate();
        let (held, noise_floor) =
            (filter.held_share(yes_share), (noise / specificity).clamp(f64::EPSILON, 0.5));
        let of_keys = specificity * deviation(held.max(noise_floor));
        Self { yes_share, held, noise_floor, specificity, of_answers, of_keys }
    }
}
