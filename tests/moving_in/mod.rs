//! Filters from bloomd and RedisBloom, against what those servers wrote and answered.

mod bloomd;
mod migrate;
mod mock_redis;
mod redisbloom;

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::Server;

/// A dump's iterators and chunks.
type Dump = Vec<(u64, Vec<u8>)>;

/// One of the filters in `fixtures/`.
#[derive(Clone, Copy)]
struct Fixture {
    key_count: u64,
    false_positives: &'static str,
}

const BLOOMD: Fixture = Fixture {
    key_count: 30_000,
    false_positives: include_str!("../fixtures/bloomd-false-positives.txt"),
};
const REDISBLOOM: Fixture = Fixture {
    key_count: 5_000,
    false_positives: include_str!("../fixtures/redisbloom-false-positives.txt"),
};

impl Fixture {
    /// The filter answers every key as the fixture's own server did.
    #[track_caller]
    fn assert_is(self, server: &Server, name: &str) {
        self.assert_within(server, name);
        let expected: Vec<_> = self.false_positives.split_whitespace().collect();
        assert_eq!(hits(server, name, "x", 10_000), expected);
    }

    #[track_caller]
    fn assert_within(self, server: &Server, name: &str) {
        assert_eq!(hits(server, name, "k", self.key_count).len() as u64, self.key_count);
    }
}

/// The keys, of the prefix and a number, that get Yes.
#[track_caller]
fn hits(server: &Server, name: &str, prefix: &str, count: u64) -> Vec<String> {
    let keys: Vec<_> = (0..count).map(|number| format!("{prefix}{number}")).collect();
    let reply = server.connect().ask(&format!("multi {name} {}", keys.join(" ")));
    assert!(reply.split(' ').all(|word| ["Yes", "No"].contains(&word)), "{reply:.200}");
    keys.into_iter()
        .zip(reply.split(' '))
        .filter(|(_, word)| *word == "Yes")
        .map(|(k, _)| k)
        .collect()
}

fn fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

/// Each chunk's file is named for its iterator.
fn redisbloom_dump() -> Dump {
    let files = fs::read_dir(fixture_path("redisbloom-dump")).unwrap().map(Result::unwrap);
    let mut dump: Dump = files
        .map(|file| {
            (file.file_name().to_str().unwrap().parse().unwrap(), fs::read(file.path()).unwrap())
        })
        .collect();
    dump.sort();
    dump
}

/// Makes a call on a connection of its own, as a client with a pool may.
fn call<T: redis::FromRedisValue>(server: &Server, command: &redis::Cmd) -> Result<T, String> {
    let client = redis::Client::open(format!("redis://{}", server.address())).unwrap();
    command.query(&mut client.get_connection().unwrap()).map_err(|error| error.to_string())
}

fn export_and_import(server: &Server, from: &str, to: &str) {
    let fields = |command: &redis::Cmd| call::<Vec<String>>(server, command).unwrap();
    let export = fields(redis::cmd("MAYBED").arg("export").arg(from));
    let file: Vec<u8> =
        call(server, redis::cmd("MAYBED").arg("export-read").arg(&export[1]).arg(0)).unwrap();
    let import = fields(redis::cmd("MAYBED").arg("import").arg(to).arg(file.len()));
    call::<()>(server, redis::cmd("MAYBED").arg("import-write").arg(&import[1]).arg(0).arg(file))
        .unwrap();
}
