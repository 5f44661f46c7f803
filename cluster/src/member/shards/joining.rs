//! How a group gets a place in a cluster, and gives it up.
//!
//! The first group that has not left gives out the numbers. Whoever learns that it has left learns
//! of all the groups that it took in, so no number is given twice.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use maybed_types::{Group, GroupNumber, MAX_GROUPS, ShardMap};
use tokio::time::Instant;

use crate::link::{Answer, CallError, ShardAnswer, ShardCall};
use crate::member::Member;
use crate::member::epoch::Epoch;

const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
const SILENT: &str = "it does not answer as a node of a group; if it is a single node, restart it \
                      with `peers` naming itself";

impl Member {
    /// Asks the node at `address` for a place, unless the cluster has told of one meanwhile.
    pub(super) async fn join(self: &Arc<Self>, epoch: &Epoch, address: &str) -> Result<(), String> {
        let namespace = &epoch.engine().namespace;
        // They would be hidden at once, and dropped soon after.
        if namespace.filter_count() > 0 || namespace.has_lost_names() {
            let cause = "its group has filters, and only an empty group can join a cluster";
            self.failure.send_replace(Some(cause.to_owned()));
            return Err(cause.to_owned());
        }
        if self.known_map().is_none() {
            let call = ShardCall::Apply(self.own_entry().ok_or("this group is still forming")?);
            let link = (&Default::default(), Instant::now() + DIAL_TIMEOUT);
            match self.ask_node(link, address, None, call).await {
                Ok(Answer::Shard(ShardAnswer::Map(map))) => self.learn(&map),
                Ok(Answer::Shard(ShardAnswer::Failed(cause))) => return Err(cause),
                // A single node takes the greeting for the start of a caller's request.
                Err(CallError::NotSent(error)) if error.kind() == ErrorKind::TimedOut => {
                    return Err(SILENT.to_owned());
                }
                Err(CallError::NotSent(error)) => return Err(error.to_string()),
                _ => {}
            }
        }
        let map = self.known_map().ok_or("it does not answer")?;
        let number = self.group_number(&map).ok_or("its map lacks this group")?;
        namespace
            .enter_cluster(number, ShardMap::clone(&map))
            .map_err(|error| error.to_string())?;
        tracing::info!("this is group {number} of the cluster");
        epoch.commit().await
    }

    pub(super) async fn pass_on_application(
        self: &Arc<Self>,
        group: Group,
    ) -> Result<ShardAnswer, String> {
        if Some(group.id) == self.replica.store.group() {
            return Err("it is a node of this same group; the first group needs no join".to_owned());
        }
        self.ask_own_leader(ShardCall::Admit(group)).await.map_err(|error| error.to_string())
    }

    pub(super) async fn admit_group(
        self: &Arc<Self>,
        epoch: &Epoch,
        group: Group,
    ) -> Result<ShardAnswer, String> {
        let namespace = &epoch.engine().namespace;
        if !group.is_plausible() || group.has_left {
            return Err("the group's description makes no sense".to_owned());
        }
        if namespace.ownership().is_none() {
            let own = self.own_entry().filter(|_| self.shards.join.is_none());
            let map = ShardMap::new(own.ok_or("it has not joined a cluster itself yet")?);
            namespace.enter_cluster(0, map).map_err(|error| error.to_string())?;
        }
        let first = epoch.change_map(|map, own| {
            let first = map.groups().next().map_or(own, |(number, _)| number);
            if map.number_of(group.id).is_none() {
                require_free_addresses(map, &group)?;
            }
            if first == own && map.number_of(group.id).is_none() {
                let is_full = || format!("a cluster takes {MAX_GROUPS} groups in its life");
                map.add_group(group.clone()).ok_or_else(is_full)?;
            }
            Ok(first)
        })?;
        epoch.commit().await?;
        let map = self.known_map().ok_or("this node has lost the lead")?;
        if map.number_of(group.id).is_some() {
            return Ok(ShardAnswer::Map(ShardMap::clone(&map)));
        }
        let answer = self.ask_group(&map, first, ShardCall::Admit(group)).await;
        answer.map_err(|_| format!("group {first}, which takes in new groups, does not answer"))
    }

    /// From then on the group refuses every move into it.
    pub(super) async fn leave(self: &Arc<Self>, epoch: &Epoch) -> Result<ShardAnswer, String> {
        epoch.change_map(|map, own| {
            let slots = map.slots(|whose| whose.owner == own || whose.destination() == Some(own));
            if !slots.is_empty() {
                return Err(format!("group {own} still has {} slots", slots.len()));
            }
            map.change_group(own, |group| group.has_left = true);
            Ok(())
        })?;
        epoch.commit().await?;
        // The group may be stopped as soon as this returns, and nobody else can tell the news.
        match self.announce().await {
            true => Ok(ShardAnswer::Done),
            false => Err("no other group has heard yet that it has left".to_owned()),
        }
    }

    /// Takes out a group that cannot say so itself. Only a slot's owner can have given it to that
    /// group, so all owners must answer. If a move ends meanwhile, its slots keep the group in.
    pub(super) async fn evict(
        self: &Arc<Self>,
        epoch: &Epoch,
        number: GroupNumber,
    ) -> Result<ShardAnswer, String> {
        let survey = self.survey().await.map_err(|error| error.to_string())?;
        epoch.change_map(|map, own| {
            map.merge(&survey.map);
            if map.groups().next().is_none_or(|(first, _)| first != own) || number == own {
                return Err(format!("group {own} cannot take out group {number}"));
            }
            let is_silent = |it: &GroupNumber| survey.reports.get(it).is_none_or(Option::is_none);
            let needed = map.groups().map(|(it, _)| it).filter(|it| map.involves(*it));
            if let Some(it) = needed.filter(|it| *it == number || is_silent(it)).min() {
                return Err(format!("group {it} has slots, or is getting some, and must answer"));
            }
            map.change_group(number, |group| group.has_left = true);
            Ok(())
        })?;
        epoch.commit().await?;
        let member = self.clone();
        tokio::spawn(async move { member.announce().await });
        let map = self.known_map().ok_or("this node has lost the lead")?;
        Ok(ShardAnswer::Map(ShardMap::clone(&map)))
    }
}

/// A new group at another's address is that group without its disks.
fn require_free_addresses(map: &ShardMap, new: &Group) -> Result<(), String> {
    for (number, group) in map.groups() {
        let mut addresses = group.nodes.iter().map(|node| &node.address);
        if let Some(address) = addresses.find(|it| new.nodes.iter().any(|new| new.address == **it))
        {
            return Err(format!(
                "{address} is a node of group {number}, whose data this group lacks; bring back \
                 its directories, or run `maybed shards remove {number}` if it has no slots"
            ));
        }
    }
    Ok(())
}
