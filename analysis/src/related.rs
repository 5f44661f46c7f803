//! Which keys turn up in the same filters, beyond chance.

use crate::{Answers, Error};

/// Pseudo-counts of keys that no filter holds, so that a short list of candidates is not its own
/// baseline.
const PSEUDO_COUNT: f64 = 10.0;
/// Keeps one rare Yes from outweighing every other filter.
const MIN_VARIANCE: f64 = 0.05;

/// A candidate compared with the key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Related {
    /// Its position among the candidates.
    pub key: usize,
    /// Filters that answered Yes for both.
    pub shared: usize,
    /// How many of the key's filters answer Yes for a typical candidate.
    pub expected_shared: f64,
    /// From -1 to 1: the cosine of the two keys' standardized answers. A candidate that is in every
    /// filter shares the most, but scores less than one that is in just the key's.
    pub score: f64,
}

/// Orders the candidates, closest first. `key_answers` has each filter's answer for the key.
pub fn related(key_answers: &[bool], candidates: &Answers) -> Result<Vec<Related>, Error> {
    candidates.check_not_empty()?;
    let expected = candidates.filters().len();
    if key_answers.len() != expected {
        return Err(Error::AnswerCount { expected, found: key_answers.len() });
    }
    if !key_answers.contains(&true) {
        return Err(Error::UnknownKey);
    }
    let standard_scores = standard_scores(candidates);
    let of_key: Vec<f64> = standard_scores
        .iter()
        .zip(key_answers)
        .map(|(pair, &yes)| pair[usize::from(yes)])
        .collect();
    let key_square: f64 = of_key.iter().map(|x| x * x).sum();

    let products = candidates
        .sum_by_key(standard_scores.iter().zip(&of_key).map(|(pair, x)| pair.map(|y| x * y)));
    let squares = candidates.sum_by_key(standard_scores.iter().map(|pair| pair.map(|y| y * y)));
    let shared = candidates.sum_by_key(key_answers.iter().map(|&yes| [0.0, f64::from(yes)]));
    let expected_shared = shared.iter().sum::<f64>() / shared.len() as f64;

    let mut ranking: Vec<Related> = (0..candidates.key_count())
        .map(|key| {
            let lengths = (key_square * squares[key]).sqrt();
            let score =
                if lengths > 0.0 { (products[key] / lengths).clamp(-1.0, 1.0) } else { 0.0 };
            Related { key, shared: shared[key] as usize, expected_shared, score }
        })
        .collect();
    ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(ranking)
}

/// For each filter, how far a No and a Yes lie from its usual answer, in standard deviations.
/// Noisy filters are scaled down, since less of their variance comes from what they hold.
pub(crate) fn standard_scores(answers: &Answers) -> Vec<[f64; 2]> {
    let rows = answers.filters().iter().zip(answers.rows());
    rows.map(|(filter, row)| {
        let usual = (row.yes_count as f64 + PSEUDO_COUNT * filter.rate())
            / (answers.key_count() as f64 + PSEUDO_COUNT);
        let scale = (1.0 - filter.rate()) / (usual * (1.0 - usual) + MIN_VARIANCE).sqrt();
        [-usual * scale, (1.0 - usual) * scale]
    })
    .collect()
}
