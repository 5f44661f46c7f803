//! The settings that belong to one kind: their defaults, their ranges and their options.
//!
//! These types are stored in files by position: add variants at the end and reorder nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::in_range;
use crate::words::words;
use crate::{Family, Kind, OptionError, Options, SettingsError};

/// The most hashes of an explicit [`Shape`].
pub const MAX_HASHES: u32 = 64;
const MAX_SHAPE_BITS: u64 = 1 << 56;
const MAX_SPAN_MS: u64 = 100 * 366 * 24 * 3_600_000;

const DEFAULT_GROWTH: u16 = 2;
const DEFAULT_BUCKET_SIZE: u8 = 2;
const DEFAULT_MAX_ITERATIONS: u16 = 20;

/// A kind of filter, with the settings that only this kind has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KindSettings {
    /// A Bloom filter.
    Bloom {
        /// Where a key's bits lie.
        layout: Layout,
        /// An explicit size, from which `prob` follows.
        shape: Option<Shape>,
    },
    /// The compact filter with removal. Its fields are Redis's options, which are only reported.
    Cuckoo {
        /// `BUCKETSIZE`.
        bucket_size: u8,
        /// `MAXITERATIONS`.
        max_iterations: u16,
    },
    /// A counting Bloom filter.
    Counting {
        /// What its counters hold.
        scheme: Scheme,
    },
    /// A Bloom filter whose keys age out. Capacity counts keys per window.
    Window {
        /// A key is kept this long after its latest add, and forgotten by 1.25 times as long.
        span_ms: u64,
    },
    /// A table of digests that may forget a key but has no false positives.
    Recent,
}

/// Where a Bloom filter puts a key's bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// In a few cache lines.
    #[default]
    Lines,
    /// Anywhere.
    Standard,
    /// One in each of as many equal slices as there are hashes.
    Partitioned,
}

words!(Layout, "layout": Lines = "lines", Standard = "standard", Partitioned = "partitioned");

/// The explicit size of a fixed Bloom filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// Bits in all. [`Layout::Lines`] rounds them up to whole lines.
    pub bits: u64,
    /// Bits that each key sets.
    pub hashes: u32,
}

/// The counters of a counting Bloom filter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    /// 7-bit sums of increments that the hash chooses.
    #[default]
    Variable,
    /// 4-bit counts.
    Plain,
    /// Counts beside sums of increments from a B_h sequence.
    Bh,
}

words!(Scheme, "scheme": Variable = "variable", Plain = "plain", Bh = "bh");

impl KindSettings {
    /// The kind without its settings.
    pub fn name(&self) -> Kind {
        match self {
            Self::Bloom { .. } => Kind::Bloom,
            Self::Cuckoo { .. } => Kind::Cuckoo,
            Self::Counting { .. } => Kind::Counting,
            Self::Window { .. } => Kind::Window,
            Self::Recent => Kind::Recent,
        }
    }

    /// Which Redis commands serve this kind.
    pub fn family(&self) -> Family {
        self.name().family()
    }

    /// The value of `grow` where a caller gives none.
    pub fn default_growth(&self) -> u16 {
        match self {
            Self::Recent | Self::Bloom { shape: Some(_), .. } => 0,
            _ => DEFAULT_GROWTH,
        }
    }

    /// The kind that `options` ask for. An option of another kind is refused, not ignored.
    pub fn from_options(options: &Options) -> Result<Self, OptionError> {
        let kind = options.implied_kind().unwrap_or(Kind::Bloom);
        let options_of_one_kind = [
            ("layout", options.layout.is_some(), Kind::Bloom),
            ("bits", options.bits.is_some(), Kind::Bloom),
            ("hashes", options.hashes.is_some(), Kind::Bloom),
            ("scheme", options.scheme.is_some(), Kind::Counting),
            ("window", options.window.is_some(), Kind::Window),
            ("bucket_size", options.bucket_size.is_some(), Kind::Cuckoo),
            ("max_iterations", options.max_iterations.is_some(), Kind::Cuckoo),
        ];
        for (name, is_given, owner) in options_of_one_kind {
            if is_given && owner != kind {
                return Err(conflict(&format!("{name} needs kind={owner}")));
            }
        }
        Ok(match kind {
            Kind::Bloom => {
                Self::Bloom { layout: options.layout.unwrap_or_default(), shape: shape(options)? }
            }
            Kind::Cuckoo => Self::Cuckoo {
                bucket_size: options.bucket_size.unwrap_or(DEFAULT_BUCKET_SIZE),
                max_iterations: options.max_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS),
            },
            Kind::Counting => Self::Counting { scheme: options.scheme.unwrap_or_default() },
            Kind::Window => {
                let window =
                    options.window.ok_or_else(|| conflict("kind=window needs window=DURATION"))?;
                Self::Window { span_ms: window.as_millis().try_into().unwrap_or(u64::MAX) }
            }
            Kind::Recent => Self::Recent,
        })
    }

    /// The inverse of [`Self::from_options`].
    pub fn to_options(&self) -> Options {
        let mut options = Options { kind: Some(self.name()), ..Options::default() };
        match *self {
            Self::Bloom { layout, shape } => {
                options.layout = Some(layout);
                options.bits = shape.map(|shape| shape.bits);
                options.hashes = shape.map(|shape| shape.hashes);
            }
            Self::Cuckoo { bucket_size, max_iterations } => {
                options.bucket_size = Some(bucket_size);
                options.max_iterations = Some(max_iterations);
            }
            Self::Counting { scheme } => options.scheme = Some(scheme),
            Self::Window { span_ms } => options.window = Some(Duration::from_millis(span_ms)),
            Self::Recent => {}
        }
        options
    }

    /// Checks the ranges of these settings in a filter with the given `grow`.
    pub fn check_ranges(&self, growth: u16) -> Result<(), SettingsError> {
        match *self {
            Self::Bloom { shape: None, .. } => Ok(()),
            Self::Bloom { shape: Some(_), .. } if growth != 0 => {
                Err(SettingsError::new("grow", "0 when bits and hashes are given"))
            }
            Self::Bloom { shape: Some(shape), .. } => {
                in_range("hashes", shape.hashes.into(), 1, MAX_HASHES.into())?;
                in_range("bits", shape.bits, shape.hashes.into(), MAX_SHAPE_BITS)
            }
            Self::Window { span_ms: 1..=MAX_SPAN_MS } => Ok(()),
            Self::Window { .. } => Err(SettingsError::new("window", "from 1 ms to 100 years")),
            Self::Cuckoo { .. } | Self::Counting { .. } | Self::Recent => Ok(()),
        }
    }
}

fn shape(options: &Options) -> Result<Option<Shape>, OptionError> {
    match (options.bits, options.hashes) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) if options.prob.is_some() => {
            Err(conflict("prob follows from bits, hashes and capacity, so leave it out"))
        }
        (Some(bits), Some(hashes)) => Ok(Some(Shape { bits, hashes })),
        _ => Err(conflict("bits and hashes must be given together")),
    }
}

fn conflict(message: &str) -> OptionError {
    OptionError::Conflict(message.to_owned())
}
