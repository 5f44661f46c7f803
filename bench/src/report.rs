//! Prints the results: as table rows during the run, or as JSON at its end.

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;

use crate::args::Args;
use crate::driver::Stats;
use crate::protocol::Target;
use crate::system::process::Memory;

/// What one server did in the rounds of one workload.
pub struct Measurement {
    pub label: String,
    pub is_peer: bool,
    /// Keys (or filters, lines, syncs) a second in each round.
    pub speeds: Vec<f64>,
    pub stats: Stats,
    /// From the round in which it grew most.
    pub memory: Option<Memory>,
}

impl Measurement {
    /// The measurement of one round on a server.
    pub fn of(target: &Target, stats: Stats) -> Self {
        Self { is_peer: target.is_peer, ..Self::with_label(&target.label, stats) }
    }

    /// The measurement of one round.
    pub fn with_label(label: &str, stats: Stats) -> Self {
        let speeds = vec![stats.keys as f64 / stats.elapsed.as_secs_f64()];
        Self { label: label.into(), is_peer: false, speeds, stats, memory: None }
    }

    pub fn merge(&mut self, round: Self) {
        self.speeds.extend(round.speeds);
        self.stats.merge(&round.stats);
        self.memory = self.memory.into_iter().chain(round.memory).max_by_key(|m| m.growth_bytes);
    }

    fn median_speed(&self) -> f64 {
        let mut speeds = self.speeds.clone();
        speeds.sort_by(f64::total_cmp);
        speeds[speeds.len() / 2].midpoint(speeds[(speeds.len() - 1) / 2])
    }
}

#[derive(Serialize)]
pub struct Report {
    capacity: u64,
    rounds: u64,
    round_seconds: f64,
    results: Vec<Row>,
    #[serde(skip)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    workload: String,
    target: String,
    peer: bool,
    per_second: f64,
    per_second_by_round: Vec<f64>,
    ratio_to_fastest_peer: Option<f64>,
    /// Of whole commands, over all rounds.
    latency: Option<Latency>,
    false_positive_rate: Option<f64>,
    memory: Option<Memory>,
}

#[derive(Serialize)]
struct Latency {
    p50_ns: u64,
    p99_ns: u64,
    p999_ns: u64,
    max_ns: u64,
}

impl Report {
    pub fn new(args: &Args) -> Self {
        let Args { capacity, rounds, round_time, json, .. } = *args;
        Self { capacity, rounds, round_seconds: round_time.as_secs_f64(), results: vec![], json }
    }

    pub fn add(&mut self, workload: &str, servers: Vec<Measurement>) -> Result<()> {
        let peers = servers.iter().filter(|measurement| measurement.is_peer);
        let fastest_peer = peers.map(Measurement::median_speed).max_by(f64::total_cmp);
        for measurement in servers {
            let row = Row::new(workload, measurement, fastest_peer);
            if !self.json {
                if self.results.is_empty() {
                    print_line(HEADINGS)?;
                }
                print_line(row.cells().each_ref().map(String::as_str))?;
            }
            self.results.push(row);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if self.json {
            writeln!(stdout(), "{}", serde_json::to_string_pretty(&self)?)?;
        }
        Ok(())
    }
}

const HEADINGS: [&str; 10] =
    ["workload", "target", "a second", "ratio", "p50", "p99", "p99.9", "max", "rate", "memory"];

fn print_line([workload, target, speed, rest @ .., memory]: [&str; 10]) -> Result<()> {
    let rest = rest.map(|cell| format!("{cell:>9}")).concat();
    let line = format!("{workload:<16} {target:<12} {speed:>9}{rest}  {memory}");
    Ok(writeln!(stdout(), "{}", line.trim_end())?)
}

impl Row {
    fn new(workload: &str, measurement: Measurement, fastest_peer: Option<f64>) -> Self {
        let per_second = measurement.median_speed();
        let Stats { latency_ns, absent_keys, false_positives, .. } = measurement.stats;
        Self {
            workload: workload.into(),
            target: measurement.label,
            peer: measurement.is_peer,
            per_second,
            per_second_by_round: measurement.speeds,
            ratio_to_fastest_peer: fastest_peer.map(|peer| per_second / peer),
            latency: (!latency_ns.is_empty()).then(|| Latency {
                p50_ns: latency_ns.value_at_quantile(0.5),
                p99_ns: latency_ns.value_at_quantile(0.99),
                p999_ns: latency_ns.value_at_quantile(0.999),
                max_ns: latency_ns.max(),
            }),
            false_positive_rate: (absent_keys > 0)
                .then(|| false_positives as f64 / absent_keys as f64),
            memory: measurement.memory,
        }
    }

    fn cells(&self) -> [String; 10] {
        let time = |pick: fn(&Latency) -> u64| {
            cell(self.latency.as_ref(), |it| format!("{:.1?}", Duration::from_nanos(pick(it))))
        };
        [
            self.workload.clone(),
            self.target.clone(),
            match self.per_second {
                speed @ 1e6.. => format!("{:.2}M", speed / 1e6),
                speed => format!("{:.1}k", speed / 1e3),
            },
            cell(self.ratio_to_fastest_peer, |ratio| format!("{ratio:.2}x")),
            time(|latency| latency.p50_ns),
            time(|latency| latency.p99_ns),
            time(|latency| latency.p999_ns),
            time(|latency| latency.max_ns),
            cell(self.false_positive_rate, |rate| format!("{rate:.1e}")),
            cell(self.memory, |memory| {
                format!("{} + {}", ByteSize(memory.before_bytes), ByteSize(memory.growth_bytes))
            }),
        ]
    }
}

fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}
