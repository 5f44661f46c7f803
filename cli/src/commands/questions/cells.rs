//! The table cells and the `--top` flag that these commands share.

use maybed_protocol::escape_name;
use serde_json::Value;

use crate::output::{Cell, json_text};

/// A table shows this many names in one cell. JSON has them all.
const SHOWN_NAMES: usize = 8;

#[derive(clap::Args, Clone, Copy)]
pub struct Top {
    /// Show the first N results
    #[arg(long, value_name = "N", default_value = "25")]
    #[arg(value_parser = |word: &str| maybed_protocol::parse_count_in(word, 1..=usize::MAX))]
    top: usize,

    /// Show every result
    #[arg(long, conflicts_with = "top")]
    all: bool,
}

impl Top {
    pub fn count(self) -> usize {
        if self.all { usize::MAX } else { self.top }
    }
}

/// Every name, for a list that is itself the answer.
pub fn all_names(names: &[impl AsRef<[u8]>]) -> Cell {
    Cell::new(join_escaped(names), json_names(names))
}

pub fn first_names(names: &[impl AsRef<[u8]>]) -> Cell {
    Cell::new(abridged(names), json_names(names))
}

pub fn abridged(names: &[impl AsRef<[u8]>]) -> String {
    match names.split_at_checked(SHOWN_NAMES) {
        Some((shown, rest @ [_, ..])) => format!("{} and {} more", join_escaped(shown), rest.len()),
        _ => join_escaped(names),
    }
}

/// A link's title, which is untrusted text.
pub fn title(title: &str) -> Cell {
    Cell::new(printable(title.as_bytes()), title)
}

/// Escaped like a name, but with its spaces.
pub fn printable(text: &[u8]) -> String {
    let words = text.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
    join_escaped(&words.collect::<Vec<_>>())
}

pub fn optional(value: Option<f64>) -> Cell {
    value.map_or_else(|| Cell::new("none", Value::Null), Cell::real)
}

/// A score or an estimated count, with decimals that line up.
pub fn decimal(value: f64) -> Cell {
    Cell::new(format!("{value:.2}"), value)
}

fn join_escaped(names: &[impl AsRef<[u8]>]) -> String {
    names.iter().map(|name| escape_name(name.as_ref())).collect::<Vec<_>>().join(" ")
}

fn json_names(names: &[impl AsRef<[u8]>]) -> Value {
    names.iter().map(|name| json_text(name.as_ref())).collect()
}
