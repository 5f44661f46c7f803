//! Replays what bloomd and RedisBloom answered to the cases in `transcripts/`.
//!
//! A step's `send` is either text, which earns a reply for each line, or the words of one RESP
//! command. Text that is sent to Redis is inline commands. The reply must equal `expect`, or wholly match the regular expression `match`.

use std::error::Error;
use std::net::Shutdown;

use regex_lite::Regex;
use serde::Deserialize;

use crate::harness::{Connection, Server};

#[test]
fn answers_as_bloomd_does() {
    replay(include_str!("transcripts/bloomd.jsonl"), Connection::read_text);
}

#[test]
fn answers_as_redisbloom_does() {
    replay(include_str!("transcripts/resp.jsonl"), Connection::read_resp);
}

#[derive(Deserialize)]
struct Case {
    name: String,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    send: Send,
    #[serde(flatten)]
    reply: Expected,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Send {
    Text(String),
    Resp(Vec<String>),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expected {
    Expect(String),
    Match(String),
}

/// Reads the reply to a line of text.
type ReadReply = fn(&mut Connection) -> std::io::Result<String>;

/// The cases share a server, since some list what earlier ones left behind.
fn replay(transcript: &str, read: ReadReply) {
    let server = Server::start();
    let cases: Vec<Case> = transcript.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(!cases.is_empty());
    let failures = cases.iter().filter_map(|case| {
        play(case, server.connect(), read).err().map(|error| format!("{}: {error}", case.name))
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

fn play(case: &Case, mut connection: Connection, read: ReadReply) -> Result<(), Box<dyn Error>> {
    let mut has_quit = false;
    for Step { send, reply: expected } in &case.steps {
        let reply = match send {
            Send::Text(text) => {
                connection.send(text)?;
                text.matches('\n').map(|_| read(&mut connection)).collect::<Result<_, _>>()?
            }
            Send::Resp(words) => {
                has_quit = words[0].eq_ignore_ascii_case("quit");
                connection.send_resp(words.iter().map(String::as_str))?;
                connection.read_resp()?
            }
        };
        let agrees = match expected {
            Expected::Expect(text) => reply == *text,
            Expected::Match(pattern) => Regex::new(&format!("^(?:{pattern})$"))?.is_match(&reply),
        };
        if !agrees {
            let send = format!("{send:?}");
            return Err(format!("{send:.200}\n  wanted {expected:?}\n  got {reply:?}").into());
        }
    }
    if !has_quit {
        connection.socket().shutdown(Shutdown::Write)?;
    }
    match connection.read_until_closed().as_str() {
        "" => Ok(()),
        surplus => Err(format!("a surplus reply: {surplus:?}").into()),
    }
}
