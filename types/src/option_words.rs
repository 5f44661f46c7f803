//! Options as words: `kind=cuckoo`, `ttl=90s`.

use std::fmt::{self, Display};
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::duration::duration;
use crate::{
    OptionError, Options, Seed, SettingsError, excerpt, format_duration, parse_count_in,
    parse_lease, parse_real,
};

/// The options that an error lists. The two that only Redis clients set are left out.
pub(crate) const OPTION_NAMES: &str = "capacity, prob, kind, grow, in_memory, sync, hash, seed, \
    ttl, loading, mirror, tag, layout, bits, hashes, scheme, window";

impl Options {
    /// Applies one `name=value` word. Names, and values that are words, may be in any letter case.
    pub fn set(&mut self, word: &str) -> Result<(), OptionError> {
        let Some((name, value)) = word.split_once('=') else {
            return Err(OptionError::NoValue(excerpt(word.as_bytes())));
        };
        match name.to_ascii_lowercase().as_str() {
            "kind" => self.kind = Some(value.parse()?),
            "capacity" => self.capacity = Some(count("capacity", value, 0..=u64::MAX)?),
            "prob" => self.prob = Some(parse_real(value).map_err(|e| must_be("prob", &e.valid))?),
            "grow" => self.grow = Some(count("grow", value, 0..=u16::MAX)?),
            "in_memory" => self.in_memory = Some(flag("in_memory", value)?),
            "sync" => self.sync = Some(value.parse()?),
            "hash" => self.hash = Some(value.parse()?),
            "seed" => self.seed = Some(value.parse()?),
            "ttl" => self.ttl = Some(duration("ttl", value)?),
            "loading" => self.loading = Some(flag("loading", value)?),
            "mirror" => self.mirror = Some(parse_lease(value)?),
            "tag" => self.tag = NonZeroU64::new(count("tag", value, 1..=u64::MAX)?),
            "layout" => self.layout = Some(value.parse()?),
            "bits" => self.bits = Some(count("bits", value, 0..=u64::MAX)?),
            "hashes" => self.hashes = Some(count("hashes", value, 0..=u32::MAX)?),
            "scheme" => self.scheme = Some(value.parse()?),
            "window" => self.window = Some(duration("window", value)?),
            "bucket_size" => self.bucket_size = Some(count("bucket_size", value, 1..=u8::MAX)?),
            "max_iterations" => {
                self.max_iterations = Some(count("max_iterations", value, 1..=u16::MAX)?)
            }
            name => return Err(OptionError::Unknown(excerpt(name.as_bytes()))),
        }
        Ok(())
    }

    /// A `name=value` word for each option that is set.
    pub fn to_words(&self) -> Vec<String> {
        fn word(name: &str, value: Option<impl Display>) -> Option<String> {
            value.map(|value| format!("{name}={value}"))
        }
        let words = [
            word("kind", self.kind),
            word("capacity", self.capacity),
            word("prob", self.prob.map(|prob| format!("{prob:?}"))),
            word("grow", self.grow),
            word("in_memory", self.in_memory.map(u8::from)),
            word("sync", self.sync),
            word("hash", self.hash),
            word("seed", self.seed),
            word("ttl", self.ttl.map(format_duration)),
            word("loading", self.loading.map(u8::from)),
            word("mirror", self.mirror.map(format_duration)),
            word("tag", self.tag),
            word("layout", self.layout),
            word("bits", self.bits),
            word("hashes", self.hashes),
            word("scheme", self.scheme),
            word("window", self.window.map(format_duration)),
            word("bucket_size", self.bucket_size),
            word("max_iterations", self.max_iterations),
        ];
        words.into_iter().flatten().collect()
    }
}

impl Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.to_words().join(" "))
    }
}

impl FromStr for Options {
    type Err = OptionError;

    /// Reads `name=value` words. A repeated option keeps its last value.
    fn from_str(words: &str) -> Result<Self, OptionError> {
        let mut options = Self::default();
        words.split_ascii_whitespace().try_for_each(|word| options.set(word))?;
        Ok(options)
    }
}

/// As words, so that what is read back passes the same checks as a caller's options.
impl Serialize for Options {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_string())
    }
}

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(seed) => seed.fmt(f),
            Self::Random => f.pad("random"),
        }
    }
}

impl FromStr for Seed {
    type Err = OptionError;

    fn from_str(word: &str) -> Result<Self, OptionError> {
        if word.eq_ignore_ascii_case("random") {
            return Ok(Self::Random);
        }
        let seed = parse_count_in(word, 0..=u64::MAX).map(Self::Fixed);
        seed.map_err(|error| must_be("seed", &format!("random, or {}", error.valid)))
    }
}

fn flag(name: &'static str, word: &str) -> Result<bool, OptionError> {
    match word {
        "0" => Ok(false),
        "1" => Ok(true),
        _ => Err(must_be(name, "0 or 1")),
    }
}

fn count<T>(name: &'static str, word: &str, range: RangeInclusive<T>) -> Result<T, OptionError>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    parse_count_in(word, range).map_err(|error| must_be(name, &error.valid))
}

fn must_be(name: &'static str, valid: &str) -> OptionError {
    SettingsError::new(name, valid).into()
}
