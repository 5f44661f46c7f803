//! `stats`: figures about the server, as far as the caller may see them.

use maybed_cluster::GroupStatus;
use maybed_engine::{Journal, Page};
use maybed_protocol::{Reply, escape_name};

use super::Executor;
use super::info::field;
use super::shards::group_id;
use crate::usage::Usage;

impl Executor<'_> {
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
