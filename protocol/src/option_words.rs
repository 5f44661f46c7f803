//! Options and their values as words: `kind=cuckoo`, `ttl=90s`.

use std::fmt::{self, Display};
use std::num::{NonZeroU8, NonZeroU16};
use std::str::FromStr;
use std::time::Duration;

use crate::name::excerpt;
use crate::{Error, Hash, Kind, Layout, Options, Scheme, Seed, State, SyncMode};

/// Implements `WORDS`, `Display` and `FromStr`, in any letter case, from one list of words.
macro_rules! words {
    ($type:ident, $what:literal: $($variant:ident = $word:literal),+) => {
        impl $type {
            /// The word for each value.
            pub const WORDS: &[&str] = &[$($word),+];
        }

        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(word: &str) -> Result<Self, Error> {
                $(if word.eq_ignore_ascii_case($word) { return Ok(Self::$variant); })+
                Err(must_be($what, &format!("one of {}", Self::WORDS.join(", "))))
            }
        }
    };
}

words!(Kind, "kind": Bloom = "bloom", Cuckoo = "cuckoo", Counting = "counting",
    Window = "window", Recent = "recent");
words!(Layout, "layout": Lines = "lines", Standard = "standard", Partitioned = "partitioned");
words!(Scheme, "scheme": Variable = "variable", Plain = "plain", Bh = "bh");
words!(Hash, "hash": Xxh3 = "xxh3", SipHash = "siphash");
words!(SyncMode, "sync": Disk = "disk", Os = "os");
words!(State, "state": Ready = "ready", Loading = "loading", Damaged = "damaged");

/// The options that `help` and errors name.
pub(crate) const OPTION_NAMES: &str = "capacity, prob, kind, grow, in_memory, sync, hash, seed, \
    ttl, loading, layout, bits, hashes, scheme, window";

impl Options {
    /// Applies one `name=value` word. Names and values may be in any letter case.
    pub fn set(&mut self, word: &str) -> Result<(), Error> {
        let Some((name, value)) = word.split_once('=') else {
            let word = excerpt(word.as_bytes());
            return Err(Error::bad_arguments(format!("{word} is not of the form option=value")));
        };
        let name = name.to_ascii_lowercase();
        let name = name.as_str();
        match name {
            "kind" => self.kind = Some(value.parse()?),
            "capacity" => self.capacity = Some(number(name, value, "a whole number from 1")?),
            "prob" => self.prob = Some(prob(value)?),
            "grow" => self.grow = Some(number(name, value, "a whole number from 0 to 65535")?),
            "in_memory" => self.in_memory = Some(flag(name, value)?),
            "sync" => self.sync = Some(value.parse()?),
            "hash" => self.hash = Some(value.parse()?),
            "seed" => self.seed = Some(value.parse()?),
            "ttl" => self.ttl = Some(duration(name, value)?),
            "loading" => self.loading = Some(flag(name, value)?),
            "layout" => self.layout = Some(value.parse()?),
            "bits" => self.bits = Some(number(name, value, "a whole number from 1")?),
            "hashes" => self.hashes = Some(number(name, value, "a whole number from 1")?),
            "scheme" => self.scheme = Some(value.parse()?),
            "window" => self.window = Some(duration(name, value)?),
            "bucket_size" => {
                self.bucket_size = Some(number::<NonZeroU8>(name, value, "from 1 to 255")?.get())
            }
            "max_iterations" => {
                self.max_iterations =
                    Some(number::<NonZeroU16>(name, value, "from 1 to 65535")?.get())
            }
            _ => {
                let name = excerpt(name.as_bytes());
                let message = format!("unknown option {name}; the options are {OPTION_NAMES}");
                return Err(Error::bad_arguments(message));
            }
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
    type Err = Error;

    /// Reads `name=value` words. A repeated option keeps its last value.
    fn from_str(words: &str) -> Result<Self, Error> {
        let mut options = Self::default();
        words.split_ascii_whitespace().try_for_each(|word| options.set(word))?;
        Ok(options)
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
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        if word.eq_ignore_ascii_case("random") {
            return Ok(Self::Random);
        }
        number("seed", word, "random or a whole number below 2^64").map(Self::Fixed)
    }
}

/// Reads a duration from 1 ms to 100 years: `90s`, `1h30m`, or a bare number of seconds.
pub fn parse_duration(word: &str) -> Result<Duration, Error> {
    duration("the duration", word)
}

/// A duration as one word that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    match duration.subsec_nanos() {
        0 => format!("{}s", duration.as_secs()),
        nanos if nanos.is_multiple_of(1_000_000) => format!("{}ms", duration.as_millis()),
        _ => format!("{}ns", duration.as_nanos()),
    }
}

fn duration(name: &str, word: &str) -> Result<Duration, Error> {
    const LONGEST: Duration = Duration::from_hours(100 * 8766);
    // Too short to spell out 2^64 seconds exactly, on which humantime panics.
    const MAX_WORD_BYTES: usize = 24;
    let duration = match word.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) if word.len() > MAX_WORD_BYTES => None,
        Err(_) => humantime::parse_duration(word).ok(),
    };
    duration
        .filter(|duration| (Duration::from_millis(1)..=LONGEST).contains(duration))
        .ok_or_else(|| must_be(name, "from 1ms to 100y, written like 90s, 15m, 1h30m or 7d"))
}

fn prob(word: &str) -> Result<f64, Error> {
    let prob = word.parse().ok().filter(|prob: &f64| prob.is_finite());
    prob.ok_or_else(|| must_be("prob", "a number from 1e-12 to below 1"))
}

fn flag(name: &str, word: &str) -> Result<bool, Error> {
    match word {
        "0" => Ok(false),
        "1" => Ok(true),
        _ => Err(must_be(name, "0 or 1")),
    }
}

fn number<T: FromStr>(name: &str, word: &str, valid: &str) -> Result<T, Error> {
    word.parse().map_err(|_| must_be(name, valid))
}

fn must_be(name: &str, valid: &str) -> Error {
    Error::bad_arguments(format!("{name} must be {valid}"))
}
