//! What Redis's commands do about a filter that does not exist.

use crate::harness::Server;

const CHECKS: [&str; 5] =
    ["BF.EXISTS g a", "BF.MEXISTS g a b c", "CF.EXISTS g a", "CF.MEXISTS g a b", "CF.COUNT g a"];

/// Sent together, such checks run as one request.
fn check_of_a(name: &str) -> String {
    format!("*3\r\n$9\r\nBF.EXISTS\r\n$1\r\n{name}\r\n$1\r\na\r\n")
}

#[test]
fn by_default_checks_answer_0_and_are_counted() {
    let server = Server::start_with(&["--http", "127.0.0.1:0"]);
    let mut client = server.connect();
    for command in CHECKS {
        assert!(client.call(command).ends_with(":0\r\n"), "{command}");
    }
    assert_eq!(client.call("BF.ADD f a"), ":1\r\n");
    assert_eq!(client.call("BF.EXISTS f b"), ":0\r\n");
    assert_eq!(server.connect().ask("check g a"), "Filter does not exist");
    assert_eq!(server.get("/metrics").metric("maybed_missing_filter_checks_total"), 8.0);

    client.send(["g", "f", "h", "f"].map(check_of_a).concat()).unwrap();
    let replies = [(); 4].map(|()| client.read_resp().unwrap());
    assert_eq!(replies, [":0\r\n", ":1\r\n", ":0\r\n", ":1\r\n"]);
    assert_eq!(server.get("/metrics").metric("maybed_missing_filter_checks_total"), 10.0);
}

#[test]
fn with_the_setting_no_key_command_answers_or_creates() {
    let server = Server::start_with(&["--missing-filters", "error"]);
    let mut client = server.connect();
    let changes = [
        "BF.ADD g a",
        "BF.MADD g a b",
        "BF.INSERT g CAPACITY 500 ITEMS a",
        "CF.ADD g a",
        "CF.ADDNX g a",
        "CF.INSERT g ITEMS a",
        "CF.INSERTNX g ITEMS a",
        "CF.DEL g a",
    ];
    for command in CHECKS.iter().chain(&changes) {
        let reply = client.call(command).to_lowercase();
        assert!(reply.starts_with('-') && reply.contains("not found"), "{command} got {reply}");
    }
    assert_eq!(client.call("DBSIZE"), ":0\r\n");

    assert_eq!(client.call("BF.RESERVE f 0.01 100"), "+OK\r\n");
    assert_eq!(client.call("BF.ADD f a"), ":1\r\n");
    client.send(["f", "g", "f"].map(check_of_a).concat()).unwrap();
    let replies = [(); 3].map(|()| client.read_resp().unwrap());
    assert_eq!(replies, [":1\r\n", "-ERR not found\r\n", ":1\r\n"]);
}
