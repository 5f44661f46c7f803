//! A team at its quota pages, or is refused, within its own filters.

use super::{log_in, log_in_to_redis, reload, start, teams};
use crate::harness::{Connection, Stop, assert_mentions, keys, wait_until};

/// About 1.2 MiB.
const LARGE: &str = "capacity=500000";

/// The quota is that of `ann`.
pub fn settings(quota: &str) -> String {
    format!("max_memory = '8MiB'\n{}max_memory = '{quota}'\n", teams())
}

pub fn memory_bytes(user: &mut Connection) -> u64 {
    let stats = user.ask("stats");
    stats.lines().find_map(|line| line.strip_prefix("memory_bytes ")).unwrap().parse().unwrap()
}

fn fill(user: &mut Connection, prefix: &str, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|index| format!("{prefix}{index}")).collect();
    for name in &names {
        user.done(&format!("create {name} {LARGE}"));
        user.add(name, 0..100);
    }
    names
}

#[test]
fn a_team_pages_among_its_own_filters() {
    let mut server = start(&settings("3MiB"));
    let other = fill(&mut log_in(&server, "bob"), "b:", 3);
    let own = fill(&mut log_in(&server, "ann"), "a:", 8);
    for restarts in [true, false] {
        let (mut ann, mut bob) = (log_in(&server, "ann"), log_in(&server, "bob"));
        other.iter().for_each(|name| bob.assert_holds(name, 0..100));
        for name in &own {
            ann.assert_holds(name, 0..100);
            assert!(memory_bytes(&mut ann) <= 3 << 20);
        }
        other.iter().for_each(|name| assert_eq!(bob.info(name, "page_outs"), "0"));
        if restarts {
            server.restart(Stop::Kill);
        }
    }
}

#[test]
fn filters_without_a_quota_make_room_among_themselves() {
    let server = start(&settings("3MiB"));
    let (mut ann, mut bob) = (log_in(&server, "ann"), log_in(&server, "bob"));
    let own = fill(&mut ann, "a:", 2);
    fill(&mut bob, "b:", 8);
    own.iter().for_each(|name| assert_eq!(ann.info(name, "page_outs"), "0"));
}

#[test]
fn what_cannot_fit_is_refused_whoever_asks_and_no_key_is_lost() {
    let server = start(&settings("128KiB"));
    let (mut ann, mut operator) = (log_in(&server, "ann"), log_in(&server, "op"));
    fill(&mut operator, "b:", 1);
    for command in
        [&format!("create a:f {LARGE}"), "rename b:0 a:f", "merge a:f b:0", "import a:f 200000"]
    {
        assert_mentions(&operator.ask(command), &["Error", "128.0 KiB"]);
    }
    ann.done("create a:f capacity=1000");
    let batch = |index: u64| index * 500..(index + 1) * 500;
    let mut add = |index| ann.ask(&format!("bulk a:f {}", keys(batch(index))));
    let refused = (0..400).find(|index| add(*index).contains("of the quota of 128.0 KiB")).unwrap();
    ann.assert_holds("a:f", 0..batch(refused).start);
    assert!(memory_bytes(&mut ann) <= 128 << 10);
    assert_eq!(operator.info("b:0", "page_outs"), "0");

    // Even filters with no bits to speak of count.
    ann.done("drop a:f");
    assert!((0..200).any(|index| ann.ask(&format!("create a:{index} capacity=1")) != "Done"));
}

#[test]
fn a_rename_and_a_reload_move_a_filter_under_another_limit() {
    let server = start(&settings("3MiB"));
    let (mut ann, mut operator) = (log_in(&server, "ann"), log_in(&server, "op"));
    let own = fill(&mut ann, "a:", 2);
    fill(&mut operator, "b:", 1);
    operator.done("rename b:0 a:2");
    wait_until("the team is within its quota", || memory_bytes(&mut ann) <= 3 << 20);
    ann.assert_holds("a:2", 0..100);

    reload(&server, &settings("1MiB"));
    wait_until("the team is within its new quota", || memory_bytes(&mut ann) <= 1 << 20);
    assert_mentions(&ann.ask("check a:0 key-0"), &["Error", "quota"]);
    assert_mentions(&ann.ask("which a: key-0"), &["Error", "quota"]);
    assert!(log_in_to_redis(&server, "ann").call("BF.EXISTS a:0 key-0").starts_with('-'));

    reload(&server, &settings("4MiB"));
    own.iter().for_each(|name| ann.assert_holds(name, 0..100));
}

#[test]
fn a_load_under_way_counts_against_the_quota_after_a_reload() {
    let server = start(&settings("2MiB"));
    let mut operator = log_in(&server, "op");
    fill(&mut operator, "b:", 1);
    let url = format!("redis://op:op-secret@{}", server.address());
    let mut redis = redis::Client::open(url).unwrap().get_connection().unwrap();
    let mut iterator = 0;
    for _ in 0..2 {
        let (next, mut chunk): (u64, Vec<u8>) =
            redis::cmd("BF.SCANDUMP").arg("b:0").arg(iterator).query(&mut redis).unwrap();
        iterator = next;
        chunk.truncate(100);
        redis::cmd("BF.LOADCHUNK").arg("a:in").arg(iterator).arg(&chunk).exec(&mut redis).unwrap();
    }
    for quota in ["2MiB", "2100KiB"] {
        reload(&server, &settings(quota));
        assert_mentions(&operator.ask(&format!("create a:f {LARGE}")), &["Error", "quota"]);
    }
    reload(&server, &settings("3MiB"));
    operator.done(&format!("create a:f {LARGE}"));
}

#[test]
fn a_promotion_must_fit_the_quota_in_place_of_the_live_filter() {
    let server = start(&settings("2MiB"));
    let mut operator = log_in(&server, "op");
    operator.done(&format!("create a:f {LARGE} in_memory=1"));
    operator.done("rebuild a:f b:next capacity=1000000");
    assert_mentions(&operator.ask("promote b:next force=1"), &["Error", "quota"]);
    operator.done("drop b:next");
    operator.done(&format!("rebuild a:f b:next {LARGE}"));
    operator.done("promote b:next");
}

#[test]
fn a_quota_that_cannot_be_met_pages_out_what_it_can() {
    let server = start(&settings("3MiB"));
    let mut ann = log_in(&server, "ann");
    ann.done(&format!("create a:fixed {LARGE} in_memory=1"));
    fill(&mut ann, "a:", 1);
    reload(&server, &settings("1MiB"));
    wait_until("the idle filter is paged out", || ann.info("a:0", "page_outs") == "1");
}

#[test]
fn a_union_takes_nothing_from_the_quota_of_its_sources() {
    let server = start(&settings("2MiB"));
    let (mut ann, mut operator) = (log_in(&server, "ann"), log_in(&server, "op"));
    fill(&mut ann, "a:", 1);
    // With another shape, it keeps the source's layer as it is.
    operator.done("create b:union capacity=1000");
    operator.add("b:union", 100..110);
    operator.done("merge b:union a:0");
    ann.done("drop a:0");
    ann.done(&format!("create a:next {LARGE}"));
    operator.assert_holds("b:union", 0..110);
}

#[test]
fn a_rename_is_refused_only_if_no_paging_could_bring_the_team_within_its_quota() {
    let server = start(&settings("2MiB"));
    let (mut ann, mut operator) = (log_in(&server, "ann"), log_in(&server, "op"));
    fill(&mut ann, "a:", 1);
    operator.done(&format!("create b:fixed {LARGE} in_memory=1"));
    operator.done("rename b:fixed a:fixed");
    assert_eq!(ann.info("a:0", "page_outs"), "1");
    let is_refused = |index| {
        operator.done("create b:tiny capacity=1");
        operator.ask(&format!("rename b:tiny a:tiny{index}")).contains("quota")
    };
    assert!((0..1000).any(is_refused));
    wait_until("the team is within its quota", || memory_bytes(&mut ann) <= 2 << 20);
}

#[test]
fn a_transaction_can_give_the_room_of_its_durable_filters_to_one_that_is_never_saved() {
    let server = start(&settings("2MiB"));
    let (mut ann, mut operator) = (log_in(&server, "ann"), log_in(&server, "op"));
    fill(&mut ann, "a:", 1);
    for name in ["b:1", "b:2"] {
        operator.done(&format!("create {name} {LARGE} in_memory=1"));
    }
    let mut redis = log_in_to_redis(&server, "op");
    let [.., reply] = ["MULTI", "RENAME a:0 a:old", "RENAME b:1 a:0", "RENAME b:2 a:2", "EXEC"]
        .map(|command| redis.call(command));
    assert!(reply.starts_with("*3\r\n+OK\r\n+OK\r\n-OOM"), "{reply}");
    wait_until("the team is within its quota", || memory_bytes(&mut ann) <= 2 << 20);
}

#[test]
fn a_filter_that_is_never_saved_is_too_large_for_a_quota_after_a_restart_too() {
    let mut server = start(&settings("128KiB"));
    log_in(&server, "op").done(&format!("create b:f {LARGE} in_memory=1"));
    server.restart(Stop::Terminate);
    assert_mentions(&log_in(&server, "op").ask("rename b:f a:f"), &["Error", "128.0 KiB"]);
}
