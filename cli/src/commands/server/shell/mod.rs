//! `maybed shell`: the text protocol's commands, with history and completion.

mod completion;
mod words;

use std::env;
use std::io::{self, BufRead, IsTerminal, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use maybed_client::blocking::Client;
use maybed_client::{Answer, Reply};
use maybed_protocol::{escape_name, format_duration};
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::completion::Completion;
use crate::args::connect;
use crate::input::key_file::MAX_LINE_BYTES;
use crate::output;

const HISTORY_LINES: usize = 1000;

pub fn run(server: &connect::Args) -> anyhow::Result<()> {
    let client = server.connect()?;
    if io::stdin().is_terminal() { run_interactive(&client) } else { run_script(&client) }
}

fn run_interactive(client: &Client) -> anyhow::Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).history_ignore_space(true);
    let mut editor =
        Editor::<_, FileHistory>::with_config(config.max_history_size(HISTORY_LINES)?.build())?;
    editor.set_helper(Some(Completion::new(client)?));
    // A history that cannot be read or written is no reason to stop.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));
    output::print_line("Type help for the commands, Tab to complete, and quit to leave.")?;
    loop {
        let prompt = format!("{}> ", client.as_async().address());
        let line = match editor.readline(&prompt) {
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            line => line?,
        };
        if !may_hold_password(&line) && editor.add_history_entry(&line)? {
            let _ = history.as_ref().map(|file| editor.append_history(file));
        }
        match words::split(line.as_bytes()) {
            Ok(words) if is_quit(&words) => return Ok(()),
            Ok(words) => execute(client, &words).unwrap_or_else(output::remark),
            Err(error) => output::remark(error),
        }
    }
}

/// Stops at the first failure, since a later line may rely on it.
fn run_script(client: &Client) -> anyhow::Result<()> {
    let decoder = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(io::stdin());
    let mut input = io::BufReader::new(decoder);
    for number in 1u64.. {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        ensure!(line.len() <= MAX_LINE_BYTES, "line {number} is over {MAX_LINE_BYTES} bytes");
        let words = words::split(&line).with_context(|| format!("line {number}"))?;
        if is_quit(&words) {
            break;
        }
        execute(client, &words).with_context(|| format!("line {number}"))?;
    }
    Ok(())
}

fn execute(client: &Client, words: &[Vec<u8>]) -> anyhow::Result<()> {
    if words.is_empty() {
        return Ok(());
    }
    let pairs = |fields: Vec<(String, String)>| {
        fields.into_iter().map(|(name, value)| format!("{name} {value}")).collect()
    };
    let mut refusal = None;
    let lines: Vec<String> = match client.command(words)? {
        Reply::Done => vec!["Done".to_owned()],
        Reply::Answers(answers) => {
            refusal = answers.refusal;
            let word = |answer: &Answer| format!("{answer:?}");
            vec![answers.values.iter().map(word).collect::<Vec<_>>().join(" ")]
        }
        Reply::Number(number) => vec![number.to_string()],
        Reply::Text(text) => text.lines().map(str::to_owned).collect(),
        Reply::Fields(fields) => pairs(fields),
        Reply::Info(info) => pairs(info.to_fields()),
        Reply::Ttl(ttl) => vec![ttl.map_or("none".into(), |ttl| format_duration(ttl.remaining))],
        Reply::List(rows) => rows
            .iter()
            .map(|row| {
                let name = escape_name(&row.name);
                format!("{name} {} {} {} {}", row.prob, row.bytes, row.capacity, row.size)
            })
            .collect(),
        Reply::Names(names) => names.iter().map(|name| escape_name(name).into_owned()).collect(),
        Reply::Which(rows) => rows.iter().map(ToString::to_string).collect(),
        other => vec![format!("{other:?}")],
    };
    match lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}")) {
        // A script goes on without its reader, so that its status speaks of all its lines.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        outcome => outcome?,
    }
    refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
}

fn is_quit(words: &[Vec<u8>]) -> bool {
    let is = |word: &[u8]| words.first().is_some_and(|first| first.eq_ignore_ascii_case(word));
    is(b"quit") || is(b"exit")
}

fn may_hold_password(line: &str) -> bool {
    line.trim_start_matches([' ', '\t', '"']).to_ascii_lowercase().starts_with("auth")
}

fn history_file() -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(".maybed_history"))
}
