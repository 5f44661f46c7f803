//! The RedisBloom server that filters are copied from. It is only ever read.

use std::collections::BTreeSet;
use std::io::{self, Cursor, Read};
use std::time::Duration;

use anyhow::{Context, anyhow};
use maybed_filter::{Budget, FileError, Filter, ForeignFilter};
use redis::{Connection, ConnectionLike, IntoConnectionInfo, RedisResult};

pub const BLOOM_TYPE: &str = "MBbloom--";
pub const CUCKOO_TYPE: &str = "MBbloomCF";
/// The one that redis-cli reads.
const PASSWORD_VARIABLE: &str = "REDISCLI_AUTH";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const SCAN_KEYS: usize = 1000;

pub struct Source {
    connection: Connection,
    /// After a timeout, a late reply would be taken for the next one.
    is_lost: bool,
}

/// The bits of one dump, fetched a chunk at a time.
struct Bits<'a> {
    source: &'a mut Source,
    name: &'a [u8],
    iterator: u64,
    chunk: Cursor<Vec<u8>>,
}

impl Source {
    /// No error holds the URL, since that may hold a password.
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        let mut info = url.into_connection_info().map_err(|_| {
            anyhow!(
                "the source must be redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], without TLS"
            )
        })?;
        if info.redis_settings().password().is_none()
            && let Ok(password) = std::env::var(PASSWORD_VARIABLE)
        {
            let settings = info.redis_settings().clone().set_password(password);
            info = info.set_redis_settings(settings);
        }
        let address = info.addr().to_string();
        let open = || {
            let mut connection =
                redis::Client::open(info)?.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(REPLY_TIMEOUT))?;
            connection.set_write_timeout(Some(REPLY_TIMEOUT))?;
            redis::cmd("PING").exec(&mut connection)?;
            RedisResult::Ok(Self { connection, is_lost: false })
        };
        open().map_err(|error| match error.code() {
            Some("NOAUTH") => {
                anyhow!("Redis at {address} wants a password: set {PASSWORD_VARIABLE}")
            }
            _ => anyhow!("cannot use Redis at {address}: {error}"),
        })
    }

    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// The Bloom filters that match. `skip` is given every other key that does, with its type.
    pub fn bloom_filters(
        &mut self,
        pattern: &[u8],
        mut skip: impl FnMut(&[u8], &str),
    ) -> anyhow::Result<BTreeSet<Vec<u8>>> {
        let (mut filters, mut cursor) = (BTreeSet::new(), 0);
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(SCAN_KEYS);
            let (next, names): (u64, Vec<Vec<u8>>) = self.ask(|redis| scan.query(redis))?;
            if !names.is_empty() {
                let mut types = redis::pipe();
                for name in &names {
                    types.cmd("TYPE").arg(name);
                }
                let kinds: Vec<String> = self.ask(|redis| types.query(redis))?;
                for (name, kind) in names.into_iter().zip(kinds) {
                    match kind.as_str() {
                        BLOOM_TYPE => drop(filters.insert(name)),
                        "none" => {}
                        _ => skip(&name, &kind),
                    }
                }
            }
            if next == 0 {
                return Ok(filters);
            }
            cursor = next;
        }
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
        let (iterator, header) = self.dump(name, 0)?;
        let foreign = ForeignFilter::from_redis_header(&header).map_err(refusal)?;
        let mut bits = Bits { source: self, name, iterator, chunk: Cursor::default() };
        let filter = foreign.adopt(budget, |_, layer| bits.read_exact(layer)).map_err(refusal)?;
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

    fn ask<T>(
        &mut self,
        call: impl FnOnce(&mut Connection) -> RedisResult<T>,
    ) -> anyhow::Result<T> {
        anyhow::ensure!(!self.is_lost, "the connection to Redis is lost");
        call(&mut self.connection).map_err(|error| {
            self.is_lost = error.is_io_error() || !self.connection.is_open();
            anyhow!("from Redis: {error}")
        })
    }
}

impl Read for Bits<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let (next, chunk) =
                self.source.dump(self.name, self.iterator).map_err(io::Error::other)?;
            if chunk.is_empty() || self.iterator.checked_add(chunk.len() as u64) != Some(next) {
                return Err(io::Error::other("its chunks do not fit its header"));
            }
            (self.iterator, self.chunk) = (next, Cursor::new(chunk));
        }
        self.chunk.read(bytes)
    }
}

fn refusal(error: FileError) -> anyhow::Error {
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
