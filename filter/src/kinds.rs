//! The list of kinds, and the choice of the structure that serves each.

use serde::{Deserialize, Serialize};

use crate::adopted::{Adopted, AdoptedMetadata};
use crate::bloom::{Bloom, BloomMetadata, Plan};
use crate::counting::{Counting, CountingMetadata};
use crate::cuckoo::{Cuckoo, CuckooMetadata};
use crate::lines::Lines;
use crate::recent::Recent;
use crate::window::{Window, WindowMetadata};
use crate::{Budget, Kind, NoMemory, Settings};

/// A filter's contents.
pub(crate) enum Body {
    Bloom(Bloom),
    Window(Window),
    Cuckoo(Cuckoo),
    Counting(Counting),
    Recent(Recent),
    /// A Bloom filter with foreign layers.
    Adopted(Adopted),
}

/// Evaluates `$action` with `$structure` bound to the body's own type.
macro_rules! with_structure {
    ($body:expr, $structure:ident => $action:expr) => {
        match $body {
            $crate::kinds::Body::Bloom($structure) => $action,
            $crate::kinds::Body::Window($structure) => $action,
            $crate::kinds::Body::Cuckoo($structure) => $action,
            $crate::kinds::Body::Counting($structure) => $action,
            $crate::kinds::Body::Recent($structure) => $action,
            $crate::kinds::Body::Adopted($structure) => $action,
        }
    };
}
pub(crate) use with_structure;

/// A kind's part of a file's header. Variants are stored by position: only append.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Metadata {
    Bloom(BloomMetadata),
    Window(WindowMetadata),
    Cuckoo(CuckooMetadata),
    Counting(CountingMetadata),
    Recent,
    Adopted(AdoptedMetadata),
}

impl Body {
    pub fn new(settings: &Settings, budget: &Budget) -> Result<Self, NoMemory> {
        match settings.kind {
            Kind::Bloom { .. } => Bloom::new(&Plan::of(settings), budget).map(Self::Bloom),
            Kind::Window { span_ms } => Window::new(span_ms, settings, budget).map(Self::Window),
            Kind::Cuckoo { .. } => Cuckoo::new(settings, budget).map(Self::Cuckoo),
            Kind::Recent => Recent::new(settings, budget).map(Self::Recent),
            Kind::Counting { scheme } => {
                Counting::new(scheme, settings, budget).map(Self::Counting)
            }
        }
    }
}

impl Metadata {
    /// The length of each array in the file, or what is wrong with the header. Once this has
    /// passed, no contents of those arrays may lead to a panic.
    pub fn line_counts(&self, settings: &Settings) -> Result<Vec<u64>, &'static str> {
        match (self, settings.kind) {
            (Self::Bloom(bloom), Kind::Bloom { .. }) => bloom.line_counts(&Plan::of(settings)),
            (Self::Window(window), Kind::Window { span_ms }) => {
                window.line_counts(span_ms, settings)
            }
            (Self::Cuckoo(cuckoo), Kind::Cuckoo { .. }) => cuckoo.line_counts(),
            (Self::Counting(counting), Kind::Counting { scheme }) => {
                counting.line_counts(scheme, settings.prob)
            }
            (Self::Recent, Kind::Recent) => Ok(vec![Recent::line_count(settings)]),
            (Self::Adopted(adopted), Kind::Bloom { shape: None, .. }) => {
                adopted.line_counts(settings)
            }
            _ => Err("the contents are of another kind than the settings"),
        }
    }

    /// Rebuilds a body from arrays of the lengths that [`Self::line_counts`] gave.
    pub fn restore(self, arrays: Vec<Lines>) -> Body {
        let arrays = &mut arrays.into_iter();
        match self {
            Self::Bloom(bloom) => Body::Bloom(bloom.restore(arrays)),
            Self::Window(window) => Body::Window(window.restore(arrays)),
            Self::Cuckoo(cuckoo) => Body::Cuckoo(cuckoo.restore(arrays)),
            Self::Counting(counting) => Body::Counting(counting.restore(arrays)),
            Self::Recent => Body::Recent(Recent::restore(arrays)),
            Self::Adopted(adopted) => Body::Adopted(adopted.restore(arrays)),
        }
    }
}
