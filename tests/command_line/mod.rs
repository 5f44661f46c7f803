//! The operator's commands.

mod access;
mod filters;
mod keys;
mod load;
mod moving;
mod offline;

use std::io::Write;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::harness::{BINARY, Finished, Server, assert_mentions, isolated, key};

impl Server {
    /// `maybed` with these words, in this server's folder and with its address.
    pub fn command(&self, words: &str) -> Command {
        let mut command = command(words);
        command.env("MAYBED_SERVER", self.address().to_string()).current_dir(self.folder());
        command
    }

    /// Expects success, and returns the output.
    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        succeed(&mut self.command(words), "")
    }

    #[track_caller]
    pub fn run_json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    /// Expects a failure whose message has these parts.
    #[track_caller]
    pub fn run_to_fail(&self, words: &str, parts: &[&str]) {
        fail(&mut self.command(words), "", parts);
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), contents).unwrap();
    }
}

fn command(words: &str) -> Command {
    let mut command = isolated(BINARY);
    command.args(words.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[track_caller]
pub fn succeed(command: &mut Command, input: &str) -> String {
    let finished = feed(command.spawn().unwrap(), input);
    assert_eq!(finished.code, Some(0), "{finished:?}");
    finished.stdout
}

#[track_caller]
fn fail(command: &mut Command, input: &str, parts: &[&str]) -> Finished {
    let finished = feed(command.spawn().unwrap(), input);
    assert!(matches!(finished.code, Some(1 | 2)), "{finished:?}");
    assert_mentions(&finished.stderr, parts);
    finished
}

/// Gives a command the rest of its input, if its input is still ours, and waits for it.
pub fn feed(mut child: Child, input: &str) -> Finished {
    let stdin = child.stdin.take();
    let output = std::thread::scope(|scope| {
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        child.wait_with_output().unwrap()
    });
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Finished { code: output.status.code(), stdout, stderr }
}

pub fn lines(numbers: impl IntoIterator<Item = u64>) -> String {
    numbers.into_iter().map(|number| key(number) + "\n").collect()
}
