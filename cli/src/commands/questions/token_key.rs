//! `maybed token-key`.

use anyhow::{Context, ensure};
use maybed_filter::token_key::{TokenKey, tokens};
use maybed_protocol::escape_name;

use crate::input::key_input;
use crate::output::{Cell, Format};

/// A table is held in memory whole.
const MAX_ROWS: usize = 1_000_000;

#[derive(clap::Args)]
#[command(override_usage = "maybed token-key [OPTIONS] <URL>...\n       \
    maybed token-key [OPTIONS] --has <TOKEN> <KEY>...")]
pub struct Args {
    /// Tell whether each token key's URL may have had this token. No is certain
    #[arg(long, value_name = "TOKEN")]
    has: Option<String>,

    #[command(flatten)]
    input: key_input::Args,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    if let Some(token) = &args.has {
        ensure!(!tokens(token.as_bytes()).is_empty(), "a token needs a letter or a digit");
    }
    let mut rows = Vec::new();
    for batch in args.input.batches() {
        for word in batch?.keys.iter() {
            ensure!(rows.len() < MAX_ROWS, "this command takes up to {MAX_ROWS} keys");
            rows.push(match &args.has {
                Some(token) => ask(word, token)?,
                None => make(word),
            });
        }
    }
    let columns = if args.has.is_some() { ["key", "has", "rate"] } else { ["key", "rate", "url"] };
    Ok(args.format.table(&columns, &rows)?)
}

fn make(url: &[u8]) -> Vec<Cell> {
    let key = TokenKey::new(url);
    vec![Cell::text(key), Cell::real(key.rate()), Cell::name(url)]
}

fn ask(word: &[u8], token: &str) -> anyhow::Result<Vec<Cell>> {
    let key: TokenKey =
        String::from_utf8_lossy(word).parse().with_context(|| escape_name(word).into_owned())?;
    Ok(vec![Cell::text(key), Cell::flag(key.has(token.as_bytes())), Cell::real(key.rate())])
}
