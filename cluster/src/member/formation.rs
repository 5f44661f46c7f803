//! How a node that has never been in a group gets into one.
//!
//! It asks every node on its list how it stands. If any is in a group, it waits for that group to
//! take it in. Only if none has ever been, one of them founds a group with all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::BasicNode;

use super::Member;
use crate::link::{Standing, Status};
use crate::types::{GroupId, Membership, new_group_id};

const ASK_INTERVAL: Duration = Duration::from_millis(200);
/// Founding another group unasked would deny the keys that the founder had.
const STRANDED: &str = "the group's only copy of the filters was lost before any other node had \
                        received it; stop all nodes and empty their data directories, and restore \
                        a backup into one of them if there were filters";

/// What an applicant is to do next.
#[derive(Debug, PartialEq)]
enum Step {
    Wait(String),
    /// The node that founded the group has lost its disk, and no other had a copy yet.
    Stranded,
    Join(GroupId),
    Found(Membership),
}

impl Member {
    pub(super) async fn find_group(&self) -> io::Result<()> {
        let (store, mut last_told) = (self.replica.store.clone(), String::new());
        let mut was_stranded = false;
        loop {
            let others = self.peer_list.iter().filter(|address| **address != self.address);
            let ask = async |address: &String| (address.clone(), self.peers.status(address).await);
            let answers = join_all(others.map(ask)).await;
            let step = next_step(&self.own_status(), &answers).map_err(io::Error::other)?;
            // The founder may have answered just before it founded the group, but not twice.
            if std::mem::replace(&mut was_stranded, step == Step::Stranded) && was_stranded {
                return Err(io::Error::other(STRANDED));
            }
            match step {
                Step::Stranded => {}
                Step::Wait(cause) if cause == last_told => {}
                Step::Wait(cause) => {
                    tracing::info!("waiting for {cause}");
                    last_told = cause;
                }
                Step::Join(group) => {
                    tracing::info!("joining the group");
                    return store.threads.run(move || store.join(group)).await;
                }
                Step::Found(membership) => {
                    tracing::info!("founding a group of {}", self.peer_list.join(", "));
                    let group = new_group_id(!self.has_filters)?;
                    return store.threads.run(move || store.found(group, membership)).await;
                }
            }
            tokio::time::sleep(ASK_INTERVAL).await;
        }
    }
}

/// An error is a mistake that no waiting mends.
fn next_step(own: &Status, answers: &[(String, io::Result<Status>)]) -> Result<Step, String> {
    let mut nodes = vec![own];
    for (address, status) in
        answers.iter().filter_map(|(to, status)| Some((to, status.as_ref().ok()?)))
    {
        if status.address != *address {
            let own_name = status.address.escape_debug();
            return Err(format!(
                "the node at {address} calls itself {own_name}; list it by that address"
            ));
        }
        if let Some(twin) = nodes.iter().find(|node| node.node == status.node) {
            return Err(format!("{address} has a copy of the data directory of {}", twin.address));
        }
        nodes.push(status);
    }
    let has_filters =
        |node: &&Status| matches!(node.standing, Standing::Applicant { has_filters: true, .. });
    let knows_members = |node: &&Status| matches!(&node.standing, Standing::Member { members, .. } if !members.is_empty());
    let have_all_answered = nodes.len() > answers.len();
    let mut groups = BTreeMap::new();
    for node in &nodes {
        if let Standing::Member { group, members, .. } = &node.standing {
            *groups.entry(*group).or_insert(false) |= members.contains(&own.node);
        }
    }
    match (groups.pop_first(), groups.is_empty()) {
        (None, _) => {}
        (Some(_), false) => return Err("its peers belong to different groups".to_owned()),
        (Some(_), _) if has_filters(&own) => {
            return Err(
                "its peers are a group already, and joining would lose this node's filters; \
                        start it with an empty data directory"
                    .to_owned(),
            );
        }
        (Some((group, true)), _) => return Ok(Step::Join(group)),
        (Some(_), _) if !nodes.iter().any(knows_members) => {
            let waiting = Step::Wait("the group to start".to_owned());
            return Ok(if have_all_answered { Step::Stranded } else { waiting });
        }
        (Some(_), _) => {
            let address = &own.address;
            return Ok(Step::Wait(format!(
                "the group to take this node in; unless it replaces a member with its address, \
                 run `maybed nodes add {address}`"
            )));
        }
    }

    let list = |node: &Status| match &node.standing {
        Standing::Applicant { peers, .. } => peers.clone(),
        Standing::Member { .. } => Vec::new(),
    };
    if let Some(other) = nodes.iter().find(|node| list(node) != list(own)) {
        let (theirs, ours) = (list(other).join(","), list(own).join(","));
        let mismatch =
            format!("{} has the peers {theirs:?}, and this node has {ours:?}", other.address);
        // A silent node may be in a group, and nodes that do not list this one may found one.
        return match have_all_answered && list(other).contains(&own.address) {
            true => Err(mismatch),
            false => Ok(Step::Wait(format!("a group to join, since {mismatch}"))),
        };
    }
    let holders: Vec<_> =
        nodes.iter().copied().filter(has_filters).map(|node| &*node.address).collect();
    if let [first, second, ..] = holders[..] {
        return Err(format!("{first} and {second} both have filters, and only one founder may"));
    }
    let absent = answers
        .iter()
        .filter_map(|(to, status)| Some(format!("{to} ({})", status.as_ref().err()?)));
    if let absent @ [_, ..] = &absent.collect::<Vec<_>>()[..] {
        return Ok(Step::Wait(format!("all founders: {}", absent.join(", "))));
    }
    let founder = holders.first().copied().or(nodes.iter().map(|node| &*node.address).min());
    if founder != Some(&own.address) {
        return Ok(Step::Wait(format!("{} to found the group", founder.unwrap_or_default())));
    }
    let members: BTreeMap<_, _> =
        nodes.iter().map(|node| (node.node, BasicNode::new(&node.address))).collect();
    let voters: BTreeSet<_> = members.keys().copied().collect();
    Membership::new(vec![voters], members).map(Step::Found).map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn applicant(node: u64, has_filters: bool) -> Status {
        let peers = ["1", "2", "3"].map(String::from).into();
        let standing = Standing::Applicant { peers, has_filters };
        Status { node, address: node.to_string(), version: String::new(), standing }
    }

    fn listing(node: u64, peers: &[&str]) -> Option<Status> {
        let peers = peers.iter().map(|peer| peer.to_string()).collect();
        let standing = Standing::Applicant { peers, has_filters: false };
        Some(Status { standing, ..applicant(node, false) })
    }

    fn member(node: u64, group: u8, members: &[u64]) -> Status {
        let standing =
            Standing::Member { group: [group; 16], members: members.into(), applied_position: 0 };
        Status { standing, ..applicant(node, false) }
    }

    /// What node 1 does, given the answers of nodes 2 and 3.
    fn step(has_filters: bool, answers: [Option<Status>; 2]) -> Result<Step, String> {
        let answers = answers.map(|status| status.ok_or(io::ErrorKind::TimedOut.into()));
        let answers: Vec<_> = ["2", "3"].map(String::from).into_iter().zip(answers).collect();
        next_step(&applicant(1, has_filters), &answers)
    }

    #[test]
    fn a_group_forms_only_with_every_founder_and_from_the_one_with_filters() {
        let empty = |node| Some(applicant(node, false));
        assert!(matches!(step(false, [empty(2), empty(3)]), Ok(Step::Found(_))));
        assert!(matches!(step(true, [empty(2), None]), Ok(Step::Wait(_))));
        let waiting = Ok(Step::Wait("3 to found the group".to_owned()));
        assert_eq!(step(false, [empty(2), Some(applicant(3, true))]), waiting);
    }

    #[test]
    fn an_empty_node_never_founds_beside_a_member() {
        let empty = Some(applicant(2, false));
        assert!(matches!(step(false, [empty, Some(member(3, 7, &[9, 3]))]), Ok(Step::Wait(_))));
        assert_eq!(step(false, [None, Some(member(3, 7, &[1, 3]))]), Ok(Step::Join([7; 16])));
    }

    #[test]
    fn another_list_is_no_mistake_while_there_may_be_a_group_to_join() {
        let waits = |answers| matches!(step(false, answers), Ok(Step::Wait(_)));
        assert!(waits([listing(2, &["1", "2"]), None]));
        assert!(waits([listing(2, &["2", "3"]), listing(3, &["2", "3"])]));
    }

    #[test]
    fn a_group_is_stranded_once_no_node_can_have_its_filters() {
        let bare = |node| Some(member(node, 7, &[]));
        assert_eq!(step(false, [bare(2), bare(3)]), Ok(Step::Stranded));
        assert!(matches!(step(false, [bare(2), None]), Ok(Step::Wait(_))));
    }

    #[test]
    fn mistakes_stop_with_their_cause() {
        for (has_filters, answers, cause) in [
            (true, [Some(applicant(2, true)), None], "both have filters"),
            (true, [Some(member(2, 7, &[1])), None], "would lose"),
            (false, [Some(member(2, 7, &[])), Some(member(3, 8, &[]))], "different groups"),
            (false, [listing(2, &["1", "2"]), Some(applicant(3, false))], "has the peers"),
            (false, [Some(Status { node: 1, ..applicant(2, false) }), None], "has a copy"),
            (false, [Some(applicant(3, false)), None], "calls itself 3"),
        ] {
            assert!(step(has_filters, answers).unwrap_err().contains(cause), "{cause}");
        }
    }
}
