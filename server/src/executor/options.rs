//! From the options that a caller gives to a filter's settings, and back.

use std::time::Duration;

use maybed_filter::{self as filter, Hasher, Settings, Shape};
use maybed_protocol::{Error, ErrorCode, Hash, Kind, Layout, Options, Scheme, Seed, SyncMode};

use crate::clock::millis;
use crate::config::Config;
use crate::storage::record::{Definition, Durability};
use crate::store::NewFilter;

const DEFAULT_GROWTH: u16 = 2;
const DEFAULT_BUCKET_SIZE: u8 = 2;
const DEFAULT_MAX_ITERATIONS: u16 = 20;

const LAYOUTS: [(Layout, filter::Layout); 3] = [
    (Layout::Lines, filter::Layout::Lines),
    (Layout::Standard, filter::Layout::Standard),
    (Layout::Partitioned, filter::Layout::Partitioned),
];
const SCHEMES: [(Scheme, filter::Scheme); 3] = [
    (Scheme::Variable, filter::Scheme::Variable),
    (Scheme::Plain, filter::Scheme::Plain),
    (Scheme::Bh, filter::Scheme::Bh),
];

/// The settings that `options` ask for, with the defaults in `config` for the rest.
pub fn settings_from_options(options: &Options, config: &Config) -> Result<Settings, Error> {
    let kind = kind(options)?;
    let fixed = matches!(kind, filter::Kind::Recent | filter::Kind::Bloom { shape: Some(_), .. });
    let settings = Settings {
        kind,
        capacity: options.capacity.unwrap_or(config.default_capacity),
        prob: options.prob.unwrap_or(config.default_prob),
        growth: options.grow.unwrap_or(if fixed { 0 } else { DEFAULT_GROWTH }),
        hasher: hasher(options)?,
    };
    settings.checked().map_err(bad_arguments)
}

pub fn new_filter(options: &Options, config: &Config, now_ms: u64) -> Result<NewFilter, Error> {
    let in_memory = options.in_memory.unwrap_or(config.in_memory && options.sync.is_none());
    let durability = match (in_memory, options.sync) {
        (true, Some(_)) => return Err(bad_arguments("sync does not go with in_memory=1")),
        (true, None) => Durability::Memory,
        (false, None) => Durability::ServerDefault,
        (false, Some(SyncMode::Disk)) => Durability::Disk,
        (false, Some(SyncMode::Os)) => Durability::Os,
    };
    let expires_at_ms = match options.ttl.map(millis) {
        Some(0) => return Err(bad_arguments("ttl must be at least 1ms")),
        ttl_ms => ttl_ms.map(|ttl_ms| now_ms.saturating_add(ttl_ms)),
    };
    Ok(NewFilter {
        definition: Definition { settings: settings_from_options(options, config)?, durability },
        expires_at_ms,
        loading: options.loading.unwrap_or(false),
    })
}

/// The options that would make such a filter again.
pub fn options_of(definition: &Definition) -> Options {
    Options {
        in_memory: Some(definition.durability == Durability::Memory),
        sync: match definition.durability {
            Durability::Disk => Some(SyncMode::Disk),
            Durability::Os => Some(SyncMode::Os),
            Durability::ServerDefault | Durability::Memory => None,
        },
        ..options_from_settings(&definition.settings)
    }
}

/// The inverse of [`settings_from_options`]. A secret seed shows as `Random`.
pub fn options_from_settings(settings: &Settings) -> Options {
    let mut options = Options {
        capacity: Some(settings.capacity),
        prob: Some(settings.prob),
        grow: Some(settings.growth),
        ..Options::default()
    };
    (options.hash, options.seed) = match settings.hasher {
        Hasher::Xxh3 { seed, secret: false } => (Some(Hash::Xxh3), Some(Seed::Fixed(seed))),
        Hasher::Xxh3 { secret: true, .. } => (Some(Hash::Xxh3), Some(Seed::Random)),
        Hasher::SipHash { .. } => (Some(Hash::SipHash), Some(Seed::Random)),
    };
    options.kind = Some(match settings.kind {
        filter::Kind::Bloom { layout, shape } => {
            options.layout = LAYOUTS.iter().find(|pair| pair.1 == layout).map(|pair| pair.0);
            (options.bits, options.hashes) = shape.map(|shape| (shape.bits, shape.hashes)).unzip();
            Kind::Bloom
        }
        filter::Kind::Cuckoo { bucket_size, max_iterations } => {
            (options.bucket_size, options.max_iterations) =
                (Some(bucket_size), Some(max_iterations));
            Kind::Cuckoo
        }
        filter::Kind::Counting { scheme } => {
            options.scheme = SCHEMES.iter().find(|pair| pair.1 == scheme).map(|pair| pair.0);
            Kind::Counting
        }
        filter::Kind::Window { span_ms } => {
            options.window = Some(Duration::from_millis(span_ms));
            Kind::Window
        }
        filter::Kind::Recent => Kind::Recent,
    });
    options
}

/// A rebuild's options: those given, and else the live filter's, with room for the keys it has.
/// Explicit bits and hashes are not passed on, since they would not fit another capacity.
pub fn inherit(given: &Options, live: &Definition, live_size: u64) -> Options {
    let live = options_of(live);
    let mut options = given.clone();
    options.kind = given.kind.or(given.window.map(|_| Kind::Window)).or(live.kind);
    options.capacity = given.capacity.or(live.capacity.max(Some(live_size)));
    if given.bits.is_none() {
        options.prob = given.prob.or(live.prob);
    }
    if given.in_memory.is_none() && given.sync.is_none() {
        (options.in_memory, options.sync) = (live.in_memory, live.sync);
    }
    let same_kind = options.kind == live.kind;
    if given.hash.is_none()
        && given.seed.is_none()
        && (same_kind || options.kind != Some(Kind::Recent))
    {
        (options.hash, options.seed) = (live.hash, live.seed);
    }
    if same_kind {
        options.grow = given.grow.or(live.grow.filter(|_| given.bits.is_none()));
        options.layout = given.layout.or(live.layout);
        options.scheme = given.scheme.or(live.scheme);
        options.window = given.window.or(live.window);
        options.bucket_size = given.bucket_size.or(live.bucket_size);
        options.max_iterations = given.max_iterations.or(live.max_iterations);
    }
    options
}

fn kind(options: &Options) -> Result<filter::Kind, Error> {
    let implied = if options.window.is_some() { Kind::Window } else { Kind::Bloom };
    let kind = options.kind.unwrap_or(implied);
    let particular = [
        ("layout", options.layout.is_some(), Kind::Bloom),
        ("bits", options.bits.is_some(), Kind::Bloom),
        ("hashes", options.hashes.is_some(), Kind::Bloom),
        ("scheme", options.scheme.is_some(), Kind::Counting),
        ("window", options.window.is_some(), Kind::Window),
        ("bucket_size", options.bucket_size.is_some(), Kind::Cuckoo),
        ("max_iterations", options.max_iterations.is_some(), Kind::Cuckoo),
    ];
    if let Some((name, _, owner)) =
        particular.iter().find(|(_, given, owner)| *given && *owner != kind)
    {
        return Err(bad_arguments(format!("{name} needs kind={owner}")));
    }
    Ok(match kind {
        Kind::Bloom => {
            filter::Kind::Bloom { layout: chosen(&LAYOUTS, options.layout), shape: shape(options)? }
        }
        Kind::Cuckoo => filter::Kind::Cuckoo {
            bucket_size: options.bucket_size.unwrap_or(DEFAULT_BUCKET_SIZE),
            max_iterations: options.max_iterations.unwrap_or(DEFAULT_MAX_ITERATIONS),
        },
        Kind::Counting => filter::Kind::Counting { scheme: chosen(&SCHEMES, options.scheme) },
        Kind::Window => {
            let window =
                options.window.ok_or_else(|| bad_arguments("kind=window needs window=DURATION"))?;
            filter::Kind::Window { span_ms: millis(window) }
        }
        Kind::Recent => filter::Kind::Recent,
    })
}

/// The first pair is the default.
fn chosen<Word: PartialEq + Copy, Value: Copy>(
    pairs: &[(Word, Value)],
    word: Option<Word>,
) -> Value {
    pairs.iter().find(|pair| Some(pair.0) == word).unwrap_or(&pairs[0]).1
}

fn shape(options: &Options) -> Result<Option<Shape>, Error> {
    match (options.bits, options.hashes) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) if options.prob.is_some() => {
            Err(bad_arguments("prob follows from bits, hashes and capacity, so leave it out"))
        }
        (Some(bits), Some(hashes)) => Ok(Some(Shape { bits, hashes })),
        _ => Err(bad_arguments("bits and hashes must be given together")),
    }
}

fn hasher(options: &Options) -> Result<Hasher, Error> {
    let recent = options.kind == Some(Kind::Recent);
    let hash = options.hash.unwrap_or(if recent { Hash::SipHash } else { Hash::Xxh3 });
    match (hash, options.seed) {
        (Hash::Xxh3, None) => Ok(Hasher::Xxh3 { seed: 0, secret: false }),
        (Hash::Xxh3, Some(Seed::Fixed(seed))) => Ok(Hasher::Xxh3 { seed, secret: false }),
        (Hash::Xxh3, Some(Seed::Random)) => {
            Ok(Hasher::Xxh3 { seed: u64::from_le_bytes(secret()?), secret: true })
        }
        (Hash::SipHash, None | Some(Seed::Random)) => Ok(Hasher::SipHash { key: secret()? }),
        (Hash::SipHash, Some(Seed::Fixed(_))) => {
            Err(bad_arguments("seed must be random with hash=siphash, whose key is secret"))
        }
    }
}

fn secret<const BYTES: usize>() -> Result<[u8; BYTES], Error> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| {
        Error::new(ErrorCode::Overloaded, format!("the system gave no random seed: {error}"))
    })?;
    Ok(bytes)
}

fn bad_arguments(cause: impl ToString) -> Error {
    Error::new(ErrorCode::BadArguments, cause.to_string())
}
