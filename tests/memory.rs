//! The stated limits on memory hold for the resident set, and it comes back down.

use std::ops::Range;
use std::thread;

use crate::harness::{Connection, Server, Stop, keys, wait_until};

/// These give the buffers their lowest limit.
const SMALL_BUFFERS: [&str; 4] = ["--max-memory", "32MiB", "--max-request", "1MiB"];
const BUFFER_LIMIT_BYTES: u64 = 16 << 20;
const BYTES_PER_CONNECTION: u64 = 16 << 10;
const CONNECTIONS: u64 = 300;
/// What the allocator may keep, and the pages of code that the server first runs during a test.
const SLACK_BYTES: u64 = 16 << 20;

fn stat(server: &Server, name: &str) -> u64 {
    server.run_json("stats")[name].as_u64().unwrap()
}

/// Has each of many connections send `input` and read nothing, until one of them is refused.
fn assert_buffers_are_bounded(input: &str) {
    let server = Server::start_with(&[&SMALL_BUFFERS[..], &["--http", "127.0.0.1:0"]].concat());
    let mut bystander = server.connect();
    bystander.done("create f");
    bystander.add("f", 0..100);
    assert_eq!(stat(&server, "max_buffer_bytes"), BUFFER_LIMIT_BYTES);
    let refusals = || server.get("/metrics").metric("maybed_errors_total{code=\"Overloaded\"}");
    assert_eq!(refusals(), 0.0);
    let before = server.resident_bytes();
    let assert_bounded = || {
        let grown = server.peak_resident_bytes() - before;
        let limit = BUFFER_LIMIT_BYTES + CONNECTIONS * BYTES_PER_CONNECTION;
        assert!(grown < limit, "it grew by {} KiB", grown >> 10);
    };

    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send(input).unwrap());
    wait_until("a caller is refused", || {
        assert_bounded();
        bystander.assert_holds("f", 0..100);
        refusals() > 0.0
    });
    assert_bounded();
    drop(clients);
    wait_until("the memory is free again", || stat(&server, "buffer_bytes") < 64 << 10);
}

#[test]
fn unread_replies_stay_within_the_limit_on_buffers() {
    assert_buffers_are_bounded(&"help\n".repeat(6000));
}

#[test]
fn unfinished_requests_of_tiny_keys_stay_within_the_limit_on_buffers() {
    assert_buffers_are_bounded(&format!("multi f{}", " k".repeat(15_000)));
}

#[test]
fn input_that_is_decoded_after_a_wait_stays_within_the_limit_on_buffers() {
    assert_buffers_are_bounded(&format!("{}multi f{}", "ping\n".repeat(500), " k".repeat(30_000)));
}

#[test]
fn open_transactions_stay_within_the_limit_on_buffers() {
    let commands = "*1\r\n$4\r\nPING\r\n".repeat(4000);
    assert_buffers_are_bounded(&format!("*1\r\n$5\r\nMULTI\r\n{commands}"));
}

#[test]
fn requests_that_wait_in_the_executor_stay_within_the_limit_on_buffers() {
    // Each is long enough to give way to the others several times.
    let server = Server::start_with(&SMALL_BUFFERS);
    server.connect().done("create f");
    let (request, before) = (format!("bulk f{}", " k".repeat(5000)), server.resident_bytes());
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| client.send(&request).unwrap());
    clients.iter_mut().for_each(|client| client.send("\n").unwrap());
    let replies = clients.iter_mut().map(|client| client.read_text().unwrap());
    assert!(replies.filter(|reply| reply.ends_with(" No\n")).count() > 100);
    let grown = server.peak_resident_bytes() - before;
    assert!(grown < BUFFER_LIMIT_BYTES + CONNECTIONS * BYTES_PER_CONNECTION, "{}", grown >> 10);
}

#[test]
fn the_largest_request_of_the_smallest_keys_fits_the_limit_on_buffers() {
    let server = Server::start_with(&["--max-memory", "32MiB", "--max-request", "2MiB"]);
    let mut client = server.connect();
    client.done("create f");
    let key_count = (1 << 20) - 4;
    let reply = client.ask(&format!("multi f{}", " k".repeat(key_count)));
    assert_eq!(reply.len(), 3 * key_count - 1, "{reply:.200}");
}

#[test]
fn tiny_filters_that_have_grown_take_little_more_than_they_are_charged() {
    const NOISE_BYTES: u64 = 2 << 20;
    for kind in
        ["kind=bloom", "kind=cuckoo", "layout=standard", "kind=counting", "kind=window window=1h"]
    {
        let server = Server::start_with(&["--sync", "os", "--workers", "1"]);
        let (mut client, keys) = (server.connect(), keys(0..60));
        let mut create_and_grow = |numbers: Range<u64>| {
            for number in numbers {
                client.done(&format!("create f{number} capacity=1 prob=0.2 ttl=1h {kind}"));
                assert!(client.ask(&format!("bulk f{number} {keys}")).starts_with("Yes "));
            }
            (server.resident_bytes(), stat(&server, "memory_bytes"))
        };
        // The first ones also pay for the code that they run.
        let (before, after) = (create_and_grow(0..500), create_and_grow(500..10_000));
        let (resident, charged) = (after.0 - before.0, after.1 - before.1);
        assert!(resident < charged / 4 * 5 + NOISE_BYTES, "{kind}: {resident} for {charged}");
    }
}

#[test]
fn dropping_many_filters_that_are_paged_out_gives_their_memory_back() {
    let mut server = Server::start_with(&["--sync", "os"]);
    let before = server.resident_bytes();
    let mut client = server.connect();
    for thousand in 0..60 {
        let create = |number| format!("create f{thousand}-{number} capacity=1\n");
        client.send(String::from_iter((0..1000).map(create))).unwrap();
        (0..1000).for_each(|_| assert_eq!(client.read_text().unwrap(), "Done\n"));
    }
    server.restart(Stop::Kill);
    // The tables of names keep their size too.
    let most = before + 2 * SLACK_BYTES;
    assert!(server.resident_bytes() > most + SLACK_BYTES / 4);
    assert_eq!(server.connect().call("FLUSHALL"), "+OK\r\n");
    wait_until("the memory is given back", || server.resident_bytes() < most);
}

#[test]
fn paging_filters_of_any_size_stays_within_the_budget_and_gives_the_memory_back() {
    const BUDGET_BYTES: u64 = 48 << 20;
    const CALLERS: u64 = 4;
    let flags = ["--max-memory", "48MiB", "--max-request", "1MiB", "--sync", "os"];
    let server = Server::start_with(&flags);
    let before = server.resident_bytes();
    // Each size fills the budget in turn, so it must reuse the memory of the sizes before it.
    for capacity in [10_000, 100_000, 1_500_000, 400_000] {
        let count = 30_000_000 / capacity / CALLERS;
        // Enough keys to write to nearly every page.
        let keys = keys(0..capacity / 500);
        let work = |mut client: Connection, caller: u64| {
            let names: Vec<_> = (0..count).map(|n| format!("f{capacity}-{caller}-{n}")).collect();
            for name in &names {
                client.done(&format!("create {name} capacity={capacity}"));
                assert!(client.ask(&format!("bulk {name} {keys}")).starts_with("Yes "));
            }
            names.iter().step_by(4).for_each(|name| client.assert_holds(name, 0..10));
        };
        thread::scope(|scope| {
            for caller in 0..CALLERS {
                let client = server.connect();
                scope.spawn(move || work(client, caller));
            }
        });
    }
    let grown = server.peak_resident_bytes() - before;
    assert!(grown > BUDGET_BYTES / 2, "the filters took only {} KiB", grown >> 10);
    assert!(grown < BUDGET_BYTES / 4 * 5 + BUFFER_LIMIT_BYTES, "it grew by {} KiB", grown >> 10);
    assert_eq!(server.connect().call("FLUSHALL"), "+OK\r\n");
    wait_until("the memory is given back", || server.resident_bytes() < before + SLACK_BYTES);
}
