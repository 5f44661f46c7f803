//! The text of `/metrics`. docs/monitoring.md lists every name here, and a test holds it to that.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use maybed_cluster::GroupStatus;
use maybed_engine::{Engine, Journal, Mirrors};
use maybed_protocol::{State, escape_name};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::access::Caller;
use crate::executor::Shared;
use crate::filter_search::{FilterList, FilterRow};
use crate::memory::resident_bytes;
use crate::metrics::{Distribution, Op};
use crate::usage::Usage;

/// How many filters have series of their own.
const MAX_NAMED_FILTERS: usize = 100;

/// The present values in the OpenMetrics text format. It looks at every filter. A team gets only
/// the series of its own.
pub fn render(shared: &Shared, engine: &Engine, caller: &Caller) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    if caller.sees_all() {
        traffic(shared, &mut registry);
        storage(shared, engine, &mut registry);
        resources(shared, &mut registry);
        mirrors(shared, &engine.mirrors, &mut registry);
        if let Some(member) = &shared.group {
            group(&member.status(), &mut registry);
        }
    }
    memory(&Usage::shown_to(caller, engine), &mut registry);
    filters(FilterList::collect(&engine.namespace, caller), &mut registry);
    let mut out = String::new();
    text::encode(&mut out, &registry).map(|()| out)
}

fn traffic(shared: &Shared, registry: &mut Registry) {
    let meters = &shared.meters;
    let commands = Op::ALL.map(|op| (op.label(), counter(meters.commands(op))));
    family(registry, "maybed_commands", "Commands answered.", "op", commands);
    let keys = [Op::Check, Op::Add, Op::Remove].map(|op| (op.label(), counter(meters.keys(op))));
    family(registry, "maybed_keys", "Keys answered.", "op", keys);
    let help = "Keys that got 0 from a Redis command because their filter does not exist";
    registry.register("maybed_missing_filter_checks", help, counter(meters.missing_checks()));
    let errors = meters.errors().map(|(code, count)| (format!("{code:?}"), counter(count)));
    family(registry, "maybed_errors", "Requests that failed.", "code", errors);
    let durations = Op::ALL.map(|op| (op.label(), meters.durations(op)));
    let help = "Time until a reply may be sent, for a sample of requests.";
    family(registry, "maybed_request_duration_seconds", help, "op", durations);
    registry.register("maybed_slow_requests", "Slow requests", counter(meters.slow_requests()));
}

fn storage(shared: &Shared, engine: &Engine, registry: &mut Registry) {
    let status = engine.checkpoints.status();
    let syncs = Distribution::of([&*shared.sync_times]);
    registry.register("maybed_sync_duration_seconds", "Time of each sync of the log", syncs);
    let saved_at_ms = status.succeeded_at_ms.unwrap_or(shared.started_at_ms);
    let age_seconds = engine.namespace.clock.now_ms().saturating_sub(saved_at_ms) / 1000;
    for (name, help, value) in [
        ("maybed_log_bytes", "Log that a restart would read", engine.checkpoints.log_bytes()),
        (
            "maybed_writes_refused",
            "1 while the log cannot be written",
            engine.log.outage().is_some().into(),
        ),
        ("maybed_snapshot_age_seconds", "Time since the last round of snapshots", age_seconds),
        ("maybed_snapshot_failing", "1 if the last round failed", status.last_failed.into()),
    ] {
        registry.register(name, help, gauge(value));
    }
    for (name, help, value) in [
        ("maybed_snapshot_failures", "Rounds of snapshots that failed", status.failures),
        ("maybed_page_ins", "Filters read into memory", engine.pager.page_ins.load(Relaxed)),
        ("maybed_page_outs", "Filters put out of memory", engine.pager.page_outs.load(Relaxed)),
    ] {
        registry.register(name, help, counter(value));
    }
}

fn memory(usage: &Usage, registry: &mut Registry) {
    registry.register("maybed_memory_bytes", "Memory that filters take", gauge(usage.memory_bytes));
    let limit = gauge(usage.max_memory_bytes);
    registry.register("maybed_max_memory_bytes", "Memory that filters may take", limit);
}

fn resources(shared: &Shared, registry: &mut Registry) {
    let connections = &shared.connections;
    for (name, help, value) in [
        ("maybed_buffer_bytes", "Memory of connections' buffers", shared.buffers.used() as u64),
        ("maybed_max_buffer_bytes", "Memory that buffers may take", shared.buffers.limit() as u64),
        ("maybed_connections", "Open connections", connections.open() as u64),
        ("maybed_max_connections", "The limit on connections", connections.limit() as u64),
        ("maybed_uptime_seconds", "Time since the start", shared.uptime_seconds()),
    ] {
        registry.register(name, help, gauge(value));
    }
    if let Some(bytes) = resident_bytes() {
        registry.register("process_resident_memory_bytes", "Memory of the process", gauge(bytes));
    }
    let version = [(env!("CARGO_PKG_VERSION"), gauge(1))];
    family(registry, "maybed_version", "Always 1.", "version", version);
}

fn mirrors(shared: &Shared, mirrors: &Mirrors, registry: &mut Registry) {
    let counts = mirrors.counts();
    for (name, help, value) in [
        ("maybed_mirrors", "Mirrors that this node serves", counts.mirrors),
        ("maybed_mirrors_leased", "Those that have a lease", counts.leased),
        ("maybed_max_mirrors", "The limit on mirrors", shared.config.max_mirrors as u64),
        ("maybed_mirror_backlog_bytes", "Changes that some mirror lacks", counts.kept_bytes),
    ] {
        registry.register(name, help, gauge(value));
    }
    for (name, help, value) in [
        ("maybed_mirror_checks", "Keys that mirrors report having answered", mirrors.checks()),
        ("maybed_mirror_snapshots", "Whole filters sent to mirrors", mirrors.snapshots()),
    ] {
        registry.register(name, help, counter(value));
    }
}

fn group(status: &GroupStatus, registry: &mut Registry) {
    let roles =
        GroupStatus::ROLE_NAMES.map(|role| (role, gauge((role == status.role_name()).into())));
    family(registry, "maybed_group_role", "1 for this node's role.", "role", roles);
    for (name, help, value) in [
        ("maybed_group_has_leader", "1 if it knows a leader", status.leader.is_some().into()),
        ("maybed_group_in_step", "1 if it has caught up with that", status.is_in_step.into()),
        ("maybed_group_term", "Grows with each election", status.term),
        ("maybed_group_voters", "Members that vote", status.voters as u64),
        ("maybed_group_unapplied_bytes", "Log that it has yet to apply", status.unapplied_bytes),
    ] {
        registry.register(name, help, gauge(value));
    }
    if let Some(count) = status.answering_voters {
        let help = "Voters that answer this leader, itself too";
        registry.register("maybed_group_answering_voters", help, gauge(count as u64));
    }
}

fn filters(list: FilterList, registry: &mut Registry) {
    let states = [State::Ready, State::Loading, State::Damaged];
    let counts = states.map(|state| (state, gauge(list.count(state) as u64)));
    family(registry, "maybed_filters", "Filters by state.", "state", counts);
    let loaded = list.rows.iter().filter(|row| row.loaded).count() as u64;
    registry.register("maybed_filters_in_memory", "Filters that are paged in", gauge(loaded));

    let has_lapsed = |row: &FilterRow| row.lag_ms.is_some() && row.state != State::Ready;
    let lapsed = list.rows.iter().filter(|row| has_lapsed(row)).count() as u64;
    let help = "Filters whose change feed has not renewed their readiness";
    registry.register("maybed_filters_lapsed", help, gauge(lapsed));

    let help = "Filters that refuse new keys";
    registry.register("maybed_filters_full", help, gauge(list.count_full() as u64));

    let weight = |row: &FilterRow| {
        let troubles = [row.state == State::Damaged, row.is_full, row.state == State::Loading];
        (troubles, row.lag_ms.is_some(), row.summary.bytes)
    };
    let rows = list.first(MAX_NAMED_FILTERS, |a, b| weight(b).cmp(&weight(a)));
    // Doubling a name's own backslashes keeps it apart from another name's escapes.
    let label = |row: &FilterRow| {
        let parts: Vec<_> = row.name.split(|byte| *byte == b'\\').collect();
        escape_name(&parts.join(br"\\".as_slice())).into_owned()
    };
    let rows: BTreeMap<_, _> = rows.iter().map(|row| (label(row), row)).collect();
    let mut each = |name, help, value: fn(&FilterRow) -> f64| {
        let series = rows.iter().map(|(label, row)| (label, ConstGauge::new(value(row))));
        family(registry, name, help, "filter", series);
    };
    each("maybed_filter_keys", "Keys that it holds.", |row| row.summary.size as f64);
    each("maybed_filter_capacity", "Keys before its capacity is next raised.", |row| {
        row.summary.capacity as f64
    });
    each("maybed_filter_bytes", "The size of its bits.", |row| row.summary.bytes as f64);
    each("maybed_filter_rate", "Its estimated false-positive rate.", |row| row.summary.rate);
    each("maybed_filter_prob", "The ceiling on that rate.", |row| row.prob);
    each("maybed_filter_damaged", "1 if it is damaged.", |row| {
        (row.state == State::Damaged).into()
    });
    each("maybed_filter_ready", "1 if it may say No.", |row| (row.state == State::Ready).into());
    each("maybed_filter_full", "1 if it refuses new keys.", |row| row.is_full.into());
    let checks = rows.iter().map(|(label, row)| (label, counter(row.checks())));
    family(registry, "maybed_filter_checks", "Keys that were checked.", "filter", checks);
    let saved = rows.iter().map(|(label, row)| (label, counter(row.counters.check_misses)));
    family(registry, "maybed_filter_lookups_saved", "Checks that got No.", "filter", saved);
    let shares =
        rows.iter().filter_map(|(label, row)| Some((label, ConstGauge::new(row.saved_share()?))));
    let help = "The share of its checks that got No.";
    family(registry, "maybed_filter_saved_ratio", help, "filter", shares);
    let lags = rows
        .iter()
        .filter_map(|(label, row)| Some((label, ConstGauge::new(row.lag_ms? as f64 / 1e3))));
    let help = "Time since its change feed last vouched for it.";
    family(registry, "maybed_filter_lag_seconds", help, "filter", lags);
}

fn counter(value: u64) -> ConstCounter {
    ConstCounter::new(value)
}

fn gauge(value: u64) -> ConstGauge {
    ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX))
}

/// Registers series that differ in one label.
fn family<M: EncodeMetric + fmt::Debug + Send + Sync + 'static>(
    registry: &mut Registry,
    name: &'static str,
    help: &'static str,
    label: &'static str,
    series: impl IntoIterator<Item = (impl ToString, M)>,
) {
    let series = series.into_iter().map(|(value, metric)| ([(label, value.to_string())], metric));
    registry.register_collector(Box::new(Family { name, help, series: series.collect() }));
}

#[derive(Debug)]
struct Family<M> {
    name: &'static str,
    help: &'static str,
    series: Vec<([(&'static str, String); 1], M)>,
}

impl<M: EncodeMetric + fmt::Debug + Send + Sync + 'static> Collector for Family<M> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some((_, first)) = self.series.first() else { return Ok(()) };
        let mut encoder =
            encoder.encode_descriptor(self.name, self.help, None, first.metric_type())?;
        self.series
            .iter()
            .try_for_each(|(labels, metric)| metric.encode(encoder.encode_family(labels)?))
    }
}
