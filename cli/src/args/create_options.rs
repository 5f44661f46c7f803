//! The options of a new filter, as flags.

use std::str::FromStr;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use maybed_protocol::{
    Hash, Kind, Layout, OptionError, Options, Scheme, Seed, SyncMode, check_grow, parse_count,
    parse_count_in, parse_duration, parse_lease, parse_real,
};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Options of a new filter")]
pub struct CreateOptions {
    /// How many keys it holds before it grows, such as 250000, 1e6 or 10M
    #[arg(long, value_name = "N", value_parser = parse_count)]
    capacity: Option<u64>,

    /// The ceiling on its false-positive rate, such as 0.001 or 1%
    #[arg(long, value_name = "P", value_parser = parse_real)]
    prob: Option<f64>,

    /// cuckoo and counting can remove keys; window and recent forget them
    #[arg(long, value_parser = one_of::<Kind>(Kind::WORDS))]
    kind: Option<Kind>,

    /// How many times larger each step of capacity is, from 2; 0 refuses keys when full
    #[arg(long, value_name = "N", value_parser = parse_grow)]
    grow: Option<u16>,

    /// How long a window filter remembers a key
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    window: Option<Duration>,

    /// Drop the filter after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,

    /// Leave it in the loading state, where every check answers Yes
    #[arg(long)]
    pub loading: bool,

    /// Allow mirrors, with leases of this length, such as 250ms
    #[arg(long, value_name = "DURATION", value_parser = parse_lease)]
    mirror: Option<Duration>,

    /// Never save its keys
    #[arg(long)]
    in_memory: bool,

    /// Acknowledge writes once the disk has them, or once the kernel has them
    #[arg(long, value_parser = one_of::<SyncMode>(SyncMode::WORDS))]
    sync: Option<SyncMode>,

    /// siphash is for keys that an adversary chooses
    #[arg(long, value_parser = one_of::<Hash>(Hash::WORDS))]
    hash: Option<Hash>,

    /// The seed of the hash
    #[arg(long, value_name = "N|random")]
    seed: Option<Seed>,

    /// Where a Bloom filter puts a key's bits
    #[arg(long, value_parser = one_of::<Layout>(Layout::WORDS))]
    layout: Option<Layout>,

    /// The exact size of a fixed Bloom filter
    #[arg(long, value_name = "N", value_parser = parse_count, requires = "hashes")]
    bits: Option<u64>,

    /// How many bits such a filter sets for a key
    #[arg(long, value_name = "N", requires = "bits")]
    #[arg(value_parser = |word: &str| parse_count_in(word, 1..=u32::MAX))]
    hashes: Option<u32>,

    /// The counters of a counting filter
    #[arg(long, value_parser = one_of::<Scheme>(Scheme::WORDS))]
    scheme: Option<Scheme>,
}

impl CreateOptions {
    pub fn to_options(&self) -> Options {
        Options {
            kind: self.kind,
            capacity: self.capacity,
            prob: self.prob,
            grow: self.grow,
            in_memory: self.in_memory.then_some(true),
            sync: self.sync,
            hash: self.hash,
            seed: self.seed,
            ttl: self.ttl,
            loading: self.loading.then_some(true),
            mirror: self.mirror,
            layout: self.layout,
            bits: self.bits,
            hashes: self.hashes,
            scheme: self.scheme,
            window: self.window,
            ..Options::default()
        }
    }
}

fn parse_grow(word: &str) -> anyhow::Result<u16> {
    Ok(check_grow(parse_count_in(word, 0..=u16::MAX)?)?)
}

/// Lists the words in help and completions.
pub fn one_of<T>(words: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = OptionError> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}
