//! What users of Redis clients rely on, through the `redis` crate.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use redis::{Commands, cmd, pipe};

use crate::harness::{Server, Stop, key};

fn connect_with(server: &Server, protocol: &str) -> redis::Connection {
    let url = format!("redis://{}/?protocol={protocol}", server.address());
    redis::Client::open(url).unwrap().get_connection().unwrap()
}

fn connect(server: &Server) -> redis::Connection {
    connect_with(server, "resp2")
}

#[test]
fn the_crates_bloom_commands_work_in_both_protocol_versions() -> redis::RedisResult<()> {
    for protocol in ["resp2", "resp3"] {
        let server = Server::start();
        let mut redis = connect_with(&server, protocol);
        let () = redis.bf_reserve("f", 0.000_001, 1000)?;
        assert!(redis.bf_add("f", key(0))?);
        let added: Vec<bool> = redis.bf_madd("f", &[key(0), key(1)])?;
        assert_eq!(added, [false, true]);
        let found: Vec<bool> = redis.bf_mexists("f", &[key(1), key(2)])?;
        assert_eq!(found, [true, false]);

        let mut batch = pipe();
        batch.bf_add("f", key(2)).bf_exists("f", key(3)).bf_card("f");
        assert_eq!(batch.query(&mut redis), Ok((true, false, 3)));
        assert_eq!(batch.atomic().query(&mut redis), Ok((false, false, 3)));

        server.connect().assert_holds("f", 0..3);
        assert_eq!(redis.del("f"), Ok(1));
        assert_eq!(redis.bf_exists("f", key(0)), Ok(false));
    }
    Ok(())
}

#[test]
fn names_and_keys_are_any_bytes_and_never_break_a_text_reply() -> redis::RedisResult<()> {
    let names: [&[u8]; 5] = [b"two words", b"a\nEND\n", b"../../up", b"\xff\0", &[b'n'; 1024]];
    let odd_key: &[u8] = b"a b\r\n\0\xff";
    let mut server = Server::start();
    let mut redis = connect(&server);
    for name in names {
        assert!(redis.bf_add(name, odd_key)?);
    }
    assert!(redis.bf_add::<_, _, bool>(&[b'n'; 1025][..], odd_key).is_err());

    let list = server.restart(Stop::Terminate).ask("list");
    let columns: Vec<_> = list.lines().map(|line| line.split(' ').count()).collect();
    assert_eq!(columns, [1, 5, 5, 5, 5, 5, 1], "{list}");
    let mut redis = connect(&server);
    for name in names {
        assert_eq!(redis.bf_mexists(name, &[odd_key, b"a"]), Ok([true, false]));
    }
    assert_eq!(server.folder().read_dir().unwrap().count(), 1);
    Ok(())
}

#[test]
fn scan_returns_every_filter_that_exists_throughout() -> redis::RedisResult<()> {
    let server = Server::start();
    let mut redis = connect(&server);
    let lasting: HashSet<_> = (0..300).map(|index| format!("lasting-{index}")).collect();
    let mut creates = pipe();
    for name in &lasting {
        creates.bf_add(format!("passing-0-{name}"), "k").bf_add(name, "k");
    }
    creates.exec(&mut redis)?;

    let (mut seen, mut cursor) = (HashSet::new(), 0_u64);
    for page in 1.. {
        let names: Vec<String>;
        (cursor, names) = cmd("SCAN").arg(cursor).arg("COUNT").arg(20).query(&mut redis)?;
        // Filters come and go on both sides of the cursor.
        let mut churn = pipe();
        churn.cmd("PING");
        for name in names.iter().filter(|name| name.starts_with("passing-0")) {
            churn.del(name).bf_add(format!("a-{page}-{name}"), "k");
        }
        churn.exec(&mut redis)?;
        seen.extend(names);
        if cursor == 0 {
            assert!(page > 5, "one page held too much for this test to show anything");
            break;
        }
    }
    assert_eq!(lasting.difference(&seen).next(), None);
    Ok(())
}

/// Adds a key to `a` and then to `b`, in one transaction.
fn add_to_both(redis: &mut redis::Connection, number: u64) -> redis::RedisResult<()> {
    pipe().atomic().bf_add("a", key(number)).bf_add("b", key(number)).exec(redis)
}

fn with_two_filters() -> Server {
    let server = Server::start_with(&["--workers", "4"]);
    server.connect().done("create a prob=0.000000001");
    server.connect().done("create b prob=0.000000001");
    server
}

#[test]
fn nobody_sees_half_a_transaction() {
    let server = with_two_filters();
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let mut reader = connect(&server);
        let finished = &finished;
        scope.spawn(move || {
            while !finished.load(Ordering::Relaxed) {
                // In the opposite order to the writers', which must not deadlock.
                let mut both = pipe();
                both.atomic().bf_card("b").bf_card("a");
                let (b, a): (u64, u64) = both.query(&mut reader).unwrap();
                assert_eq!(a, b);
                let (a, b): (u64, u64) =
                    pipe().bf_card("a").bf_card("b").query(&mut reader).unwrap();
                assert!(a <= b, "a had {a} keys, and afterwards b had {b}");
            }
        });
        let writers = [0..200, 200..400, 400..600].map(|mut numbers| {
            let mut writer = connect(&server);
            scope.spawn(move || numbers.try_for_each(|number| add_to_both(&mut writer, number)))
        });
        let outcomes = writers.map(|writer| writer.join().unwrap());
        finished.store(true, Ordering::Relaxed);
        assert_eq!(outcomes, [Ok(()), Ok(()), Ok(())]);
    });
    server.connect().assert_holds("b", 0..600);
}

#[test]
fn a_kill_leaves_no_half_of_a_transaction() {
    let mut server = with_two_filters();
    for round in 0..5 {
        let (mut writer, first) = (connect(&server), round * 1_000_000);
        (first..first + 20).for_each(|number| add_to_both(&mut writer, number).unwrap());
        let writer =
            thread::spawn(move || (first + 20..).find(|n| add_to_both(&mut writer, *n).is_err()));
        server.connect().done("flush a");
        server.stop(Stop::Kill);
        let unanswered = writer.join().unwrap().unwrap();

        server.launch();
        let mut client = server.connect();
        client.assert_holds("b", first..unanswered);
        assert_eq!(client.hits("a", first..=unanswered), client.hits("b", first..=unanswered));
    }
}

#[test]
fn a_transaction_is_bounded_in_size() {
    let server = Server::start_with(&["--max-request", "64KiB"]);
    let mut oversized = pipe();
    oversized.atomic();
    for number in 0..100 {
        oversized.bf_add("f", key(number).repeat(200));
    }
    assert!(oversized.exec(&mut connect(&server)).is_err());
    assert!(server.connect().names().is_empty());
}

#[test]
fn of_callers_who_add_one_key_at_once_exactly_one_hears_new() {
    let server = with_two_filters();
    let new_keys: usize = thread::scope(|scope| {
        let callers = [(); 4].map(|()| scope.spawn(|| server.connect().add("a", 0..10_000)));
        callers.map(|caller| caller.join().unwrap()).iter().sum()
    });
    assert_eq!(new_keys, 10_000);
}
