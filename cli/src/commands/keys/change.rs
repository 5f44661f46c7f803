//! `maybed add` and `maybed remove`.
//!
//! They print only at the end, so that a closed pipe cannot stop them halfway.

use anyhow::Context;
use maybed_client::Error;
use maybed_client::blocking::Filter;

use crate::args::connect;
use crate::args::filter_name::FilterName;
use crate::input::key_input::{self, Strings};
use crate::output::{self, Cell, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The filter
    name: FilterName,

    #[command(flatten)]
    input: key_input::Args,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    server: connect::Args,
}

pub fn add(args: Args) -> anyhow::Result<()> {
    run(args, "new", |filter, keys| filter.add_many(keys.iter()))
}

pub fn remove(args: Args) -> anyhow::Result<()> {
    run(args, "removed", |filter, keys| filter.remove_many(keys.iter()))
}

/// Acknowledged keys, and how many of them were answered Yes.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub keys: u64,
    pub yes: u64,
}

impl Tally {
    pub fn count(&mut self, answers: &[bool]) {
        self.keys += answers.len() as u64;
        self.yes += answers.iter().filter(|yes| **yes).count() as u64;
    }
}

/// `1 key`, `2 keys`.
pub fn count_of_keys(count: u64) -> String {
    format!("{count} key{}", if count == 1 { "" } else { "s" })
}

/// Sends one batch at a time, so that a failure can say exactly how many keys were applied.
fn run(
    args: Args,
    yes_means: &str,
    call: fn(&Filter, &Strings) -> Result<Vec<bool>, Error>,
) -> anyhow::Result<()> {
    args.input.require_no_file_as_key()?;
    let filter = args.server.connect()?.filter(&args.name);
    filter.info()?;
    let mut tally = Tally::default();
    let outcome = args.input.batches().try_for_each(|batch| {
        let (answers, outcome) = acknowledged(call(&filter, &batch?.keys));
        tally.count(&answers);
        anyhow::Ok(outcome?)
    });
    match outcome {
        Err(_) if tally.keys == 0 => outcome?,
        _ => outcome.with_context(|| format!("stopped after {}", count_of_keys(tally.keys)))?,
    }
    if args.format.json {
        let fields = [("keys", Cell::count(tally.keys)), (yes_means, Cell::count(tally.yes))];
        return Ok(args.format.record(&fields)?);
    }
    Ok(output::print_line(format_args!(
        "{}, {} {yes_means}",
        count_of_keys(tally.keys),
        tally.yes
    ))?)
}

/// Splits the outcome of a batch of writes into the acknowledged answers and the error, if any.
pub fn acknowledged(outcome: Result<Vec<bool>, Error>) -> (Vec<bool>, Result<(), Error>) {
    match outcome {
        Ok(answers) => (answers, Ok(())),
        Err(Error::Partial { done, cause }) => (done, Err(*cause)),
        Err(error) => (Vec::new(), Err(error)),
    }
}
