//! `maybed size`: the memory that each kind would need, within its capacity and beyond it.

use std::time::Duration;

use maybed_filter::{Budget, Change, Effects, Filter, Settings};
use maybed_protocol::{Kind, Options, parse_count, parse_real};
use maybed_server::{Config, settings_from_options};

use super::describe::bits_per_key;
use crate::output::{Cell, Format};

/// A window filter at capacity has up to this many generations, each as large as its first.
const WINDOW_GENERATIONS: u64 = 5;
/// Memory does not depend on it.
const WINDOW: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
pub struct Args {
    /// How many keys the filter must hold; for a window filter, in each window
    #[arg(long, value_name = "N", value_parser = parse_count)]
    capacity: u64,

    /// The ceiling on its false-positive rate [default: 0.0001]
    #[arg(long, value_name = "P", value_parser = parse_real)]
    prob: Option<f64>,

    /// Size filters that never grow (--grow 0), which are a little smaller
    #[arg(long)]
    fixed: bool,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let config = Config::default();
    let mut rows = Vec::new();
    for &kind in Kind::ALL {
        let options = Options {
            kind: Some(kind),
            capacity: Some(args.capacity),
            prob: args.prob,
            grow: args.fixed.then_some(0),
            window: (kind == Kind::Window).then_some(WINDOW),
            ..Options::default()
        };
        let allocations = if kind == Kind::Window { WINDOW_GENERATIONS } else { 1 };
        let settings = settings_from_options(&options, &config)?;
        let bytes = first_bytes(&settings) * allocations;
        let grown = if settings.growth == 0 { Cell::none() } else { grown_bits(&settings)? };
        rows.push(vec![
            Cell::text(kind),
            Cell::bytes(bytes),
            bits_per_key(bytes, args.capacity),
            grown,
        ]);
    }
    Ok(args.format.table(&["kind", "bytes", "bits_per_key", "bits_per_key_at_10x"], &rows)?)
}

/// What a key costs at ten times the capacity. That depends little on the capacity, so it is
/// measured on a small filter. A window gets two windows of a steady stream.
fn grown_bits(settings: &Settings) -> anyhow::Result<Cell> {
    const MAX_TRIAL_CAPACITY: u64 = 5_000;
    let settings = Settings { capacity: settings.capacity.min(MAX_TRIAL_CAPACITY), ..*settings };
    let mut filter = Filter::new(&settings, &Budget::unlimited())?;
    let steps = if settings.kind.name() == Kind::Window { 20 } else { 10 };
    for step in 0..steps {
        let numbers = step * settings.capacity..(step + 1) * settings.capacity;
        let keys: Vec<_> = numbers.map(u64::to_le_bytes).collect();
        let (keys, now_ms) =
            (keys.iter().map(|key| &key[..]), step * WINDOW.as_millis() as u64 / 10);
        filter.change(Change::Add, keys, now_ms, &mut Vec::new(), &mut Effects::default())?;
    }
    Ok(bits_per_key(filter.summary(0).bytes, 10 * settings.capacity))
}

/// What a new filter takes. A budget tells the size of each allocation that it refuses, so a large
/// filter is never made: past its main array it has only a few hundred bytes.
fn first_bytes(settings: &Settings) -> u64 {
    const MAX_TRIAL_BYTES: u64 = 16 << 20;
    let mut bytes = 0;
    while bytes <= MAX_TRIAL_BYTES
        && let Err(refusal) = Filter::new(settings, &Budget::new(bytes))
    {
        bytes += refusal.needed_bytes;
    }
    bytes
}
