//! `CLUSTER`: what Redis Cluster's clients ask to find a filter's node.

use std::fmt::Write;

use super::call::{Call, CommandError, Keyword, Outcome};
use super::format::Format;
use super::local_reply;
use super::writer::Writer;
use crate::name::excerpt;
use crate::{HostPort, Reply, Request, Topology, slot_of};

pub(super) fn cluster<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let subcommand = Keyword::new(call.word()?);
    let (write, will_route): (fn(&Topology, &mut Writer), _) =
        match (subcommand.get(), call.rest.len()) {
            (b"slots", 0) => (write_slots, true),
            (b"shards", 0) => (write_shards, true),
            (b"nodes", 0) => (write_nodes, true),
            (b"info", 0) => (write_info, false),
            (b"myid", 0) => (|topology, out| out.string(node_name(topology.own_id)), false),
            (b"keyslot", 1) => {
                let slot = slot_of(call.word()?);
                return local_reply(Format::fixed(move |out| out.integer(slot)));
            }
            (known @ (b"slots" | b"shards" | b"nodes" | b"info" | b"myid" | b"keyslot"), _) => {
                return Err(CommandError::arity(&format!("cluster|{}", excerpt(known))));
            }
            _ => return Err(subcommand.unknown_subcommand()),
        };
    let format = Format::custom(move |reply, out| match reply {
        Reply::Topology(topology) => write(topology, out),
        _ => out.failure(reply),
    });
    Ok((Request::Topology { will_route }, format))
}

/// `READONLY`, `READWRITE` and `ASKING` change nothing: every node takes any request.
pub(super) fn no_effect<'a>(_: &mut Call<'a, '_>) -> Outcome<'a> {
    local_reply(Format::OK)
}

fn node_name(id: u64) -> String {
    format!("{id:040x}")
}

fn write_slots(topology: &Topology, out: &mut Writer) {
    let shards = topology.shards.iter();
    let mut ranges: Vec<_> =
        shards.flat_map(|shard| shard.slots.ranges().map(|range| (range, &shard.nodes))).collect();
    ranges.sort_unstable_by_key(|(range, _)| *range.start());
    out.array(ranges.len());
    for (range, nodes) in ranges {
        out.array(2 + nodes.len());
        out.integer(*range.start());
        out.integer(*range.end());
        for (id, HostPort { host, port }) in nodes {
            out.array(3);
            out.string(host);
            out.integer(*port);
            out.string(node_name(*id));
        }
    }
}

fn write_shards(topology: &Topology, out: &mut Writer) {
    out.array(topology.shards.len());
    for shard in &topology.shards {
        out.map(2);
        out.string("slots");
        out.array(2 * shard.slots.ranges().count());
        for range in shard.slots.ranges() {
            out.integer(*range.start());
            out.integer(*range.end());
        }
        out.string("nodes");
        out.array(shard.nodes.len());
        for (index, (id, HostPort { host, port })) in shard.nodes.iter().enumerate() {
            let role = if index == 0 { "master" } else { "replica" };
            out.map(7);
            ["id", &node_name(*id), "port"].iter().for_each(|word| out.string(word));
            out.integer(*port);
            let words = ["ip", host, "endpoint", host, "role", role, "replication-offset"];
            words.iter().for_each(|word| out.string(word));
            out.integer(0);
            ["health", "online"].iter().for_each(|word| out.string(word));
        }
    }
}

fn write_nodes(topology: &Topology, out: &mut Writer) {
    let mut text = String::new();
    for shard in &topology.shards {
        for (index, (id, HostPort { host, port })) in shard.nodes.iter().enumerate() {
            let myself = if *id == topology.own_id { "myself," } else { "" };
            let (role, primary, slots) = match index {
                0 => ("master", "-".to_owned(), shard.slots.to_string().replace(',', " ")),
                _ => ("slave", node_name(shard.nodes[0].0), String::new()),
            };
            let (name, gap) = (node_name(*id), if slots.is_empty() { "" } else { " " });
            let _ = writeln!(
                text,
                "{name} {host}:{port}@{port} {myself}{role} {primary} 0 0 0 connected{gap}{slots}"
            );
        }
    }
    out.string(text);
}

/// The state is always `ok`, since a group that is down does not stop the others.
fn write_info(topology: &Topology, out: &mut Writer) {
    let shards = || topology.shards.iter();
    let slots: usize = shards().map(|shard| shard.slots.len()).sum();
    let nodes: usize = shards().map(|shard| shard.nodes.len()).sum();
    let size = shards().filter(|shard| !shard.slots.is_empty()).count();
    out.string(format!(
        "cluster_state:ok\r\ncluster_slots_assigned:{slots}\r\ncluster_slots_ok:{slots}\r\n\
        cluster_slots_pfail:0\r\ncluster_slots_fail:0\r\ncluster_known_nodes:{nodes}\r\n\
        cluster_size:{size}\r\ncluster_current_epoch:0\r\ncluster_my_epoch:0\r\n"
    ));
}
