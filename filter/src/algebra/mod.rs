//! Unions, folding and comparison: operations on filters' bits that need none of their keys.
//!
//! Bits and counters only ever gain here, so no key loses its Yes. A result's layers get their
//! shares anew from the rates that they have, so `prob` holds as it takes more keys.

mod ceiling;
mod pile;

use std::fmt::Display;

pub(crate) use self::ceiling::{allot_shares, enough_prob, is_within_prob, too_full_to_fold};
pub use self::pile::MAX_STACKED_LAYERS;
pub(crate) use self::pile::{Mergeable, Pile};
use crate::kinds::Body;
use crate::{Budget, Filter, Hasher, Kind, NoMemory, Settings, bloom, counting};

/// The union of Bloom filters, or of counting filters, with one hash, seed and layout or scheme.
///
/// Layers that match are combined where the rate allows, and the others are stacked. Filters are
/// taken one at a time, so many shards need the memory of only a few.
pub struct Union {
    settings: Settings,
    budget: Budget,
    layers: Layers,
    /// Keys that several filters hold count once for each.
    size: u64,
}

enum Layers {
    Bloom(bloom::algebra::Merger),
    Counting(counting::algebra::Merger),
}

/// What two filters' bits say about their keys. All are estimates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// Keys in the first.
    pub size_a: f64,
    /// Keys in the second.
    pub size_b: f64,
    /// Keys in either.
    pub union: f64,
    /// Keys in both.
    pub intersection: f64,
    /// The intersection over the union, and 1 for two empty filters.
    pub jaccard: f64,
}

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

impl Union {
    /// Starts from the filter whose settings the result will have.
    pub fn new(mut first: Filter) -> Result<Union, AlgebraError> {
        first.require_own_layers("merged")?;
        first.thaw();
        let size = first.size();
        let Filter { settings, budget, body, .. } = first;
        let layers = match body {
            Body::Bloom(bloom) => Layers::Bloom(bloom::algebra::Merger::new(bloom, settings.prob)),
            Body::Counting(counting) => {
                Layers::Counting(counting::algebra::Merger::new(counting, settings.prob))
            }
            _ => return Err(wrong_kind(settings.kind, "bloom and counting", "merged")),
        };
        Ok(Self { settings, budget, layers, size })
    }

    /// Takes in another filter. After a refusal the union may hold some of its keys.
    pub fn add(&mut self, mut other: Filter) -> Result<(), AlgebraError> {
        other.require_own_layers("merged")?;
        check_alike(&self.settings, &other.settings)?;
        other.thaw();
        self.size = self.size.saturating_add(other.size());
        match (&mut self.layers, other.body) {
            (Layers::Bloom(merger), Body::Bloom(bloom)) => merger.add(bloom),
            (Layers::Counting(merger), Body::Counting(counting)) => merger.add(counting),
            _ => Err(wrong_kind(other.settings.kind, "bloom and counting", "merged")),
        }
    }

    /// The result, with `prob` in place of the first filter's if it is given.
    pub fn finish(self, prob: Option<f64>) -> Result<Filter, AlgebraError> {
        let settings = with_prob(self.settings, prob)?;
        let rate = match &self.layers {
            Layers::Bloom(merger) => merger.rate(),
            Layers::Counting(merger) => merger.rate(),
        };
        ceiling::check_union(rate, self.size, &settings)?;
        let body = match self.layers {
            Layers::Bloom(merger) => Body::Bloom(merger.finish(&settings)),
            Layers::Counting(merger) => Body::Counting(merger.finish(&settings)),
        };
        Ok(Filter::of_body(settings, body, self.budget))
    }
}

impl Filter {
    /// Halves a Bloom filter's bits and capacity by joining neighbours, again and again while its
    /// rate stays within its `prob` or the one given. It is refused if not one fold is possible.
    pub fn shrink(mut self, prob: Option<f64>) -> Result<Filter, AlgebraError> {
        self.require_own_layers("shrunk")?;
        self.thaw();
        let size = self.size();
        let Filter { settings, budget, body, .. } = self;
        let mut settings = with_prob(settings, prob)?;
        let Body::Bloom(bloom) = body else {
            return Err(wrong_kind(settings.kind, "bloom", "shrunk"));
        };
        let (folded, folds) = bloom::algebra::fold(bloom, &settings, &budget)?;
        settings.capacity = size.clamp(settings.capacity.div_ceil(1 << folds), settings.capacity);
        if let Kind::Bloom { shape: Some(shape), .. } = &mut settings.kind {
            shape.bits = shape.bits.div_ceil(1 << folds).max(shape.hashes.into());
            settings.capacity = settings.capacity.min(shape.bits / u64::from(shape.hashes));
        }
        Ok(Filter::of_body(settings, Body::Bloom(folded), budget))
    }

    /// Estimates how the keys of two Bloom filters overlap. Each must have one layer, and the two
    /// must match.
    pub fn compare(&self, other: &Filter) -> Result<Comparison, AlgebraError> {
        self.require_own_layers("compared")?;
        other.require_own_layers("compared")?;
        check_alike(&self.settings, &other.settings)?;
        let (Body::Bloom(a), Body::Bloom(b)) = (&self.body, &other.body) else {
            return Err(wrong_kind(self.settings.kind, "bloom", "compared"));
        };
        let [size_a, size_b, union] = bloom::algebra::estimate_sizes(a, b)?;
        let union = union.min(size_a + size_b);
        let intersection = (size_a + size_b - union).min(size_a).min(size_b);
        let jaccard = if union > 0.0 { intersection / union } else { 1.0 };
        Ok(Comparison { size_a, size_b, union, intersection, jaccard })
    }

    pub(crate) fn require_own_layers(&self, action: &str) -> Result<(), AlgebraError> {
        if !self.has_foreign_layers() {
            return Ok(());
        }
        Err(refused(format!(
            "a filter with layers from bloomd or RedisBloom cannot be {action}, since they hash \
             keys in another way; rebuild it from its keys first"
        )))
    }
}

pub(crate) fn refused(cause: impl Into<String>) -> AlgebraError {
    AlgebraError::Refused(cause.into())
}

pub(crate) fn wrong_kind(kind: Kind, kinds: &str, action: &str) -> AlgebraError {
    let kind = kind.name();
    refused(format!(
        "only {kinds} filters can be {action}, not kind={kind}; add the keys to one of those"
    ))
}

fn with_prob(settings: Settings, prob: Option<f64>) -> Result<Settings, AlgebraError> {
    let settings = Settings { prob: prob.unwrap_or(settings.prob), ..settings };
    settings.check_ranges().map_err(|error| refused(error.to_string()))?;
    Ok(settings)
}

/// Refuses filters that would put one key in unrelated places.
fn check_alike(a: &Settings, b: &Settings) -> Result<(), AlgebraError> {
    match (a.kind, b.kind) {
        (a, b) if a.name() != b.name() => differ("kind", a.name(), b.name()),
        (Kind::Bloom { layout: a, .. }, Kind::Bloom { layout: b, .. }) if a != b => {
            differ("layout", a, b)
        }
        (Kind::Counting { scheme: a }, Kind::Counting { scheme: b }) if a != b => {
            differ("scheme", a, b)
        }
        _ => Ok(()),
    }?;
    match (a.hasher, b.hasher) {
        (a, b) if a == b => Ok(()),
        (a, b) if a.name() != b.name() => differ("hash", a.name(), b.name()),
        (a, b) => differ("seed", shown_seed(a), shown_seed(b)),
    }
}

fn differ<T: Display>(setting: &str, a: T, b: T) -> Result<(), AlgebraError> {
    Err(refused(format!(
        "the filters differ in {setting} ({a} and {b}); create them with the same {setting}"
    )))
}

fn shown_seed(hasher: Hasher) -> String {
    match hasher {
        Hasher::Xxh3 { seed, secret: false } => seed.to_string(),
        _ => "a secret one".to_owned(),
    }
}
