//! Tab completion. The commands and options come from the server's own help.

use std::time::Duration;

use maybed_client::Reply;
use maybed_client::blocking::Client;
use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use super::words::quote;

/// Typing stalls while the server is asked for names.
const LIST_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Completion {
    client: Client,
    vocabulary: Vocabulary,
}

impl Completion {
    pub fn new(client: &Client) -> anyhow::Result<Self> {
        let help = |words: &[&str]| {
            client
                .query(words)
                .map(|reply| if let Reply::Text(text) = reply { text } else { "".into() })
        };
        let vocabulary = Vocabulary::from_help(&help(&["help"])?, &help(&["help", "create"])?);
        Ok(Self { client: client.with_timeout(LIST_TIMEOUT), vocabulary })
    }
}

impl Completer for Completion {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        end: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let names = |prefix: &str| {
            let rows = self.client.list(prefix).unwrap_or_default();
            rows.iter().map(|row| quote(&row.name)).collect()
        };
        Ok(self.vocabulary.complete(&line[..end], names))
    }
}

impl Hinter for Completion {
    type Hint = String;
}
impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}

struct Vocabulary {
    commands: Vec<String>,
    options: Vec<String>,
}

impl Vocabulary {
    fn from_help(summary: &str, of_create: &str) -> Self {
        let commands = summary.lines().filter_map(|line| line.split([' ', '|']).next());
        let mut options = Vec::new();
        let usages = of_create.lines().skip(1).filter_map(|line| line.split(':').next());
        for (name, values) in
            usages.flat_map(str::split_whitespace).filter_map(|w| w.split_once('='))
        {
            // Capitals stand for a value that the user supplies.
            let literal = |value: &str| !value.contains(|c: char| c.is_ascii_uppercase());
            let values = values.split('|').map(|value| if literal(value) { value } else { "" });
            options.extend(values.map(|value| format!("{name}={value}")));
        }
        Self { commands: commands.map(str::to_owned).collect(), options }
    }

    /// Where the last word of `typed` starts, and what it could become.
    fn complete(
        &self,
        typed: &str,
        names: impl FnOnce(&str) -> Vec<String>,
    ) -> (usize, Vec<String>) {
        let start = typed.rfind(' ').map_or(0, |space| space + 1);
        let (before, word) = typed.split_at(start);
        let choices = match before.split_whitespace().collect::<Vec<_>>()[..] {
            [] | ["help"] => &self.commands,
            [_] => return (start, names(word)),
            ["create" | "rebuild", ..] => &self.options,
            _ => return (start, Vec::new()),
        };
        (start, choices.iter().filter(|choice| choice.starts_with(word)).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::Vocabulary;

    #[test]
    fn commands_names_and_options_are_completed_in_their_places() {
        let summary = "check|c NAME KEY  Checks.\ncreate NAME  Makes.\nlist [PREFIX]  Lists.";
        let of_create =
            "create NAME [OPTION=VALUE...]\nMakes.\nsync=disk|os: when\nbits=N hashes=N: x";
        let vocabulary = Vocabulary::from_help(summary, of_create);
        for (typed, start, expected) in [
            ("c", 0, "check create"),
            ("help l", 5, "list"),
            ("check us", 6, "users"),
            ("create f ", 9, "sync=disk sync=os bits= hashes="),
            ("check users k", 12, ""),
        ] {
            let (at, found) = vocabulary.complete(typed, |prefix| vec![format!("{prefix}ers")]);
            assert_eq!((at, found.join(" ").as_str()), (start, expected));
        }
    }
}
