//! A disk without room, played by a limit on the size of the server's files.

use rustix::process::Signal;

use crate::harness::{Adders, Connection, Server, Stop, assert_mentions, keys, wait_until};

/// A server with 1,000 keys in `f` whose every write now fails.
fn on_a_full_disk() -> (Server, Connection) {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create f prob=0.000001");
    client.add("f", 0..1000);
    server.limit_file_size(Some(0));
    (server, client)
}

fn make_room(server: &Server, client: &mut Connection) {
    server.limit_file_size(None);
    wait_until("writes resume", || !client.ask("set f canary").starts_with("Client Error: "));
}

#[test]
fn writes_are_refused_with_the_cause_while_checks_go_on() {
    let (mut server, mut client) = on_a_full_disk();
    assert_mentions(&client.refused("set f caught"), &["unknown", "too large"]);
    assert_mentions(&client.refused(&format!("bulk f {}", keys(1000..1100))), &["too large"]);
    for command in ["set f caught", "create g", "drop f", "reset f", "rename f g", "flush"] {
        client.refused(command);
    }
    assert!(server.connect().call("BF.ADD f other").starts_with('-'));
    client.assert_holds("f", 0..1000);
    assert_eq!(client.hits("f", 1000..1100), 0, "a refused write is not applied");

    make_room(&server, &mut client);
    let mut client = server.restart(Stop::Kill);
    assert_eq!(client.names(), ["f"]);
    client.assert_holds("f", 0..1000);
}

#[test]
fn a_key_whose_add_failed_is_durable_once_it_is_added_again() {
    let (mut server, mut client) = on_a_full_disk();
    client.refused(&format!("bulk f {}", keys(1000..1100)));
    server.limit_file_size(None);
    let again = format!("bulk f {}", keys(1000..1100));
    wait_until("writes resume", || !client.ask(&again).starts_with("Client Error: "));
    server.restart(Stop::Kill).assert_holds("f", 0..1100);
}

#[test]
fn a_failed_snapshot_fails_flush_and_close_and_keeps_the_keys() {
    let (mut server, mut client) = on_a_full_disk();
    // Room for the log, but not for the filter.
    server.limit_file_size(Some(100_000));
    assert_mentions(&client.refused("flush f"), &["too large"]);
    client.refused("close f");
    client.assert_holds("f", 0..1000);
    server.restart(Stop::Kill).assert_holds("f", 0..1000);
}

#[test]
fn the_exit_status_reports_a_failed_snapshot() {
    let (mut server, _) = on_a_full_disk();
    server.signal(Signal::TERM);
    let finished = server.wait();
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["too large"]);
    server.launch();
    server.connect().assert_holds("f", 0..1000);
}

#[test]
fn a_disk_that_fills_under_load_loses_nothing() {
    let (mut server, _) = on_a_full_disk();
    server.limit_file_size(None);
    let adders = Adders::start(&server, "f");
    adders.wait_for(500);
    server.limit_file_size(Some(0));
    adders.wait_for_a_refusal();
    server.limit_file_size(None);
    adders.wait_for(500);

    // This write is cut in the middle of a record, and the server dies before it has room again.
    let log_bytes = server.log_files().pop().unwrap().metadata().unwrap().len();
    server.limit_file_size(Some(log_bytes + 5003));
    adders.wait_for_a_refusal();
    server.stop(Stop::Kill);
    let acknowledged = adders.stop().acknowledged;
    server.launch();
    server.connect().assert_holds("f", acknowledged);
}

#[test]
fn unchanged_filters_make_room_for_a_check_when_changed_ones_cannot() {
    // Two of these fit.
    let server = Server::start_with(&["--max-memory", "6MiB"]);
    let mut client = server.connect();
    for name in ["closed", "changed", "saved"] {
        client.done(&format!("create {name} capacity=1000000"));
        client.add(name, 0..100);
    }
    client.done("flush saved");
    server.limit_file_size(Some(0));
    for name in ["closed", "saved", "changed"] {
        client.assert_holds(name, 0..100);
    }
}
