//! Input from which nothing can be concluded gets a message that names the cause.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Server, Stop, assert_mentions, feed, keys, lines};

const COMMANDS: [&str; 5] = [
    "which key-1",
    "recommend --history history --candidates keys",
    "related key-1 --candidates keys",
    "correlate --keys keys",
    "cluster --candidates keys",
];

fn server_with_unusable_filters() -> Server {
    let mut server = Server::start();
    let mut client = server.connect();
    for name in ["damaged", "sound-1", "sound-2"] {
        client.done(&format!("create {name} capacity=1000"));
        client.add(name, 0..50);
    }
    client.done("create empty capacity=1000");
    client.done("create loading loading=1");
    client.done("create saturated bits=512 hashes=1 capacity=510");
    client.refused(&format!("bulk saturated {}", keys(0..8000)));
    server.stop(Stop::Terminate);
    fs::remove_file(&server.snapshot_files()[0]).unwrap();
    server.launch();
    server.write_file("history", lines(40..60));
    server.write_file("keys", lines(0..100));
    server
}

#[test]
fn unusable_filters_are_named_and_the_rest_answer() {
    let server = server_with_unusable_filters();
    let causes = [
        ("damaged", "\"damaged\" is damaged"),
        ("loading", "\"loading\" is still loading"),
        ("saturated", "\"saturated\" is saturated"),
        ("empty", "\"empty\" is empty"),
    ];
    for command in COMMANDS {
        let words = format!("{command} --prefix= --json");
        let finished = feed(server.command(&words).spawn().unwrap(), "");
        assert_eq!(finished.code, Some(0), "{finished:?}");
        assert_mentions(&finished.stderr, &causes.map(|(_, cause)| cause));
        let rows: Value = serde_json::from_str(&finished.stdout).unwrap();
        // JSON writes a NaN as null.
        assert!(rows[0].is_object() && !finished.stdout.contains("null"), "{finished:?}");
        if command.starts_with("which") {
            assert_eq!(rows[0]["filters"], json!(["saturated", "sound-1", "sound-2"]));
            assert_eq!(rows[0]["unknown"], json!(["damaged", "loading"]));
        }
        for (name, cause) in &causes[..3] {
            server.run_to_fail(&format!("{command} --prefix {name}"), &[cause]);
        }
    }
    for (name, cause) in causes {
        server.run_to_fail(&format!("audit {name} --keys keys"), &[cause]);
        server.run_to_fail(&format!("advise {name}"), &[cause]);
    }
}

#[test]
fn missing_filters_and_empty_files_are_named() {
    let server = Server::start();
    server.write_file("history", lines(0..20));
    server.write_file("keys", lines(0..100));
    server.write_file("blank", "\n");
    server.run_to_fail(COMMANDS[1], &["no filters"]);
    let mut client = server.connect();
    client.done("create f");
    client.add("f", 1000..1010);
    for command in COMMANDS {
        server.run_to_fail(&format!("{command} --prefix nobody"), &["no filter", "nobody"]);
        server.run_to_fail(&format!("{command} --filters gone.mbf"), &["gone.mbf"]);
        server.run_to_fail(&format!("{command} --filters history"), &["history"]);
    }
    for (words, cause) in [
        ("recommend --history blank --candidates keys", "history has no keys"),
        ("recommend --history history --candidates blank", "blank has no keys"),
        ("recommend --history keys --candidates history", "in the history already"),
        (COMMANDS[1], "no filter holds more of the history than chance"),
        (COMMANDS[2], "no filter answers Yes"),
        (COMMANDS[3], "2 to 1000 filters"),
        ("recommend --history history --candidates keys --html ./history", "overwrite history"),
        ("recommend --history history --links keys --html keys", "overwrite keys"),
        ("which f", "no key"),
        ("audit nobody --keys keys", "does not exist"),
        ("audit f --keys blank", "blank has no keys"),
        ("advise nobody", "does not exist"),
        ("advise f", "too few"),
        ("advise --prior 2/1 --rate 0.1", "from 0 to 1"),
        ("advise --prior 1% --rate 0.1", "what does a check cost"),
        ("advise f --prior 0.1 --check-cost 0 --miss-cost -1", "cost of a missed member"),
    ] {
        server.run_to_fail(words, &[cause]);
    }
}
