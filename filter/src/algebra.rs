//! Unions, folding and comparison: operations on filters' bits that need none of their keys.
//!
//! No bit is cleared, no counter lowered and no interval narrowed here, so no key loses its Yes. A result's layers get new
//! shares from their present rates, so that `prob` still holds when it takes more keys.

use std::fmt::Display;

use maybed_types::Comparison;

use crate::filter::kinds::Body;
use crate::merging::{AlgebraError, check_union, refused};
use crate::{Budget, Filter, Hasher, Kind, Noise, Settings, bloom, counting};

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

    /// Adds another filter. After a refusal the union may hold some of its keys.
    pub fn add(&mut self, mut other: Filter) -> Result<(), AlgebraError> {
        other.require_own_layers("merged")?;
        check_alike(&self.settings, &other.settings)?;
        other.thaw();
        self.size = self.size.saturating_add(other.size());
        match (&mut self.layers, other.body) {
            (Layers::Bloom(merger), Body::Bloom(bloom)) => merger.add(bloom, &self.budget),
            (Layers::Counting(merger), Body::Counting(counting)) => merger.add(counting),
            _ => Err(wrong_kind(other.settings.kind, "bloom and counting", "merged")),
        }
    }

    /// The result, with `prob` in place of the first filter's if it is given.
    pub fn finish(mut self, prob: Option<f64>) -> Result<Filter, AlgebraError> {
        let settings = with_prob(self.settings, prob)?;
        let rate = match &mut self.layers {
            Layers::Bloom(merger) => merger.settle(&self.budget)?,
            Layers::Counting(merger) => merger.rate(),
        };
        check_union(rate, self.size, &settings)?;
        let body = match self.layers {
            Layers::Bloom(merger) => Body::Bloom(merger.finish(&settings)),
            Layers::Counting(merger) => Body::Counting(merger.finish(&settings)),
        };
        Ok(Filter::from_body(settings, body, self.budget))
    }
}

impl Filter {
    /// Halves a Bloom filter's bits and capacity by joining neighbours, again and again while its
    /// rate stays within its `prob` or the one given. A table's fingerprints are shortened in
    /// the same way. It is refused if that saves nothing.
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
        Ok(Filter::from_body(settings, Body::Bloom(folded), budget))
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

    /// A full, fixed Bloom filter that has this Bloom or window filter's keys and a false-positive
    /// rate of at least `min_rate`. It holds no time, and no count but what its bits show.
    ///
    /// Filters of different `name` get unrelated noise. Store `noise` before publishing the result.
    pub fn deniable(
        mut self,
        name: &str,
        min_rate: f64,
        noise: &mut Noise,
        now_ms: u64,
    ) -> Result<Filter, AlgebraError> {
        if !(min_rate > 0.0 && min_rate < 1.0) {
            return Err(refused("the rate must be above 0 and below 1"));
        }
        self.require_own_layers("made deniable")?;
        self.thaw();
        let Filter { settings, budget, body, .. } = self;
        let blooms = match body {
            Body::Bloom(bloom) => vec![bloom],
            Body::Window(window) => window.into_generations(&settings, &budget, now_ms)?,
            _ => return Err(wrong_kind(settings.kind, "bloom and window", "made deniable")),
        };
        let (settings, bloom) =
            bloom::deniable::add_noise(blooms, settings, name, min_rate, noise, &budget)?;
        Ok(Filter::from_body(settings, Body::Bloom(bloom), budget))
    }

    fn require_own_layers(&self, action: &str) -> Result<(), AlgebraError> {
        if !self.has_foreign_layers() {
            return Ok(());
        }
        Err(refused(format!(
            "a filter with layers from bloomd or RedisBloom cannot be {action}, since they hash \
             keys in another way; rebuild it from its keys first"
        )))
    }
}

fn wrong_kind(kind: Kind, kinds: &str, action: &str) -> AlgebraError {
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
