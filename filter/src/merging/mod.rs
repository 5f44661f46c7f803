//! What the kinds that can be merged have in common: which layers of a union are combined, and how
//! the result keeps within `prob`.

mod ceiling;
mod union_layers;

pub(crate) use self::ceiling::{
    assign_shares, check_union, is_within_prob, sufficient_prob, too_full_to_fold,
};
pub use self::union_layers::MAX_STACKED_LAYERS;
pub(crate) use self::union_layers::{Mergeable, UnionLayers};
use crate::NoMemory;

/// Why filters were not merged, shrunk or compared.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AlgebraError {
    /// One line with the cause and the way out. It never shows a secret seed.
    #[error("{0}")]
    Refused(String),
    /// The result does not fit in memory.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
}

pub(crate) fn refused(cause: impl Into<String>) -> AlgebraError {
    AlgebraError::Refused(cause.into())
}
