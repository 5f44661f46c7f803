//! The changes that can be asked of a key, and the ways in which they fail.

use serde::{Deserialize, Serialize};

use crate::NoMemory;

/// What to do with a key. Stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Change {
    /// Add it. Kinds that count or age their keys take note of repeats too.
    Add,
    /// Add it unless it is present.
    AddNew,
    /// Remove one copy.
    Remove,
}

/// Why a key was not changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A fixed filter has reached its capacity or its `prob`.
    #[error("the filter is full")]
    Full,
    /// The filter would have to grow.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
    /// The kind has no removal.
    #[error("this kind of filter cannot remove keys")]
    NoRemoval,
    /// Only under [`Budget::with_pauses`](crate::Budget::with_pauses): run each
    /// [`Filter::prefault_step`](crate::Filter::prefault_step), and go on.
    #[error("a new layer's memory must be prefaulted first")]
    Prefault,
}

/// Why a record could not be replayed. The filter may be half changed, so throw it away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    /// The record may be sound, but the filter does not fit in memory.
    #[error(transparent)]
    NoMemory(#[from] NoMemory),
    /// The record cannot have come from a filter in this state.
    #[error("its log does not match its contents: {0}")]
    Diverged(&'static str),
}

impl ReplayError {
    /// For a first layer that was sized just now. Its plan is refused only if it is too large for
    /// any file or memory.
    pub(crate) fn into_no_memory(self) -> NoMemory {
        match self {
            Self::NoMemory(no_memory) => no_memory,
            Self::Diverged(_) => NoMemory { needed_bytes: u64::MAX },
        }
    }
}
