//! The command of `--exec`, whose exit status tells whether its output is complete.

use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, bail, ensure};

use crate::input::key_file::{self, KeyReader};
use crate::input::key_input::Batches;

/// Runs the command and gives its keys to `consume`. Fails unless the command succeeds too.
pub fn read_keys<T>(
    command: &OsStr,
    reading: &key_file::Args,
    consume: impl FnOnce(Batches) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut child = spawn(command).context("cannot start bash or sh to run the command")?;
    let output = child.stdout.take().context("the command's output is not open")?;
    let outcome = KeyReader::new("the command's output", output, None, reading)
        .map_err(anyhow::Error::from)
        .and_then(|reader| consume(Batches::of_reader(reader)));
    if outcome.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    match outcome {
        // A command that failed by itself is the likely cause of unreadable output.
        Err(error) if status.code().is_some_and(|code| code != 0) => {
            bail!("{error:#}\nThe command failed ({status}).")
        }
        Err(error) => Err(error),
        Ok(result) => {
            ensure!(status.success(), "the command failed ({status}), so keys may be missing");
            Ok(result)
        }
    }
}

/// With these options a failure anywhere in a pipeline or a list fails the whole command. An `sh`
/// that lacks `pipefail` refuses to start, which is safe.
fn spawn(command: &OsStr) -> io::Result<Child> {
    let spawn = |shell| {
        let mut shell = Command::new(shell);
        shell.args(["-e", "-o", "pipefail", "-c"]).arg(command).stdout(Stdio::piped()).spawn()
    };
    match spawn("bash") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => spawn("sh"),
        outcome => outcome,
    }
}
