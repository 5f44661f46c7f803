//! `BF.LOADCHUNK`, `BF.SCANDUMP` and `BF.DEBUG`.

use super::{Dump, REDISBLOOM, call, export_and_import, hits, redisbloom_dump};
use crate::harness::{Server, Stop, assert_mentions};

fn load_chunk(
    server: &Server,
    name: &str,
    (iterator, chunk): &(u64, Vec<u8>),
) -> Result<(), String> {
    call(server, redis::cmd("BF.LOADCHUNK").arg(name).arg(iterator).arg(chunk))
}

#[track_caller]
fn load(server: &Server, name: &str, dump: &[(u64, Vec<u8>)]) {
    dump.iter().for_each(|chunk| load_chunk(server, name, chunk).unwrap());
}

fn scan_dump(server: &Server, name: &str) -> Dump {
    let mut dump = Dump::new();
    loop {
        let iterator = dump.last().map_or(0, |(iterator, _)| *iterator);
        match call(server, redis::cmd("BF.SCANDUMP").arg(name).arg(iterator)).unwrap() {
            (0, _) => return dump,
            chunk => dump.push(chunk),
        }
    }
}

fn debug(server: &Server, name: &str) -> Vec<String> {
    call(server, redis::cmd("BF.DEBUG").arg(name)).unwrap()
}

#[track_caller]
fn assert_denies_nothing(server: &Server, name: &str) {
    assert_eq!(hits(server, name, "x", 100).len(), 100);
}

/// The fixture's header with only its first layer, of this length and without keys.
fn header_of(bytes: u64) -> (u64, Vec<u8>) {
    let mut header = redisbloom_dump().swap_remove(0).1[..73].to_vec();
    header[8] = 1;
    header[20..44].copy_from_slice(&[bytes, 8 * bytes, 0].map(u64::to_le_bytes).concat());
    (1, header)
}

#[test]
fn the_fixture_answers_as_redisbloom_did_and_takes_new_keys() {
    let mut server = Server::start();
    load(&server, "f", &redisbloom_dump());
    REDISBLOOM.assert_is(&server, "f");
    let mut client = server.restart(Stop::Kill);
    REDISBLOOM.assert_is(&server, "f");
    let facts = ["BF.CARD f", "BF.INFO f CAPACITY", "BF.ADD f k7"].map(|words| client.call(words));
    assert_eq!(facts, [":4976\r\n", "*1\r\n:7000\r\n", ":0\r\n"]);
    assert_eq!(server.connect().info("f", "probability"), "0.010000");
    assert_mentions(&debug(&server, "f")[1], &["bytes:1384 bits:11072 hashes:8 hashwidth:64"]);
    export_and_import(&server, "f", "imported");
    REDISBLOOM.assert_is(&server, "imported");
    load(&server, "dumped", &scan_dump(&server, "f"));
    REDISBLOOM.assert_is(&server, "dumped");

    server.connect().add("f", 0..20_000);
    server.restart(Stop::Kill).assert_holds("f", 0..20_000);
    REDISBLOOM.assert_within(&server, "f");
    assert!(hits(&server, "f", "x", 10_000).len() <= 130);
}

#[test]
fn an_unfinished_load_never_answers_no_and_can_be_started_again() {
    let (mut server, dump) = (Server::start(), redisbloom_dump());
    for chunk in &dump[..3] {
        load_chunk(&server, "f", chunk).unwrap();
        assert_denies_nothing(&server, "f");
    }
    for stop in [Stop::Kill, Stop::Terminate] {
        let mut client = server.restart(stop);
        for command in ["set f key", "ready f", "rebuild f next"] {
            assert_mentions(&client.refused(command), &["BF.LOADCHUNK"]);
        }
        assert_mentions(&load_chunk(&server, "f", &dump[3]).unwrap_err(), &["header first"]);
        assert_denies_nothing(&server, "f");
    }
    load(&server, "f", &dump[..2]);
    server.connect().done("expire f 1h");
    server.connect().done("rename f g");
    load(&server, "g", &dump[2..]);
    REDISBLOOM.assert_is(&server, "g");
    assert_ne!(server.connect().call("TTL g"), ":-1\r\n");
}

#[test]
fn chunks_may_come_in_any_order_or_twice_and_a_wrong_one_ends_the_load() {
    let (server, dump) = (Server::start(), redisbloom_dump());
    load(&server, "f", &[0, 3, 3, 1, 3, 1].map(|index| dump[index].clone()));
    assert_denies_nothing(&server, "f");
    load(&server, "f", &dump[2..3]);
    for late in &dump {
        let blank = (late.0, if late.0 == 1 { late.1.clone() } else { vec![0; late.1.len()] });
        assert_mentions(&load_chunk(&server, "f", &blank).unwrap_err(), &["received bad data"]);
    }
    REDISBLOOM.assert_is(&server, "f");

    let (first_end, last_end) = (dump[1].0, dump[3].0);
    for (wrong, cause) in [
        ((first_end, vec![0; dump[1].1.len()]), "overlaps"),
        ((first_end + 1, vec![0; 2]), "overlaps"),
        ((last_end + 1, vec![0; 2]), "invalid chunk - Too big"),
        ((last_end + 9, vec![0; 2]), "invalid offset"),
        ((2, vec![0; 9]), "received bad data"),
    ] {
        load(&server, "g", &dump[..2]);
        assert_mentions(&load_chunk(&server, "g", &wrong).unwrap_err(), &[cause]);
        assert!(dump[2..].iter().all(|chunk| load_chunk(&server, "g", chunk).is_err()));
        assert_denies_nothing(&server, "g");
    }
}

#[test]
fn a_bad_header_is_refused_and_makes_no_filter() {
    let server = Server::start_with(&["--max-memory", "1GiB"]);
    assert_mentions(
        &load_chunk(&server, "f", &header_of(4 << 40)).unwrap_err(),
        &["out of memory"],
    );
    let error = load_chunk(&server, "f", &(1, b"no header".to_vec())).unwrap_err();
    assert_mentions(&error, &["received bad data"]);
    assert!(server.connect().names().is_empty());
    server.connect().done("create c kind=cuckoo");
    let mut client = server.connect();
    for (command, reply) in [
        ("BF.LOADCHUNK f 9 bits", "-ERR not found"),
        ("BF.SCANDUMP f 0", "-ERR not found"),
        ("BF.DEBUG f", "-ERR not found"),
        ("BF.SCANDUMP f x", "-Second argument must be numeric"),
        ("BF.LOADCHUNK f x bits", "-ERR Second argument must be numeric"),
        ("BF.SCANDUMP c 0", "-WRONGTYPE"),
        ("BF.LOADCHUNK c 1 header", "-WRONGTYPE"),
        ("BF.DEBUG c", "-WRONGTYPE"),
    ] {
        assert_mentions(&client.call(command), &[reply]);
    }
}

#[test]
fn redisblooms_longest_chunk_passes_the_default_request_limit() {
    const CHUNK_BYTES: u64 = 16 << 20;
    let (server, name) = (Server::start(), "n".repeat(1024));
    let chunk = (1 + CHUNK_BYTES, vec![0x11; CHUNK_BYTES as usize]);
    load(&server, &name, &[header_of(CHUNK_BYTES), chunk]);
    assert_mentions(&debug(&server, &name)[1], &["bytes:16777216"]);
}

#[test]
fn a_filter_that_leaves_no_room_gets_a_higher_prob_and_the_log_says_so() {
    let server = Server::start();
    load(&server, "f", &[header_of(1000), (1001, vec![0x7d; 1000])]);
    assert_eq!(server.connect().info("f", "probability"), "0.130000");
    crate::harness::wait_until("it is logged", || {
        server.log().contains("raised from 0.01 to 0.13")
    });
}

#[test]
fn our_own_dumps_round_trip_and_are_not_mixed() {
    let server = Server::start();
    let mut client = server.connect();
    for (name, options) in
        [("grown", "capacity=10"), ("aging", "window=1h"), ("large", "capacity=1000000")]
    {
        client.done(&format!("create {name} {options}"));
        client.add(name, 0..1_000);
        let (dump, layers) = (scan_dump(&server, name), debug(&server, name));
        assert!(dump[0].0 == 1 && dump.iter().all(|(iterator, _)| *iterator < 1 << 53));
        client.done(&format!("drop {name}"));
        load(&server, name, &dump);
        assert_eq!(debug(&server, name), layers);
        client.assert_holds(name, 0..1_000);
        assert!(client.hits(name, 1_000..2_000) < 5);
    }
    let [mut dump, other] = [(); 2].map(|()| scan_dump(&server, "large"));
    assert_eq!(dump.len(), 4);
    load(&server, "mixed", &dump[..2]);
    assert_mentions(&load_chunk(&server, "mixed", &other[2]).unwrap_err(), &["another dump"]);
    dump[2].1[1_000] ^= 1;
    load(&server, "mixed", &dump[..3]);
    assert_mentions(&load_chunk(&server, "mixed", &dump[3]).unwrap_err(), &["checksum"]);
    assert_denies_nothing(&server, "mixed");
}

#[test]
fn the_read_only_password_can_neither_dump_nor_load() {
    let mut server = Server::unstarted(&[]);
    server.variables = vec![
        ("MAYBED_PASSWORD", "full-secret".into()),
        ("MAYBED_READ_ONLY_PASSWORD", "read-secret".into()),
    ];
    server.launch();
    let mut client = server.connect();
    ["AUTH full-secret", "BF.ADD f key", "AUTH read-secret"]
        .iter()
        .for_each(|words| drop(client.call(words)));
    for command in ["BF.SCANDUMP f 0", "BF.SCANDUMP f 1", "BF.LOADCHUNK g 1 header"] {
        assert_mentions(&client.call(command), &["-NOPERM"]);
    }
    assert_mentions(&client.call("BF.DEBUG f"), &["size:1"]);
}
