//! Runs of the binary's commands, alone or from the manual's shell blocks.

use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

use super::{Server, assert_mentions};

pub const BINARY: &str = env!("CARGO_BIN_EXE_maybed");

/// Runs the binary to its end.
pub fn maybed(arguments: &[&str]) -> Finished {
    isolated(BINARY).args(arguments).output().unwrap().into()
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Finished {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8(it).unwrap());
        Self { code: status.code(), stdout, stderr }
    }
}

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

    /// Runs shell commands of the manual against this server, at home in its folder. Expects
    /// success, and returns the output.
    #[track_caller]
    pub fn run_script(&self, script: &str) -> String {
        let folder = Path::new(BINARY).parent().unwrap().display();
        let mut shell = isolated("bash");
        shell
            .args(["-euo", "pipefail", "-c", script])
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
            .env("MAYBED_SERVER", self.address().to_string())
            .env("HOME", self.folder())
            .env_remove("XDG_STATE_HOME")
            .current_dir(self.folder())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        succeed(&mut shell, "")
    }

    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder().join(name), contents).unwrap();
    }
}

pub fn command(words: &str) -> Command {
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
pub fn fail(command: &mut Command, input: &str, parts: &[&str]) -> Finished {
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
    output.into()
}

/// A command that the developer's own settings do not reach.
pub fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"MAYBED_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// The contents of a Markdown page's code blocks in this language.
pub fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}
