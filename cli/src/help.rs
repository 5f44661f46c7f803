//! The list of commands in `maybed --help`, under a heading for each group.

use std::fmt::Write;

use clap::{Command, Subcommand};

use crate::commands::{filters, keys, moving, questions, server};

/// A heading, and the function that adds its commands.
type Group = (&'static str, fn(Command) -> Command);

/// The everyday groups come first.
const GROUPS: [Group; 5] = [
    ("Keys", keys::Command::augment_subcommands),
    ("Filters", filters::Command::augment_subcommands),
    ("The server", server::Command::augment_subcommands),
    ("Moving and combining filters", moving::Command::augment_subcommands),
    ("Questions across filters", questions::Command::augment_subcommands),
];

/// Replaces clap's single list of commands. Those in none of the groups come last.
pub fn with_groups(mut root: Command) -> Command {
    root.build();
    let (heading, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let width = root.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut rest: Vec<&Command> = root.get_subcommands().collect();
    let mut text = String::new();
    let mut section = |title: &str, commands: Vec<&Command>| {
        let _ = writeln!(text, "{heading}{title}:{heading:#}");
        for command in commands {
            let (name, about) = (command.get_name(), command.get_about().cloned());
            let _ = writeln!(
                text,
                "  {literal}{name:width$}{literal:#}  {}",
                about.unwrap_or_default()
            );
        }
        text.push('\n');
    };
    for (title, add_commands) in GROUPS {
        let group = add_commands(Command::new(title));
        let is_member =
            |command: &mut &Command| group.find_subcommand(command.get_name()).is_some();
        section(title, rest.extract_if(.., is_member).collect());
    }
    section("Help", rest);
    root.help_template(format!(
        "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\n{text}\
         {heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}
