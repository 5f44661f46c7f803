//! What each workload is. The `measure` module runs them.

use std::fmt::Write;
use std::str::FromStr;
use std::time::Duration;

pub const STANDARD_CAPACITY: u64 = 20_000_000;
pub const STANDARD_PROB: f64 = 0.0001;
pub const BATCH_KEYS: u64 = 1000;

pub const SINGLE: SendPattern = SendPattern {
    keys_per_command: 1,
    shape: Shape::Plain,
    connections: 1,
    in_flight: 1,
    interval: None,
};
pub const PIPELINE: SendPattern = SendPattern { in_flight: 1000, ..SINGLE };
pub const BATCH: SendPattern = SendPattern { keys_per_command: BATCH_KEYS as usize, ..SINGLE };
pub const STREAM: SendPattern = SendPattern { in_flight: 256, ..BATCH };
/// Checks at a fixed rate, so that a stall is not hidden by coordinated omission.
pub const PROBE: SendPattern =
    SendPattern { interval: Some(Duration::from_micros(250)), ..PIPELINE };
pub const DEDUPE: SendPattern =
    SendPattern { keys_per_command: 2, shape: Shape::CheckThenAdd, in_flight: 500, ..SINGLE };

/// What is sent and counted as one command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// A check of one key, and then an add of it.
    CheckThenAdd,
    /// An add of one key, and then `EXPIRE` of its filter.
    AddThenExpire,
    /// An add that creates a filter, and then `DEL` of that.
    CreateThenDrop,
    /// `MULTI`, a single-key command for each key, and `EXEC`.
    Transaction,
}

impl Shape {
    /// Whether it is two commands about one key, which count as two keys.
    pub fn is_pair(self) -> bool {
        matches!(self, Self::CheckThenAdd | Self::AddThenExpire | Self::CreateThenDrop)
    }

    pub fn needs_resp(self) -> bool {
        !matches!(self, Self::Plain | Self::CheckThenAdd)
    }
}

/// How commands are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendPattern {
    pub keys_per_command: usize,
    pub shape: Shape,
    pub connections: usize,
    /// The most unanswered commands on a connection.
    pub in_flight: usize,
    /// The time between commands, if they are sent at a fixed rate instead of after each reply.
    pub interval: Option<Duration>,
}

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
    On(Dataset, Task),
    /// Creates this many small filters.
    Create(u64),
    Limits,
}

#[derive(Clone, Copy)]
pub enum Task {
    Check(SendPattern),
    Add(SendPattern),
    Which,
    /// maybed answers from a mirror, and a peer over its socket.
    CheckMirror(SendPattern),
    /// One add at a time through the client, to a filter with this many mirrors.
    AddBesideMirrors(usize),
    IdleMirrors,
    ProbeBesideLoad,
    ProbeBesideLargestBatch,
    ProbeBesideSnapshot,
}

impl Task {
    /// How it adds, if a bare server is a limit for it. A real one can sync one long batch while it
    /// adds the next, and so outrun that.
    pub fn bare_pattern(self) -> Option<SendPattern> {
        let Self::Add(pattern) = self else { return None };
        (pattern.keys_per_command == 1 || pattern.shape.is_pair()).then_some(pattern)
    }
}

/// The loaded filters that consecutive workloads share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dataset {
    Standard,
    Grown,
    /// What a Redis client's first `BF.ADD` makes, grown far beyond its capacity.
    Unreserved,
    Many,
    LongKeys,
    Huge,
    MostlyEmpty,
    ManyMostlyEmpty,
}

/// The sizes of a [`Dataset`].
#[derive(Clone, Copy)]
pub struct DatasetSize {
    pub filters: u64,
    /// The capacity of each filter.
    pub capacity: u64,
    pub prob: f64,
    /// How many keys all of them are given, a whole number of batches each.
    pub loaded_keys: u64,
    pub key_bytes: usize,
}

impl Dataset {
    /// The sizes that go with a standard filter of this capacity, of which the share `fill` is used.
    pub fn size(self, capacity: u64, fill: f64) -> DatasetSize {
        let full = (capacity as f64 * fill) as u64;
        let (filters, capacity, keys_each) = match self {
            Self::Standard | Self::LongKeys => (1, capacity, full),
            Self::Grown => (1, capacity / 100, capacity),
            Self::Unreserved => (1, 100, capacity / 10),
            Self::Many => (1000, (capacity / 1000).max(BATCH_KEYS), full / 1000),
            // These keys touch every page. Filling it would take the peers many minutes.
            Self::Huge => (1, capacity * 21, capacity),
            Self::MostlyEmpty => (1, capacity, capacity / 20),
            Self::ManyMostlyEmpty => (1000, (capacity / 1000).max(2 * BATCH_KEYS), BATCH_KEYS),
        };
        let loaded_keys = filters * (keys_each / BATCH_KEYS).max(1) * BATCH_KEYS;
        let key_bytes = if self == Self::LongKeys { 100 } else { 15 };
        let prob = if self == Self::Unreserved { 0.01 } else { STANDARD_PROB };
        DatasetSize { filters, capacity, prob, loaded_keys, key_bytes }
    }
}

/// In the order in which they run: those that share filters stand together.
#[rustfmt::skip]
static WORKLOADS: &[Workload] = {
    use {Job::*, Dataset::*, Task::*};
    const fn row(name: &'static str, group: &'static str, job: Job, about: &'static str) -> Workload {
        Workload { name, group, job, about }
    }
    &[
        row("add", "standard", Load, "fills the filter, 1,000 keys a command, streamed"),
        row("batch", "standard", On(Standard, Check(BATCH)), "checks, 1,000 keys a command, one command at a time"),
        row("pipeline", "standard", On(Standard, Check(PIPELINE)), "single-key checks, 1,000 in flight"),
        row("single", "standard", On(Standard, Check(SINGLE)), "one check at a time"),
        row("single-50", "group", On(Standard, Check(SendPattern { connections: 50, ..SINGLE })), "single on each of 50 connections"),
        row("stream", "harder", On(Standard, Check(STREAM)), "checks, 1,000 keys a command, streamed"),
        row("small-batch", "mixed", On(Standard, Check(SendPattern { keys_per_command: 10, in_flight: 100, ..SINGLE })), "checks, 10 keys a command, 100 in flight"),
        row("transaction", "mixed", On(Standard, Check(SendPattern { shape: Shape::Transaction, ..BATCH })), "1,000 single-key checks in MULTI and EXEC, always in RESP"),
        row("connections", "harder", On(Standard, Check(SendPattern { connections: 1000, ..SINGLE })), "single on each of 1,000 connections"),
        row("beside-batch", "fairness", On(Standard, ProbeBesideLargestBatch), "4,000 checks a second beside batches of 16 MiB"),
        row("mirror-single", "mirror", On(Standard, CheckMirror(SINGLE)), "single in a mirror, against a peer's socket"),
        row("mirror-batch", "mirror", On(Standard, CheckMirror(BATCH)), "batch in a mirror, against a peer's socket"),
        row("grown-batch", "harder", On(Grown, Check(BATCH)), "batch on a filter at 100 times its capacity"),
        row("grown-pipeline", "harder", On(Grown, Check(PIPELINE)), "pipeline on that filter"),
        row("grown-add", "mixed", On(Grown, Add(SendPattern { in_flight: 10, ..BATCH })), "adds to that filter, 1,000 keys a command, 10 in flight"),
        row("default-batch", "harder", On(Unreserved, Check(BATCH)), "batch on Redis's default filter (capacity 100, prob 0.01) with a tenth of the keys"),
        row("mirror-idle", "mirror", On(Unreserved, IdleMirrors), "how many idle mirrors would fill a core, going by 100; needs ?pid="),
        row("many-pipeline", "harder", On(Many, Check(PIPELINE)), "pipeline that changes among 1,000 filters at every command"),
        row("which", "which", On(Many, Which), "asks all those filters about 1,000 keys a command, always in binary"),
        row("many-add", "mixed", On(ManyMostlyEmpty, Add(PIPELINE)), "single-key adds that change among 1,000 filters, 1,000 in flight"),
        row("add-expire", "mixed", On(ManyMostlyEmpty, Add(SendPattern { shape: Shape::AddThenExpire, ..DEDUPE })), "the same with an EXPIRE after each add, always in RESP"),
        row("create-drop", "mixed", On(ManyMostlyEmpty, Add(SendPattern { shape: Shape::CreateThenDrop, ..DEDUPE })), "an add that creates a filter and then its DEL, 1,000 in flight, always in RESP"),
        row("long-batch", "harder", On(LongKeys, Check(BATCH)), "batch with 100-byte keys"),
        row("long-pipeline", "harder", On(LongKeys, Check(PIPELINE)), "pipeline with 100-byte keys"),
        row("huge-batch", "harder", On(Huge, Check(BATCH)), "batch on a 1 GiB filter that holds the standard keys"),
        row("huge-pipeline", "harder", On(Huge, Check(PIPELINE)), "pipeline on that filter"),
        row("beside-snapshot", "fairness", On(Huge, ProbeBesideSnapshot), "4,000 checks and 1M adds a second while that filter is flushed"),
        row("add-single", "durable", On(MostlyEmpty, Add(SINGLE)), "one add at a time"),
        row("add-single-50", "group", On(MostlyEmpty, Add(SendPattern { connections: 50, ..SINGLE })), "one add at a time on each of 50 connections"),
        row("add-single-64", "durable", On(MostlyEmpty, Add(SendPattern { connections: 64, ..SINGLE })), "one add at a time on each of 64 connections"),
        row("add-pipeline", "mixed", On(MostlyEmpty, Add(PIPELINE)), "single-key adds, 1,000 in flight"),
        row("dedupe", "mixed", On(MostlyEmpty, Add(DEDUPE)), "a check and then an add of each new key, 1,000 commands in flight"),
        row("dedupe-8", "mixed", On(MostlyEmpty, Add(SendPattern { connections: 8, ..DEDUPE })), "the same on each of 8 connections"),
        row("mirror-add-0", "mirror", On(MostlyEmpty, AddBesideMirrors(0)), "one add at a time through the Rust client"),
        row("mirror-add-4", "mirror", On(MostlyEmpty, AddBesideMirrors(4)), "the same with four mirrors"),
        row("beside-load", "fairness", On(MostlyEmpty, ProbeBesideLoad), "4,000 checks a second beside streamed adds"),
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

/// Whether `--bare` has an effect on this workload, or on one of this group.
pub fn has_bare_server(name: &str) -> bool {
    let has_bare =
        |it: &&Workload| matches!(it.job, Job::On(_, task) if task.bare_pattern().is_some());
    in_running_order(&[Selection(name.into())]).iter().any(has_bare)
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
