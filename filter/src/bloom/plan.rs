//! The shape of a new Bloom layer, and the settings from which it is sized.

use serde::{Deserialize, Serialize};

use super::geometry::Geometry;
use super::layer::LayerMetadata;
use super::sizing;
use crate::shares::first_share;
use crate::{Kind, Layout, Settings, Shape};

/// The settings of one stack of layers: a Bloom filter, a window's generation, or the layers that
/// an adopted filter has gained.
pub(crate) struct StackSettings {
    pub layout: Layout,
    pub shape: Option<Shape>,
    pub capacity: u64,
    pub prob: f64,
    pub growth: u16,
}

/// Stored by position.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct BloomPlan {
    geometry: Geometry,
    capacity: u64,
    share: f64,
}

impl StackSettings {
    pub fn of(settings: &Settings) -> Self {
        let Settings { capacity, prob, growth, .. } = *settings;
        let (layout, shape) = match settings.kind {
            Kind::Bloom { layout, shape } => (layout, shape),
            _ => (Layout::Lines, None),
        };
        Self { layout, shape, capacity, prob, growth }
    }
}

impl BloomPlan {
    pub fn first(stack: &StackSettings) -> Self {
        let share = first_share(stack.prob, stack.growth);
        let Some(shape) = stack.shape else {
            return Self::sized(stack.layout, stack.capacity, share);
        };
        let geometry = Geometry::of_shape(stack.layout, shape);
        // Settings from a file may claim more keys than their shape has bits.
        Self { geometry, capacity: stack.capacity.min(geometry.bits), share }
    }

    pub(super) fn sized(layout: Layout, capacity: u64, share: f64) -> Self {
        Self { geometry: sizing::geometry(layout, capacity, share), capacity, share }
    }

    pub(super) fn empty_layer(&self) -> LayerMetadata {
        let Self { geometry, capacity, share } = *self;
        LayerMetadata { geometry, capacity, share, size: 0 }
    }
}
