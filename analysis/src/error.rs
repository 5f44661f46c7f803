//! Why a question has no answer.

use crate::{MAX_CLUSTERS, MAX_PAIRED_FILTERS, MIN_CHECKS};

/// Input from which nothing can be concluded.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum Error {
    #[error("there are no filters to ask")]
    NoFilters,

    #[error("filter {name:?} is empty, so its answers say nothing")]
    EmptyFilter { name: String },

    #[error(
        "filter {name:?} is saturated: at a rate of {rate:.3} it answers Yes to nearly every key; \
         rebuild it with a larger capacity"
    )]
    SaturatedFilter { name: String, rate: f64 },

    #[error("every filter is saturated and answers Yes to nearly every key")]
    AllSaturated,

    #[error(
        "filter {name:?} is missing from one set of answers; ask the same filters in the same order"
    )]
    MissingFilter { name: String },

    #[error("comparing every pair takes 2 to {MAX_PAIRED_FILTERS} filters, not {count}")]
    PairedFilterCount { count: usize },

    #[error("the history has no keys, so there is nothing to learn from")]
    EmptyHistory,

    #[error(
        "no filter holds more of the history than chance would give, your own aside; \
         check that the history's keys are written as the filters' keys are"
    )]
    UnknownHistory,

    #[error("there are no keys to ask about")]
    NoKeys,

    #[error("no filter answers Yes for the key, so nothing shares a filter with it")]
    UnknownKey,

    #[error("expected {expected} answers but got {found}")]
    AnswerCount { expected: usize, found: usize },

    #[error("{hits} hits are more than the {checks} checks that were made")]
    MoreHitsThanChecks { hits: u64, checks: u64 },

    #[error("{checks} checks are too few to estimate a prior; wait for {MIN_CHECKS}, or give one")]
    TooFewChecks { checks: u64 },

    #[error("the number of clusters must be from 1 to {MAX_CLUSTERS}, not {count}")]
    ClusterCount { count: usize },

    #[error("{what} must be a number from 0 to 1")]
    NotAProbability { what: &'static str },

    #[error("{what} must be a number from 0 to 1e100")]
    NotACost { what: &'static str },
}

pub(crate) fn check_probability(what: &'static str, value: f64) -> Result<(), Error> {
    if (0.0..=1.0).contains(&value) { Ok(()) } else { Err(Error::NotAProbability { what }) }
}
