//! Friends with planted interests, and the manual's walk-through.

use std::collections::HashSet;
use std::fs;

use serde_json::Value;

use super::{assert_near, column};
use crate::harness::{Server, code_blocks, key, lines};

const TOPICS: u64 = 3;
const FRIENDS: u64 = 12;
const PAGES: u64 = 900;

fn topic_of(page_or_friend: &str) -> u64 {
    page_or_friend.split_once('-').unwrap().1.parse::<u64>().unwrap() % TOPICS
}

/// Half the pages of one topic.
fn browse(reader: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(reader);
    (0..PAGES).filter(|page| page % TOPICS == reader % TOPICS && random.bool()).collect()
}

/// Filters of several kinds, sizes and seeds, and a file of every page.
fn community() -> Server {
    let server = Server::start_with(&["--sync", "os"]);
    let mut client = server.connect();
    for friend in 0..FRIENDS {
        let kind = ["bloom", "bloom", "counting", "cuckoo"][friend as usize % 4];
        let capacity = 180 + friend;
        client.done(&format!(
            "create friend-{friend} kind={kind} capacity={capacity} prob=0.2 seed={friend}"
        ));
        client.add(&format!("friend-{friend}"), browse(friend));
    }
    server.write_file("pages", lines(0..PAGES));
    server
}

#[test]
fn recommendations_are_of_the_historys_topic_from_a_server_or_from_files() {
    let server = community();
    let history = &browse(FRIENDS)[..60];
    server.write_file("history", lines(history.iter().chain(history).copied()));
    let ask = "recommend --history history --candidates pages";
    let ranking = server.run_json(&format!("{ask} --prefix friend- --all"));
    let keys = column(&ranking, "key");
    let unread = (0..PAGES).filter(|page| !history.contains(page)).map(key);
    assert_eq!(
        HashSet::<String>::from_iter(keys.iter().map(|key| key.to_string())),
        unread.collect()
    );
    assert_eq!(keys.len(), PAGES as usize - history.len());
    assert!(keys[..100].iter().filter(|key| topic_of(key) == 0).count() >= 95);
    let speakers = ranking[0]["filters"].as_array().unwrap();
    assert!(speakers[..3].iter().all(|name| topic_of(name.as_str().unwrap()) == 0));

    let mut names: Vec<_> = (0..FRIENDS).map(|friend| format!("friend-{friend}")).collect();
    names.sort();
    for name in &names {
        server.run(&format!("export {name} {name}.mbf"));
    }
    let files = names.join(".mbf ") + ".mbf";
    assert_eq!(server.run_json(&format!("{ask} --all --filters {files}")), ranking);

    server.run("import friend-0-again friend-0.mbf");
    let copies =
        |flags: &str| server.run_json(&format!("{ask} --weights{flags}"))[0]["copies"].clone();
    assert_eq!([copies(""), copies(" --no-discount")], [2.0, 1.0]);
}

#[test]
fn related_keys_clusters_and_correlations_follow_the_topics() {
    let server = community();
    let has = |friend, page| browse(friend).contains(&page);
    let page = (0..PAGES).find(|&page| [1, 4, 7].iter().all(|&friend| has(friend, page))).unwrap();
    let related = server.run_json(&format!("related {} --candidates pages --top 10", key(page)));
    let keys = column(&related, "key");
    assert!(
        keys.len() == 10 && keys.iter().all(|found| topic_of(found) == 1 && *found != key(page))
    );

    let clusters = server.run_json("cluster --candidates pages --clusters 3");
    let topics = |list: &Value| -> Vec<u64> {
        list.as_array().unwrap().iter().map(|name| topic_of(name.as_str().unwrap())).collect()
    };
    let mut found = HashSet::new();
    for cluster in clusters.as_array().unwrap() {
        let (friends, pages) = (topics(&cluster["filters"]), topics(&cluster["keys"]));
        assert_eq!(friends, [friends[0]; 4]);
        assert!(pages.iter().filter(|&&topic| topic == friends[0]).count() * 10 > pages.len() * 8);
        found.insert(friends[0]);
    }
    assert_eq!(found.len(), 3);

    let pairs = server.run_json("correlate --keys pages");
    let is_alike = column(&pairs, "a")
        .into_iter()
        .zip(column(&pairs, "b"))
        .map(|(a, b)| topic_of(a) == topic_of(b));
    assert!(is_alike.eq((0..66).map(|place| place < 18)));
}

#[test]
fn correlate_uses_bits_where_they_match_and_keys_elsewhere() {
    let server = Server::start();
    let mut client = server.connect();
    for (name, seed, first) in [("m-a", 1, 0), ("m-b", 1, 1000), ("other", 2, 0)] {
        client.done(&format!("create {name} capacity=5000 prob=0.05 seed={seed}"));
        client.add(name, first..first + 3000);
        server.run(&format!("export {name} {name}"));
    }
    server.write_file("keys", lines(0..8000));
    assert_eq!(column(&server.run_json("correlate --prefix m-"), "from"), ["bits"]);
    for source in ["", " --filters m-a m-b other"] {
        server.run_to_fail(&format!("correlate{source}"), &["--keys", "other", "seed"]);
        let pairs = server.run_json(&format!("correlate --keys keys{source}"));
        for pair in pairs.as_array().unwrap() {
            let is_copy = pair["a"] == "m-a" && pair["b"] == "other";
            assert_near(&pair["jaccard"], if is_copy { 1.0 } else { 0.5 }, 0.03);
            assert_near(&pair["shared"], if is_copy { 3000.0 } else { 2000.0 }, 100.0);
            assert_eq!(pair["from"], if pair["b"] == "other" { "keys" } else { "bits" });
        }
        assert_eq!(column(&pairs, "a").len(), 3);
    }
    let by_keys = server.run_json("correlate --prefix m- --keys keys --keys-only");
    assert_eq!(column(&by_keys, "from"), ["keys"]);
}

#[test]
fn the_manuals_commands_lead_to_the_ranked_page() {
    let manual = include_str!("../../docs/analysis.md");
    let server = Server::start();
    let printed = server.run_script(&code_blocks(manual, "sh").concat());
    assert!(code_blocks(manual, "text").iter().all(|shown| printed.contains(shown)), "{printed}");
    assert!(printed.contains("gives this group away"));

    let page = fs::read_to_string(server.folder().join("next.html")).unwrap();
    let links: Vec<_> =
        page.split("href=\"").skip(1).map(|rest| rest.split_once('"').unwrap().0).collect();
    let is_unread = |link: &&&str| {
        link.strip_prefix("https://rust.example/").is_some_and(|n| n.parse::<u32>().unwrap() > 100)
    };
    // The noise is secret, so a few garden pages may get two false Yes answers.
    assert!(links.len() == 25 && links.iter().filter(is_unread).count() >= 12, "{links:?}");
}
