//! The list of kinds, and the choice of the structure that serves each.

use serde::{Deserialize, Serialize};

use crate::adopted::{Adopted, AdoptedMetadata};
use crate::bloom::{Bloom, BloomMetadata, BloomPlan, StackSettings};
use crate::counting::{Counting, CountingMetadata, CountingPlan};
use crate::cuckoo::{Cuckoo, CuckooMetadata, CuckooPlan};
use crate::lines::Lines;
use crate::recent::{Recent, RecentPlan};
use crate::structure::{Context, Structure};
use crate::table::Growth;
use crate::table::{TableMetadata, TablePlan};
use crate::window::{Window, WindowMetadata, WindowPlan};
use crate::{Budget, Kind, ReplayError, Settings};

const OTHER_KIND: ReplayError = ReplayError::Diverged("a layer is of another kind than the filter");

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
            $crate::filter::kinds::Body::Bloom($structure) => $action,
            $crate::filter::kinds::Body::Window($structure) => $action,
            $crate::filter::kinds::Body::Cuckoo($structure) => $action,
            $crate::filter::kinds::Body::Counting($structure) => $action,
            $crate::filter::kinds::Body::Recent($structure) => $action,
            $crate::filter::kinds::Body::Adopted($structure) => $action,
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

/// A kind's plan for a new layer. Variants are stored by position: only append.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Plan {
    Bloom(BloomPlan),
    Window(WindowPlan),
    Cuckoo(CuckooPlan),
    Counting(CountingPlan),
    Recent(RecentPlan),
    Table(TablePlan),
}

impl<LayerPlan: Into<Plan>> From<Growth<LayerPlan>> for Plan {
    fn from(growth: Growth<LayerPlan>) -> Self {
        match growth {
            Growth::Layer(plan) => plan.into(),
            Growth::Table(plan) => Self::Table(plan),
        }
    }
}

macro_rules! plans_from {
    ($($variant:ident($plan:ty)),+) => {$(
        impl From<$plan> for Plan {
            fn from(plan: $plan) -> Self {
                Self::$variant(plan)
            }
        }
    )+};
}
plans_from!(
    Bloom(BloomPlan),
    Window(WindowPlan),
    Cuckoo(CuckooPlan),
    Counting(CountingPlan),
    Recent(RecentPlan)
);

impl Plan {
    pub fn first(settings: &Settings) -> Self {
        match settings.kind {
            Kind::Bloom { .. } => BloomPlan::first(&StackSettings::of(settings)).into(),
            Kind::Window { .. } => WindowPlan::first(settings).into(),
            Kind::Cuckoo { .. } => CuckooPlan::first(settings).into(),
            Kind::Counting { scheme } => CountingPlan::first(scheme, settings).into(),
            Kind::Recent => RecentPlan::first(settings).into(),
        }
    }
}

impl Body {
    pub fn new(settings: &Settings, plan: &Plan, budget: &Budget) -> Result<Self, ReplayError> {
        match (plan, settings.kind) {
            (Plan::Bloom(plan), Kind::Bloom { .. }) => {
                Bloom::new(&Growth::Layer(*plan), &StackSettings::of(settings), budget)
                    .map(Self::Bloom)
            }
            (Plan::Window(plan), Kind::Window { span_ms }) => {
                Window::new(plan, span_ms, settings, budget).map(Self::Window)
            }
            (Plan::Cuckoo(plan), Kind::Cuckoo { .. }) => {
                Cuckoo::new(plan, settings.prob, budget).map(Self::Cuckoo)
            }
            (Plan::Counting(plan), Kind::Counting { scheme }) => {
                Counting::new(plan, scheme, settings.prob, budget).map(Self::Counting)
            }
            (Plan::Recent(plan), Kind::Recent) => {
                Recent::new(plan, settings, budget).map(Self::Recent)
            }
            _ => Err(OTHER_KIND),
        }
    }

    pub fn push_layer(&mut self, plan: &Plan, context: &Context) -> Result<(), ReplayError> {
        match (self, plan) {
            (Self::Bloom(bloom), Plan::Bloom(plan)) => {
                bloom.push_layer(&Growth::Layer(*plan), context)
            }
            (Self::Bloom(bloom), Plan::Table(plan)) => {
                bloom.push_layer(&Growth::Table(*plan), context)
            }
            (Self::Window(window), Plan::Window(plan)) => window.push_layer(plan, context),
            (Self::Cuckoo(cuckoo), Plan::Cuckoo(plan)) => {
                cuckoo.push_layer(&Growth::Layer(*plan), context)
            }
            (Self::Cuckoo(cuckoo), Plan::Table(plan)) => {
                cuckoo.push_layer(&Growth::Table(*plan), context)
            }
            (Self::Counting(counting), Plan::Counting(plan)) => counting.push_layer(plan, context),
            (Self::Recent(recent), Plan::Recent(plan)) => recent.push_layer(plan, context),
            (Self::Adopted(adopted), Plan::Bloom(plan)) => {
                adopted.push_layer(&Growth::Layer(*plan), context)
            }
            (Self::Adopted(adopted), Plan::Table(plan)) => {
                adopted.push_layer(&Growth::Table(*plan), context)
            }
            _ => Err(OTHER_KIND),
        }
    }

    /// Everything that a file must hold besides the settings and the arrays.
    pub fn metadata(&self) -> Metadata {
        match self {
            Self::Bloom(bloom) => Metadata::Bloom(bloom.metadata()),
            Self::Window(window) => Metadata::Window(window.metadata()),
            Self::Cuckoo(cuckoo) => Metadata::Cuckoo(cuckoo.metadata()),
            Self::Counting(counting) => Metadata::Counting(counting.metadata()),
            Self::Recent(_) => Metadata::Recent,
            Self::Adopted(adopted) => Metadata::Adopted(adopted.metadata()),
        }
    }
}

impl Metadata {
    /// The length of each array in the file, or what is wrong with the header. Once this has
    /// passed, no contents that [`Self::restore`] accepts may lead to a panic.
    pub fn line_counts(&self, settings: &Settings) -> Result<Vec<u64>, &'static str> {
        match (self, settings.kind) {
            (Self::Bloom(bloom), Kind::Bloom { .. }) => {
                bloom.line_counts(&StackSettings::of(settings))
            }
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

    /// The table of each part that may have one, in order.
    pub fn tables_mut(&mut self) -> Vec<&mut Option<TableMetadata>> {
        match self {
            Self::Bloom(bloom) => vec![&mut bloom.table],
            Self::Window(window) => window.blooms_mut().map(|bloom| &mut bloom.table).collect(),
            Self::Adopted(adopted) => {
                adopted.own_mut().map(|own| &mut own.table).into_iter().collect()
            }
            Self::Cuckoo(cuckoo) => vec![&mut cuckoo.table],
            Self::Counting(_) | Self::Recent => Vec::new(),
        }
    }

    /// Rebuilds a body from arrays of the lengths that [`Self::line_counts`] gave, or says what is
    /// wrong with their contents.
    pub fn restore(self, settings: &Settings, arrays: Vec<Lines>) -> Result<Body, &'static str> {
        let arrays = &mut arrays.into_iter();
        Ok(match self {
            Self::Bloom(bloom) => Body::Bloom(bloom.restore(settings.prob, arrays)?),
            Self::Window(window) => Body::Window(window.restore(settings, arrays)?),
            Self::Cuckoo(cuckoo) => Body::Cuckoo(cuckoo.restore(settings.prob, arrays)?),
            Self::Counting(counting) => Body::Counting(counting.restore(arrays)),
            Self::Recent => Body::Recent(Recent::restore(arrays)),
            Self::Adopted(adopted) => Body::Adopted(adopted.restore(arrays)?),
        })
    }
}
