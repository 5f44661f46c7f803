//! Starting on bloomd's settings and data directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::{BLOOMD, export_and_import, fixture_path, hits};
use crate::harness::{Server, Stop, assert_mentions, maybed, wait_until};

/// Puts a copy of the fixture's folder into the data directory.
fn plant(server: &Server, name: &str) -> PathBuf {
    let folder = server.data_dir().join(format!("bloomd.{name}"));
    fs::create_dir_all(&folder).unwrap();
    for (name, bytes) in contents(&fixture_path("bloomd-data/bloomd.sample")) {
        fs::write(folder.join(name), bytes).unwrap();
    }
    folder
}

fn contents(folder: &Path) -> BTreeMap<std::ffi::OsString, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
}

fn edit(path: PathBuf, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(&path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn edit_config(folder: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(folder.join("config.ini")).unwrap();
    assert!(text.contains(from));
    fs::write(folder.join("config.ini"), text.replace(from, to)).unwrap();
}

#[test]
fn the_fixture_answers_as_bloomd_did_and_takes_new_keys() {
    let mut server = Server::unstarted(&["-f", "bloomd.conf", "-w", "2"]);
    let settings = "[bloomd]\ndata_dir = maybed-data\nudp_port = 1\ninitial_capacity = 12345\n";
    fs::write(server.folder().join("bloomd.conf"), settings).unwrap();
    let folder = plant(&server, "sample");
    server.launch();
    assert_mentions(
        &server.log(),
        &["mean nothing here: udp_port", "only on loopback", "adopting 1"],
    );
    let mut client = server.connect();
    let listed = ["probability", "capacity", "size"].map(|word| client.info("sample", word));
    assert_eq!(listed, ["0.010000", "50005", "29974"]);
    BLOOMD.assert_is(&server, "sample");
    assert_eq!(client.ask("set sample k7"), "No");
    client.done("create fresh");
    assert_eq!(client.info("fresh", "capacity"), "12345");

    server.restart(Stop::Kill);
    BLOOMD.assert_is(&server, "sample");
    export_and_import(&server, "sample", "copy");
    BLOOMD.assert_is(&server, "copy");
    assert_mentions(&server.connect().ask("which s k7"), &["sample"]);

    server.connect().add("sample", 0..60_000);
    let false_positives = hits(&server, "sample", "x", 10_000);
    assert!(false_positives.len() <= 130, "{}", false_positives.len());
    for stop in [Stop::Kill, Stop::Terminate] {
        server.restart(stop).assert_holds("sample", 0..60_000);
        BLOOMD.assert_within(&server, "sample");
        assert_eq!(hits(&server, "sample", "x", 10_000), false_positives);
    }
    assert_mentions(&server.connect().refused("merge sample copy"), &["bloomd", "rebuild"]);
    assert_eq!(contents(&folder), contents(&fixture_path("bloomd-data/bloomd.sample")));
}

#[test]
fn a_filter_is_adopted_once_and_never_over_another() {
    let mut server = Server::unstarted(&[]);
    ["dropped", "reset"].iter().for_each(|name| drop(plant(&server, name)));
    server.launch();
    let mut client = server.connect();
    ["drop dropped", "reset reset", "create taken"].iter().for_each(|command| client.done(command));
    plant(&server, "taken");
    plant(&server, "late");

    assert_eq!(server.restart(Stop::Kill).names(), ["late", "reset", "taken"]);
    assert_mentions(&server.log(), &["every check: taken (1 in all)"]);
    BLOOMD.assert_is(&server, "late");
    assert!(hits(&server, "reset", "k", 100).is_empty());
    assert_eq!(hits(&server, "taken", "k", 100).len(), 100);
}

#[test]
fn a_filter_that_bloomd_writes_to_after_its_adoption_is_loading_each_time() {
    let mut server = Server::unstarted(&[]);
    let [written, _, old] = ["written", "copied", "old"].map(|name| plant(&server, name));
    server.launch();
    let states = |server: &mut Server| {
        let mut client = server.restart(Stop::Kill);
        ["written", "copied", "old"].map(|name| client.info(name, "state"))
    };
    // A bloomd that is killed leaves new bits and an old count.
    let write = |offset: usize| edit(written.join("data.001.mmap"), |bytes| bytes[offset] ^= 1);
    write(600);
    plant(&server, "copied");
    assert_eq!(states(&mut server), ["loading", "ready", "ready"]);
    assert_eq!(states(&mut server), ["loading", "ready", "ready"]);
    assert_eq!(server.connect().ask("check written only-in-bloomd"), "Yes");
    server.connect().done("ready written");
    assert_eq!(states(&mut server), ["ready"; 3]);
    write(601);
    assert_eq!(states(&mut server), ["loading", "ready", "ready"]);

    // Format 1 lists only each filter's count.
    server.connect().done("ready written");
    fs::write(server.data_dir().join("adopted"), "29974 copied\n29974 old\n29974 written\n")
        .unwrap();
    edit_config(&old, "size = 29974", "size = 20000");
    assert_eq!(states(&mut server), ["ready", "ready", "loading"]);
}

#[test]
fn a_folder_that_may_lack_keys_is_damaged_and_never_empty() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm); 9] = [
        ("cut", |folder| {
            edit(folder.join("data.001.mmap"), |bytes| bytes.truncate(bytes.len() - 1))
        }),
        ("longer", |folder| edit(folder.join("data.000.mmap"), |bytes| bytes.push(0))),
        ("emptied", |folder| edit(folder.join("data.000.mmap"), Vec::clear)),
        ("zeroed", |folder| edit(folder.join("data.001.mmap"), |bytes| bytes[512..].fill(0))),
        ("hashes", |folder| edit(folder.join("data.001.mmap"), |bytes| bytes[4] += 1)),
        ("first", |folder| fs::remove_file(folder.join("data.000.mmap")).unwrap()),
        ("last", |folder| fs::remove_file(folder.join("data.001.mmap")).unwrap()),
        ("config", |folder| fs::remove_file(folder.join("config.ini")).unwrap()),
        ("other-prob", |folder| edit_config(folder, "0.010000", "0.020000")),
    ];
    let mut server = Server::unstarted(&[]);
    harms.iter().for_each(|(name, harm)| harm(&plant(&server, name)));
    // bloomd's totals lag behind its layers until it flushes.
    edit_config(
        &plant(&server, "unflushed"),
        "29974\ncapacity = 50005\nbytes = 91990",
        "0\ncapacity = 10001\nbytes = 18486",
    );
    edit_config(&plant(&server, "memory"), "in_memory = 0", "in_memory = 1");
    server.launch();
    assert_mentions(&server.log(), &["cut is adopted as damaged: data.001.mmap has 73503 bytes"]);
    for stop in [Stop::Kill, Stop::Terminate, Stop::Kill] {
        let mut client = server.connect();
        for (name, _) in harms {
            assert_mentions(&client.refused(&format!("check {name} k1")), &["damaged"]);
        }
        BLOOMD.assert_is(&server, "unflushed");
        assert_eq!(client.ask("set memory k1"), "Yes");
        server.restart(stop);
    }
}

/// The lengths and saved values are those that bloomd gave for a probability of 1e-7 and 1.49e-6.
#[test]
fn a_probability_that_was_not_saved_exactly_is_no_damage() {
    let cases = [
        ("0.000000", 48_443, 27, "0.0000001"),
        ("0.000100", 48_443, 27, "0.0001"),
        ("0.000001", 41_414, 23, "0.000001"),
    ];
    let mut server = Server::unstarted(&[]);
    for (saved, length, hashes, _) in cases {
        for (name, cut) in [(saved.to_owned(), 0), (format!("{saved}-cut"), 1)] {
            let folder = plant(&server, &name);
            fs::remove_file(folder.join("data.001.mmap")).unwrap();
            edit_config(&folder, "0.010000", saved);
            edit_config(&folder, "91990", &length.to_string());
            edit(folder.join("data.000.mmap"), |bytes| {
                bytes.resize(length - cut, 0);
                bytes[4] = hashes;
            });
        }
    }
    server.launch();
    let mut client = server.connect();
    for (saved, _, _, prob) in cases {
        assert_eq!(["state", "prob"].map(|word| client.info(saved, word)), ["ready", prob]);
        assert_eq!(client.info(&format!("{saved}-cut"), "state"), "damaged");
    }
}

#[test]
fn more_filters_than_fit_in_memory_are_adopted_but_none_is_left_out() {
    let mut server = Server::unstarted(&["--max-memory", "64KiB"]);
    let names: Vec<_> = (10..50).map(|number| format!("f{number}")).collect();
    names.iter().for_each(|name| drop(plant(&server, name)));
    assert_mentions(&server.fail_to_launch(), &["f10", "max_memory"]);
    server.flags[1] = "400KiB".into();
    server.launch();
    assert_eq!(server.connect().names(), names);
    names.iter().for_each(|name| assert_eq!(hits(&server, name, "k", 300).len(), 300));
}

#[test]
fn the_memory_of_adopted_filters_is_used_again() {
    const FILTERS: u64 = 3_000;
    let mut server = Server::start();
    let at_rest = server.resident_bytes();
    let folder = plant(&server, "first");
    for number in 1..FILTERS {
        let link = server.data_dir().join(format!("bloomd.{number}"));
        std::os::unix::fs::symlink(&folder, link).unwrap();
    }
    server.restart(Stop::Kill);
    let each = server.resident_bytes().saturating_sub(at_rest) / FILTERS;
    assert!(each < 3_000, "each filter, though paged out, holds {each} bytes");
}

#[test]
fn bloomds_flags_work_without_a_command() {
    for flags in
        [["-f", "/nowhere/bloomd.conf", "-w", "2"], ["-w", "2", "-f", "/nowhere/bloomd.conf"]]
    {
        let finished = maybed(&flags);
        assert_eq!(finished.code, Some(1));
        assert_mentions(&finished.stderr, &["/nowhere/bloomd.conf", "no such file"]);
    }
}

#[test]
fn a_bloomd_that_writes_beside_the_server_is_noticed_without_a_restart() {
    let mut server = Server::unstarted(&[]);
    let [deleted, _, written] = ["deleted", "same", "written"].map(|name| plant(&server, name));
    server.launch();
    let mut client = server.connect();
    fs::remove_dir_all(deleted).unwrap();
    plant(&server, "new");
    edit(written.join("data.001.mmap"), |bytes| bytes[600] ^= 1);
    wait_until("the filter is loading", || client.info("written", "state") == "loading");
    assert_eq!(["deleted", "same"].map(|name| client.info(name, "state")), ["ready"; 2]);

    client.done("ready written");
    assert_eq!(server.restart(Stop::Terminate).info("written", "state"), "ready");
    BLOOMD.assert_is(&server, "new");
}
