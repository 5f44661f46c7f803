//! Who may have a mirror, and of what.

use maybed_client::{Client, ErrorCode, MirrorOptions};

use super::{assert_holds, mirror};
use crate::harness::{Server, assert_mentions};

fn refusal(
    server: &Server,
    password: Option<&str>,
    name: &str,
    max_bytes: u64,
) -> Option<ErrorCode> {
    let builder = Client::builder(server.address());
    let client = password.into_iter().fold(builder, |builder, word| builder.password(word));
    let mirror =
        client.connect_blocking().unwrap().filter(name).mirror_with(MirrorOptions { max_bytes });
    mirror.err().map(|error| error.code().unwrap())
}

#[test]
fn a_filter_that_allows_none_or_is_too_large_is_refused_before_it_is_sent() {
    let server = Server::start_with(&["--http", "127.0.0.1:0", "--max-mirrors", "1"]);
    let mut client = server.connect();
    client.done("create plain");
    client.done("create large capacity=1000000 mirror=250ms");
    let bytes: u64 = client.info("large", "storage").parse().unwrap();
    assert_eq!(refusal(&server, None, "missing", 1 << 30), Some(ErrorCode::NoSuchFilter));
    assert_eq!(refusal(&server, None, "plain", 1 << 30), Some(ErrorCode::Conflict));
    assert_eq!(refusal(&server, None, "large", 2 * bytes - 1), Some(ErrorCode::TooLarge));
    assert_eq!(server.get("/metrics").metric("maybed_mirror_snapshots_total"), 0.0);

    let filter = Client::builder(server.address()).connect_blocking().unwrap().filter("large");
    let _only = filter.mirror_with(MirrorOptions { max_bytes: 2 * bytes }).unwrap();
    assert_eq!(refusal(&server, None, "large", 1 << 30), Some(ErrorCode::Overloaded));
}

#[test]
fn a_mirror_that_outgrows_its_limit_asks_the_server() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users capacity=1000 mirror=1s");
    let filter = Client::builder(server.address()).connect_blocking().unwrap().filter("users");
    let small = filter.mirror_with(MirrorOptions { max_bytes: 20_000 }).unwrap();
    let large = mirror(server.address(), "users");
    client.add("users", 0..20_000);
    assert_holds(&large, 0..20_000);
    assert!(!small.check_many((0..20_000).map(crate::harness::key)).unwrap().contains(&false));
    crate::harness::wait_until("the mirror says why it has no copy", || {
        small.status().error.and_then(|error| error.code()) == Some(ErrorCode::TooLarge)
    });
}

#[test]
fn a_secret_seed_needs_the_right_to_export() {
    let mut server = Server::unstarted(&[]);
    server.variables =
        vec![("MAYBED_PASSWORD", "full".into()), ("MAYBED_READ_ONLY_PASSWORD", "reader".into())];
    server.launch();
    let mut client = server.connect();
    client.done("auth full");
    client.done("create open mirror=250ms");
    client.done("create secret seed=random mirror=250ms");
    assert_eq!(refusal(&server, Some("reader"), "open", 1 << 30), None);
    assert_eq!(refusal(&server, Some("reader"), "secret", 1 << 30), Some(ErrorCode::Forbidden));
    assert_eq!(refusal(&server, Some("full"), "secret", 1 << 30), None);
    client.done("auth reader");
    assert_mentions(&client.refused("mirror open off"), &["permissions"]);
}

#[test]
fn a_lease_out_of_range_and_calls_that_make_no_sense_are_refused() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create users mirror=250ms");
    for command in ["create a mirror=2s", "mirror users 9ms", "mirror users 250", "mirror users"] {
        assert_mentions(&client.refused(command), &["10ms to 1s"]);
    }
    assert_mentions(&client.refused("mirror-call users read 1 0"), &["no such mirror"]);
    let binary = Client::builder(server.address()).connect_blocking().unwrap();
    let opened = binary.query(["mirror-call", "users", "open", "99999999"]).unwrap();
    let maybed_client::Reply::Fields(fields) = opened else { panic!("{opened:?}") };
    // It claims a change that it was never sent, so it is told to start anew.
    let poll = ["mirror-call", "users", "poll", &fields[0].1, &u64::MAX.to_string(), "0"];
    assert_eq!(binary.query(poll), Ok(maybed_client::Reply::Bytes(Vec::new())));
}

#[test]
fn a_backup_keeps_the_lease() {
    let (server, mut restored) = (Server::start(), Server::unstarted(&[]));
    server.run("create users --mirror 300ms");
    server.run("backup saved");
    server.run(&format!("restore saved {}", restored.data_dir().display()));
    restored.launch();
    assert_eq!(restored.connect().info("users", "mirror"), "300ms");
}
