//! From the options that a caller gives to checked settings, and back.

use maybed_types::{Hash, MIN_PROB, OptionError, Options, Seed, SettingsError};

use crate::{Hasher, Kind, Settings, bloom};

/// The values of the options that a caller leaves out, where they are the operator's choice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Defaults {
    /// The default `capacity`.
    pub capacity: u64,
    /// The default `prob`.
    pub prob: f64,
}

impl Settings {
    /// The checked settings that `options` ask for. `fill_secret` supplies random bytes, and is
    /// called only for a secret seed. Options that are not settings, such as `ttl`, are not read.
    pub fn from_options<E: From<OptionError>>(
        options: &Options,
        defaults: Defaults,
        fill_secret: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Settings, E> {
        let kind = Kind::from_options(options)?;
        let settings = Settings {
            kind,
            capacity: options.capacity.unwrap_or(defaults.capacity),
            prob: options.prob.unwrap_or(defaults.prob),
            growth: options.grow.unwrap_or(kind.default_growth()),
            hasher: hasher(options, kind, fill_secret)?,
        };
        Ok(settings.checked().map_err(OptionError::from)?)
    }

    /// The inverse of [`Self::from_options`]. A secret seed shows as `Random`.
    pub fn to_options(&self) -> Options {
        let seed = match self.hasher {
            Hasher::Xxh3 { seed, secret: false } => Seed::Fixed(seed),
            Hasher::Xxh3 { secret: true, .. } | Hasher::SipHash { .. } => Seed::Random,
        };
        Options {
            capacity: Some(self.capacity),
            prob: Some(self.prob),
            grow: Some(self.growth),
            hash: Some(self.hasher.name()),
            seed: Some(seed),
            ..self.kind.to_options()
        }
    }

    /// Checks every range, and derives `prob` from an explicit shape.
    pub fn checked(mut self) -> Result<Settings, SettingsError> {
        if let Kind::Bloom { layout, shape: Some(shape) } = self.kind {
            Self { prob: MIN_PROB, ..self }.check_ranges()?;
            self.prob = bloom::prob_of_shape(layout, shape, self.capacity).ok_or_else(|| {
                let valid = format!("more than {} for this capacity and hashes", shape.bits);
                SettingsError::new("bits", valid)
            })?;
        }
        self.check_ranges()?;
        Ok(self)
    }
}

fn hasher<E: From<OptionError>>(
    options: &Options,
    kind: Kind,
    fill_secret: impl FnOnce(&mut [u8]) -> Result<(), E>,
) -> Result<Hasher, E> {
    let default = if kind.name().needs_secret_hash() { Hash::SipHash } else { Hash::Xxh3 };
    match (options.hash.unwrap_or(default), options.seed) {
        (Hash::Xxh3, None) => Ok(Hasher::Xxh3 { seed: 0, secret: false }),
        (Hash::Xxh3, Some(Seed::Fixed(seed))) => Ok(Hasher::Xxh3 { seed, secret: false }),
        (Hash::Xxh3, Some(Seed::Random)) => {
            let mut seed = [0; 8];
            fill_secret(&mut seed)?;
            Ok(Hasher::Xxh3 { seed: u64::from_le_bytes(seed), secret: true })
        }
        (Hash::SipHash, None | Some(Seed::Random)) => {
            let mut key = [0; 16];
            fill_secret(&mut key)?;
            Ok(Hasher::SipHash { key })
        }
        (Hash::SipHash, Some(Seed::Fixed(_))) => {
            let valid = "random with hash=siphash, whose key is secret";
            Err(OptionError::from(SettingsError::new("seed", valid)).into())
        }
    }
}
