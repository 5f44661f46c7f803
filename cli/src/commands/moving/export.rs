//! `maybed export`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use maybed_filter::{Budget, PlainFile};
use maybed_protocol::{escape_name, parse_real};

use super::noise_file;
use crate::args::filter_name::FilterName;
use crate::args::location;
use crate::files::filter_file::{self, FormatArgs, OutputFile};
use crate::output;

/// A rate this many times the one asked for is worth a remark.
const NOTABLE_EXCESS: f64 = 1.1;

#[derive(clap::Args)]
pub struct Args {
    /// The filter
    name: FilterName,

    /// The file to write, or - for standard output
    file: PathBuf,

    #[command(flatten)]
    format: FormatArgs,

    /// To publish it: drop times and counts, and add secret noise until the false-positive rate is R
    #[arg(long, value_name = "R", value_parser = parse_rate)]
    min_rate: Option<f64>,

    /// Where that secret is kept [default: ~/.local/state/maybed/noise.json]
    #[arg(long, value_name = "FILE", requires = "min_rate")]
    noise_file: Option<PathBuf>,

    #[command(flatten)]
    location: location::Args,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (destination, budget) = (OutputFile::new(&args.file, &args.format)?, filter_file::budget());
    let write = |source| match args.min_rate {
        Some(min_rate) => write_with_noise(args, min_rate, source, &destination, &budget),
        None => destination.copy(source, &budget),
    };
    if args.location.offline {
        let source = filter_file::open(args.name.as_path(), &budget)?;
        // A small compressed file could otherwise fill the disk.
        drop(budget.reserve(source.header().file_bytes()).context(args.name.to_string())?);
        return write(source);
    }
    args.location.on_server(&args.name, |client| {
        write(PlainFile::open(client.filter(&args.name).export()?, &budget)?)
    })
}

fn write_with_noise(
    args: &Args,
    min_rate: f64,
    source: PlainFile,
    destination: &OutputFile,
    budget: &Budget,
) -> anyhow::Result<()> {
    let filter = source.load(budget).with_context(|| args.name.to_string())?;
    // However the path to a file is written, it must get the same noise.
    let file_name = args.name.as_path().file_name().filter(|_| args.location.offline);
    let name = escape_name(file_name.map_or(&args.name.0, |it| it.as_encoded_bytes()));
    let published = noise_file::with_noise(args.noise_file.as_deref(), |noise| {
        Ok(filter.deniable(&name, min_rate, noise, filter_file::now_ms())?)
    })?;
    destination.write(&published)?;
    let rate = published.summary(0).rate;
    if rate > min_rate * NOTABLE_EXCESS {
        output::remark(format_args!(
            "the export's rate is up to {rate:.2e}: it has all the keys, and the noise of any \
             earlier exports"
        ));
    }
    Ok(())
}

fn parse_rate(text: &str) -> anyhow::Result<f64> {
    let rate = parse_real(text)?;
    ensure!(rate > 0.0 && rate < 1.0, "it must be above 0 and below 1, such as 0.1");
    Ok(rate)
}
