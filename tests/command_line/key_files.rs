//! Key files as databases write them, loaded into a server.

use std::fs;

use crate::harness::{Server, fail};

const THREE: [&str; 3] = ["ann@example.com", "bo@example.com", "cy@example.com"];

fn copy_fixture(server: &Server, name: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/key-files");
    let text = fs::read_to_string(format!("{folder}/{name}")).unwrap();
    server.write_file(name, &text);
    text
}

#[test]
fn a_dump_that_is_not_a_plain_list_makes_no_filter() {
    let server = Server::start();
    for (name, parts) in [
        ("psql-aligned.txt", &["psql -At"][..]),
        ("psql-tuples-only.txt", &["starts with a space", "psql -At"]),
        ("psql-two-columns.txt", &["table", "--column"]),
        ("copy-escapes.txt", &["line 4 ", "--input-format copy"]),
        ("one-column.csv", &["line 71 ", "--column 1"]),
        ("rows.jsonl", &["JSON Lines", "--column"]),
        ("headerless.csv", &["table", "--column"]),
    ] {
        let text = copy_fixture(&server, name);
        server.run_to_fail(&format!("load f {name}"), parts);
        assert!(!server.connect().names().contains(&"f".to_owned()));

        fail(&mut server.command(&format!("load piped-{name} - --ready")), &text, parts);
        assert_ne!(server.connect().ask(&format!("check piped-{name} {}", THREE[0])), "No");
    }
}

#[test]
fn a_dump_gives_exactly_its_keys_with_the_right_option() {
    let server = Server::start();
    let escaped = [&THREE[..], &["corp\\dee"]].concat();
    for (name, option, count, keys) in [
        ("psql-two-columns.txt", "--column 2", 3, &THREE[..]),
        ("copy-escapes.txt", "--input-format copy", 4, &escaped),
        ("one-column.csv", "--column 1", 71, &["user1@example.com", "\"lee, ann\"@example.com"]),
        ("rows.jsonl", "--column email", 3, &THREE),
        ("headerless.csv", "--column 2", 3, &THREE),
    ] {
        copy_fixture(&server, name);
        assert_eq!(server.run_json(&format!("load {name} {name} {option}"))["keys"], count);
        for key in keys {
            assert_eq!(server.connect().ask(&format!("check {name} {key}")), "Yes", "{name}");
        }
    }
}

#[test]
fn dedupe_passes_a_log_that_a_load_would_refuse() {
    let server = Server::start();
    let log = "10:00 | INFO | up\n10:01 | WARN | a\\\\b\n----------\n(3 rows)\n";
    server.write_file("log", log.repeat(2));
    assert_eq!(server.run("dedupe seen log"), log);
}
