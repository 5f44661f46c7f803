//! `maybed migrate`, from a stand-in for Redis that serves the fixture.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

use super::{REDISBLOOM, hits, redisbloom_dump};
use crate::harness::{Finished, Server, assert_mentions, maybed};

const PASSWORD: &str = "open-sesame";

/// Serves one connection. `busy` gains a key once it has been dumped, and `late` appears then.
fn stand_in(names: &'static [&'static str]) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let mut socket = listener.accept().unwrap().0;
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok);
        let (dump, mut is_late) = (redisbloom_dump(), false);
        while let Some(count) = lines.next() {
            let count: usize = count[1..].parse().unwrap();
            let words: Vec<_> = lines.by_ref().take(2 * count).skip(1).step_by(2).collect();
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let reply = match words[..] {
                ["AUTH", PASSWORD] | ["PING"] | ["CLIENT", ..] => "+OK\r\n".into(),
                ["SCAN", "0", ..] => "*2\r\n$1\r\n7\r\n*0\r\n".into(),
                ["SCAN", "7", ..] => {
                    let shown = names.iter().filter(|name| is_late || **name != "late");
                    let shown: Vec<_> =
                        shown.map(|name| format!("${}\r\n{name}\r\n", name.len())).collect();
                    format!("*2\r\n$1\r\n0\r\n*{}\r\n{}", shown.len(), shown.concat()).into()
                }
                ["TYPE", "text"] => "+string\r\n".into(),
                ["TYPE", "cuckoo"] => "+MBbloomCF\r\n".into(),
                ["TYPE", _] => "+MBbloom--\r\n".into(),
                ["PTTL", "brief"] => ":3600000\r\n".into(),
                ["PTTL", _] => ":-1\r\n".into(),
                ["BF.SCANDUMP", name, iterator] => {
                    let iterator: u64 = iterator.parse().unwrap();
                    let (next, mut chunk) =
                        dump.iter().find(|(next, _)| *next > iterator).unwrap().clone();
                    chunk[0] ^= u8::from(name == "busy" && is_late && next == 1);
                    is_late |= name == "busy" && next > 1;
                    [format!("*2\r\n:{next}\r\n${}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"]
                        .concat()
                }
                _ => Vec::from("-ERR refused\r\n"),
            };
            let _ = socket.write_all(&reply);
        }
    });
    address
}

fn migrate(
    server: &Server,
    password: &str,
    names: &'static [&'static str],
    flags: &[&str],
) -> Finished {
    let (url, to) =
        (format!("redis://:{password}@{}", stand_in(names)), server.address().to_string());
    let finished = maybed(&[&["migrate", &url, "--server", &to], flags].concat());
    assert!(!format!("{finished:?}").contains(password), "{finished:?}");
    finished
}

#[test]
fn filters_come_over_with_their_expiry_and_other_types_are_noted() {
    let server = Server::start();
    let finished = migrate(&server, PASSWORD, &["lasting", "text", "brief", "cuckoo"], &[]);
    assert_eq!(
        (finished.code, &*finished.stdout),
        (Some(0), "filters copied: 2\n"),
        "{finished:?}"
    );
    assert_mentions(&finished.stderr, &["type string", "skipped cuckoo"]);
    let mut client = server.connect();
    assert_eq!(client.names(), ["brief", "lasting"]);
    REDISBLOOM.assert_is(&server, "lasting");
    REDISBLOOM.assert_is(&server, "brief");
    assert_eq!(server.connect().call("TTL lasting"), ":-1\r\n");
    assert!(server.connect().call("TTL brief").starts_with(":3"));

    client.add("lasting", 0..10);
    let finished = migrate(&server, PASSWORD, &["lasting"], &[]);
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["lasting: not copied", "--replace"]);
    client.assert_holds("lasting", 0..10);
}

#[test]
fn a_filter_that_changed_meanwhile_is_named_and_denies_nothing() {
    let server = Server::start();
    let finished = migrate(&server, PASSWORD, &["busy", "calm", "late"], &[]);
    assert_eq!(finished.code, Some(1));
    assert_mentions(
        &finished.stderr,
        &["busy: left loading", "changed meanwhile", "late: not copied"],
    );
    assert_eq!(hits(&server, "busy", "x", 100).len(), 100);
    REDISBLOOM.assert_is(&server, "calm");
    assert_eq!(migrate(&server, PASSWORD, &["calm"], &["--replace"]).code, Some(0));
    REDISBLOOM.assert_is(&server, "calm");
}

#[test]
fn a_wrong_password_or_url_is_refused_without_being_shown() {
    let server = Server::start();
    assert_mentions(
        &migrate(&server, "wrong-guess", &[], &[]).stderr,
        &["cannot use Redis at 127.0.0.1"],
    );
    let finished = maybed(&["migrate", "redis://:wrong-guess@127.0.0.1:port"]);
    assert!(finished.code == Some(1) && !finished.stderr.contains("wrong-guess"), "{finished:?}");
}
