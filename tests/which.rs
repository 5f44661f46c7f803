//! `which` asks every filter with a prefix, and leaves none out that may hold the key.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, State};

use crate::harness::{Server, Stop, assert_mentions, key};

#[test]
fn every_protocol_lists_the_filters_that_answer_yes() {
    let server = Server::start();
    let mut text = server.connect();
    for name in ["s-c", "s-b", "s-a", "other", "END"] {
        text.done(&format!("create {name} capacity=100"));
    }
    for name in ["s-c", "s-a", "other", "END"] {
        text.ask(&format!("set {name} two  words"));
        text.ask(&format!("set {name} one"));
    }
    assert_eq!(text.ask("WHICH s- two  words"), "START\ns-a\ns-c\nEND");
    assert_eq!(text.ask("which s- two words"), "START\nEND");
    assert_eq!(text.ask("which none one"), "START\nEND");
    assert_eq!(text.ask("which E one"), "START\n\\x45ND\nEND");
    assert_eq!(text.ask("which-many s-b one two"), "START\ns-b ready 0.0 0 00\nEND");
    assert!(text.ask("which-many s-a two one").ends_with(" 2 02\nEND"));
    assert_mentions(&text.refused("which s-"), &["prefix and one key"]);
    assert_eq!(text.info("s-a", "checks"), "0");

    let mut resp = server.connect();
    assert_eq!(resp.call("MAYBED which s- one"), "*2\r\n$3\r\ns-a\r\n$3\r\ns-c\r\n");
    resp.call("MULTI");
    resp.call("MAYBED which s- one");
    assert_mentions(&resp.call("EXEC"), &["transaction"]);

    let client = Client::connect(server.address()).unwrap();
    assert_eq!(client.which("s-", "one").unwrap(), [b"s-a", b"s-c"]);
    assert_eq!(client.which("", "one").unwrap().len(), 4);
}

#[test]
fn a_batch_gives_each_filters_own_answers_whatever_its_kind_and_seed() {
    // The small request limit cuts the batch into parts that end within a byte of the bitmap.
    for limit in ["16MiB", "4KiB"] {
        let server = Server::start_with(&["--max-request", limit]);
        let client = Client::connect(server.address()).unwrap();
        let keys: Vec<_> = (0..3003).map(key).collect();
        let options = [
            "seed=1",
            "seed=2",
            "seed=1 layout=standard",
            "hash=siphash",
            "kind=cuckoo",
            "kind=counting seed=2",
            "kind=window window=1h",
            "kind=recent",
        ];
        for (index, options) in options.iter().enumerate() {
            let options = format!("capacity=500 prob=0.05 {options}").parse().unwrap();
            let filter = client.create(format!("f{index}"), &options).unwrap();
            filter.add_many(keys.iter().step_by(index + 2)).unwrap();
        }
        let found = client.which_many("f", &keys).unwrap();
        assert_eq!((found.rows.len(), found.filters_changed), (options.len(), false));
        for row in found.rows {
            let filter = client.filter(&row.name);
            let answers: Vec<_> = (0..keys.len()).map(|key| row.is_yes(key)).collect();
            assert_eq!(answers, filter.check_many(&keys).unwrap());
            let info = filter.info().unwrap();
            assert_eq!((row.state, row.rate, row.size), (State::Ready, info.rate, info.size));
        }
    }
}

#[test]
fn a_reply_is_bounded_and_the_client_asks_in_parts() {
    let server = Server::start_with(&["--sync", "os"]);
    let mut text = server.connect();
    (0..260).for_each(|index| text.done(&format!("create f{index:03} capacity=10 loading=1")));
    let keys = vec!["k"; 65_536];
    let client = Client::connect(server.address()).unwrap();
    let refusal = client.query(["which-many", "f"].iter().chain(&keys)).unwrap_err();
    assert_eq!(refusal.code(), Some(ErrorCode::TooLarge));
    let rows = client.which_many("f", &keys).unwrap().rows;
    assert!(rows.len() == 260 && rows.iter().all(|row| row.bitmap == [0xff; 8192]));
}

#[test]
fn loading_and_damaged_filters_are_never_left_out() {
    let mut server = Server::start();
    let mut text = server.connect();
    for name in ["f-broken", "f-sound"] {
        text.done(&format!("create {name} capacity=1000"));
        text.add(name, 0..10);
    }
    text.done("create f-loading loading=1");
    assert_eq!(text.ask("which f- absent"), "START\nf-loading\nEND");
    server.stop(Stop::Terminate);
    let file = &server.snapshot_files()[0];
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
    server.launch();

    assert_mentions(&server.connect().refused("which f- absent"), &["f-broken", "damaged"]);
    let client = Client::connect(server.address()).unwrap();
    let rows = client.which_many("f-", &["absent", "key-1"]).unwrap().rows;
    let found: Vec<_> = rows.iter().map(|row| (row.state, row.bitmap[0])).collect();
    assert_eq!(found, [(State::Damaged, 0b11), (State::Loading, 0b11), (State::Ready, 0b10)]);
}

#[test]
fn filters_that_do_not_fit_in_memory_together_are_paged_in_once_each() {
    let server = Server::start_with(&["--max-memory", "16MiB"]);
    let mut text = server.connect();
    for index in 0..10 {
        text.done(&format!("create f{index} capacity=1000000"));
        text.add(&format!("f{index}"), [index]);
        text.done(&format!("close f{index}"));
    }
    let client = Client::connect(server.address()).unwrap();
    let rows = client.which_many("f", &Vec::from_iter((0..5000).map(key))).unwrap().rows;
    assert_eq!(rows.len(), 10);
    for (index, row) in rows.iter().enumerate() {
        assert!((0..5000).all(|key| row.is_yes(key) == (key == index)));
        assert_eq!(text.info(&format!("f{index}"), "page_ins"), "1");
    }
    assert!(client.stats().unwrap().number("memory_bytes").unwrap() <= 16 << 20);
}

#[test]
fn a_filter_that_is_being_renamed_is_found_under_one_name() {
    let server = Server::start_with(&["--sync", "os"]);
    let mut text = server.connect();
    (0..100).for_each(|index| text.done(&format!("create f{index} capacity=10")));
    text.done("create fx capacity=10");
    text.add("fx", [1]);
    let is_over = AtomicBool::new(false);
    let replies: Vec<_> = thread::scope(|scope| {
        scope.spawn(|| {
            let mut renamer = server.connect();
            while !is_over.load(Relaxed) {
                renamer.done("rename fx fy");
                renamer.done("rename fy fx");
            }
        });
        let replies = (0..300).map(|_| text.ask("which f key-1")).collect();
        is_over.store(true, Relaxed);
        replies
    });
    for reply in replies {
        assert!(["START\nfx\nEND", "START\nfy\nEND"].contains(&&*reply), "{reply}");
    }
}

#[test]
fn precision_appears_with_enough_checks_and_ignores_those_made_while_loading() {
    let server = Server::start();
    let mut text = server.connect();
    text.done("create f capacity=5000 prob=0.1 loading=1");
    text.add("f", 0..5000);
    assert_eq!(text.hits("f", 100_000..120_000), 20_000);
    text.done("ready f");
    assert!(!text.ask("info f").contains("precision"));

    let hits = text.hits("f", 3000..33_000);
    let precision: f64 = text.info("f", "precision").parse().unwrap();
    assert!((precision - 2000.0 / hits as f64).abs() < 0.05, "{precision} with {hits} hits");
    assert_eq!(text.info("f", "loading_checks"), "20000");
}
