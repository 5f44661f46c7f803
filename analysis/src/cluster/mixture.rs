//! Extends a sample's groups to all keys, by expectation-maximisation of a Bernoulli mixture.
//!
//! Beside the groups, the mixture has a background component for keys that no filter holds. Without
//! it, false positives would form groups of their own.

use crate::Answers;
use crate::chance::binomial_tail;

const MAX_ROUNDS: usize = 40;
/// Fitting stops once a round changes the log-likelihood by less than this for each key.
const CONVERGED_GAIN: f64 = 1e-4;
/// The probability that chance alone credits a group with some filter.
const SIGNIFICANCE: f64 = 0.05;
/// Keeps the logarithms finite for filters that are nearly exact.
const MIN_SHARE: f64 = 1e-6;

#[derive(Clone)]
pub(super) struct Mixture<'a> {
    answers: &'a Answers,
    groups: Vec<Group>,
    /// About how many keys no filter holds.
    background_size: f64,
    /// For each key, the log of the sum over all components of size times likelihood ratio.
    ln_totals: Vec<f64>,
}

#[derive(Clone)]
pub(super) struct Group {
    size: f64,
    /// The share of the group that each filter holds, or 0 where its hits could be chance.
    pub(super) held_shares: Vec<f64>,
    /// For each key, the log of the likelihood ratio of this group against chance.
    ln_ratios: Vec<f64>,
}

impl<'a> Mixture<'a> {
    pub(super) fn fit(answers: &'a Answers, seeds: &[Vec<usize>]) -> Self {
        let estimate = |keys: &Vec<usize>| {
            let mut membership = vec![0.0; answers.key_count()];
            keys.iter().for_each(|&key| membership[key] = 1.0);
            Group::estimate(answers, &membership)
        };
        let groups: Vec<Group> = seeds.iter().filter_map(estimate).collect();
        let background_size = groups.iter().map(|group| group.size).fold(1.0, f64::max);
        let mut mixture = Self { answers, groups, background_size, ln_totals: Vec::new() };
        mixture.iterate();
        mixture
    }

    /// Drops the weakest group for as long as the others, refitted, explain the answers as well.
    pub(super) fn drop_needless_groups(&mut self) {
        loop {
            let losses = self.groups.iter().map(|group| self.loss_without(group));
            let Some((weakest, _)) = losses.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)) else {
                return;
            };
            let mut smaller = self.clone();
            smaller.groups.remove(weakest);
            smaller.iterate();
            if smaller.penalized_ln_likelihood() < self.penalized_ln_likelihood() {
                return;
            }
            *self = smaller;
        }
    }

    pub(super) fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The group that the key more likely than not belongs to. Being large is not enough: the group
    /// must also explain the key's answers better than chance does.
    pub(super) fn likeliest_group(&self, key: usize) -> Option<usize> {
        let weights = self.groups.iter().map(|group| group.size.ln() + group.ln_ratios[key]);
        let (group, weight) = weights.enumerate().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_likely = (weight - self.ln_totals[key]).exp() > 0.5;
        (is_likely && self.groups[group].ln_ratios[key] > 0.0).then_some(group)
    }

    /// How much better the group explains the key's answers than chance or any other group.
    pub(super) fn margin(&self, group: usize, key: usize) -> f64 {
        let others = self.groups.iter().enumerate().filter(|(index, _)| *index != group);
        let rival = others.map(|(_, other)| other.ln_ratios[key]).fold(0.0, f64::max);
        self.groups[group].ln_ratios[key] - rival
    }

    fn iterate(&mut self) {
        self.update_ln_totals();
        for _ in 0..MAX_ROUNDS {
            let before = self.ln_likelihood();
            for group in std::mem::take(&mut self.groups) {
                let membership: Vec<f64> = self.membership(&group).collect();
                self.groups.extend(Group::estimate(self.answers, &membership));
            }
            let by_chance =
                self.ln_totals.iter().map(|total| (self.background_size.ln() - total).exp());
            self.background_size = by_chance.sum::<f64>().max(1.0);
            self.update_ln_totals();
            if (self.ln_likelihood() - before).abs() < CONVERGED_GAIN * self.ln_totals.len() as f64
            {
                break;
            }
        }
    }

    /// The likelihood less a cost for each parameter, as in the Bayesian information criterion.
    fn penalized_ln_likelihood(&self) -> f64 {
        let shares = self.groups.iter().flat_map(|group| &group.held_shares);
        let parameters = self.groups.len() + shares.filter(|&&held| held > 0.0).count();
        let answer_count = self.ln_totals.len() as f64 * self.answers.filters().len() as f64;
        self.ln_likelihood() - parameters as f64 * answer_count.ln() / 2.0
    }

    fn ln_likelihood(&self) -> f64 {
        self.ln_totals.iter().sum::<f64>() - self.ln_totals.len() as f64 * self.total_size().ln()
    }

    /// How far the likelihood falls without this group, before the others are refitted.
    fn loss_without(&self, group: &Group) -> f64 {
        let kept = self.membership(group).map(|share| (1.0 - share).max(MIN_SHARE).ln());
        self.ln_totals.len() as f64 * (1.0 - group.size / self.total_size()).ln()
            - kept.sum::<f64>()
    }

    fn total_size(&self) -> f64 {
        self.background_size + self.groups.iter().map(|group| group.size).sum::<f64>()
    }

    fn update_ln_totals(&mut self) {
        self.ln_totals = vec![self.background_size.ln(); self.answers.key_count()];
        for group in &self.groups {
            let ln_size = group.size.ln();
            for (total, ln_ratio) in self.ln_totals.iter_mut().zip(&group.ln_ratios) {
                let weight = ln_size + ln_ratio;
                *total = total.max(weight) + (-(*total - weight).abs()).exp().ln_1p();
            }
        }
    }

    /// Each key's probability of belonging to the group.
    fn membership(&self, group: &Group) -> impl Iterator<Item = f64> {
        let ln_size = group.size.ln();
        let keys = group.ln_ratios.iter().zip(&self.ln_totals);
        keys.map(move |(ln_ratio, total)| (ln_size + ln_ratio - total).exp())
    }
}

impl Group {
    /// `None` if no filter answers Yes for these keys more often than chance.
    fn estimate(answers: &Answers, membership: &[f64]) -> Option<Self> {
        let size: f64 = membership.iter().sum();
        let filters = answers.filters();
        let held_shares: Vec<f64> = (filters.iter().zip(answers.rows()))
            .map(|(filter, row)| {
                let hits: f64 = row.yes_keys().map(|key| membership[key]).sum();
                let p_value =
                    binomial_tail(size.round() as u64, hits.round() as u64, filter.rate());
                let is_chance = p_value * filters.len() as f64 > SIGNIFICANCE;
                // One pseudo-count of a miss, so that a single No cannot rule the group out.
                if is_chance { 0.0 } else { filter.held_share(hits / size) * size / (size + 1.0) }
            })
            .collect();
        if held_shares.iter().all(|&held| held == 0.0) {
            return None;
        }
        let ln_ratios =
            answers.sum_by_key(filters.iter().zip(&held_shares).map(|(filter, &held)| {
                let [in_group, by_chance] =
                    [held, 0.0].map(|held| filter.yes_share(held).max(MIN_SHARE));
                [(1.0 - held).ln(), (in_group / by_chance).ln()]
            }));
        Some(Self { size, held_shares, ln_ratios })
    }
}
