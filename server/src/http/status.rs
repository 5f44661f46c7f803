//! `/status.json`: the server as a whole, and its recent traffic.

use std::collections::VecDeque;
use std::time::Duration;

use maybed_engine::Journal;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::executor::Shared;
use crate::metrics::{Meters, Op};
use crate::usage::Usage;

const STEP: Duration = Duration::from_secs(1);
const MAX_STEPS: usize = 300;

/// The last few minutes, oldest first, so that the page has a chart as soon as it opens.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Step>>);

/// Keys and commands a second.
#[derive(Serialize)]
struct Step {
    checks: u64,
    adds: u64,
    removes: u64,
    commands: u64,
}

impl History {
    /// Never ends.
    pub async fn record(&self, meters: &Meters) {
        let totals = || {
            let commands = Op::ALL.into_iter().map(|op| meters.commands(op)).sum();
            [meters.keys(Op::Check), meters.keys(Op::Add), meters.keys(Op::Remove), commands]
        };
        let mut before = totals();
        loop {
            let started = Instant::now();
            sleep(STEP).await;
            let (after, seconds) = (totals(), started.elapsed().as_secs_f64());
            let [checks, adds, removes, commands] =
                std::array::from_fn(|i| ((after[i] - before[i]) as f64 / seconds).round() as u64);
            let mut steps = self.0.lock();
            if steps.len() == MAX_STEPS {
                steps.pop_front();
            }
            steps.push_back(Step { checks, adds, removes, commands });
            before = after;
        }
    }
}

/// A team is given no `history`, which is that of all teams.
pub fn status(shared: &Shared, usage: &Usage, history: Option<&History>) -> Value {
    let (engine, snapshots) = (shared.engine.get(), shared.engine.get().checkpoints.status());
    let age_seconds = |at_ms| engine.namespace.clock.now_ms().saturating_sub(at_ms) / 1000;
    let mut status = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "uptime_seconds": shared.uptime_seconds(),
        "connections": shared.connections.open(),
        "max_connections": shared.connections.limit(),
        "memory_bytes": usage.memory_bytes,
        "max_memory_bytes": usage.max_memory_bytes,
        "log_bytes": engine.checkpoints.log_bytes(),
        "writes_refused": engine.log.outage().is_some(),
        "snapshot_age_seconds": snapshots.succeeded_at_ms.map(age_seconds),
        "snapshot_failing": snapshots.last_failed,
        "mirrors": usage.mirrors.mirrors,
        "mirrors_leased": usage.mirrors.leased,
        "mirror_checks": usage.mirror_checks,
        "traffic": history.map_or(json!([]), |history| json!(*history.0.lock())),
    });
    if let Some(group) = shared.group.as_ref().map(|member| member.status()) {
        status["group"] = json!({
            "role": group.role_name(),
            "leader": group.leader,
            "in_step": group.is_in_step,
            "term": group.term,
            "voters": group.voters,
            "answering_voters": group.answering_voters,
            "unapplied_bytes": group.unapplied_bytes,
        });
    }
    if let Some(member) = shared.sharded_member()
        && let Some(map) = member.shard_map()
    {
        let own = member.group_number(&map);
        let slots = map.slots(|whose| Some(whose.owner) == own).len();
        status["cluster"] = json!({ "group": own, "groups": map.groups().count(), "slots": slots });
    }
    status
}
