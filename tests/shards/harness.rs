//! Groups that form a cluster.

use maybed_client::Shard;
use maybed_client::blocking::Client;
use maybed_protocol::slot_of;

use crate::group::harness::Group;
use crate::harness::{Server, wait_until};

/// A group's number is its index.
pub struct Cluster {
    pub groups: Vec<Group>,
}

impl Cluster {
    /// Groups of these sizes. The first still has all slots.
    pub fn start(sizes: &[usize], flags: &[&str]) -> Self {
        let mut cluster = Self { groups: Vec::new() };
        sizes.iter().for_each(|size| cluster.grow(*size, flags));
        cluster
    }

    /// Three groups of one node, with a third of the slots each.
    pub fn balanced(flags: &[&str]) -> Self {
        let cluster = Self::start(&[1; 3], flags);
        cluster.node(0).run("shards rebalance");
        cluster
    }

    /// Starts a group that joins through the last one, and waits until every node knows of it.
    pub fn grow(&mut self, size: usize, flags: &[&str]) {
        self.grow_with(size, flags, |_| {});
    }

    /// Does the same with a group that `prepare` has seen first.
    pub fn grow_with(&mut self, size: usize, flags: &[&str], prepare: impl Fn(&mut Group)) {
        let mut group = Group::of_size(size, flags);
        prepare(&mut group);
        if let Some(last) = self.groups.last() {
            let join = ("MAYBED_JOIN", last.nodes[0].listen.clone());
            group.nodes.iter_mut().for_each(|node| node.variables.push(join.clone()));
        }
        group.launch();
        self.groups.push(group);
        for node in self.nodes() {
            let lines = || node.connect().ask("shards map").matches("group=").count();
            wait_until("a node knows of all groups", || lines() == self.groups.len());
        }
    }

    /// The first node of a group.
    pub fn node(&self, group: usize) -> &Server {
        &self.groups[group].nodes[0]
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Server> {
        self.groups.iter().flat_map(Group::running)
    }

    pub fn shards(&self) -> Vec<Shard> {
        Client::connect(&self.nodes().next().unwrap().listen).unwrap().shards().unwrap()
    }

    /// A name with this stem for each group, in whose slots it is.
    pub fn names(&self, stem: &str) -> Vec<String> {
        let name_in = |shard: &Shard| {
            let mut names = (0..).map(|number| format!("{stem}{number}"));
            names.find(|name| shard.slots.contains_name(name.as_bytes())).unwrap()
        };
        self.shards().iter().map(name_in).collect()
    }

    /// Moves the slot of a name. Returns the last reply, which is the cause if that fails.
    pub fn move_slot_of(&self, name: &str, from: usize, to: usize) -> String {
        let command = format!("shards move {from} {to} {}", slot_of(name.as_bytes()));
        let (mut client, mut reply) = (self.node(from).connect(), String::new());
        wait_until("the move ends", || {
            reply = client.ask(&command);
            !reply.contains("moving 1")
        });
        reply
    }

    /// How many filters a group's first node holds, whether or not it serves them.
    pub fn held_by(&self, group: usize) -> u64 {
        let stats = Client::connect(&self.node(group).listen).unwrap().stats().unwrap();
        stats.number("filters").unwrap()
    }
}
