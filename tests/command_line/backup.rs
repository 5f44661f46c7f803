//! Backups, and restoring them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::moving::with_filter;
use super::proxy;
use crate::golden::{copy_files, golden};
use crate::harness::{Server, Stop, assert_mentions, feed, lines, succeed};

/// Restores the directory `copy` of a server's folder, and starts a server on the result.
/// `has_damage` says whether the restore is to fail for a damaged filter.
#[track_caller]
fn restore(server: &Server, has_damage: bool) -> Server {
    let mut restored = Server::unstarted(&[]);
    let words = format!("restore copy {}", restored.data_dir().display());
    let finished = feed(server.command(&words).spawn().unwrap(), "");
    assert_eq!(finished.code, Some(has_damage.into()), "{finished:?}");
    restored.launch();
    restored
}

/// Every file and folder under a directory, with the files' contents.
fn tree(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::from([(directory.to_owned(), Vec::new())]);
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(tree(&path));
        } else {
            found.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    found
}

#[test]
fn restored_filters_are_loading_until_made_ready() {
    let server = with_filter("--capacity 300 --ttl 1h");
    server.run("load c keys --kind cuckoo");
    server.run("create half --loading");
    assert_mentions(&server.remarks("backup copy"), &["half is loading"]);
    server.run_to_fail("backup copy", &["not empty"]);

    let restored = restore(&server, true);
    assert_eq!(restored.run("check f never"), "Yes\tnever\n");
    restored.run("rebuild c --settle 0");
    assert_eq!(restored.run("ready --all"), "c\nf\n");
    restored.run_to_fail("check half anything", &["damaged"]);
    for words in ["check f --file -", "check c --file -"] {
        let answers = |server: &Server| succeed(&mut server.command(words), &lines(0..3000));
        assert_eq!(answers(&restored), answers(&server));
    }
    assert!(restored.run("info f").contains("ttl"));
}

#[test]
fn a_backup_names_in_memory_filters_and_saves_none_of_their_keys() {
    let server = with_filter("--in-memory");
    server.run("create half --loading --in-memory");
    assert_mentions(&server.remarks("backup copy"), &["f has in_memory=1", "none of its keys"]);
    assert_mentions(&server.run("backup counted"), &["1 filter, which"]);

    let restored = restore(&server, true);
    assert_eq!(restored.run("check f never"), "Yes\tnever\n");
    restored.run_to_fail("check half anything", &["damaged"]);
    for words in ["reset half", "add half secret", "add f secret", "flush"] {
        restored.run(words);
    }
    assert!(restored.snapshot_files().is_empty());
}

#[test]
fn a_read_only_backup_is_restored_again_and_again_and_stays_as_it_is() {
    let server = with_filter("--capacity 2000");
    server.run("backup copy");
    let before = tree(&server.folder().join("copy"));
    let set_modes = |write: u32| {
        for path in before.keys() {
            let mode = if path.is_dir() { 0o500 } else { 0o400 } | write;
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
    };
    set_modes(0);
    for _ in 0..2 {
        let mut restored = restore(&server, false);
        assert_eq!(restored.run("ready --all"), "f\n");
        restored.connect().assert_holds("f", 0..1000);
        restored.run("reset f");
        restored.stop(Stop::Terminate);
    }
    set_modes(0o200);
    server.run_to_fail("restore copy copy/inner", &["inside the backup"]);
    server.run_to_fail("restore copy .", &["not empty"]);
    assert!(tree(&server.folder().join("copy")) == before);
}

#[test]
fn a_restore_fails_on_what_is_not_a_whole_backup() {
    let server = with_filter("--capacity 2000");
    server.run_to_fail("restore nowhere new", &["nowhere"]);
    server.run_to_fail("restore maybed-data new", &["running"]);
    proxy::run(&server, "backup half", |request| !request.starts_with("export-read"));
    server.run_to_fail("restore half new", &["half"]);
    assert!(!server.folder().join("new").exists());

    server.run("backup copy");
    let (path, mut bytes) = tree(&server.folder().join("copy/filters")).pop_last().unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(path, bytes).unwrap();
    restore(&server, true).run_to_fail("check f anything", &["damaged"]);
}

/// Backs up the filters `a`, `b` and `c`, each of which holds its own name. The changes are made
/// just before the backup's request `trigger`.
fn back_up_during(first: &[&str], trigger: &str, changes: &[&str]) -> Server {
    let server = Server::start();
    let mut connection = server.connect();
    for name in ["a", "b", "c"] {
        connection.done(&format!("create {name} capacity=100"));
        connection.ask(&format!("set {name} {name}"));
    }
    first.iter().for_each(|command| connection.done(command));
    let lost_and_found = server.folder().join("copy/lost+found");
    fs::create_dir_all(&lost_and_found).unwrap();
    let mut pending = Some(changes);
    let finished = proxy::run(&server, "backup copy", |request| {
        for change in pending.take_if(|_| request == trigger).unwrap_or_default() {
            connection.done(change);
        }
        true
    });
    assert_eq!((finished.code, pending), (Some(0), None), "{finished:?}");
    assert!(lost_and_found.exists(), "a backup that starts again removes only its own files");
    server
}

#[test]
fn a_backup_has_every_live_name_whatever_is_renamed_or_dropped_meanwhile() {
    for (trigger, changes, expected) in [
        ("info b", &["drop b"][..], &[("a", "a"), ("c", "c")][..]),
        ("export b", &["rename b 0"], &[("0", "b"), ("a", "a"), ("c", "c")]),
        ("info b", &["rename b z", "create b"], &[("a", "a"), ("b", ""), ("c", "c"), ("z", "b")]),
        ("info b", &["rename a b replace=1", "create a"], &[("a", ""), ("b", "a"), ("c", "c")]),
        ("info c", &["rename c a replace=1"], &[("a", "c"), ("b", "b")]),
        ("info c", &["rename c a replace=1", "create c"], &[("a", "c"), ("b", "b"), ("c", "")]),
        (
            "info c",
            &["rename a t", "rename c a", "rename t c"],
            &[("a", "c"), ("b", "b"), ("c", "a")],
        ),
    ] {
        let restored = restore(&back_up_during(&[], trigger, changes), false);
        let names: Vec<_> = restored.run("ready --all").lines().map(str::to_owned).collect();
        let keys = names.iter().map(|name| restored.run(&format!("check {name} a b c --present")));
        let keys: Vec<_> = keys.collect();
        let found: Vec<_> =
            names.iter().zip(&keys).map(|(name, key)| (&**name, key.trim())).collect();
        assert_eq!(found, expected, "{changes:?}");
    }
}

#[test]
fn a_backup_has_the_live_filter_of_a_rebuild_and_not_the_new_one() {
    let rebuild = "rebuild b b.next";
    for trigger in ["info b", "export b", "info b.next"] {
        let server = back_up_during(&[rebuild], trigger, &["promote b.next force=1", rebuild]);
        assert_eq!(restore(&server, false).connect().names(), ["a", "b", "c"]);
    }
}

#[test]
fn a_filter_that_changes_just_before_its_export_is_saved_as_it_then_is() {
    let restored = restore(&back_up_during(&[], "export b", &["unready b"]), true);
    assert_eq!(restored.run("ready --all"), "a\nc\n");
    restored.run_to_fail("check b b", &["damaged"]);

    let server = back_up_during(&["expire b 1h"], "export b", &["rename c b replace=1"]);
    assert!(!restore(&server, false).run("info b").contains("ttl"));
}

#[test]
fn no_server_starts_on_a_backup() {
    let (server, mut in_place) = (with_filter("--capacity 2000"), Server::unstarted(&[]));
    server.run(&format!("backup {}", in_place.data_dir().display()));
    assert_mentions(&in_place.fail_to_launch(), &["maybed restore"]);
}

#[test]
fn the_filters_of_an_old_copy_of_a_data_directory_are_restored_as_loading() {
    let mut old = Server::start();
    old.connect().done("create f loading=1");
    old.connect().add("f", 0..10);
    old.connect().done("ready f");
    old.stop(Stop::Kill);
    let mut restored = Server::unstarted(&[]);
    old.run(&format!("restore maybed-data {}", restored.data_dir().display()));
    restored.launch();
    let mut client = restored.connect();
    assert_eq!(client.info("f", "state"), "loading");
    client.done("ready f");
    assert_eq!(client.hits("f", 0..1000), 10);
}

#[test]
fn ready_all_leaves_every_filter_that_is_loading_for_another_reason() {
    let mut old = Server::start();
    for command in ["create half loading=1", "create whole", "create doubted", "create emptied"] {
        old.connect().done(command);
    }
    old.stop(Stop::Kill);
    let mut restored = Server::unstarted(&[]);
    old.run(&format!("restore maybed-data {}", restored.data_dir().display()));
    restored.launch();
    for command in ["create new loading=1", "unready doubted", "reset emptied"] {
        restored.connect().done(command);
    }
    let mut client = restored.restart(Stop::Kill);
    assert_eq!(client.info("whole", "from_backup"), "1");

    let finished = feed(restored.command("ready --all").spawn().unwrap(), "");
    assert_eq!((finished.code, &*finished.stdout), (Some(0), "whole\n"));
    for name in ["half", "doubted", "emptied", "new"] {
        assert_eq!(client.info(name, "state"), "loading");
        assert_mentions(&finished.stderr, &[&format!("`maybed ready {name}`")]);
    }
    client.done("unready whole");
    assert_eq!(restored.run("ready --all"), "");
}

/// Such a backup has no marker, and holds its filters as loading.
#[test]
fn ready_all_tells_a_backup_of_version_1_from_a_copy_of_a_data_directory() {
    for (holder, is_backup) in [("maybed backup", true), ("the server on 127.0.0.1:8673", false)] {
        let server = Server::start();
        copy_files(&golden("v1"), &server.folder().join("copy"));
        server.write_file("copy/lock", format!("{holder} (process 7)\n"));
        let names = restore(&server, false).run("ready --all");
        assert_eq!(names.lines().any(|name| name == "loading"), is_backup);
        assert!(names.contains("merged") && !names.contains("lines.next"), "{names}");
    }
}
