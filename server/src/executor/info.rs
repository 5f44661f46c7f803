//! Requests that describe one filter: `info` and `ttl`.

use std::time::{Duration, SystemTime};

use maybed_analysis::HitCounts;
use maybed_engine::{Description, MAX_TIME_MS, Rebuild, Status};
use maybed_protocol::{
    Error, FilterInfo, Kind, Options, Reply, State, Ttl, escape_name, format_duration,
};

use super::Executor;
use crate::options;

impl Executor<'_> {
    pub(super) async fn info(&mut self, name: &[u8], has_details: bool) -> Result<Reply, Error> {
        let found =
            self.retry(|engine, claim| engine.namespace.describe(name, claim.as_deref())).await?;
        let summary = found.summary;
        Ok(Reply::Info(Box::new(FilterInfo {
            kind: found.definition.settings.kind.name(),
            state: found.state,
            capacity: summary.capacity,
            size: summary.size,
            prob: found.definition.settings.prob,
            rate: summary.rate,
            fill: summary.fill,
            bytes: summary.bytes,
            layers: summary.layers,
            grow: found.definition.settings.growth,
            loaded: found.in_memory,
            sync: found.sync,
            counters: found.counters,
            details: if has_details { self.details(&found) } else { Vec::new() },
        })))
    }

    fn details(&self, found: &Description) -> Vec<(String, String)> {
        let options = options::options_of(&found.definition);
        let removes = options.kind.map(Kind::family) == Some(maybed_protocol::Family::Cuckoo);
        let cuckoo = options.kind == Some(Kind::Cuckoo);
        let not_shown_elsewhere = Options {
            kind: None,
            capacity: None,
            prob: None,
            grow: None,
            in_memory: None,
            sync: None,
            ..options
        };
        let words = not_shown_elsewhere.to_words();
        let mut details: Vec<_> = words
            .iter()
            .filter_map(|word| word.split_once('='))
            .map(|(n, v)| field(n, v))
            .collect();
        let grown_from = found.summary.grown_from(&found.definition.settings);
        details.extend(grown_from.map(|capacity| field("grown_from", capacity)));
        details.extend(removes.then(|| field("removed", found.summary.removed)));
        details.extend(cuckoo.then(|| field("buckets", found.summary.buckets)));
        details.extend(precision(found).map(|share| field("precision", format!("{share:.3}"))));
        let loading_checks = Some(found.loading_checks).filter(|count| *count > 0);
        details.extend(loading_checks.map(|count| field("loading_checks", count)));
        let is_from_backup = found.attributes.status == Status::FromBackup;
        details.extend(is_from_backup.then(|| field("from_backup", 1)));
        let now_ms = self.engine.namespace.leader_time_ms();
        details.extend(found.attributes.tag.map(|tag| field("tag", tag)));
        details.extend(found.attributes.tag.map(|_| field("answered_by", self.shared.run_id)));
        let position = Some(found.attributes.feed_position).filter(|position| *position > 0);
        details.extend(position.map(|position| field("position", position)));
        details.extend(found.attributes.former_tag.map(|tag| field("former_tag", tag)));
        details.extend(found.attributes.ready_time.iter().flat_map(|time| {
            let left = field("ready_ms", time.until_ms.saturating_sub(now_ms));
            [left, field("lag_ms", now_ms.saturating_sub(time.since_ms)), field("clock_ms", now_ms)]
        }));
        let lease = found.attributes.lease_ms.map(|ms| Duration::from_millis(ms.into()));
        details.extend(lease.map(|lease| field("mirror", format_duration(lease))));
        details.extend(found.mirrors.iter().flat_map(|counts| {
            let checks = field("mirror_checks", found.mirror_checks);
            [field("mirrors", counts.mirrors), field("mirrors_leased", counts.leased), checks]
        }));
        let ttl = found.attributes.expires_at_ms.map(|at_ms| self.ttl_until(at_ms));
        details.extend(ttl.map(|ttl| field("ttl", format_duration(ttl.remaining))));
        let rebuild = found.attributes.rebuild.as_ref();
        details.extend(rebuild.filter(|link| self.caller.sees(link.partner())).map(
            |link| match link {
                Rebuild::Into(next) => field("rebuild_into", escape_name(next)),
                Rebuild::Of(live, _) => field("rebuild_of", escape_name(live)),
            },
        ));
        let prior_add_ms = found.attributes.rebuild_progress().and_then(|p| p.prior_add_ms);
        details.extend(prior_add_ms.map(|at_ms| {
            let age_ms = self.engine.namespace.clock.now_ms().saturating_sub(at_ms);
            // No parser of durations takes 0.
            field("prior_add_age", format_duration(Duration::from_millis(age_ms.max(1))))
        }));
        details.extend(
            self.snapshot_fields(
                found.snapshot.map(|snapshot| snapshot.at_ms),
                found.snapshot_failed,
            ),
        );
        details
    }

    pub(super) fn snapshot_fields(
        &self,
        at_ms: Option<u64>,
        failed: bool,
    ) -> [(String, String); 3] {
        let time = at_ms.map_or("never".to_owned(), |at_ms| {
            let at_ms = self.engine.namespace.clock.on_wall(at_ms).min(MAX_TIME_MS);
            let time = SystemTime::UNIX_EPOCH + Duration::from_millis(at_ms);
            humantime::format_rfc3339_seconds(time).to_string()
        });
        let result = if failed { "failed" } else { at_ms.map_or("none", |_| "ok") };
        [
            field("last_snapshot", time),
            field("last_snapshot_result", result),
            field("log_bytes", self.engine.checkpoints.log_bytes()),
        ]
    }

    pub(super) async fn ttl(&mut self, name: &[u8]) -> Result<Reply, Error> {
        let at_ms = self.retry(|engine, claim| engine.namespace.expiry(name, claim.as_deref()));
        Ok(Reply::Ttl(at_ms.await?.map(|at_ms| self.ttl_until(at_ms))))
    }

    fn ttl_until(&self, at_ms: u64) -> Ttl {
        let clock = &self.engine.namespace.clock;
        Ttl {
            remaining: Duration::from_millis(at_ms.saturating_sub(clock.now_ms())),
            at_unix_ms: clock.on_wall(at_ms),
        }
    }
}

/// The share of Yes answers that were true, once the ready filter has had enough checks.
fn precision(found: &Description) -> Option<f64> {
    let hits = found.counters.check_hits.saturating_sub(found.loading_checks);
    let checks = hits + found.counters.check_misses;
    HitCounts { checks, hits, rate: found.summary.rate }
        .precision()
        .filter(|_| found.state == State::Ready)
}

pub fn field(name: &str, value: impl ToString) -> (String, String) {
    (name.to_owned(), value.to_string())
}
