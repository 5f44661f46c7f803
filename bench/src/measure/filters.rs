//! The filters that a run makes for itself. It touches no others.

use anyhow::{Error, Result};

use crate::driver::{ControlConnection, MAX_COMMANDS};
use crate::protocol::{Command, Target};
use crate::system::interrupt;

/// The server has no such command, or does not accept these options.
#[derive(Debug, thiserror::Error)]
#[error("the server answered \"{0}\"")]
pub struct Refused(pub String);

/// Filters on one server, which are dropped with this value.
pub struct Filters<'a> {
    pub target: &'a Target,
    pub names: Vec<String>,
}

impl<'a> Filters<'a> {
    /// Creates `count` filters under new names, in a pipeline.
    pub fn create(target: &'a Target, count: u64, capacity: u64, prob: f64) -> Result<Self> {
        let mut control = ControlConnection::connect(target)?;
        let mut filters = Self { target, names: Vec::new() };
        for names in new_names(count).chunks(MAX_COMMANDS) {
            interrupt::check()?;
            let creates: Vec<_> =
                names.iter().map(|name| Command::Create { name, capacity, prob }).collect();
            let mut refusal = None;
            for (name, outcome) in names.iter().zip(control.run(&creates)?) {
                match outcome {
                    Ok(()) => filters.names.push(name.clone()),
                    Err(words) => refusal = Some(Refused(words)),
                }
            }
            if let Some(refusal) = refusal {
                return Err(Error::new(refusal).context("cannot create a filter"));
            }
        }
        Ok(filters)
    }

    fn drop_all(&self) -> Result<()> {
        let mut control = ControlConnection::connect(self.target)?;
        let mut outcomes = Vec::new();
        for names in self.names.chunks(MAX_COMMANDS) {
            let drops: Vec<_> = names.iter().map(|name| Command::Drop { name }).collect();
            outcomes.extend(control.run(&drops)?);
        }
        Ok(outcomes.into_iter().try_for_each(|outcome| outcome.map_err(Refused))?)
    }
}

impl Drop for Filters<'_> {
    fn drop(&mut self) {
        if let Some(first) = self.names.first()
            && let Err(error) = self.drop_all()
        {
            eprintln!("{}: filters such as {first} are left behind: {error:#}", self.target.label);
        }
    }
}

/// Names of equal length that no other run has.
pub fn new_names(count: u64) -> Vec<String> {
    let run: String = std::iter::repeat_with(fastrand::alphanumeric).take(8).collect();
    let width = (count - 1).to_string().len();
    (0..count).map(|index| format!("bench-{run}{index:0width$}")).collect()
}
