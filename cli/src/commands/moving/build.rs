//! `maybed build`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use maybed_client::Options;
use maybed_filter::{Change, Effects, Filter};
use maybed_server::{Config, settings_from_options};

use crate::args::create_options::CreateOptions;
use crate::args::option_words;
use crate::commands::keys::change::count_of_keys;
use crate::commands::keys::load;
use crate::files::filter_file::{self, FormatArgs, OutputFile};
use crate::input::key_input::Batches;
use crate::input::key_source::PIPE_DOUBT;
use crate::input::{exec, key_file, key_source};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, or - for standard output
    file: PathBuf,

    /// A file of keys, or - for standard input. Without --capacity, files are counted first
    #[arg(long, value_name = "KEYS", required_unless_present = "exec")]
    from: Vec<PathBuf>,

    /// Take the keys from this shell command, and write the filter only if it succeeds
    #[arg(long, value_name = "COMMAND", conflicts_with = "from")]
    exec: Option<OsString>,

    /// Trust a pipe to be complete
    #[arg(long, conflicts_with = "exec")]
    ready: bool,

    /// Options as the text protocol writes them, such as prob=0.001
    #[arg(value_name = "OPTION=VALUE")]
    words: Vec<String>,

    /// Write the filter even if the input has no keys
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    reading: key_file::Args,

    #[command(flatten)]
    options: CreateOptions,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let destination = OutputFile::new(&args.file, &args.format)?;
    let settings = settings_from_options(&options(args)?, &Config::default())?;
    ensure!(
        args.ready || !args.from.iter().any(|path| key_source::is_pipe(path)),
        "{PIPE_DOUBT} the filter would deny real keys. Use --exec 'COMMAND' or a file, or give \
         --ready to trust the pipe"
    );
    let mut filter = Filter::new(&settings, &filter_file::budget())?;
    let count = match &args.exec {
        Some(command) => exec::read_keys(command, &args.reading, |keys| add(&mut filter, keys))?,
        None => add(&mut filter, Batches::of_files(args.from.clone(), args.reading.clone()))?,
    };
    // A dump that fails at its start leaves an empty file.
    ensure!(count > 0 || args.force, "the input has no keys. If that is right, give --force");
    destination.write(&filter)
}

/// Returns the number of keys.
fn add(filter: &mut Filter, batches: Batches) -> anyhow::Result<u64> {
    let (mut answers, mut effects, mut count) = (Vec::new(), Effects::default(), 0);
    for batch in batches {
        let (keys, now_ms) = (batch?.keys, filter_file::now_ms());
        let outcome = filter.change(Change::Add, keys.iter(), now_ms, &mut answers, &mut effects);
        count += answers.len() as u64;
        outcome.with_context(|| {
            format!("stopped after {}, and wrote nothing", count_of_keys(count))
        })?;
        answers.clear();
        effects.clear();
    }
    Ok(count)
}

fn options(args: &Args) -> anyhow::Result<Options> {
    let options = option_words::combine(args.options.to_options(), &args.words)?;
    let Options { in_memory, sync, ttl, loading, mirror, tag, .. } = options;
    let for_servers = Options { in_memory, sync, ttl, loading, mirror, tag, ..Options::default() };
    if let Some(word) = for_servers.to_words().first() {
        bail!("a file does not keep {word}: give that option to `maybed import`");
    }
    if options.capacity.is_some() || args.exec.is_some() {
        return Ok(options);
    }
    Ok(load::sized(&options, key_source::count_keys(&args.from, &args.reading)?))
}
