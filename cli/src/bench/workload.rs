//! What each workload is. [`super::measure`] runs them.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

use super::driver::Flow;

pub const STANDARD_CAPACITY: u64 = 20_000_000;
pub const BATCH_KEYS: u64 = 1000;

pub const SINGLE: Flow = Flow { keys_per_command: 1, connections: 1, in_flight: 1, pace: None };
pub const PIPELINE: Flow = Flow { in_flight: 1000, ..SINGLE };
pub const BATCH: Flow = Flow { keys_per_command: BATCH_KEYS as usize, ..SINGLE };
pub const STREAM: Flow = Flow { in_flight: 256, ..BATCH };
/// Checks that keep coming while the server stalls, so that a stall weighs as long as it lasts.
pub const PROBE: Flow = Flow { pace: Some(Duration::from_micros(250)), ..PIPELINE };

pub struct Workload {
    pub name: &'static str,
    group: &'static str,
    pub job: Job,
    about: &'static str,
}

#[derive(Clone, Copy)]
pub enum Job {
    /// Times the loading of the standard filter.
    Load,
    /// Works on filters that have been loaded.
    On(Setup, Task),
    /// Creates this many small filters.
    Create(u64),
    Limits,
}

#[derive(Clone, Copy)]
pub enum Task {
    Check(Flow),
    Add(Flow),
    Which,
    ProbeBesideLoad,
    ProbeBesideLargestBatch,
    ProbeBesideSnapshot,
}

/// Filters that neighbouring workloads share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setup {
    Standard,
    Grown,
    Many,
    LongKeys,
    Huge,
    Roomy,
}

/// The sizes of a [`Setup`].
#[derive(Clone, Copy)]
pub struct Shape {
    pub filters: u64,
    /// The capacity of each filter.
    pub capacity: u64,
    /// How many keys all of them are given, a whole number of batches each.
    pub loaded_keys: u64,
    pub key_bytes: usize,
}

impl Setup {
    /// The sizes that go with a standard filter of this capacity.
    pub fn shape(self, capacity: u64) -> Shape {
        let (filters, capacity, keys_each) = match self {
            Self::Standard | Self::LongKeys => (1, capacity, capacity),
            Self::Grown => (1, capacity / 100, capacity),
            Self::Many => (1000, (capacity / 1000).max(BATCH_KEYS), capacity / 1000),
            // These keys touch every page. Filling it would take the peers many minutes.
            Self::Huge => (1, capacity * 21, capacity),
            Self::Roomy => (1, capacity, capacity / 20),
        };
        let loaded_keys = filters * (keys_each / BATCH_KEYS).max(1) * BATCH_KEYS;
        let key_bytes = if self == Self::LongKeys { 100 } else { 15 };
        Shape { filters, capacity, loaded_keys, key_bytes }
    }
}

/// In the order in which they run: those that share filters stand together.
#[rustfmt::skip]
static WORKLOADS: &[Workload] = {
    use {Job::*, Setup::*, Task::*};
    const fn row(name: &'static str, group: &'static str, job: Job, about: &'static str) -> Workload {
        Workload { name, group, job, about }
    }
    &[
        row("add", "standard", Load, "fills the filter, 1,000 keys a command, streamed"),
        row("batch", "standard", On(Standard, Check(BATCH)), "checks, 1,000 keys a command, one command at a time"),
        row("pipeline", "standard", On(Standard, Check(PIPELINE)), "single-key checks, 1,000 in flight"),
        row("single", "standard", On(Standard, Check(SINGLE)), "one check at a time"),
        row("stream", "harder", On(Standard, Check(STREAM)), "checks, 1,000 keys a command, streamed"),
        row("connections", "harder", On(Standard, Check(Flow { connections: 1000, ..SINGLE })), "single on each of 1,000 connections"),
        row("beside-batch", "fairness", On(Standard, ProbeBesideLargestBatch), "4,000 checks a second beside batches of 16 MiB"),
        row("grown-batch", "harder", On(Grown, Check(BATCH)), "batch on a filter at 100 times its capacity"),
        row("grown-pipeline", "harder", On(Grown, Check(PIPELINE)), "pipeline on that filter"),
        row("many-pipeline", "harder", On(Many, Check(PIPELINE)), "pipeline that changes among 1,000 filters at every command"),
        row("which", "which", On(Many, Which), "asks all those filters about 1,000 keys a command, always in binary"),
        row("long-batch", "harder", On(LongKeys, Check(BATCH)), "batch with 100-byte keys"),
        row("long-pipeline", "harder", On(LongKeys, Check(PIPELINE)), "pipeline with 100-byte keys"),
        row("huge-batch", "harder", On(Huge, Check(BATCH)), "batch on a 1 GiB filter that holds the standard keys"),
        row("huge-pipeline", "harder", On(Huge, Check(PIPELINE)), "pipeline on that filter"),
        row("beside-snapshot", "fairness", On(Huge, ProbeBesideSnapshot), "4,000 checks and 1M adds a second while that filter is flushed"),
        row("add-single", "durable", On(Roomy, Add(SINGLE)), "one add at a time"),
        row("add-single-64", "durable", On(Roomy, Add(Flow { connections: 64, ..SINGLE })), "one add at a time on each of 64 connections"),
        row("beside-load", "fairness", On(Roomy, ProbeBesideLoad), "4,000 checks a second beside streamed adds"),
        row("create-10k", "create", Create(10_000), "creates 10,000 filters of capacity 1,000, pipelined"),
        row("create-100k", "create", Create(100_000), "creates 100,000 of them"),
        row("limits", "limits", Limits, "this machine's memory, loopback and disk, with no server"),
    ]
};

/// The name of a workload or a group.
#[derive(Clone)]
pub struct Selection(String);

impl Selection {
    fn includes(&self, workload: &Workload) -> bool {
        [workload.name, workload.group, "all"].contains(&&*self.0)
    }
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let selection = Self(name.into());
        let known = WORKLOADS.iter().any(|workload| selection.includes(workload));
        known.then_some(selection).ok_or("there is no such workload; --help lists them")
    }
}

pub fn in_running_order(selections: &[Selection]) -> Vec<&'static Workload> {
    let chosen = |workload: &&Workload| selections.iter().any(|one| one.includes(workload));
    WORKLOADS.iter().filter(chosen).collect()
}

pub fn help() -> String {
    let mut help = String::from(
        "Workloads and their groups (`all` runs every one). Unless it says otherwise, each uses one\n\
         full filter at prob 1e-4 and 15-byte keys, and half of the checked keys are present.\n",
    );
    for Workload { name, group, about, .. } in WORKLOADS {
        let _ = write!(help, "\n  {name:<17}{group:<10}{about}");
    }
    help
}
