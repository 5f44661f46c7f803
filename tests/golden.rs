//! Data directories as released versions wrote them. Every later release must open each, whole.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use maybed_filter::FileHeader;

use crate::harness::{Connection, Server, Stop, assert_mentions};

const FILTERS: [(&str, &str); 10] = [
    ("lines", "kind=bloom"),
    ("standard", "layout=standard seed=7"),
    ("partitioned", "layout=partitioned sync=os"),
    ("keyed", "hash=siphash"),
    ("window", "kind=window window=30000d"),
    ("cuckoo", "kind=cuckoo"),
    ("variable", "kind=counting"),
    ("plain", "kind=counting scheme=plain"),
    ("bh", "kind=counting scheme=bh"),
    ("expiring", "ttl=30000d"),
];
const WITH_REMOVAL: [&str; 4] = ["cuckoo", "variable", "plain", "bh"];
const OTHERS: [&str; 6] = ["lines.next", "loading", "memory", "merged", "recent", "renamed"];

pub fn golden(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden").join(version)
}

pub fn copy_files(from: &Path, to: &Path) {
    for folder in ["", "log", "filters"] {
        fs::create_dir_all(to.join(folder)).unwrap();
        for file in fs::read_dir(from.join(folder)).unwrap().map(Result::unwrap) {
            if file.path().is_file() && file.file_name() != "lock" && file.file_name() != "reserve"
            {
                fs::copy(file.path(), to.join(folder).join(file.file_name())).unwrap();
            }
        }
    }
}

pub fn assert_is_whole(client: &mut Connection) {
    let mut names: Vec<_> = FILTERS.iter().map(|(name, _)| *name).chain(OTHERS).collect();
    names.sort_unstable();
    assert_eq!(client.names(), names);
    for (name, _) in FILTERS {
        client.assert_holds(name, 0..300);
        assert_eq!(client.hits(name, 1000..2000), 0, "{name}");
        assert_eq!(client.info(name, "state"), "ready");
    }
    for name in ["merged", "recent", "renamed"] {
        client.assert_holds(name, 0..20);
    }
    assert_eq!(client.info("loading", "state"), "loading");
    assert_eq!(client.info("memory", "size"), "0");
    assert_eq!(client.info("partitioned", "sync"), "os");
    assert_eq!(client.info("lines", "rebuild_into"), "lines.next");
    assert_eq!(client.info("lines.next", "size"), "100");
    assert_ne!(client.ask("ttl expiring"), "-1");
}

/// Checks the directory as it was left, and again after it has been written anew.
fn assert_opens(version: &str, check: impl Fn(&mut Connection)) {
    let mut server = Server::unstarted(&[]);
    copy_files(&golden(version), &server.data_dir());
    assert_eq!(server.offline("verify").code, Some(0));
    server.launch();
    check(&mut server.connect());
    check(&mut server.restart(Stop::Terminate));
}

#[test]
fn version_1_opens_whole() {
    assert_opens("v1", assert_is_whole);
}

/// Most of its keys are only in the log, and over a hundred hit a false positive and have no record.
#[test]
fn version_1_opens_whole_after_a_kill() {
    assert_opens("v1-killed", |client| {
        let mut names = client.names();
        names.retain(|name| client.info(name, "state") == "ready");
        assert_eq!((names.len(), &*client.info("warming", "state")), (9, "loading"));
        for name in names {
            let keys: String = (0..1500).map(|n| format!(" key-{name}:{n:010}")).collect();
            assert_eq!(client.ask(&format!("multi {name}{keys}")), ["Yes"; 1500].join(" "));
        }
    });
}

#[test]
fn a_rebuild_from_version_1_is_judged_by_its_size() {
    assert_opens("v1", |client| {
        assert_mentions(&client.refused("promote lines.next"), &["100 of the 300"]);
    });
}

#[test]
fn version_2_opens_whole() {
    assert_opens("v2", |client| {
        assert_is_whole(client);
        assert_mentions(&client.refused("promote lines.next"), &["0 of the 200"]);
        client.assert_holds("renamed", 2000..3100);
        assert_eq!(client.remove("cuckoo", 0..300), 300);
        assert_eq!(client.hits("cuckoo", 0..300), 0);
        client.add("cuckoo", 0..300);
    });
}

/// Only a filter with a table has a file of version 2.
#[test]
fn version_2_holds_tables_of_every_kind_that_has_them() {
    let files = fs::read_dir(golden("v2").join("filters")).unwrap();
    let kinds: BTreeSet<_> = files
        .map(|file| fs::read(file.unwrap().path()).unwrap())
        .filter(|file| file[8] == 2)
        .map(|file| FileHeader::read(&mut &file[..]).unwrap().settings().kind.name().to_string())
        .collect();
    assert_eq!(Vec::from_iter(kinds), ["bloom", "cuckoo", "window"]);
}

/// Leaves every sort of record in the log, and every kind of filter in a file.
#[test]
#[ignore = "run once for each new format version, then give the folder that version's name"]
fn write_a_golden_directory() {
    let mut server = Server::start();
    let mut client = server.connect();
    for (name, options) in FILTERS {
        client.done(&format!("create {name} capacity=100 prob=1e-7 {options}"));
        client.add(name, 0..200);
    }
    let others = [
        ("old-name", ""),
        ("dropped", ""),
        ("loading", "loading=1"),
        ("memory", "in_memory=1"),
        ("recent", "kind=recent"),
    ];
    for (name, options) in others {
        client.done(&format!("create {name} capacity=1000 {options}"));
        client.add(name, 0..20);
    }
    client.done("flush");
    client.done("merge merged old-name");
    client.done("rename old-name renamed");
    client.done("drop dropped");
    client.done("rebuild lines lines.next");
    FILTERS.iter().for_each(|(name, _)| _ = client.add(name, 200..300));
    client.add("renamed", 2000..3100);
    for name in WITH_REMOVAL {
        client.add(name, 1000..1010);
        assert_eq!(client.remove(name, 1000..1010), 10);
    }
    server.stop(Stop::Kill);
    copy_files(&server.data_dir(), &golden("new"));
    server.launch();
    assert_is_whole(&mut server.connect());
}
