//! The `maybed` command.

mod args;
mod commands;
mod files;
mod help;
mod input;
mod output;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::args::{connect, unused};
use crate::commands::server::{self, serve};
use crate::commands::{filters, keys, moving, questions};

/// A daemon that serves many named membership filters
#[derive(Parser)]
#[command(version, after_help = "In place of bloomd: maybed -f bloomd.conf [-w N]")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Keys(keys::Command),
    #[command(flatten)]
    Filters(filters::Command),
    #[command(flatten)]
    Server(server::Command),
    #[command(flatten)]
    Moving(moving::Command),
    #[command(flatten)]
    Questions(questions::Command),
    /// Print a script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let arguments = command_first(serve::implied(std::env::args_os().collect()));
    let result = match parse(arguments).unwrap_or_else(|error| exit_with(&error)).command {
        Command::Keys(command) => keys::run(command),
        Command::Filters(command) => filters::run(&command),
        Command::Server(command) => server::run(command),
        Command::Moving(command) => moving::run(&command),
        Command::Questions(command) => questions::run(command),
        Command::Completions { shell } => print_completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::remark(without_database_urls(format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn exit_with(error: &clap::Error) -> ! {
    let shown = without_database_urls(error.to_string());
    if shown == error.to_string() {
        error.exit();
    }
    clap::Error::raw(error.kind(), shown.trim_start_matches("error: ")).exit()
}

/// An error may quote a misplaced argument, and such a URL may hold a password.
fn without_database_urls(text: String) -> String {
    let arguments = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
    let urls = arguments.filter_map(|word| {
        let start = word.find("postgres://").or(word.find("postgresql://"))?;
        Some(word[start..].to_owned())
    });
    urls.fold(text, |text, url| text.replace(&url, "postgres://…"))
}

fn parse(arguments: Vec<OsString>) -> Result<Cli, clap::Error> {
    let mut root = help::with_groups(Cli::command());
    let matches =
        root.try_get_matches_from_mut(arguments).map_err(|error| with_suggestion(error, &root))?;
    if let Some((name, given)) = matches.subcommand()
        && let Some(command) = root.find_subcommand_mut(name)
    {
        for message in unused::find(command, given) {
            // One `bench` command line is run with several workloads in turn, so it gets only a notice.
            if name != "bench" {
                return Err(command.error(ErrorKind::ArgumentConflict, message));
            }
            output::remark(message);
        }
    }
    Cli::from_arg_matches(&matches)
}

/// clap goes by spelling alone, and would answer `delete` with `reset`.
fn with_suggestion(mut error: clap::Error, root: &clap::Command) -> clap::Error {
    let names: Vec<_> = root.get_subcommands().map(clap::Command::get_name).collect();
    if let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand) {
        match maybed_protocol::suggest_command(typed.as_bytes(), &names) {
            Some(name) => {
                error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(name.into()))
            }
            None => error.remove(ContextKind::SuggestedSubcommand),
        };
    }
    error
}

/// Lets the flags of a connection stand before the command. As global flags they would also be
/// offered by the commands that use no server.
fn command_first(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut index = 1;
    while let Some(word) = arguments.get(index).map(|word| word.to_string_lossy()) {
        index += match word.split_once('=') {
            Some((flag, _)) if connect::FLAGS.contains(&flag) => 1,
            None if connect::FLAGS.contains(&&*word) => 2,
            None if word == "--json" => 1,
            _ => {
                arguments[1..=index].rotate_right(1);
                break;
            }
        };
    }
    arguments
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "maybed", &mut script);
    let mut out = output::stdout();
    out.write_all(&script)?;
    Ok(out.flush()?)
}
