//! `maybed size`: the memory that each kind would need.

use std::time::Duration;

use maybed_filter::{Budget, Filter, Settings};
use maybed_protocol::{Kind, Options};
use maybed_server::{Config, settings_from_options};

use crate::args::create_options::parse_count;
use crate::output::{Cell, Format};

/// A window filter at capacity has up to this many generations, each as large as its first.
const WINDOW_GENERATIONS: u64 = 5;

#[derive(clap::Args)]
pub struct Args {
    /// How many keys the filter must hold; for a window filter, in each window
    #[arg(long, value_name = "N", value_parser = parse_count)]
    capacity: u64,

    /// The ceiling on its false-positive rate [default: 0.0001]
    #[arg(long, value_name = "P")]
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
            window: (kind == Kind::Window).then_some(Duration::from_hours(1)),
            ..Options::default()
        };
        let allocations = if kind == Kind::Window { WINDOW_GENERATIONS } else { 1 };
        let bytes = first_bytes(&settings_from_options(&options, &config)?) * allocations;
        let bits_per_key = bytes as f64 * 8.0 / args.capacity as f64;
        let bits_per_key = Cell::new(format_args!("{bits_per_key:.1}"), bits_per_key);
        rows.push(vec![Cell::text(kind), Cell::bytes(bytes), bits_per_key]);
    }
    Ok(args.format.table(&["kind", "bytes", "bits_per_key"], &rows)?)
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
