//! `shards`: what an operator asks of a cluster of groups.

use std::fmt::Write;

use maybed_cluster::{Member, PlannedMove, Report, ShardError};
use maybed_protocol::{
    Error, ErrorCode, Group, GroupNumber, Reply, ShardMap, ShardsOp, escape_name,
};

use super::Executor;
use super::info::field;
use super::pacing::run_blocking;
use crate::errors::from_shards;
use crate::filter_search::Query;

impl Executor<'_> {
    pub(super) async fn shards(&mut self, op: ShardsOp<'_>) -> Result<Reply, Error> {
        let member = self.require_group()?;
        self.require_no_transaction()?;
        let reply = match op {
            ShardsOp::List => member.survey().await.map(|survey| {
                let usage =
                    |number| describe_usage(survey.reports.get(&number).and_then(Option::as_ref));
                list_groups(&survey.map, usage)
            }),
            ShardsOp::Map => list_map(member),
            ShardsOp::Plan { drained } => {
                member.plan_moves(drained).await.map(|it| list_moves(&it))
            }
            ShardsOp::Move { from, to, slots } => {
                let slots = slots.parse().map_err(|error| bad_arguments(&error))?;
                member.move_slots((from, to), slots).await.map(|sent_bytes| {
                    let moving = field("moving", u8::from(sent_bytes.is_some()));
                    Reply::Fields(vec![moving, field("sent_bytes", sent_bytes.unwrap_or(0))])
                })
            }
            ShardsOp::Leave { group } => member.remove_group(group).await.map(|()| Reply::Done),
            ShardsOp::Search { query } => {
                let query = Query::parse(query).map_err(|problem| bad_arguments(&problem))?;
                let search = || {
                    query.search(&self.engine.namespace, self.scope.as_ref(), &self.caller).encode()
                };
                Ok(Reply::Bytes(run_blocking(&self.shared.slow_requests, search).await))
            }
        };
        reply.map_err(from_shards)
    }
}

fn list_map(member: &Member) -> Result<Reply, ShardError> {
    let map = member.shard_map().ok_or(ShardError::NotJoined)?;
    Ok(list_groups(&map, |number| format!(" id={}", group_id(&map, number))))
}

/// By this a client knows that an address in the map leads to the group.
pub(super) fn group_id(map: &ShardMap, number: GroupNumber) -> String {
    format!("{:032x}", map.group(number).map_or(0, |group| u128::from_be_bytes(group.id)))
}

fn list_groups(map: &ShardMap, more: impl Fn(GroupNumber) -> String) -> Reply {
    let line = |(number, group): (_, &Group)| {
        let nodes: Vec<_> =
            group.nodes.iter().map(|it| escape_name(it.address.as_bytes())).collect();
        let slots = map.slots(|whose| whose.owner == number);
        format!("group={number} nodes={} slots={slots}{}\n", nodes.join(","), more(number))
    };
    Reply::Text(map.groups().map(line).collect())
}

fn describe_usage(report: Option<&Report>) -> String {
    let Some(report) = report else { return " reachable=0".to_owned() };
    let (usage, lost_names) = (report.total(), u8::from(report.has_lost_names));
    format!(
        " reachable=1 filters={} bytes={} max_bytes={} lost_names={lost_names} renames_mark={}",
        usage.filters, usage.bytes, report.max_memory_bytes, report.renames_mark
    )
}

/// The first line is there so that the text protocol sends a block when there are no moves too.
fn list_moves(moves: &[PlannedMove]) -> Reply {
    let mut text = format!("moves={}\n", moves.len());
    for PlannedMove { from, to, slots, usage } in moves {
        let (filters, bytes) = (usage.filters, usage.bytes);
        let _ = writeln!(text, "from={from} to={to} filters={filters} bytes={bytes} slots={slots}");
    }
    Reply::Text(text)
}

fn bad_arguments(cause: &impl ToString) -> Error {
    Error::new(ErrorCode::BadArguments, cause.to_string())
}
