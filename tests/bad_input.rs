//! Bad input gets a clear error, and other connections never notice.

use std::net::Shutdown;

use maybed_protocol::{Decoder, Error, ErrorCode, Reply, ReplyFormat};

use crate::harness::{Connection, Server, assert_mentions, keys, wait_until};

/// A connection that was there before the trouble, with a filter `f` of 100 keys.
fn bystander(server: &Server) -> Connection {
    let mut connection = server.connect();
    connection.done("create f");
    connection.add("f", 0..100);
    connection
}

#[test]
fn the_default_request_limit_is_16_mib() {
    let server = Server::start();
    let mut bystander = bystander(&server);
    let mut client = server.connect();
    assert_eq!(client.ask(&format!("set f {}", "k".repeat((16 << 20) - 100))), "Yes");
    let refusal = client.refused(&format!("set f {}", "k".repeat((16 << 20) + 100)));
    assert_mentions(&refusal, &["request", "limit"]);
    assert_eq!(bystander.info("f", "size"), "101");
}

#[test]
fn a_line_that_never_ends_is_refused_at_the_limit() {
    let server = Server::start_with(&["--max-request", "64KiB"]);
    let mut bystander = bystander(&server);
    let mut client = server.connect();
    client.send(format!("set f {}", "k".repeat(100_000))).unwrap();
    assert_mentions(&client.read_text().unwrap(), &["Client Error: ", "limit"]);

    // The rest of the line is not a command.
    let _ = client.send("drop f\n");
    let _ = client.socket().shutdown(Shutdown::Write);
    client.read_until_closed();
    bystander.assert_holds("f", 0..100);
}

#[test]
fn a_bad_resp_frame_gets_one_error_and_a_closed_connection() {
    let server = Server::start();
    let mut bystander = bystander(&server);
    for frame in [
        "*2\r\n$4\r\nECHO\r\n$17000000\r\n",
        "*2\r\n$4\r\nECHO\r\n$99999999999999999999999\r\n",
        "*2000000000\r\n",
        "*1\r\n$-5\r\n",
        "*1\r\n:1\r\n",
        "*1\r\n*1\r\n*1\r\n",
        "*1\r\n$4\r\nPINGxx",
        "*x\r\n",
    ] {
        let mut client = server.connect();
        client.send(format!("*1\r\n$4\r\nPING\r\n{frame}")).unwrap();
        let replies = client.read_until_closed();
        assert!(replies.starts_with("+PONG\r\n-ERR "), "{frame:?} got {replies:?}");
        assert_eq!(replies.lines().count(), 2, "{frame:?} got {replies:?}");
    }
    bystander.assert_holds("f", 0..100);
}

#[test]
fn noise_in_any_protocol_harms_nobody() {
    let server = Server::start();
    let mut bystander = bystander(&server);
    let mut random = fastrand::Rng::with_seed(1);
    for first in 0..=u8::MAX {
        let mut noise = vec![first; 500];
        random.fill(&mut noise[1..]);
        let mut client = server.connect();
        let _ = (client.send(noise), client.socket().shutdown(Shutdown::Write));
        client.read_until_closed();
    }
    bystander.assert_holds("f", 0..100);
}

#[test]
fn nothing_in_an_http_request_runs() {
    let server = Server::start();
    let mut bystander = bystander(&server);
    let long_path = "/a".repeat(100_000);
    for (method, path) in
        [("POST", "/"), ("GET", "/"), ("PUT", "/x"), ("OPTIONS", "*"), ("POST", &*long_path)]
    {
        let mut client = server.connect();
        let _ = client.send(format!(
            "{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16\r\n\r\n\
             drop f\ncreate g\n"
        ));
        assert!(!client.read_until_closed().contains("Done"));
        assert_eq!(bystander.names(), ["f"], "after {method}");
    }
}

/// Connects until a connection is turned away, and returns those that were not.
fn fill_with_connections(server: &Server, at_most: usize) -> Vec<Connection> {
    let mut admitted = Vec::new();
    loop {
        let mut client = server.connect();
        let reply = client.ask("ping");
        if reply != "Pong" {
            assert_mentions(&reply, &["Client Error: ", "connections"]);
            assert_eq!(client.read_until_closed(), "");
            return admitted;
        }
        admitted.push(client);
        assert!(admitted.len() <= at_most, "no connection was turned away");
    }
}

#[test]
fn the_connection_past_the_limit_is_told_so() {
    let server = Server::start_with(&["--max-connections", "5"]);
    let mut admitted = fill_with_connections(&server, 5);
    assert_eq!(admitted.len(), 5);
    assert!(server.connect().call("PING").starts_with("-ERR "));
    assert!(admitted.iter_mut().all(|client| client.ask("ping") == "Pong"));

    admitted.pop();
    wait_until("the place is free again", || server.connect().ask("ping") == "Pong");
}

#[test]
fn a_low_file_limit_lowers_the_connection_limit_and_leaves_files_for_storage() {
    let mut server = Server::unstarted(&[]);
    server.open_files = Some(128);
    server.launch();
    let mut bystander = bystander(&server);
    let admitted = fill_with_connections(&server, 128);
    assert!(admitted.len() >= 16, "only {} connections", admitted.len());
    bystander.done("flush");
    bystander.done("close f");
    bystander.assert_holds("f", 0..100);
}

#[test]
fn a_filter_beyond_the_memory_budget_is_refused_before_it_is_allocated() {
    let server = Server::start_with(&["--max-memory", "32MiB"]);
    let mut client = bystander(&server);
    assert_mentions(&client.refused("create big capacity=100000000"), &["memory"]);
    client.refused(&format!("create big capacity={}", u64::MAX));
    assert!(server.connect().call("BF.RESERVE big 0.0001 100000000").starts_with('-'));
    assert!(server.resident_bytes() < 100 << 20);
    assert_eq!(client.names(), ["f"]);
    client.assert_holds("f", 0..100);
}

#[test]
fn growth_beyond_the_memory_budget_is_refused_and_the_keys_stay() {
    let server = Server::start_with(&["--max-memory", "32MiB"]);
    let mut client = server.connect();
    client.done("create f capacity=10000 grow=10000 layout=standard");
    client.add("f", 0..10_000);
    assert_mentions(&client.refused(&format!("bulk f {}", keys(10_000..30_000))), &["memory"]);
    client.assert_holds("f", 0..10_000);
}

#[test]
fn many_unread_listings_stay_within_the_memory_for_buffers() {
    // Buffers get 16 MiB, and a listing takes half of one.
    let flags = ["--max-memory", "32MiB", "--max-request", "64KiB", "--sync", "os"];
    let server = Server::start_with(&flags);
    let mut bystander = bystander(&server);
    let mut creator = server.connect();
    for number in 0..500 {
        assert_eq!(creator.call(&format!("BF.RESERVE {number:01000} 0.01 10")), "+OK\r\n");
    }
    let unread = |_| {
        let mut client = server.connect();
        client.send("list\n".repeat(100)).unwrap();
        client.socket().peek(&mut [0]).unwrap();
        client
    };
    let mut clients: Vec<_> = (0..30).map(unread).collect();
    let buffer_bytes = server.run_json("stats")["buffer_bytes"].as_u64().unwrap();
    assert!(buffer_bytes < 64 << 20, "{buffer_bytes}");
    assert_mentions(&clients.last_mut().unwrap().read_text().unwrap(), &["unread replies"]);
    assert!(bystander.ask("list f").starts_with("START\nf "));

    drop(clients);
    wait_until("the memory is free again", || bystander.ask("list").starts_with("START\n"));
}

#[test]
fn the_buffers_of_a_large_request_are_given_back_though_small_ones_follow() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create f");
    assert_eq!(client.ask(&format!("check f {}", "k".repeat(4 << 20))), "No");
    wait_until("the memory is free again", || {
        assert_eq!(client.ask("check f k"), "No");
        server.run_json("stats")["buffer_bytes"].as_u64().unwrap() < 1 << 20
    });
}

#[test]
fn a_transaction_that_waits_for_the_disk_keeps_none_of_its_commands() {
    let exec_after = |echoes: usize| {
        let mut decoder = Decoder::new(1, 1 << 20);
        let mut format = |command: &[u8]| decoder.decode(command).unwrap().unwrap().format;
        format(b"*1\r\n$5\r\nMULTI\r\n");
        (0..echoes).for_each(|_| drop(format(b"*2\r\n$4\r\nECHO\r\n$1\r\na\r\n")));
        format(b"*1\r\n$4\r\nEXEC\r\n")
    };
    let worded = |format: &ReplyFormat| {
        let mut out = Vec::new();
        format.render(&Reply::Error(Error::new(ErrorCode::OutcomeUnknown, "unknown")), &mut out);
        out
    };
    let kept = exec_after(100).for_errors();
    assert_eq!(format!("{kept:?}"), format!("{:?}", exec_after(0)));
    assert_eq!(worded(&kept), worded(&exec_after(100)));
}

#[test]
fn a_command_cut_off_by_a_closed_connection_does_not_run() {
    let server = Server::start();
    let mut bystander = bystander(&server);
    let mut client = server.connect();
    // The first bytes of `drop fresh`.
    client.send("ping\ndrop f").unwrap();
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert!(client.read_until_closed().starts_with("Pong\n"));
    assert_eq!(bystander.names(), ["f"]);
}
