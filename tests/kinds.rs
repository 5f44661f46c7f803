//! Each kind and state, over the wire and across restarts.

use std::time::{Duration, Instant};

use crate::harness::{Connection, Server, Stop, assert_mentions, keys, wait_until};

const WITHOUT_REMOVAL: [&str; 7] = [
    "kind=bloom",
    "layout=standard",
    "layout=partitioned",
    "hash=siphash",
    "seed=random",
    "seed=7",
    "kind=window window=1h",
];
const WITH_REMOVAL: [&str; 4] =
    ["kind=cuckoo", "kind=counting", "kind=counting scheme=plain", "kind=counting scheme=bh"];
const ABSENT: std::ops::Range<u64> = 1_000_000..1_004_000;

/// Creates a filter for each set of options, and returns their names.
fn create_each(client: &mut Connection, options: &[&str]) -> Vec<String> {
    let create = |options: &&str| {
        let name = options.replace(' ', ",");
        client.done(&format!("create {name} capacity=300 prob=0.001 {options}"));
        name
    };
    options.iter().map(create).collect()
}

#[test]
fn every_kind_keeps_its_keys_and_its_prob_through_growth_paging_and_restarts() {
    let mut server = Server::start();
    let mut client = server.connect();
    let names = create_each(&mut client, &[&WITHOUT_REMOVAL[..], &WITH_REMOVAL].concat());
    for (round, how) in (0..).zip([Stop::Kill, Stop::Terminate, Stop::Kill]) {
        let first = round * 1000;
        for name in &names {
            client.add(name, first..first + 500);
            if round > 0 {
                client.done(&format!("close {name}"));
            }
            client.add(name, first + 500..first + 1000);
        }
        client = server.restart(how);
        names.iter().for_each(|name| client.assert_holds(name, 0..first + 1000));
    }
    for name in &names {
        // Four are allowed on average, and twenty would be a one in a hundred million chance.
        assert!(client.hits(name, ABSENT) < 20, "{name}");
        assert_eq!(server.connect().call(&format!("BF.EXISTS {name} key-1")), ":1\r\n");
    }
}

#[test]
fn removals_and_repeats_survive_restarts() {
    let mut server = Server::start();
    let mut client = server.connect();
    let names = create_each(&mut client, &WITH_REMOVAL);
    for name in &names {
        client.add(name, 0..2000);
        client.add(name, 0..500);
        client.done(&format!("flush {name}"));
        // A key that matches several layers may be left in: a repeat often, any other seldom.
        client.remove(name, 0..500);
        assert!(client.remove(name, 500..1000) > 475, "{name}");
    }
    for how in [Stop::Kill, Stop::Terminate] {
        let mut client = server.restart(how);
        for name in &names {
            client.assert_holds(name, (0..500).chain(1000..2000));
            assert!(client.hits(name, 500..1000) < 25, "{name}");
        }
    }
}

#[test]
fn kinds_without_removal_refuse_it() {
    let server = Server::start();
    let mut client = server.connect();
    for name in create_each(&mut client, &WITHOUT_REMOVAL) {
        client.add(&name, 0..1);
        client.refused(&format!("unset {name} key-0"));
        client.refused(&format!("bulkunset {name} key-0"));
        client.assert_holds(&name, 0..1);
    }
}

#[test]
fn one_key_added_again_and_again_does_not_grow_a_cuckoo_filter() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f kind=cuckoo capacity=1000");
    client.add("f", [7; 20_000]);
    assert_eq!(client.info("f", "layers"), "1");

    let mut client = server.restart(Stop::Kill);
    assert_eq!(client.remove("f", [7; 19_999]), 19_999);
    let mut client = server.restart(Stop::Terminate);
    assert_eq!(client.ask("unset f key-7"), "Yes");
    assert_eq!(client.ask("check f key-7"), "No");
}

#[test]
fn a_full_fixed_filter_refuses_new_keys_and_keeps_the_earlier_ones() {
    for options in ["grow=0", "grow=0 kind=cuckoo", "layout=standard bits=10000 hashes=7"] {
        let mut server = Server::start();
        let mut client = server.connect();
        client.done(&format!("create f capacity=1000 {options}"));
        assert_mentions(&client.refused(&format!("bulk f {}", keys(0..5000))), &["full"]);
        client.assert_holds("f", 0..1000);

        let mut client = server.restart(Stop::Kill);
        client.assert_holds("f", 0..1000);
        client.refused(&format!("bulk f {}", keys(5000..6000)));
    }
}

#[test]
fn a_window_remembers_a_key_from_its_latest_add_across_a_restart_and_then_forgets_it() {
    let window = Duration::from_secs(1);
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f kind=window window=1s");
    assert_eq!(client.ask("set f k"), "Yes");
    let first_add = Instant::now();
    wait_until("half the window has passed", || first_add.elapsed() > window / 2);
    let latest_add = Instant::now();
    client.ask("set f k");

    let mut client = server.restart(Stop::Kill);
    wait_until("the key is forgotten", || client.ask("check f k") == "No");
    assert!(latest_add.elapsed() >= window, "forgotten after {:?}", latest_add.elapsed());
    assert_eq!(client.ask("set f k"), "Yes");
}

#[test]
fn a_recent_filter_forgets_old_keys_but_invents_none() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f kind=recent capacity=1000");
    client.add("f", 0..10_000);
    let remembered = client.hits("f", 0..10_000);
    assert!((500..5000).contains(&remembered), "{remembered}");
    for how in [Stop::Kill, Stop::Terminate] {
        let mut client = server.restart(how);
        client.assert_holds("f", 9999..10_000);
        assert_eq!(client.hits("f", 0..10_000), remembered);
        assert_eq!(client.hits("f", ABSENT), 0);
    }
}

#[test]
fn a_loading_filter_says_yes_to_every_check_until_it_is_ready() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.done("create f loading=1 prob=0.000001");
    assert_eq!(client.add("f", 0..100), 100, "adds answer truthfully");
    for how in [Stop::Kill, Stop::Terminate] {
        client = server.restart(how);
        assert_eq!(client.info("f", "state"), "loading");
        client.assert_holds("f", 0..200);
        assert_eq!(server.connect().call("BF.EXISTS f never"), ":1\r\n");
    }
    assert_eq!(server.connect().call("MAYBED ready f"), "+OK\r\n");

    let mut client = server.restart(Stop::Kill);
    assert_eq!(client.info("f", "state"), "ready");
    assert_eq!([client.hits("f", 0..100), client.hits("f", 100..200)], [100, 0]);
}

#[test]
fn reset_empties_every_kind_and_keeps_its_settings() {
    let mut server = Server::start();
    let mut client = server.connect();
    let names = create_each(&mut client, &[&WITHOUT_REMOVAL[..], &WITH_REMOVAL].concat());
    let settings = |client: &mut Connection, name: &str| {
        ["kind", "prob", "capacity", "layers"].map(|word| client.info(name, word))
    };
    let before: Vec<_> = names.iter().map(|name| settings(&mut client, name)).collect();
    for name in &names {
        client.add(name, 0..1000);
        client.done(&format!("flush {name}"));
        client.done(&format!("reset {name}"));
        client.add(name, 1000..1001);
    }

    let mut client = server.restart(Stop::Kill);
    for (name, before) in names.iter().zip(before) {
        assert_eq!(client.hits(name, 0..=1000), 1, "{name}");
        assert_eq!(settings(&mut client, name), before, "{name}");
    }
}

#[test]
fn checks_that_change_filter_at_every_command_answer_as_they_do_singly() {
    let server = Server::start();
    let mut client = server.connect();
    let mut names = create_each(&mut client, &[&WITHOUT_REMOVAL[..], &WITH_REMOVAL].concat());
    names.extend(create_each(&mut client, &["loading=1", "kind=recent", "sync=os"]));
    names.iter().for_each(|name| _ = client.add(name, 0..400));
    names.push("missing".to_owned());
    let mut rng = fastrand::Rng::with_seed(1);
    let checks = Vec::from_iter(
        (0..1500).map(|_| format!("{} {}", rng.choice(&names).unwrap(), keys([rng.u64(..800)]))),
    );
    let mut redis = server.connect();
    let singly = Vec::from_iter(checks.iter().map(|check| {
        (client.ask(&format!("c {check}")), redis.call(&format!("BF.EXISTS {check}")))
    }));
    client.done("close sync=os");
    client.send(checks.iter().map(|check| format!("c {check}\n")).collect::<String>()).unwrap();
    for check in &checks {
        redis.send_resp(["BF.EXISTS"].into_iter().chain(check.split(' '))).unwrap();
    }
    for (check, (text, resp)) in checks.iter().zip(singly) {
        assert_eq!(client.read_text().unwrap().trim_end(), text, "{check}");
        assert_eq!(redis.read_resp().unwrap(), resp, "{check}");
    }
}
