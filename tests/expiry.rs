//! Filters that drop themselves.

use std::time::{Duration, Instant};

use crate::harness::{Server, Stop, wait_until};

#[test]
fn expiry_frees_the_files_without_being_asked() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f");
    client.add("f", 0..100);
    client.done("close f");
    assert_eq!(server.snapshot_files().len(), 1);
    client.done("expire f 20ms");
    wait_until("the file is gone", || server.snapshot_files().is_empty());
    assert_eq!(client.ask("check f key-1"), "Filter does not exist");
    assert!(server.restart(Stop::Kill).names().is_empty());
}

#[test]
fn the_moment_of_expiry_survives_a_restart() {
    let mut server = Server::start();
    let mut client = server.connect();
    for command in ["create a ttl=1h", "create b", "create c ttl=1h", "persist c", "expire b 2h"] {
        client.done(command);
    }
    client.done("rename b d replace=1");
    let moments = |server: &Server| {
        ["a", "d", "c"].map(|name| server.connect().call(&format!("PEXPIRETIME {name}")))
    };
    let before = moments(&server);
    assert!(":1" < &*before[0] && before[0] < before[1] && before[2] == ":-1\r\n", "{before:?}");
    for how in [Stop::Kill, Stop::Terminate] {
        server.restart(how);
        assert_eq!(moments(&server), before);
    }
}

#[test]
fn a_filter_that_expires_while_the_server_is_down_is_gone() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f");
    client.add("f", 0..100);
    client.done("flush");
    client.done("expire f 300ms");
    let deadline = Instant::now() + Duration::from_millis(310);
    server.stop(Stop::Kill);
    wait_until("its time is up", || Instant::now() > deadline);

    server.launch();
    let mut client = server.connect();
    assert_eq!(client.ask("check f key-1"), "Filter does not exist");
    wait_until("the file is gone", || server.snapshot_files().is_empty());
    client.done("create f");
    assert_eq!(client.hits("f", 0..100), 0);
    assert_eq!(client.ask("ttl f"), "-1");
}
