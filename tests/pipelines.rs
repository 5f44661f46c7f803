//! Pipelines: of mixed commands, and with replies far larger than the sockets' buffers.

use std::io::Read;
use std::thread;

use crate::harness::{Connection, Server, assert_mentions, wait_until};

/// These give the buffers their lowest limit, 16 MiB.
const SMALL_BUFFERS: [&str; 4] = ["--max-memory", "32MiB", "--max-request", "1MiB"];
const MESSAGE_BYTES: usize = 2000;

fn resp(command: &str) -> String {
    let words: Vec<_> = command.split(' ').map(|w| format!("${}\r\n{w}\r\n", w.len())).collect();
    format!("*{}\r\n{}", words.len(), words.concat())
}

/// A command whose reply is as long as itself, and that reply.
fn echo(number: usize) -> (String, String) {
    let message = format!("{number:0MESSAGE_BYTES$}");
    (resp(&format!("ECHO {message}")), format!("${MESSAGE_BYTES}\r\n{message}\r\n"))
}

/// Adds to two filters in turn, each followed by an echo.
fn send_adds_and_echoes(client: &mut Connection, count: usize) {
    let pair = |n: usize| resp(&format!("CF.ADD f{} key-{n}", n % 2)) + &echo(n).0;
    client.send(String::from_iter((0..count).map(pair))).unwrap();
}

fn buffer_bytes(server: &Server) -> u64 {
    server.run_json("stats")["buffer_bytes"].as_u64().unwrap()
}

/// Key commands of every sort, on filters that fill up, are paged out, load, or do not exist.
fn mixed_commands(seed: u64) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let verbs = ["BF.EXISTS", "BF.ADD", "BF.MEXISTS", "BF.MADD", "CF.ADD", "CF.ADDNX", "CF.DEL"];
    let names = ["plain", "plain", "full", "cuckoo", "cuckoo", "closed", "loading", "missing"];
    let command = |_| {
        let (verb, name) = (rng.choice(verbs).unwrap(), rng.choice(names).unwrap());
        let key_count = if verb.contains(".M") { rng.usize(1..20) } else { 1 };
        let keys = String::from_iter((0..key_count).map(|_| format!(" {}", rng.u8(..))));
        resp(&format!("{verb} {name}{keys}"))
    };
    (0..400).map(command).collect()
}

#[test]
fn mixed_commands_get_the_same_replies_alone_in_a_pipeline_and_in_a_transaction() {
    let server = Server::start_with(&["--sync", "os"]);
    for seed in 0..3 {
        let commands = mixed_commands(seed);
        let start = || {
            let (mut client, mut text) = (server.connect(), server.connect());
            client.send(resp("FLUSHALL")).unwrap();
            client.read_resp().unwrap();
            for filter in [
                "plain",
                "full capacity=20 grow=0",
                "cuckoo kind=cuckoo",
                "closed",
                "loading loading=1",
            ] {
                text.done(&format!("create {filter} seed=1"));
            }
            text.done("close closed");
            client
        };
        let mut client = start();
        let ask = |command: &String| {
            client.send(command).unwrap();
            client.read_resp().unwrap()
        };
        let alone: Vec<_> = commands.iter().map(ask).collect();
        assert!(alone.iter().any(|reply| reply.contains("full")), "seed {seed}");

        let mut client = start();
        client.send(commands.concat()).unwrap();
        for (command, expected) in commands.iter().zip(&alone) {
            assert_eq!(client.read_resp().unwrap(), *expected, "seed {seed}: {command:?}");
        }

        let mut client = start();
        client.send([resp("MULTI"), commands.concat(), resp("EXEC")].concat()).unwrap();
        assert_eq!(client.read_resp().unwrap(), "+OK\r\n");
        commands.iter().for_each(|_| assert_eq!(client.read_resp().unwrap(), "+QUEUED\r\n"));
        assert_eq!(
            client.read_resp().unwrap(),
            format!("*400\r\n{}", alone.concat()),
            "seed {seed}"
        );
    }
}

/// Among this many filters, the server looks ahead in the input.
#[test]
fn commands_about_whole_filters_see_the_effects_of_those_before_them() {
    let server = Server::start();
    let (mut client, mut rng) = (server.connect(), fastrand::Rng::with_seed(1));
    // Whether each filter expires, if it exists.
    let mut filters = vec![None; 4000];
    for _ in 0..20 {
        let (mut pipeline, mut expected, mut number) = (String::new(), Vec::new(), 0);
        for _ in 0..1000 {
            number = if rng.bool() { number } else { rng.usize(..filters.len()) };
            let filter: &mut Option<bool> = &mut filters[number];
            let (verb, rest, is_one) = match rng.u8(..12) {
                0 => ("DEL", "", filter.take().is_some()),
                1 => ("EXISTS", "", filter.is_some()),
                2 => ("BF.CARD", "", filter.is_some()),
                3 => ("EXPIRE", " 9999", filter.as_mut().map(|it| *it = true).is_some()),
                4 => ("PERSIST", "", filter.as_mut().is_some_and(std::mem::take)),
                _ => ("BF.ADD", " k", filter.is_none() && !*filter.insert(false)),
            };
            pipeline += &resp(&format!("{verb} f{number}{rest}"));
            expected.push(format!(":{}\r\n", u8::from(is_one)));
        }
        client.send(pipeline).unwrap();
        for (index, expected) in expected.into_iter().enumerate() {
            assert_eq!(client.read_resp().unwrap(), expected, "command {index}");
        }
    }
    assert!(filters.iter().flatten().count() > 2500);
}

#[test]
fn a_caller_may_write_a_whole_pipeline_before_it_reads() {
    let server = Server::start();
    let mut client = server.connect();
    // A pool uses one connection for pipeline after pipeline.
    for _ in 0..2 {
        send_adds_and_echoes(&mut client, 20_000);
        for number in 0..20_000 {
            assert_eq!(client.read_resp().unwrap(), ":1\r\n");
            assert_eq!(client.read_resp().unwrap(), echo(number).1);
        }
    }
    wait_until("the memory is free again", || buffer_bytes(&server) < 1 << 20);
}

#[test]
fn past_the_budget_every_further_command_gets_an_error_and_does_not_run() {
    const PAIRS: usize = 30_000;
    let server = Server::start_with(&SMALL_BUFFERS);
    let (mut client, mut bystander) = (server.connect(), server.connect());
    send_adds_and_echoes(&mut client, PAIRS);
    bystander.done("create other");
    bystander.add("other", 0..10_000);
    assert!(buffer_bytes(&server) < 16 << 20);

    let replies: Vec<_> = (0..2 * PAIRS).map(|_| client.read_resp().unwrap()).collect();
    let (served, refused) = replies.split_at(replies.partition_point(|r| !r.starts_with('-')));
    assert!(served.len() / 2 * MESSAGE_BYTES > 7 << 20, "only {} were served", served.len());
    assert!(served.iter().skip(1).step_by(2).enumerate().all(|(n, reply)| *reply == echo(n).1));
    assert_mentions(&refused[0], &["-ERR not executed", "unread replies"]);
    assert!(refused.iter().all(|reply| *reply == refused[0]));
    assert_eq!(client.read_until_closed(), "");
    let added = ["f0", "f1"].map(|name| bystander.info(name, "size").parse::<usize>().unwrap());
    assert_eq!(added[0] + added[1], served.len().div_ceil(2));
}

#[test]
fn a_caller_that_reads_slower_than_it_writes_is_paused_and_never_cut_off() {
    const ECHOES: usize = 30_000;
    let server = Server::start_with(&SMALL_BUFFERS);
    let client = server.connect();
    let (mut reader, mut writer) = (client.socket(), client.socket());
    let (commands, replies): (String, String) = (0..ECHOES).map(echo).unzip();
    thread::scope(|scope| {
        scope.spawn(move || std::io::Write::write_all(&mut writer, commands.as_bytes()).unwrap());
        wait_until("the budget is used up", || buffer_bytes(&server) > 7 << 20);
        let mut piece = [0; 200];
        for expected in replies.as_bytes().chunks(piece.len()) {
            reader.read_exact(&mut piece[..expected.len()]).unwrap();
            assert_eq!(&piece[..expected.len()], expected);
        }
    });
}

#[test]
fn a_caller_that_is_still_writing_gets_to_read_the_error_that_ends_its_connection() {
    let server = Server::start();
    let mut client = server.connect();
    let echoes = String::from_iter((0..3400).map(|number| echo(number).0));
    client.send(format!("{echoes}*1\r\n:bad\r\n{}", echoes.repeat(8))).unwrap();
    (0..3400).for_each(|number| assert_eq!(client.read_resp().unwrap(), echo(number).1));
    assert_mentions(&client.read_until_closed(), &["-ERR Protocol error"]);
}
