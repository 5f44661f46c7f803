//! Servers that form a group, each on a port that stays reserved while it is stopped.

use std::fs;
use std::panic::{self, AssertUnwindSafe};

use maybed_client::Node;
use maybed_client::blocking::Client;
use tokio::net::TcpSocket;

use crate::harness::{Connection, Server, Stop, wait_until};

/// What callers may be told while the group has no leader.
const ELECTION_ERRORS: [&str; 5] = [
    "cannot reach a majority",
    "outcome unknown",
    "lost the lead",
    "is reloading",
    "take the lead",
];
const MAX_ATTEMPTS: usize = 3;

pub struct Group {
    pub nodes: Vec<Server>,
    /// These are bound and never listen. A server may then take their ports by number, while the
    /// system gives them to nobody else.
    ports: Vec<TcpSocket>,
}

/// Runs a test again if it meets an error that no holding prevents on a starved machine: a write is
/// under way when the lead is lost, or one over RESP takes 2 s. A wrong answer fails it at once.
pub fn despite_elections(test: impl Fn()) {
    for _ in 1..MAX_ATTEMPTS {
        let Err(cause) = panic::catch_unwind(AssertUnwindSafe(&test)) else { return };
        if !cause.downcast_ref::<String>().is_some_and(|message| is_election_error(message)) {
            panic::resume_unwind(cause);
        }
    }
    test();
}

pub fn is_election_error(reply: &str) -> bool {
    ELECTION_ERRORS.iter().any(|words| reply.contains(words))
}

impl Group {
    /// Three nodes with default settings, which have a leader.
    pub fn start() -> Self {
        let mut group = Self::unstarted(&[]);
        group.launch();
        group
    }

    pub fn unstarted(flags: &[&str]) -> Self {
        Self::of_size(3, flags)
    }

    /// This many nodes, which are yet to be started.
    pub fn of_size(size: usize, flags: &[&str]) -> Self {
        let mut group = Self { nodes: Vec::new(), ports: Vec::new() };
        (0..size).for_each(|_| _ = group.push(flags));
        let peers = group.addresses();
        group.nodes.iter_mut().for_each(|node| set_peers(node, &peers));
        group
    }

    /// Makes another server, whose peers are itself and those before it. Returns its index.
    pub fn push(&mut self, flags: &[&str]) -> usize {
        let ports = std::iter::repeat_with(reserve_ports).flatten().next().unwrap();
        let mut node = Server::unstarted(flags);
        node.listen = ports[0].local_addr().unwrap().to_string();
        self.nodes.push(node);
        self.ports.extend(ports);
        let (index, peers) = (self.nodes.len() - 1, self.addresses());
        set_peers(&mut self.nodes[index], &peers);
        index
    }

    /// Starts the nodes that are stopped, and waits until all serve.
    pub fn launch(&mut self) {
        self.nodes.iter_mut().filter(|node| !node.is_started()).for_each(Server::launch);
        self.wait_until_served();
    }

    /// Waits until each running node answers a read, and the group takes a write through it.
    pub fn wait_until_served(&self) {
        for node in self.running() {
            let mut client = node.connect();
            for command in ["info no-filter", "drop no-filter"] {
                wait_until("a node serves", || client.ask(command) == "Filter does not exist");
            }
        }
    }

    /// Waits until the members are the running nodes, and each has a vote.
    pub fn wait_until_whole(&self) {
        let mut running: Vec<_> = self.running().map(|node| &node.listen).collect();
        running.sort();
        for index in (0..self.nodes.len()).filter(|index| self.nodes[*index].is_started()) {
            wait_until("the running nodes are the voters", || {
                let members = self.members(index);
                members.iter().map(|member| &member.address).eq(running.iter().copied())
                    && members.iter().all(|member| member.reachable && member.role != "learner")
            });
        }
        self.wait_until_served();
    }

    /// The addresses of all nodes, with commas between them.
    pub fn addresses(&self) -> String {
        self.nodes.iter().map(|node| &*node.listen).collect::<Vec<_>>().join(",")
    }

    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_started())
    }

    /// A connection to each running node.
    pub fn connections(&self) -> Vec<Connection> {
        self.running().map(Server::connect).collect()
    }

    /// The members as one node lists them.
    pub fn members(&self, index: usize) -> Vec<Node> {
        Client::connect(&self.nodes[index].listen).unwrap().nodes().unwrap_or_default()
    }

    /// The indexes of the leader and of two other nodes.
    pub fn roles(&self) -> [usize; 3] {
        let leads = |index: &usize| {
            let node = &self.nodes[*index];
            let is_leader = |row: &Node| row.role == "leader" && row.address == node.listen;
            node.is_started() && self.members(*index).iter().any(is_leader)
        };
        let mut leader = None;
        wait_until("a node leads", || {
            leader = (0..self.nodes.len()).find(leads);
            leader.is_some()
        });
        [0, 1, 2].map(|step| (leader.unwrap() + step) % self.nodes.len())
    }

    /// Connections to the leader and to two other nodes.
    pub fn connect(&self) -> [Connection; 3] {
        self.roles().map(|index| self.nodes[index].connect())
    }

    /// Moves the lead to a node.
    pub fn lead_with(&self, index: usize) {
        let node = &self.nodes[index];
        let command = format!("nodes transfer {}", node.listen);
        wait_until("the lead moves", || node.connect().ask(&command) == "Done");
        self.wait_until_served();
    }

    /// Kills a node, and deletes its data.
    pub fn wipe(&mut self, index: usize) {
        self.nodes[index].stop(Stop::Kill);
        fs::remove_dir_all(self.nodes[index].data_dir()).unwrap();
    }

    #[track_caller]
    pub fn assert_holds(&self, name: &str, numbers: impl IntoIterator<Item = u64> + Clone) {
        for mut client in self.connections() {
            client.assert_holds(name, numbers.clone());
        }
    }
}

/// A member also listens 10,000 above its port, where it could take another node's.
fn reserve_ports() -> Option<[TcpSocket; 2]> {
    let reserve = |port| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], port).into()).ok()?;
        // Set only now, so that the binding fails if another test has reserved the port.
        socket.set_reuseaddr(true).unwrap();
        Some(socket)
    };
    let main = reserve(0).unwrap();
    let second = reserve(main.local_addr().unwrap().port().checked_add(10_000)?)?;
    Some([main, second])
}

/// An empty list makes it a single node.
pub fn set_peers(node: &mut Server, peers: &str) {
    node.variables.retain(|(name, _)| *name != "MAYBED_PEERS");
    node.variables.extend((!peers.is_empty()).then(|| ("MAYBED_PEERS", peers.to_owned())));
}

/// Waits until a node stops by itself, and returns what it said.
#[track_caller]
pub fn last_words(node: &mut Server) -> String {
    let finished = node.wait();
    assert_eq!(finished.code, Some(1), "{finished:?}");
    finished.stderr
}

/// Sends text commands in one write, and returns their replies.
pub fn pipeline(client: &mut Connection, commands: &[&str]) -> Vec<String> {
    client.send(commands.join("\n") + "\n").unwrap();
    commands.iter().map(|_| client.read_text().unwrap().trim_end().to_owned()).collect()
}

/// Does the same with RESP. Each reply comes on one line.
pub fn resp_pipeline(client: &mut Connection, commands: &[&str]) -> Vec<String> {
    let encode = |command: &&str| {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).get_packed_command()
    };
    client.send(commands.iter().flat_map(encode).collect::<Vec<_>>()).unwrap();
    commands.iter().map(|_| client.read_resp().unwrap().trim_end().replace("\r\n", " ")).collect()
}
