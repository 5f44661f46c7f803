//! What each filter answered for each key, at one bit an answer.

use crate::SATURATED_RATE;
use crate::error::{Error, check_probability};

/// A filter whose answers carry information.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    name: String,
    rate: f64,
}

impl Filter {
    /// Takes the filter's present rate (not its prob), and its number of keys where known.
    ///
    /// Refuses an empty or saturated filter. A command can show that error and go on without it.
    pub fn new(name: impl Into<String>, rate: f64, key_count: Option<u64>) -> Result<Self, Error> {
        let name = name.into();
        check_probability("a filter's rate", rate)?;
        if key_count == Some(0) {
            return Err(Error::EmptyFilter { name });
        }
        if rate >= SATURATED_RATE {
            return Err(Error::SaturatedFilter { name, rate });
        }
        Ok(Self { name, rate })
    }

    /// The filter's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The probability of Yes for a key that the filter does not hold.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// The share of some keys that the filter holds, given the share that it answers Yes for.
    pub(crate) fn held_share(&self, yes_share: f64) -> f64 {
        ((yes_share - self.rate) / (1.0 - self.rate)).clamp(0.0, 1.0)
    }

    /// The inverse of `held_share`.
    pub(crate) fn yes_share(&self, held_share: f64) -> f64 {
        self.rate + (1.0 - self.rate) * held_share
    }
}

/// The answers of some filters for one list of distinct keys. Results name both by position.
#[derive(Clone, Debug)]
pub struct Answers {
    key_count: usize,
    filters: Vec<Filter>,
    rows: Vec<Row>,
}

impl Answers {
    /// Starts with no filters.
    pub fn new(key_count: usize) -> Self {
        Self { key_count, filters: Vec::new(), rows: Vec::new() }
    }

    /// Adds a filter with its answer for each key, in order.
    pub fn push(
        &mut self,
        filter: Filter,
        yes: impl IntoIterator<Item = bool>,
    ) -> Result<(), Error> {
        let mut words = vec![0_u64; self.key_count.div_ceil(64)];
        let mut found = 0;
        for answer in yes {
            if let Some(word) = words.get_mut(found / 64) {
                *word |= u64::from(answer) << (found % 64);
            }
            found += 1;
        }
        if found != self.key_count {
            return Err(Error::AnswerCount { expected: self.key_count, found });
        }
        let yes_count = words.iter().map(|word| word.count_ones() as usize).sum();
        self.filters.push(filter);
        self.rows.push(Row { words, yes_count });
        Ok(())
    }

    /// The filters, in the order in which they were added.
    pub fn filters(&self) -> &[Filter] {
        &self.filters
    }

    /// The number of keys.
    pub fn key_count(&self) -> usize {
        self.key_count
    }

    /// Every filter's answer for the key at this position.
    pub fn for_key(&self, key: usize) -> impl Iterator<Item = bool> {
        self.rows.iter().map(move |row| row.is_yes(key))
    }

    pub(crate) fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub(crate) fn check_not_empty(&self) -> Result<(), Error> {
        match (self.filters.len(), self.key_count) {
            (0, _) => Err(Error::NoFilters),
            (_, 0) => Err(Error::NoKeys),
            _ => Ok(()),
        }
    }

    /// For each key, the sum of one term from each filter: `terms` gives it for No and for Yes.
    pub(crate) fn sum_by_key(&self, terms: impl IntoIterator<Item = [f64; 2]>) -> Vec<f64> {
        let mut sums = vec![0.0; self.key_count];
        let mut all_no = 0.0;
        for (row, [no, yes]) in self.rows.iter().zip(terms) {
            all_no += no;
            if yes != no {
                row.yes_keys().for_each(|key| sums[key] += yes - no);
            }
        }
        sums.iter_mut().for_each(|sum| *sum += all_no);
        sums
    }
}

/// One filter's answers.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    words: Vec<u64>,
    pub(crate) yes_count: usize,
}

impl Row {
    pub(crate) fn is_yes(&self, key: usize) -> bool {
        self.words.get(key / 64).is_some_and(|word| word >> (key % 64) & 1 == 1)
    }

    pub(crate) fn yes_keys(&self) -> impl Iterator<Item = usize> {
        self.words.iter().enumerate().flat_map(|(index, &word)| {
            let mut rest = word;
            std::iter::from_fn(move || {
                let bit = (rest != 0).then(|| rest.trailing_zeros() as usize)?;
                rest &= rest - 1;
                Some(index * 64 + bit)
            })
        })
    }

    pub(crate) fn shared_count(&self, other: &Self) -> usize {
        self.words.iter().zip(&other.words).map(|(a, b)| (a & b).count_ones() as usize).sum()
    }
}
