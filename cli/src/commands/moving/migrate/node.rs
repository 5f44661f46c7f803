//! A connection to one Redis server, which is only ever read.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, anyhow};
use maybed_filter::{Budget, FileError, Filter, ForeignFilter};
use maybed_protocol::read_pieces;
use redis::{Connection, ConnectionInfo, ConnectionLike, InfoDict, RedisResult};

/// The one that redis-cli reads.
pub const PASSWORD_VARIABLE: &str = "REDISCLI_AUTH";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const SCAN_KEYS: usize = 1000;

/// A key's type, if it is a membership filter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FilterType {
    RedisBloom,
    Cuckoo,
    /// Valkey's `bloomfltr`, or another module's Bloom filter. Their hashes are not RedisBloom's.
    OtherBloom,
    /// Any kind on another maybed.
    Maybed,
}

impl FilterType {
    /// `type_name` is a reply to TYPE.
    pub fn of(type_name: &str) -> Option<Self> {
        match type_name {
            "MBbloom--" => Some(Self::RedisBloom),
            "MBbloomCF" => Some(Self::Cuckoo),
            _ if type_name.to_lowercase().contains("cuckoo") => Some(Self::Cuckoo),
            _ => type_name.to_lowercase().contains("bloom").then_some(Self::OtherBloom),
        }
    }
}

/// The part of a reply to INFO that says where filters can be.
pub struct Info {
    pub is_cluster: bool,
    pub is_maybed: bool,
    /// The primary's address, on a replica.
    pub replica_of: Option<String>,
    /// The databases that hold keys.
    pub databases: Vec<i64>,
}

pub struct Node {
    address: String,
    connection: Connection,
    /// After a timeout, a late reply would be taken for the next one.
    is_lost: bool,
}

impl Node {
    pub fn connect(info: ConnectionInfo) -> anyhow::Result<Self> {
        // A cluster's addresses come from the network.
        let address = info.addr().to_string().escape_debug().to_string();
        let open = || {
            let mut connection =
                redis::Client::open(info)?.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
            connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
            redis::cmd("PING").exec(&mut connection)?;
            RedisResult::Ok(Self { address: address.clone(), connection, is_lost: false })
        };
        open().map_err(|error| match error.code() {
            Some("NOAUTH") => {
                anyhow!("Redis at {address} wants a password: set {PASSWORD_VARIABLE}")
            }
            _ => anyhow!("cannot use Redis at {address}: {error}"),
        })
    }

    pub fn info(&mut self) -> anyhow::Result<Info> {
        let info: InfoDict = self
            .ask(|redis| redis::cmd("INFO").query(redis))
            .context("INFO is needed, to find a cluster's nodes and other databases")?;
        let field = |name| info.get::<String>(name).unwrap_or_default();
        let primary = || {
            format!(
                "{}:{}",
                field("master_host").escape_debug(),
                field("master_port").escape_debug()
            )
        };
        Ok(Info {
            is_cluster: field("cluster_enabled") == "1",
            is_maybed: info.contains_key(&"maybed_version"),
            replica_of: matches!(&*field("role"), "slave" | "replica").then(primary),
            databases: info
                .keys()
                .filter_map(|name| name.strip_prefix("db")?.parse().ok())
                .collect(),
        })
    }

    pub fn cluster_nodes(&mut self) -> anyhow::Result<String> {
        self.ask(|redis| redis::cmd("CLUSTER").arg("NODES").query(redis))
    }

    pub fn select(&mut self, database: i64) -> anyhow::Result<()> {
        self.ask(|redis| redis::cmd("SELECT").arg(database).exec(redis))
    }

    /// Calls `visit` with the name and type of each key that matches, perhaps more than once.
    pub fn scan(
        &mut self,
        pattern: &[u8],
        mut visit: impl FnMut(Vec<u8>, &str),
    ) -> anyhow::Result<()> {
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_KEYS);
            let (next, names): (u64, Vec<Vec<u8>>) = self.ask(|redis| scan.query(redis))?;
            if !names.is_empty() {
                let mut types = redis::pipe();
                for name in &names {
                    types.cmd("TYPE").arg(name);
                }
                let type_names: Vec<String> = self.ask(|redis| types.query(redis))?;
                for (name, type_name) in names.into_iter().zip(type_names) {
                    // The key has been deleted since the scan.
                    if type_name != "none" {
                        visit(name, &type_name);
                    }
                }
            }
            if next == 0 {
                return Ok(());
            }
            cursor = next;
        }
    }

    /// What the header of a filter's dump says.
    pub fn describe(&mut self, name: &[u8]) -> anyhow::Result<ForeignFilter> {
        ForeignFilter::from_redis_header(&self.header(name)?).map_err(dump_error)
    }

    pub fn key_count(&mut self, name: &[u8], filter_type: FilterType) -> anyhow::Result<u64> {
        if filter_type != FilterType::Cuckoo {
            return self.ask(|redis| redis::cmd("BF.CARD").arg(name).query(redis));
        }
        let info: HashMap<String, u64> =
            self.ask(|redis| redis::cmd("CF.INFO").arg(name).query(redis))?;
        info.get("Number of items inserted").copied().context("CF.INFO has no count of items")
    }

    pub fn header(&mut self, name: &[u8]) -> anyhow::Result<Vec<u8>> {
        Ok(self.dump(name, 0)?.1)
    }

    /// A filter's header, what that says, and the filter.
    pub fn fetch(
        &mut self,
        name: &[u8],
        budget: &Budget,
    ) -> anyhow::Result<(Vec<u8>, ForeignFilter, Filter)> {
        let (mut iterator, header) = self.dump(name, 0)?;
        let foreign = ForeignFilter::from_redis_header(&header).map_err(dump_error)?;
        let mut bits = read_pieces(|piece| {
            let (next, chunk) = self.dump(name, iterator).map_err(io::Error::other)?;
            if chunk.is_empty() || iterator.checked_add(chunk.len() as u64) != Some(next) {
                return Err(io::Error::other("its chunks do not fit its header"));
            }
            (iterator, *piece) = (next, chunk);
            Ok(())
        });
        let filter =
            foreign.adopt(budget, |_, layer| bits.read_exact(layer)).map_err(dump_error)?;
        Ok((header, foreign, filter))
    }

    pub fn ttl(&mut self, name: &[u8]) -> anyhow::Result<Option<Duration>> {
        match self.ask(|redis| redis::cmd("PTTL").arg(name).query::<i64>(redis))? {
            -1 => Ok(None),
            ms => u64::try_from(ms)
                .map(|ms| Some(Duration::from_millis(ms.max(1))))
                .context("it is gone"),
        }
    }

    fn dump(&mut self, name: &[u8], iterator: u64) -> anyhow::Result<(u64, Vec<u8>)> {
        self.ask(|redis| redis::cmd("BF.SCANDUMP").arg(name).arg(iterator).query(redis))
    }

    pub fn ask<T>(
        &mut self,
        call: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        anyhow::ensure!(!self.is_lost, "the connection to {self} is lost");
        call(&mut self.connection).map_err(|error| {
            self.is_lost = error.is_io_error() || !self.connection.is_open();
            anyhow!("from {self}: {error}")
        })
    }
}

impl fmt::Display for Node {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Redis at {}", self.address)
    }
}

pub fn dump_error(error: FileError) -> anyhow::Error {
    match error {
        FileError::Damaged(cause) => anyhow!("its dump is refused: {cause}"),
        FileError::NoMemory(short) => {
            anyhow!(
                "its {} would pass the server's max_memory",
                bytesize::ByteSize(short.needed_bytes)
            )
        }
        other => other.into(),
    }
}
