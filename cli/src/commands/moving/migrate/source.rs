//! The Redis that filters are copied from: one primary, or every primary of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, anyhow, bail, ensure};
use maybed_protocol::escape_name;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo};
use url::Url;

use super::cluster::{self, Member};
use super::node::{FilterType, Node, PASSWORD_VARIABLE};

pub struct Source {
    pub primaries: Vec<Node>,
    /// Each primary's own view of its slots at the start. Empty outside a cluster.
    slots_at_start: Vec<Member>,
    database: i64,
    /// Whether the URL names the database. If not, filters in the others are not overlooked.
    is_database_chosen: bool,
}

/// The keys that match a pattern.
#[derive(Default)]
pub struct Scan {
    /// By name.
    pub filters: BTreeMap<Vec<u8>, Found>,
    /// The database and name of each filter outside the database that is copied.
    pub in_other_databases: BTreeSet<(i64, Vec<u8>)>,
    /// How many keys there are of each type that is not a filter.
    pub other_types: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Found {
    /// An index into [`Source::primaries`].
    pub primary: usize,
    pub filter_type: FilterType,
}

impl Source {
    /// No error holds the URL, since that may hold a password.
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        let info = connection_info(url)?;
        let mut first = Node::connect(info.clone())?;
        let (primaries, slots_at_start) = if first.info()?.is_cluster {
            connect_to_primaries(first, &info)?
        } else {
            (vec![first], Vec::new())
        };
        let is_database_chosen = Url::parse(url).is_ok_and(|url| {
            url.scheme() == "redis" && url.path().len() > 1
                || url.query_pairs().any(|(name, _)| name == "db")
        });
        let database = info.redis_settings().db();
        let mut source = Self { primaries, slots_at_start, database, is_database_chosen };
        source.check_roles()?;
        Ok(source)
    }

    /// Fails unless every node is a primary and has the slots that it had at the start. A replica
    /// may lack keys, and a scan of each node in turn can miss a filter that moves between them.
    pub fn check_roles(&mut self) -> anyhow::Result<()> {
        for (index, node) in self.primaries.iter_mut().enumerate() {
            if let Some(primary) = node.info()?.replica_of {
                bail!(
                    "{node} is a replica, which may lack keys; migrate from its primary, {primary}"
                );
            }
            if let Some(at_start) = self.slots_at_start.get(index) {
                let now = own_slots(node)?;
                ensure!(
                    (now.epoch, &now.slots) == (at_start.epoch, &at_start.slots),
                    "the slots of {node} changed meanwhile; migrate again with --replace"
                );
            }
        }
        Ok(())
    }

    pub fn scan(&mut self, pattern: &[u8]) -> anyhow::Result<Scan> {
        let mut scan = Scan::default();
        for (primary, node) in self.primaries.iter_mut().enumerate() {
            let is_maybed = node.info()?.is_maybed;
            node.scan(pattern, |name, type_name| match FilterType::of(type_name) {
                Some(filter_type) => {
                    let filter_type = if is_maybed { FilterType::Maybed } else { filter_type };
                    scan.filters.insert(name, Found { primary, filter_type });
                }
                None => {
                    let type_name = escape_name(type_name.as_bytes()).into_owned();
                    *scan.other_types.entry(type_name).or_default() += 1;
                }
            })?;
            if self.is_database_chosen {
                continue;
            }
            for other in node.info()?.databases.into_iter().filter(|&one| one != self.database) {
                node.select(other)?;
                node.scan(pattern, |name, type_name| {
                    if FilterType::of(type_name).is_some() {
                        scan.in_other_databases.insert((other, name));
                    }
                })?;
                node.select(self.database)?;
            }
        }
        Ok(scan)
    }
}

fn connection_info(url: &str) -> anyhow::Result<ConnectionInfo> {
    let mut info = url.into_connection_info().map_err(|_| {
        anyhow!("the source must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], without TLS")
    })?;
    // The library ignores them, so `?db=1` would copy database 0.
    ensure!(
        Url::parse(url).is_ok_and(|url| url.scheme() != "redis" || url.query().is_none()),
        "the URL takes no parameters: write redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]"
    );
    if info.redis_settings().password().is_none()
        && let Ok(password) = std::env::var(PASSWORD_VARIABLE)
    {
        let settings = info.redis_settings().clone().set_password(password);
        info = info.set_redis_settings(settings);
    }
    Ok(info)
}

/// The primaries of the cluster that `first` is in, each with its slots.
fn connect_to_primaries(
    mut first: Node,
    info: &ConnectionInfo,
) -> anyhow::Result<(Vec<Node>, Vec<Member>)> {
    let members = cluster::parse(&first.cluster_nodes()?)?;
    // The first connection is kept, since its address may be a tunnel's.
    let mut first = Some(first);
    let (mut primaries, mut slots) = (Vec::new(), Vec::new());
    for member in members.into_iter().filter(|member| !member.slots.is_empty()) {
        let mut node = match first.take_if(|_| member.is_myself) {
            Some(first) => first,
            None => {
                Node::connect(info.clone().set_addr(ConnectionAddr::Tcp(member.host, member.port)))
                    .context("every primary of the cluster is needed")?
            }
        };
        slots.push(own_slots(&mut node)?);
        primaries.push(node);
    }
    if let Some(slot) = cluster::first_slot_without_one_owner(&slots) {
        bail!(
            "slot {slot} of the cluster does not have exactly one primary; see `redis-cli --cluster check`"
        );
    }
    Ok((primaries, slots))
}

/// A node's own line of CLUSTER NODES. No other node's reply shows the slots that it is moving.
fn own_slots(node: &mut Node) -> anyhow::Result<Member> {
    let members = cluster::parse(&node.cluster_nodes()?)?;
    let own = members.into_iter().find(|member| member.is_myself);
    let own = own.with_context(|| format!("{node} does not list itself in CLUSTER NODES"))?;
    ensure!(!own.is_moving_slots, "{node} is moving a slot; migrate once the resharding is over");
    Ok(own)
}
