//! Ranks candidates by naive Bayes: do a key's answers look more like those for the user's
//! history, or like those for a typical candidate?

use crate::chance::binomial_tail;
use crate::{Answers, Correlations, Error, Filter};

/// Each estimated share is smoothed with this many pseudo-counts, so that a few keys move it little.
const PSEUDO_COUNT: f64 = 10.0;
/// Keeps the logarithms finite for filters that are nearly exact.
const MIN_SHARE: f64 = 1e-6;
/// Two filters count as partial duplicates from the first correlation, and as full ones from the
/// second.
const DUPLICATE_RANGE: (f64, f64) = (0.65, 0.9);
/// Standard errors by which answers must agree before their filters can be duplicates.
const DUPLICATE_Z_SCORE: f64 = 4.0;
/// A filter with this share of the history may be the user's own.
const OWN_SHARE: f64 = 0.95;
/// Hits with a p-value under this are more than chance.
const SIGNIFICANCE: f64 = 0.001;
/// The evidence needed that the filters hold any of the history, as a p-value and in standard
/// errors. The threshold is lenient, so that short histories work.
const HISTORY_SIGNIFICANCE: f64 = 0.02;
const HISTORY_Z_SCORE: f64 = 2.0;

/// Whether filters that duplicate one another share one vote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Discount {
    /// Five copies of a filter count about as much as one.
    #[default]
    On,
    /// Plain naive Bayes.
    Off,
}

/// A ranking, and the weights that gave it.
#[derive(Clone, Debug, PartialEq)]
pub struct Recommendations {
    /// Every candidate, best first; ties keep their order.
    pub ranking: Vec<Ranked>,
    /// One for each filter, in order.
    pub weights: Vec<FilterWeight>,
}

/// A candidate's place in the ranking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranked {
    /// Its position among the candidates.
    pub key: usize,
    /// The log of the likelihood ratio. Above 0, it is more like the history than is typical.
    pub score: f64,
}

/// How much one filter's answer counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FilterWeight {
    /// The estimated share of the history that the filter really holds.
    pub history_share: f64,
    /// How many filters share its vote, itself included.
    pub copies: f64,
    /// It holds the history and no more of the candidates than chance, as the user's own would.
    /// Its Yes for a new key is then a false positive, so it gets no vote.
    pub is_own: bool,
    /// What a Yes adds to a score.
    pub yes_weight: f64,
    /// What a No adds to a score.
    pub no_weight: f64,
}

/// Ranks `candidates`, which should leave out the keys of `history`.
pub fn recommend(
    history: &Answers,
    candidates: &Answers,
    discount: Discount,
) -> Result<Recommendations, Error> {
    check_same_filters(history.filters(), candidates.filters())?;
    if history.key_count() == 0 {
        return Err(Error::EmptyHistory);
    }
    candidates.check_not_empty()?;

    let copies = match discount {
        Discount::On if history.filters().len() > 1 => count_copies(history, candidates)?,
        _ => vec![1.0; history.filters().len()],
    };
    let estimate = |(index, copies)| {
        FilterWeight::estimate(
            FilterHits::of(history, index),
            FilterHits::of(candidates, index),
            copies,
        )
    };
    let weights: Vec<FilterWeight> = copies.into_iter().enumerate().map(estimate).collect();
    if !history_beats_chance(history, &weights) {
        return Err(Error::UnknownHistory);
    }
    let scores = candidates.sum_by_key(weights.iter().map(|v| [v.no_weight, v.yes_weight]));
    let mut ranking: Vec<Ranked> =
        scores.into_iter().enumerate().map(|(key, score)| Ranked { key, score }).collect();
    ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(Recommendations { ranking, weights })
}

impl Recommendations {
    /// The positions of the filters whose Yes raised this candidate, the strongest first.
    pub fn speakers(&self, candidates: &Answers, key: usize) -> Vec<usize> {
        let gain = |weight: &FilterWeight| weight.yes_weight - weight.no_weight;
        let answers = self.weights.iter().zip(candidates.for_key(key)).enumerate();
        let mut speakers: Vec<usize> = answers
            .filter_map(|(index, (weight, yes))| (yes && gain(weight) > 0.0).then_some(index))
            .collect();
        speakers.sort_by(|&a, &b| gain(&self.weights[b]).total_cmp(&gain(&self.weights[a])));
        speakers
    }
}

impl FilterWeight {
    fn estimate(history: FilterHits, candidates: FilterHits, copies: f64) -> Self {
        let history_share = history.held_share();
        let is_own =
            history_share >= OWN_SHARE && history.beats_chance() && !candidates.beats_chance();
        // With few candidates to go by, a filter is taken to hold less of them than of the history.
        let typical = candidates.smoothed_held_share(history_share / 2.0);
        let in_history = history.smoothed_held_share(typical);
        let [typical, in_history] = [typical, in_history]
            .map(|held| history.filter.yes_share(held).clamp(MIN_SHARE, 1.0 - MIN_SHARE));
        let vote = if is_own { 0.0 } else { 1.0 / copies };
        Self {
            history_share,
            copies,
            is_own,
            yes_weight: vote * (in_history / typical).ln(),
            no_weight: vote * ((1.0 - in_history) / (1.0 - typical)).ln(),
        }
    }
}

/// One filter's hits in one list of keys.
struct FilterHits<'a> {
    filter: &'a Filter,
    keys: usize,
    hits: usize,
}

impl<'a> FilterHits<'a> {
    fn of(answers: &'a Answers, index: usize) -> Self {
        let hits = answers.rows()[index].yes_count;
        Self { filter: &answers.filters()[index], keys: answers.key_count(), hits }
    }

    fn held_share(&self) -> f64 {
        self.filter.held_share(self.hits as f64 / self.keys as f64)
    }

    /// The held share, shrunk towards `prior`. Keys that would get Yes by chance are no evidence.
    fn smoothed_held_share(&self, prior: f64) -> f64 {
        let evidence = self.keys as f64 * (1.0 - self.filter.rate());
        (evidence * self.held_share() + PSEUDO_COUNT * prior) / (evidence + PSEUDO_COUNT)
    }

    fn beats_chance(&self) -> bool {
        self.p_value() < SIGNIFICANCE
    }

    fn p_value(&self) -> f64 {
        binomial_tail(self.keys as u64, self.hits as u64, self.filter.rate())
    }
}

/// Whether the voting filters hold any of the history, one of them clearly or many a little.
/// Otherwise the weights, and so the ranking, would be noise.
fn history_beats_chance(history: &Answers, weights: &[FilterWeight]) -> bool {
    let voting = (0..weights.len()).filter(|&index| !weights[index].is_own);
    let (mut excess, mut variance) = (0.0, 0.0);
    for hits in voting.map(|index| FilterHits::of(history, index)) {
        if hits.p_value() * weights.len() as f64 <= HISTORY_SIGNIFICANCE {
            return true;
        }
        let expected = hits.keys as f64 * hits.filter.rate();
        excess += hits.hits as f64 - expected;
        variance += expected * (1.0 - hits.filter.rate());
    }
    excess > HISTORY_Z_SCORE * variance.sqrt()
}

/// How many copies each filter has. It compares the keys held, so that a copy with another seed or
/// size is found too.
fn count_copies(history: &Answers, candidates: &Answers) -> Result<Vec<f64>, Error> {
    let key_count = (history.key_count() + candidates.key_count()) as f64;
    let (from, to) = DUPLICATE_RANGE;
    let mut copies = vec![1.0; history.filters().len()];
    for (a, b, correlation) in Correlations::over(&[history, candidates])?.pairs() {
        if correlation.of_answers * key_count.sqrt() >= DUPLICATE_Z_SCORE {
            let similarity = correlation.of_keys.max(correlation.of_answers);
            let duplicate_fraction = ((similarity - from) / (to - from)).clamp(0.0, 1.0);
            copies[a] += duplicate_fraction;
            copies[b] += duplicate_fraction;
        }
    }
    Ok(copies)
}

fn check_same_filters(a: &[Filter], b: &[Filter]) -> Result<(), Error> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let is_missing = |(index, filter): &(usize, &Filter)| {
        shorter.get(*index).is_none_or(|other| other.name() != filter.name())
    };
    match longer.iter().enumerate().find(is_missing) {
        Some((_, filter)) => Err(Error::MissingFilter { name: filter.name().to_owned() }),
        None => Ok(()),
    }
}
