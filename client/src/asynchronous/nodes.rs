//! The members of a group. A single server refuses these calls with `Conflict`.

use crate::fields::{field, parse_lines};
use crate::{Client, Result};

/// One member of a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its `HOST:PORT`, as the other nodes reach it.
    pub address: String,
    /// Its identity, in hexadecimal. A node that loses its disk comes back with another.
    pub id: String,
    /// `leader`, `follower`, or `learner` while it catches up and has no vote.
    pub role: String,
    /// How much of the leader's log it lacks, if that is known.
    pub lag_bytes: Option<u64>,
    /// Its version of maybed, if that is known.
    pub version: Option<String>,
    /// Whether it answers the other nodes.
    pub reachable: bool,
}

impl Client {
    /// The members of the server's group.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        parse_lines(self.query(["nodes"]).await?, 0, Node::parse)
    }

    /// Makes the node at `HOST:PORT` a member.
    pub async fn add_node(&self, address: &str) -> Result<()> {
        self.change(&[b"nodes", b"add", address.as_bytes()]).await
    }

    /// Ends the membership of the node at `HOST:PORT`.
    pub async fn remove_node(&self, address: &str) -> Result<()> {
        self.change(&[b"nodes", b"remove", address.as_bytes()]).await
    }

    /// Makes the member at `HOST:PORT` the leader, or any other that is up to date.
    pub async fn transfer_leadership(&self, address: Option<&str>) -> Result<()> {
        let words = ["nodes", "transfer"].into_iter().chain(address).map(str::as_bytes);
        self.change(&words.collect::<Vec<_>>()).await
    }
}

impl Node {
    /// Passes over the words that it does not know, which a later version may add.
    fn parse(line: &str) -> Option<Self> {
        let field = |name| field(line, name);
        let known = |name| field(name).map(|value| Some(value).filter(|value| *value != "unknown"));
        Some(Self {
            address: field("address")?.to_owned(),
            id: field("id")?.to_owned(),
            role: field("role")?.to_owned(),
            lag_bytes: known("lag_bytes")?.map(str::parse).transpose().ok()?,
            version: known("version")?.map(str::to_owned),
            reachable: field("reachable")? == "1",
        })
    }
}
