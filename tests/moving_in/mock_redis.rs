//! A mock of Redis with RedisBloom, alone or in a cluster, whose filters all hold the fixture.
//!
//! A key's name decides how it behaves. `text`, `cuckoo` and `valkey` have those types, and `brief`
//! expires. Once the bits of `busy` have been dumped, it gains a key, `late` appears, `a-vanishing`
//! is deleted and `a-retyped` becomes a cuckoo filter.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use super::redisbloom_dump;

pub const PASSWORD: &str = "open-sesame";

#[derive(Default)]
pub struct MockRedis {
    pub names: &'static [&'static str],
    pub in_database_3: &'static [&'static str],
    pub is_replica: bool,
    /// It closes the connection at once.
    pub is_down: bool,
    /// Its epoch in the cluster rises once `busy` has been dumped.
    pub gains_slots_later: bool,
    /// The reply to CLUSTER NODES, or empty outside a cluster.
    pub cluster_nodes: String,
}

/// Starts nodes that have these slots, and returns their addresses.
pub fn cluster<const N: usize>(nodes: [(MockRedis, &str); N]) -> Vec<String> {
    let listeners = [(); N].map(|()| listen());
    let addresses: Vec<_> = listeners.iter().map(|(_, address)| address.clone()).collect();
    let slots = nodes.each_ref().map(|(_, slots)| *slots);
    for (own, ((mut node, _), (listener, _))) in nodes.into_iter().zip(listeners).enumerate() {
        for (id, (address, slots)) in addresses.iter().zip(slots).enumerate() {
            let role = if slots.is_empty() { "slave 0" } else { "master -" };
            // A node shows slots that are being moved only on its own line.
            let (myself, slots) = if id == own {
                ("myself,", slots)
            } else {
                ("", slots.split(" [").next().unwrap())
            };
            node.cluster_nodes +=
                &format!("{id} {address}@0 {myself}{role} 0 0 1 connected {slots}\n");
        }
        std::thread::spawn(move || node.serve(&listener));
    }
    addresses
}

impl MockRedis {
    pub fn with(names: &'static [&'static str]) -> Self {
        Self { names, ..Self::default() }
    }

    /// Serves one connection, and returns the address.
    pub fn start(self) -> String {
        let (listener, address) = listen();
        std::thread::spawn(move || self.serve(&listener));
        address
    }

    fn serve(&self, listener: &TcpListener) {
        let mut socket = listener.accept().unwrap().0;
        if self.is_down {
            return;
        }
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
        let (dump, mut is_late, mut names) = (redisbloom_dump(), false, self.names);
        while let Some(count) = lines.next() {
            let count: usize = count[1..].parse().unwrap();
            let words: Vec<_> = lines.by_ref().take(2 * count).skip(1).step_by(2).collect();
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let reply = match words[..] {
                ["AUTH", PASSWORD] | ["PING"] | ["CLIENT", ..] => "+OK\r\n".into(),
                ["INFO"] => bulk(&self.info()).into(),
                ["CLUSTER", "NODES"] if is_late && self.gains_slots_later => {
                    bulk(&self.cluster_nodes.replace("1 connected", "2 connected")).into()
                }
                ["CLUSTER", "NODES"] => bulk(&self.cluster_nodes).into(),
                ["SELECT", database] => {
                    names = if database == "3" { self.in_database_3 } else { self.names };
                    "+OK\r\n".into()
                }
                ["SCAN", "0", ..] => "*2\r\n$1\r\n7\r\n*0\r\n".into(),
                ["SCAN", "7", ..] => {
                    let hidden = if is_late { "a-vanishing" } else { "late" };
                    let shown: Vec<_> = names
                        .iter()
                        .filter(|name| **name != hidden)
                        .map(|name| bulk(name))
                        .collect();
                    format!("*2\r\n$1\r\n0\r\n*{}\r\n{}", shown.len(), shown.concat()).into()
                }
                [_, name, ..] if !names.contains(&name) => "-ERR not found\r\n".into(),
                [_, "a-vanishing", ..] if is_late => "-ERR not found\r\n".into(),
                ["TYPE", "a-retyped"] if is_late => "+MBbloomCF\r\n".into(),
                [_, "a-retyped", ..] if is_late => "-WRONGTYPE Operation against a key\r\n".into(),
                ["TYPE", "text"] => "+string\r\n".into(),
                ["TYPE", "cuckoo"] => "+MBbloomCF\r\n".into(),
                ["TYPE", "valkey"] => "+bloomfltr\r\n".into(),
                ["TYPE", _] => "+MBbloom--\r\n".into(),
                ["CF.INFO", "cuckoo"] => {
                    "*4\r\n+Size\r\n:1080\r\n+Number of items inserted\r\n:100\r\n".into()
                }
                ["BF.CARD", "valkey"] => ":100\r\n".into(),
                ["PTTL", "brief"] => ":3600000\r\n".into(),
                ["PTTL", _] => ":-1\r\n".into(),
                ["BF.SCANDUMP", name, iterator] => {
                    let iterator: u64 = iterator.parse().unwrap();
                    let (next, mut chunk) =
                        dump.iter().find(|(next, _)| *next > iterator).unwrap().clone();
                    chunk[0] ^= u8::from(name == "busy" && is_late && next == 1);
                    is_late |= name == "busy" && next > 1;
                    [format!("*2\r\n:{next}\r\n${}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"]
                        .concat()
                }
                _ => Vec::from("-ERR refused\r\n"),
            };
            let _ = socket.write_all(&reply);
        }
    }

    fn info(&self) -> String {
        let role = match self.is_replica {
            true => "slave\r\nmaster_host:primary.invalid\r\nmaster_port:6379",
            false => "master",
        };
        let is_cluster = u8::from(!self.cluster_nodes.is_empty());
        let third = if self.in_database_3.is_empty() { "" } else { "db3:keys=2,expires=0\r\n" };
        format!(
            "# Replication\r\nrole:{role}\r\n\r\n# Cluster\r\ncluster_enabled:{is_cluster}\r\n\r\n\
             # Keyspace\r\ndb0:keys=1,expires=0\r\n{third}"
        )
    }
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}
