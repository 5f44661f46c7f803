//! Passwords, and what callers can do without them.

use std::fs;

use rustix::process::Signal;

use crate::harness::{Connection, Server, Stop, assert_mentions, maybed, wait_until};

const PASSWORD: &str = "full-secret";
const READ_ONLY: &str = "reader-secret";
const REQUIRED: &str = "Client Error: Authentication required.";
const NOAUTH: &str = "-NOAUTH Authentication required.\r\n";
const WRONGPASS: &str = "-WRONGPASS invalid username-password pair or user is disabled.\r\n";

fn guarded(flags: &[&str]) -> Server {
    let mut server = Server::unstarted(flags);
    server.variables =
        vec![("MAYBED_PASSWORD", PASSWORD.into()), ("MAYBED_READ_ONLY_PASSWORD", READ_ONLY.into())];
    server.launch();
    server
}

fn log_in(server: &Server, password: &str) -> Connection {
    let mut connection = server.connect();
    connection.done(&format!("auth {password}"));
    connection
}

fn with_password_file(content: &[u8]) -> Server {
    let server = Server::unstarted(&["--password-file", "password"]);
    fs::write(server.folder().join("password"), content).unwrap();
    server
}

#[test]
fn a_stranger_can_only_authenticate_or_quit() {
    let server = guarded(&[]);
    let mut caller = server.connect();
    for command in ["create f", "check f a", "bulk f a b", "list", "stats", "ping", "version"] {
        assert_eq!(caller.ask(command), REQUIRED, "{command}");
    }
    for wrong in ["full-secre", "full-secret!", "full-secret\0", &"x".repeat(600)] {
        assert_eq!(caller.ask(&format!("auth {wrong}")), "Client Error: Wrong password");
    }
    assert_eq!(caller.ask("list"), REQUIRED);
    caller.done("quit");
    assert_eq!(log_in(&server, PASSWORD).names(), [""; 0]);
}

#[test]
fn redis_callers_hear_what_redis_says() {
    let server = guarded(&[]);
    let mut caller = server.connect();
    for command in [
        "PING",
        "BF.ADD f a",
        "BF.EXISTS f a",
        "EXISTS f",
        "TYPE f",
        "TTL f",
        "INFO",
        "DBSIZE",
        "CF.COUNT f a",
        "BF.CARD f",
        "BF.INFO f",
        "KEYS *",
        "CONFIG GET *",
        "MAYBED list",
        "CLIENT SETNAME x",
        "MULTI",
        "EXEC",
    ] {
        assert_eq!(caller.call(command), NOAUTH, "{command}");
    }
    assert!(caller.call("HELLO 3").starts_with("-NOAUTH HELLO must be called"));
    for command in ["AUTH wrong", "AUTH admin full-secret", "HELLO 3 AUTH default wrong SETNAME x"]
    {
        assert_eq!(caller.call(command), WRONGPASS, "{command}");
    }
    // None of that opened a transaction, chose RESP3 or set a name.
    assert_eq!(caller.call("AUTH full-secret"), "+OK\r\n");
    assert_eq!(caller.call("CLIENT GETNAME"), "$-1\r\n");
    assert_eq!(caller.call("AUTH wrong"), WRONGPASS);
    assert_eq!(caller.call("BF.ADD f a"), ":1\r\n");

    assert_eq!(server.connect().call("AUTH default full-secret"), "+OK\r\n");
    let mut caller = server.connect();
    assert!(caller.call("HELLO 3 AUTH default full-secret SETNAME x").starts_with("%7\r\n"));
    assert_eq!(caller.call("BF.EXISTS f a"), "#t\r\n");
    assert_eq!(caller.call("CLIENT GETNAME"), "$1\r\nx\r\n");
}

#[test]
fn a_stock_redis_client_logs_in() {
    let server = guarded(&[]);
    for query in ["", "?protocol=resp3"] {
        let open = |password| {
            redis::Client::open(format!("redis://:{password}@{}/{query}", server.address()))
        };
        let mut connection = open(PASSWORD).unwrap().get_connection().unwrap();
        assert_eq!(redis::cmd("PING").query(&mut connection), Ok("PONG".to_owned()));
        assert!(open("wrong").unwrap().get_connection().is_err());
    }
}

#[test]
fn without_a_password_auth_answers_as_redis_does() {
    let server = Server::start();
    let mut caller = server.connect();
    assert!(caller.call("AUTH x").starts_with("-ERR AUTH <password> called without any password"));
    assert_eq!(caller.call("AUTH default x"), "+OK\r\n");
    assert_eq!(caller.call("AUTH admin x"), WRONGPASS);
    server.connect().done("auth x");
}

#[test]
fn the_read_only_password_changes_nothing() {
    let server = guarded(&[]);
    let mut owner = log_in(&server, PASSWORD);
    owner.done("create f kind=cuckoo seed=random");
    owner.ask("set f a");
    let mut reader = log_in(&server, READ_ONLY);
    for command in [
        "create g",
        "set f b",
        "bulk f b c",
        "unset f a",
        "bulkunset f a",
        "drop f",
        "close f",
        "clear f",
        "flush",
        "flush f",
        "reset f",
        "rename f g",
        "expire f 1s",
        "persist f",
        "ready f",
        "rebuild f g",
        "promote f",
    ] {
        assert_mentions(&reader.refused(command), &["read-only"]);
    }
    assert_eq!(reader.info("f", "seed"), "random");

    let mut redis = server.connect();
    redis.call("AUTH reader-secret");
    for command in [
        "BF.ADD g a",
        "BF.MADD g a",
        "BF.INSERT g ITEMS a",
        "BF.RESERVE g 0.1 9",
        "CF.ADDNX f b",
        "CF.DEL f a",
        "CF.INSERT g ITEMS a",
        "DEL f",
        "FLUSHALL",
        "SAVE",
        "BGSAVE",
        "EXPIRE f 0",
        "MAYBED drop f",
    ] {
        assert!(redis.call(command).starts_with("-NOPERM "), "{command}");
    }
    let mut transaction = |commands: &[&str]| {
        redis.call("MULTI");
        commands.iter().for_each(|command| assert_eq!(redis.call(command), "+QUEUED\r\n"));
        redis.call("EXEC")
    };
    assert_eq!(transaction(&["CF.EXISTS f a", "BF.EXISTS g a"]), "*2\r\n:1\r\n:0\r\n");
    assert!(transaction(&["AUTH full-secret"]).starts_with("*1\r\n-ERR "));
    assert!(transaction(&["CF.EXISTS f a", "CF.DEL f a"]).starts_with("-NOPERM "));

    assert_eq!(reader.names(), ["f"]);
    assert_eq!(reader.ask("multi f a b"), "Yes No");
}

#[test]
fn a_large_request_may_follow_its_password_in_one_write() {
    let server = guarded(&[]);
    let mut caller = server.connect();
    let key = "k".repeat(1 << 20);
    caller.send(format!("auth {PASSWORD}\ncreate f\nset f {key}\n")).unwrap();
    assert_eq!([(); 3].map(|()| caller.read_text().unwrap()), ["Done\n", "Done\n", "Yes\n"]);
}

#[test]
fn a_stranger_may_send_only_a_little() {
    let server = guarded(&[]);
    for input in
        ["x".repeat(5000), "ping\n".repeat(1000), "*1\r\n$9999\r\n".to_owned() + &"x".repeat(5000)]
    {
        let mut stranger = server.connect();
        stranger.send(input).unwrap();
        assert_mentions(
            &stranger.read_until_closed(),
            &["Authentication required within 4096 bytes"],
        );
    }
}

#[test]
fn only_strangers_have_a_deadline() {
    let server = guarded(&["--auth-timeout", "2s"]);
    let mut known = log_in(&server, READ_ONLY);
    assert_mentions(&server.connect().read_until_closed(), &["Client Error: ", "in time"]);
    assert_eq!(known.ask("ping"), "Pong");
}

#[test]
fn strangers_give_up_their_seats() {
    let server = guarded(&["--max-connections", "3", "--auth-timeout", "1h"]);
    let mut first = log_in(&server, PASSWORD);
    let mut strangers: Vec<_> = (0..3).map(|_| server.connect()).collect();
    let _others = [log_in(&server, PASSWORD), log_in(&server, PASSWORD)];
    for stranger in &mut strangers {
        assert_mentions(&stranger.read_until_closed(), &["Authentication required"]);
    }
    assert_mentions(&server.connect().refused("auth full-secret"), &["too many connections"]);
    assert_eq!(first.ask("ping"), "Pong");
}

#[test]
fn passwords_and_keys_stay_out_of_the_log_and_of_errors() {
    let mut server = guarded(&["--log-level", "debug", "--slow-request", "1ms"]);
    let mut caller = log_in(&server, PASSWORD);
    let mut said = caller.ask("auth wrong-secret");
    caller.done("create f");
    caller.ask(&format!("bulk f {}", "key-secret ".repeat(200_000)));
    said += &server.connect().call("HELLO 3 AUTH default wrong and-secret");
    server.stop(Stop::Terminate);
    assert_mentions(&server.log(), &["slow request", r#"command="Add" filter="f" keys=200000"#]);
    said += &server.log();

    said += &Server::unstarted(&["--password", "flag-secret"]).fail_to_launch();
    assert_mentions(&said, &["--password-file", "MAYBED_PASSWORD"]);
    for line in
        ["password = bare-secret", "password = \"open-secret", "password = \" spaced-secret\""]
    {
        let mut server = Server::unstarted(&["--config", "file"]);
        fs::write(server.folder().join("file"), line).unwrap();
        said += &server.fail_to_launch();
    }
    assert!(!said.contains("-secret"), "{said}");
    assert!(!maybed(&["serve", "--help"]).stdout.contains("--password <"));
}

#[test]
fn listening_beyond_loopback_needs_a_password_or_consent() {
    let mut server = Server::unstarted(&["--http", "0.0.0.0:0"]);
    let ways_out = ["0.0.0.0", "MAYBED_PASSWORD", "--allow-anonymous"];
    assert_mentions(&server.fail_to_launch(), &ways_out);
    let data_dir = server.data_dir();
    let refused =
        maybed(&["serve", "--listen", "0.0.0.0:0", "--data-dir", data_dir.to_str().unwrap()]);
    assert_mentions(&refused.stderr, &ways_out);
    assert!(!data_dir.exists());

    server.flags.push("--allow-anonymous".into());
    server.launch();
    assert_eq!(server.get("/metrics").status, 200);
    assert_eq!(guarded(&["--allow-anonymous"]).connect().ask("ping"), REQUIRED);
}

#[test]
fn doubtful_passwords_stop_the_start() {
    let (full, read_only) = ("MAYBED_PASSWORD", "MAYBED_READ_ONLY_PASSWORD");
    for (variables, cause) in [
        (vec![(full, "")], "1 to 512 bytes"),
        (vec![(full, "a ")], "spaces at its start and end"),
        (vec![(read_only, "a")], "needs a password"),
        (vec![(full, "a"), (read_only, "a")], "must differ"),
        (vec![(full, "a"), ("MAYBED_PASSWORD_FILE", "a")], "not both"),
    ] {
        let mut server = Server::unstarted(&[]);
        server.variables =
            variables.into_iter().map(|(name, value)| (name, value.into())).collect();
        assert_mentions(&server.fail_to_launch(), &[cause]);
    }
    for (content, cause) in [("\n", "1 to 512"), ("a\nb\n", "one line"), ("a\u{A0}b\n", "no-break")]
    {
        assert_mentions(&with_password_file(content.as_bytes()).fail_to_launch(), &[cause]);
    }
}

#[test]
fn a_password_file_may_be_saved_in_any_usual_way() {
    let utf16: Vec<u8> = "\u{FEFF}sé  same\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in ["sé  same".as_bytes(), "\u{FEFF}sé  same \r\n \r\n".as_bytes(), &utf16] {
        let mut server = with_password_file(content);
        server.launch();
        log_in(&server, "sé  same");
    }
}

#[test]
fn a_hangup_reloads_the_password_unless_the_file_is_bad() {
    let mut server = with_password_file(b"old\n");
    server.launch();
    let mut known = log_in(&server, "old");
    for (content, outcome) in
        [("new\n", "reloaded the passwords"), ("", "keeping the old passwords")]
    {
        fs::write(server.folder().join("password"), content).unwrap();
        server.signal(Signal::HUP);
        wait_until(outcome, || server.log().contains(outcome));
        server.connect().refused("auth old");
        log_in(&server, "new");
    }
    assert_eq!(known.ask("ping"), "Pong");
}
