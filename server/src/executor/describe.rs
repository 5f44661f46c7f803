//! Requests that only look: `info`, `list`, `stats` and their Redis cousins.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use maybed_analysis::HitCounts;
use maybed_cluster::GroupStatus;
use maybed_engine::{Description, Entry, Journal, MAX_TIME_MS, Name, Page, Rebuild, Status};
use maybed_protocol::{
    Error, ErrorCode, FilterInfo, Keys, Kind, ListRow, Options, Reply, Scan, State, Ttl,
    escape_name, format_duration, glob_matches,
};

use super::Executor;
use super::shards::group_id;
use super::waiting::{COMMAND_WORK, run_blocking};
use crate::options;
use crate::usage::Usage;

/// Looking at more filters than this takes too long for a runtime thread.
const MAX_QUICK_FILTERS: usize = 512;

impl Executor<'_> {
    pub(super) async fn info(&mut self, name: &[u8]) -> Result<Reply, Error> {
        let found =
            self.retry(|engine, claim| engine.namespace.describe(name, claim.as_deref())).await?;
        let options = options::options_of(&found.definition);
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
            details: self.details(&found, options),
        })))
    }

    fn details(&self, found: &Description, options: Options) -> Vec<(String, String)> {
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

    pub(super) async fn stats(&mut self) -> Reply {
        let (engine, caller) = (self.engine.clone(), self.caller.clone());
        let usage = match caller.sees_all() {
            true => Usage::of_server(&engine),
            false => {
                let sum = |page: Page| Usage::of_team(&engine.namespace, &caller, &page);
                self.with_filters(b"", sum).await
            }
        };
        let (namespace, connections) = (&self.engine.namespace, &self.shared.connections);
        let status = self.engine.checkpoints.status();
        let mut fields = vec![
            field("version", env!("CARGO_PKG_VERSION")),
            field("uptime_seconds", self.shared.uptime_seconds()),
            field("filters", usage.filters),
            field("expiring_filters", usage.expiring_filters),
            field("connections", connections.open()),
            field("max_connections", connections.limit()),
            field("max_request_bytes", self.shared.config.max_request_bytes),
            field("buffer_bytes", self.shared.buffers.used()),
            field("max_buffer_bytes", self.shared.buffers.limit()),
            field("memory_bytes", usage.memory_bytes),
            field("max_memory_bytes", usage.max_memory_bytes),
            field("sync", namespace.default_sync()),
            field(
                "writes",
                if self.engine.log.outage().is_some() { "refused" } else { "accepted" },
            ),
            field("lost_names", u8::from(namespace.has_lost_names())),
            field("replacing_renames", namespace.replacing_renames()),
            // A member that stops leading opens another engine, whose counts begin anew.
            field("run_id", format_args!("{:016x}", self.shared.run_id ^ namespace.opened_at_ms())),
            field("mirrors", usage.mirrors.mirrors),
            field("max_mirrors", self.shared.config.max_mirrors),
            field("snapshot_failures", status.failures),
        ];
        fields.extend(self.snapshot_fields(status.succeeded_at_ms, status.last_failed));
        fields.extend(self.shared.group.iter().flat_map(|member| group_fields(&member.status())));
        let group_id = self.shared.group.as_ref().and_then(|member| {
            let map = member.shard_map()?;
            Some(group_id(&map, member.group_number(&map)?))
        });
        fields.extend(group_id.map(|id| field("group_id", id)));
        if let Some(member) = self.shared.sharded_member()
            && let Some(map) = member.shard_map()
        {
            fields.push(field("cluster_groups", map.groups().count()));
            fields.extend(member.group_number(&map).map(|number| field("group_number", number)));
        }
        Reply::Fields(fields)
    }

    fn snapshot_fields(&self, at_ms: Option<u64>, failed: bool) -> [(String, String); 3] {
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
        let (_, attributes) =
            self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await?;
        Ok(Reply::Ttl(attributes.expires_at_ms.map(|at_ms| self.ttl_until(at_ms))))
    }

    fn ttl_until(&self, at_ms: u64) -> Ttl {
        let clock = &self.engine.namespace.clock;
        Ttl {
            remaining: Duration::from_millis(at_ms.saturating_sub(clock.now_ms())),
            at_unix_ms: clock.on_wall(at_ms),
        }
    }

    pub(super) async fn count_existing(&mut self, names: Keys<'_>) -> Result<Reply, Error> {
        let mut count = 0;
        for name in names.iter() {
            match self.retry(|engine, claim| engine.namespace.find(name, claim.as_deref())).await {
                Ok(_) => count += 1,
                Err(error) if error.code == ErrorCode::NoSuchFilter => {}
                Err(error) => return Err(error),
            }
            self.pace(COMMAND_WORK / 8).await;
        }
        Ok(Reply::Number(count))
    }

    pub(super) async fn count_filters(&mut self) -> Reply {
        let counts_all = self.caller.sees_all() && self.claim.is_none() && self.scope.is_none();
        Reply::Number(match counts_all.then(|| self.engine.namespace.listed_count()).flatten() {
            Some(count) => count,
            None => self.with_filters(b"", |page| page.len()).await,
        } as u64)
    }

    pub(super) async fn list(&mut self, prefix: &[u8]) -> Reply {
        let namespace = &self.engine.namespace.clone();
        self.with_filters(prefix, |mut page| {
            page.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
            let row = |(name, entry): &(Name, Arc<Entry>)| {
                let summary = namespace.describe_entry(entry).summary;
                ListRow {
                    name: name.to_vec(),
                    prob: entry.definition.settings.prob,
                    bytes: summary.bytes,
                    capacity: summary.capacity,
                    size: summary.size,
                }
            };
            Reply::List(page.iter().map(row).collect())
        })
        .await
    }

    pub(super) async fn scan(&mut self, scan: &Scan<'_>) -> Reply {
        let count = usize::try_from(scan.count).unwrap_or(usize::MAX).max(1);
        // Matching costs up to the pattern's length times the name's.
        let cheap = scan.pattern.is_none_or(|pattern| pattern.len() <= 32);
        self.with_page(b"", scan.cursor, count, cheap, |page, next| {
            let wanted = |(name, entry): &&(Name, Arc<Entry>)| {
                scan.family.is_none_or(|family| family == entry.family())
                    && scan.pattern.is_none_or(|pattern| glob_matches(pattern, name))
            };
            let names = page.iter().filter(wanted).map(|(name, _)| name.to_vec()).collect();
            Reply::Page { cursor: next.unwrap_or(0), names }
        })
        .await
    }

    /// Looks at all the caller's filters whose names begin with `prefix`.
    pub(super) async fn with_filters<T>(
        &mut self,
        prefix: &[u8],
        look: impl FnOnce(Page) -> T,
    ) -> T {
        self.with_page(prefix, 0, usize::MAX, true, |page, _| look(page)).await
    }

    /// `cheap` says that `look` spends little on each filter.
    async fn with_page<T>(
        &mut self,
        prefix: &[u8],
        cursor: u64,
        count: usize,
        cheap: bool,
        look: impl FnOnce(Page, Option<u64>) -> T,
    ) -> T {
        let namespace = &self.engine.namespace.clone();
        let most = if self.caller.sees_all() { count } else { usize::MAX };
        let filters = most.min(namespace.filter_count());
        self.pace(filters.min(MAX_QUICK_FILTERS) * 8).await;
        let work = || {
            let (mut page, next) = namespace.page_of(
                |name| name.starts_with(prefix) && self.caller.sees(name),
                cursor,
                count,
                self.claim.as_deref(),
            );
            if let Some(scope) = &self.scope {
                page.retain(|(name, _)| scope.contains_name(name));
            }
            look(page, next)
        };
        if cheap && filters <= MAX_QUICK_FILTERS {
            work()
        } else {
            run_blocking(&self.shared.slow_requests, work).await
        }
    }
}

fn group_fields(status: &GroupStatus) -> Vec<(String, String)> {
    let leader = escape_name(status.leader.as_deref().unwrap_or("none").as_bytes());
    let mut fields = vec![
        field("group_role", status.role_name()),
        field("group_leader", leader),
        field("group_in_step", u8::from(status.is_in_step)),
        field("group_term", status.term),
        field("group_voters", status.voters),
        field("group_unapplied_bytes", status.unapplied_bytes),
    ];
    fields.extend(status.answering_voters.map(|count| field("group_answering_voters", count)));
    fields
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
