//! `maybed dedupe`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::ensure;
use maybed_protocol::Family;

use crate::args::connect;
use crate::args::create_options::CreateOptions;
use crate::args::filter_name::FilterName;
use crate::commands::filters::existing;
use crate::commands::keys::change::acknowledged;
use crate::input::key_file;
use crate::input::key_input::Batches;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The filter that remembers the lines. It is created if need be
    name: FilterName,

    /// The files to read, or - for standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    options: CreateOptions,

    #[command(flatten)]
    server: connect::Args,
}

/// Batches go one at a time: the first of two equal lines must be the one that is new, and a line
/// that is added but never printed is lost.
pub fn run(args: Args) -> anyhow::Result<()> {
    let options = args.options.to_options();
    let filter = args.server.connect()?.open_or_create(&args.name, &options)?;
    let info = filter.info()?;
    existing::require_options(&args.name, &info, &options)?;
    let counts_repeats = info.kind.family() == Family::Cuckoo;
    let mut out = output::stdout();
    let mut first_header = None;
    let reading = key_file::Args { is_free_text: true, ..args.reading };
    for batch in Batches::of_files(args.files, reading).with_lines() {
        let batch = batch?;
        match (batch.header, &first_header) {
            (Some(header), None) => {
                out.write_all(&[&header[..], b"\n"].concat())?;
                first_header = Some(header);
            }
            (Some(header), Some(first)) => ensure!(
                header.eq_ignore_ascii_case(first),
                "the tables have different headers, so their rows cannot be joined: \
                 run dedupe on each in turn"
            ),
            (None, _) => {}
        }
        let (answers, outcome) = acknowledged(match counts_repeats {
            true => filter.add_new_many(batch.keys.iter()),
            false => filter.add_many(batch.keys.iter()),
        });
        for (line, _) in batch.lines.iter().zip(answers).filter(|(_, new)| *new) {
            out.write_all(line)?;
            out.write_all(b"\n")?;
        }
        out.flush()?;
        outcome?;
    }
    Ok(())
}
