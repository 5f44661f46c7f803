//! The settings that make a server one node of a group.

use std::net::IpAddr;

use maybed_protocol::HostPort;

use super::{Config, ConfigError, Password, is_loopback};

const MAX_PEERS: usize = 9;
/// As random hexadecimal digits, these are 128 bits.
const MIN_CLUSTER_PASSWORD_BYTES: usize = 32;

/// How a node learns that its copy holds every acknowledged write, before it answers a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reads {
    /// A majority confirms the leader, which needs no clock.
    Barrier,
    /// The leader trusts its lease, which assumes that clocks do not stop.
    Lease,
}

impl Config {
    /// The address by which the other nodes know this one.
    pub fn own_address(&self) -> Result<String, ConfigError> {
        let own = self.advertise.clone().unwrap_or_else(|| self.listen.to_string());
        if self.peers.is_empty() || self.peers.contains(&own) {
            return Ok(own);
        }
        let peers = self.peers.join(", ");
        Err(match self.advertise {
            Some(_) => ConfigError::new(
                "advertise",
                format!(
                    "{own} is not among the peers ({peers}). Set it to this node's entry there"
                ),
            ),
            None => ConfigError::new(
                "peers",
                format!(
                    "the listening address {own} is not among them ({peers}). List this node \
                    too, and name its entry with --advertise"
                ),
            ),
        })
    }

    /// The address that Redis Cluster's clients are given for a member that has this port for them.
    pub(crate) fn announced(&self, port: u16) -> Option<String> {
        let usual = || Some(HostPort { port, ..self.own_address().ok()?.parse().ok()? });
        self.redis_cluster_announce.clone().or_else(usual).map(|address| address.to_string())
    }

    /// The cluster password as it is now, which must be long and not one that callers have.
    pub fn read_cluster_password(&self) -> Result<Option<Password>, ConfigError> {
        let Some(source) = &self.cluster_password else { return Ok(None) };
        let cluster_password = source.read()?;
        if cluster_password.reveal().len() < MIN_CLUSTER_PASSWORD_BYTES {
            let problem = format!(
                "it must have at least {MIN_CLUSTER_PASSWORD_BYTES} bytes, or it could be guessed. \
                 Make one with `openssl rand -hex 24`"
            );
            return Err(ConfigError::new("cluster_password", problem));
        }
        for (name, other) in
            [("password", &self.password), ("read_only_password", &self.read_only_password)]
        {
            if let Some(other) = other
                && other.read()? == cluster_password
            {
                let problem =
                    format!("it must differ from {name}, or a caller could act as a node");
                return Err(ConfigError::new("cluster_password", problem));
            }
        }
        Ok(Some(cluster_password))
    }

    pub(super) fn check_group(&self) -> Result<(), ConfigError> {
        if self.peers.is_empty() {
            return self.check_single_node();
        }
        self.own_address()?;
        if self.join.as_ref().is_some_and(|address| self.peers.contains(address)) {
            let problem = "it is among the peers. Name a node of another group, or for the first \
                           group leave it out";
            return Err(ConfigError::new("join", problem));
        }
        if self.cluster_ca.is_some() && self.tls_cert.is_none() {
            let problem = "it needs tls_cert and tls_key, without which nodes do not use TLS";
            return Err(ConfigError::new("cluster_ca", problem));
        }
        if self.read_cluster_password()?.is_some() {
            return Ok(());
        }
        let mut others = self.peers.iter().chain(&self.join);
        let is_local = is_loopback(self.listen)
            && self.redis_cluster_listen.is_none_or(is_loopback)
            && others.all(|address| is_local(address));
        let danger = match (is_local, self.needs_password()) {
            (true, false) => return Ok(()),
            (true, true) => "a caller without the password could act as a node",
            (false, _) => "anyone who can reach a node could act as one",
        };
        let problem = format!(
            "{danger}. Give every node the same cluster password \
            (MAYBED_CLUSTER_PASSWORD or --cluster-password-file)"
        );
        Err(ConfigError::new("peers", problem))
    }

    /// A server that was meant for a group must not start alone, and answer from its own data.
    fn check_single_node(&self) -> Result<(), ConfigError> {
        let given = [
            ("advertise", self.advertise.is_some()),
            ("join", self.join.is_some()),
            ("redis_cluster_listen", self.redis_cluster_listen.is_some()),
            ("cluster_password", self.cluster_password.is_some()),
            ("cluster_ca", self.cluster_ca.is_some()),
            ("reads", self.reads != Reads::Barrier),
        ];
        given.into_iter().find(|(_, is_given)| *is_given).map_or(Ok(()), |(name, _)| {
            Err(ConfigError::new(name, "it is for a group. Set peers as well, or leave it out"))
        })
    }
}

fn is_local(peer: &str) -> bool {
    let is_loopback_ip = |ip: IpAddr| ip.to_canonical().is_loopback();
    peer.parse().is_ok_and(|HostPort { host, .. }| {
        host == "localhost" || host.parse().is_ok_and(is_loopback_ip)
    })
}

/// An empty list is refused, since an unset shell variable would otherwise start a single node.
pub(super) fn peers(text: &str) -> Result<Vec<String>, String> {
    let mut peers = Vec::new();
    for entry in text.split(',').filter(|entry| !entry.trim().is_empty()) {
        let peer = node_address(entry).map_err(|one| format!("a list with commas, each {one}"))?;
        if peers.contains(&peer) {
            return Err(format!("free of repeats, but has {peer} twice"));
        }
        if peers.len() == MAX_PEERS {
            return Err(format!("at most {MAX_PEERS} addresses"));
        }
        peers.push(peer);
    }
    if peers.is_empty() { Err("at least one address".to_owned()) } else { Ok(peers) }
}

pub(super) fn node_address(text: &str) -> Result<String, String> {
    reachable(text, "other nodes").map(|address| address.to_string())
}

pub(super) fn reachable(text: &str, by_whom: &str) -> Result<HostPort, String> {
    let is_reachable = |HostPort { host, port }: &HostPort| {
        *port != 0 && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    };
    let address = text.trim().parse().ok().filter(is_reachable);
    address
        .ok_or_else(|| format!("a host and a port that {by_whom} can reach, such as 10.0.0.1:8673"))
}

pub(super) fn reads(text: &str) -> Result<Reads, String> {
    match text.to_ascii_lowercase().as_str() {
        "barrier" => Ok(Reads::Barrier),
        "lease" => Ok(Reads::Lease),
        _ => Err("barrier or lease".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Sources;

    /// Loads and checks a settings file whose lines are joined by semicolons.
    fn load(lines: &str) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.replace(';', "\n").replace("LONG", &"0f".repeat(16))).unwrap();
        let mut config = Config::default();
        let sources = Sources { file: Some(file.path().into()), ..Sources::default() };
        let outcome = config.apply_sources(&sources).and_then(|()| config.check());
        outcome.map(|()| config).map_err(|error| error.to_string())
    }

    #[test]
    fn addresses_compare_however_they_are_spelled() {
        for peers in ["'A, b:1,[0::1],'", "['A', 'b:1', '[0::1]']"] {
            let lines =
                format!("peers={peers};advertise='a:8673';cluster_password='LONG';reads='Lease'");
            let config = load(&lines).unwrap();
            assert_eq!(config.peers, ["a:8673", "b:1", "[::1]:8673"]);
            assert_eq!(
                (config.own_address().unwrap(), config.reads),
                ("a:8673".into(), Reads::Lease)
            );
        }
    }

    #[test]
    fn a_group_on_loopback_needs_no_password() {
        let config = load("peers='127.0.0.1,localhost:2,[::1]:3'").unwrap();
        assert_eq!(config.own_address().unwrap(), "127.0.0.1:8673");
    }

    #[test]
    fn unsafe_and_senseless_groups_are_refused_with_the_cause() {
        for (lines, cause) in [
            ("peers=''", "at least one"),
            ("peers='a,A:8673'", "a:8673 twice"),
            ("peers='a,b,c,d,e,f,g,h,i,j'", "at most 9"),
            ("peers='a b'", "a list with commas"),
            ("peers='0.0.0.0:1'", "can reach"),
            ("peers='a:0'", "can reach"),
            ("peers='a,b'", "--advertise"),
            ("peers='a,b';advertise='c'", "c:8673 is not among"),
            ("peers='127.0.0.1,b'", "anyone who can reach a node"),
            (
                "peers='localhost';advertise='localhost';listen='0.0.0.0:1'",
                "anyone who can reach a node",
            ),
            ("peers='127.0.0.1';password='p'", "a caller without the password"),
            ("peers='127.0.0.1';cluster_password='0123456789abcdef0123456789abcde'", "32 bytes"),
            ("peers='127.0.0.1';password='LONG';cluster_password='LONG'", "differ from password"),
            (
                "peers='127.0.0.1';password='p';read_only_password='LONG';cluster_password='LONG'",
                "differ from read_only_password",
            ),
            ("peers='127.0.0.1';cluster_ca='ca.pem'", "needs tls_cert"),
            ("advertise='a'", "advertise: it is for a group"),
            ("redis_cluster_listen='127.0.0.1:1'", "redis_cluster_listen: it is for a group"),
            ("peers='127.0.0.1';redis_cluster_listen='0.0.0.0:1'", "anyone who can reach a node"),
            (
                "peers='127.0.0.1';cluster_password='LONG';redis_cluster_listen='0.0.0.0:1'",
                "anyone who can reach 0.0.0.0:1",
            ),
            ("redis_cluster_announce='0.0.0.0:1'", "callers can reach"),
            ("join='a'", "join: it is for a group"),
            ("peers='127.0.0.1';join='127.0.0.1'", "join: it is among the peers"),
            ("peers='127.0.0.1';join='b'", "anyone who can reach a node"),
            ("reads='lease'", "reads: it is for a group"),
            ("cluster_password='LONG'", "cluster_password: it is for a group"),
            ("cluster_ca='ca.pem'", "cluster_ca: it is for a group"),
        ] {
            let error = load(lines).unwrap_err();
            assert!(error.contains(cause), "{lines}: {error}");
        }
    }
}
