//! Damage never reads as No.

use std::fs;
use std::path::Path;

use crate::harness::{Connection, Server, Stop, assert_mentions, wait_until};

#[derive(Clone, Copy, Debug)]
enum Damage {
    FlippedHeader,
    FlippedMiddle,
    FlippedEnd,
    Zeroed,
    Truncated,
    Emptied,
    Missing,
}

impl Damage {
    const ALL: [Self; 7] = [
        Self::FlippedHeader,
        Self::FlippedMiddle,
        Self::FlippedEnd,
        Self::Zeroed,
        Self::Truncated,
        Self::Emptied,
        Self::Missing,
    ];

    fn inflict(self, path: &Path) {
        eprintln!("{self:?}: {}", path.display());
        let mut bytes = fs::read(path).unwrap();
        // The zeros that pad the log hold nothing.
        let length = bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1;
        match self {
            Self::FlippedHeader => bytes[2] ^= 1,
            Self::FlippedMiddle => bytes[length / 2] ^= 1,
            Self::FlippedEnd => bytes[length - 1] ^= 1,
            Self::Zeroed => bytes.fill(0),
            Self::Truncated => bytes.truncate(length / 2),
            Self::Emptied => bytes.clear(),
            Self::Missing => return fs::remove_file(path).unwrap(),
        }
        fs::write(path, bytes).unwrap();
    }
}

/// A stopped server with the filters `a` and `b`. Each has 1,000 keys in its snapshot and 1,000
/// more, which a kill leaves in the log alone.
fn stopped_server(how: Stop) -> Server {
    let mut server = Server::start();
    let mut client = server.connect();
    for name in ["a", "b"] {
        client.done(&format!("create {name} capacity=5000"));
        client.add(name, 0..1000);
    }
    client.done("flush");
    for first in (1000..2000).step_by(100) {
        client.add("a", first..first + 100);
        client.add("b", first..first + 100);
    }
    server.stop(how);
    assert_eq!(server.log_files().len(), 1, "a snapshot was under way");
    server
}

fn assert_damaged(server: &Server, name: &str) {
    let mut client = server.connect();
    for command in ["check", "multi", "set", "bulk"] {
        assert_mentions(&client.refused(&format!("{command} {name} key-1")), &["damaged"]);
    }
    assert_eq!(client.info(name, "state"), "damaged");
    let mut redis = server.connect();
    for command in ["BF.EXISTS", "BF.MEXISTS", "CF.EXISTS", "BF.ADD"] {
        let reply = redis.call(&format!("{command} {name} key-1"));
        assert!(reply.starts_with('-'), "{command} got {reply:?}");
    }
}

fn assert_whole_or_damaged(server: &Server, client: &mut Connection, name: &str) {
    if client.ask(&format!("check {name} key-1")).starts_with("Client Error: ") {
        assert_damaged(server, name);
    } else {
        client.assert_holds(name, 0..2000);
    }
}

fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

#[test]
fn a_damaged_snapshot_fails_its_own_filter_only() {
    for (damage, how) in Damage::ALL.into_iter().zip([Stop::Terminate, Stop::Kill].repeat(4)) {
        let mut server = stopped_server(how);
        let path = server.snapshot_files().remove(0);
        damage.inflict(&path);
        let evidence = fs::read(&path).ok();

        let verify = server.offline("verify");
        assert_eq!(verify.code, Some(1), "{verify:?}");
        assert_mentions(&(verify.stdout + &verify.stderr), &[file_name(&path)]);

        server.launch();
        assert_damaged(&server, "a");
        server.connect().assert_holds("b", 0..2000);
        server.connect().ask("flush");
        let mut client = server.restart(Stop::Terminate);
        assert_damaged(&server, "a");
        assert_eq!(fs::read(&path).ok(), evidence, "the file is kept as it was");

        client.done("drop a");
        client.done("create a");
        assert_eq!(client.add("a", 0..10), 10);
        let mut client = server.restart(Stop::Kill);
        client.assert_holds("a", 0..10);
        client.assert_holds("b", 0..2000);
    }
}

#[test]
fn another_filters_file_or_an_older_copy_is_damage() {
    let mut server = stopped_server(Stop::Kill);
    let files = server.snapshot_files();
    let older_copy = fs::read(&files[1]).unwrap();
    server.launch();
    server.connect().add("b", 2000..2100);
    server.stop(Stop::Terminate);

    fs::copy(&files[1], &files[0]).unwrap();
    fs::write(&files[1], older_copy).unwrap();
    server.launch();
    assert_damaged(&server, "a");
    assert_damaged(&server, "b");
}

#[test]
fn damage_while_a_filter_is_paged_out_is_noticed() {
    let mut server = stopped_server(Stop::Terminate);
    server.launch();
    let mut client = server.connect();
    client.add("a", 2000..2100);
    client.done("close a");
    Damage::FlippedMiddle.inflict(&server.snapshot_files()[0]);
    assert_damaged(&server, "a");
}

#[test]
fn a_start_after_a_kill_soon_snapshots_what_was_in_the_log() {
    let mut server = stopped_server(Stop::Kill);
    server.launch();
    let mut client = server.connect();
    wait_until("the log is trimmed", || client.info("a", "log_bytes") == "0");
}

#[test]
fn a_torn_end_of_the_log_is_cut_off_and_reported() {
    let mut server = stopped_server(Stop::Kill);
    let path = server.log_files().pop().unwrap();
    fs::write(&path, [fs::read(&path).unwrap(), b"half a record".into()].concat()).unwrap();
    assert_eq!(server.offline("verify").code, Some(0));

    server.launch();
    assert_mentions(&server.log(), &["torn", file_name(&path)]);
    server.connect().add("a", 2000..2100);
    let mut client = server.restart(Stop::Kill);
    client.assert_holds("a", 0..2100);
    client.assert_holds("b", 0..2000);
}

/// Start-up must stop and say what to do, and doing that must leave no wrong No.
fn assert_needs_repair(server: &mut Server, path: &Path) {
    assert_mentions(&server.fail_to_launch(), &[file_name(path), "offset", "maybed repair"]);
    assert_eq!(server.offline("verify").code, Some(1));
    let repair = server.offline("repair");
    assert_eq!(repair.code, Some(0), "{repair:?}");

    server.launch();
    let mut client = server.connect();
    for command in
        ["BF.EXISTS gone key", "BF.ADD gone key", "BF.RESERVE gone 0.01 100", "EXISTS gone"]
    {
        assert_mentions(&server.connect().call(command), &["-ERR", "accept-loss"]);
    }
    assert_mentions(&client.refused("which a key"), &["accept-loss"]);
    server.run_to_fail("backup copy", &["accept-loss"]);
    server.run("accept-loss");
    assert_eq!(server.connect().call("BF.EXISTS gone key"), ":0\r\n");
    client.done("create fresh");
    server.connect().add("fresh", 0..100);
    let mut client = server.restart(Stop::Kill);
    assert_whole_or_damaged(server, &mut client, "a");
    assert_whole_or_damaged(server, &mut client, "b");
    client.assert_holds("fresh", 0..100);
}

#[test]
fn a_damaged_log_stops_start_up_until_it_is_repaired() {
    for damage in Damage::ALL {
        let mut server = stopped_server(Stop::Kill);
        let path = server.log_files().pop().unwrap();
        damage.inflict(&path);
        assert_needs_repair(&mut server, &path);
    }
}

#[test]
fn a_damaged_catalogue_stops_start_up_until_it_is_repaired() {
    for damage in Damage::ALL {
        let mut server = stopped_server(Stop::Terminate);
        let path = server.data_dir().join("catalogue");
        damage.inflict(&path);
        assert_needs_repair(&mut server, &path);
    }
}

#[test]
fn a_damaged_synced_mark_loses_nothing() {
    for damage in [Damage::FlippedMiddle, Damage::Missing] {
        let mut server = stopped_server(Stop::Kill);
        damage.inflict(&server.data_dir().join("log/synced"));
        server.launch();
        server.connect().assert_holds("a", 0..2000);
    }
}

#[test]
fn verify_and_repair_leave_a_sound_directory_sound() {
    let mut server = stopped_server(Stop::Kill);
    for command in ["verify", "repair", "verify"] {
        assert_eq!(server.offline(command).code, Some(0), "{command}");
    }
    server.launch();
    server.connect().assert_holds("a", 0..2000);
}

#[test]
fn verify_does_not_call_a_mistyped_path_sound() {
    let server = Server::unstarted(&[]);
    let verify = server.offline("verify");
    assert_eq!(verify.code, Some(1));
    assert_mentions(&verify.stderr, &["maybed-data"]);
    assert!(!server.data_dir().exists());
}
