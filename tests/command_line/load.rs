//! `load` never leaves a filter that denies a key of its input.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Server, Stop, assert_mentions, fail, feed, lines, succeed, wait_until};

/// Starts a load from a pipe, and returns once `receiver` has its first hundred keys.
fn begin(server: &Server, words: &str, receiver: &str) -> Child {
    let mut child = server.command(words).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(lines(0..100).as_bytes()).unwrap();
    let mut connection = server.connect();
    wait_until("the first keys are in", || {
        connection.names().contains(&receiver.to_owned())
            && connection.info(receiver, "size") == "100"
    });
    child
}

#[test]
fn a_new_filter_is_sized_from_its_files_and_durable() {
    let mut server = Server::start();
    server.write_file("a", lines(0..120_000));
    server.write_file("b", lines(120_000..160_000));
    assert_eq!(server.run_json("load f a b --prob 1e-9")["keys"], 160_000);
    server.restart(Stop::Kill);
    let info = server.run_json("info f");
    assert_eq!(
        json!([info["state"], info["capacity"], info["layers"]]),
        json!(["ready", 200_000, 1])
    );
    assert_eq!(server.run("check f --file a --file b --absent"), "");
}

#[test]
fn files_as_people_save_them_give_the_same_keys() {
    let server = Server::start();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files = [
        ("\u{feff}007\r\n\r\nZoë".into(), ""),
        (utf16("\u{feff}007\r\nZoë\r\n"), ""),
        ("Customers\n\nn;ID\n1;007\n2;\"Zoë\"\n".into(), " --column id"),
    ];
    for (index, (contents, flags)) in files.into_iter().enumerate() {
        server.write_file("keys", contents);
        server.run(&format!("load f{index} keys{flags}"));
        assert_eq!(server.run(&format!("check f{index} 007 7 Zoë ID --present")), "007\nZoë\n");
    }
}

#[test]
fn a_bad_file_changes_nothing() {
    let server = Server::start();
    server.write_file("table", "id,name\n1,a\n2,b\n3\n");
    server.run_to_fail("load f table", &["table", "--column"]);
    server.run_to_fail("load f table --column id", &["line 4", "ragged"]);
    server.run_to_fail("load f nowhere", &["nowhere"]);
    assert!(server.connect().names().is_empty());
}

#[test]
fn a_load_that_loses_its_server_leaves_the_filter_loading() {
    let mut server = Server::start();
    let child = begin(&server, "load f - --ready --timeout 1h", "f");
    server.stop(Stop::Kill);
    let finished = feed(child, &lines(100..200));
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["still loading", "--ready", "maybed drop f"]);

    server.launch();
    let mut connection = server.connect();
    connection.assert_holds("f", 0..200);
    succeed(&mut server.command("load f -"), &lines(0..150));
    assert_eq!(connection.info("f", "state"), "loading");
    succeed(&mut server.command("load f - --ready"), &lines(0..200));
    assert_eq!(connection.hits("f", 0..300), 200);
}

#[test]
fn an_interrupted_replacement_leaves_the_live_filter_and_can_be_resumed() {
    let server = Server::start();
    succeed(&mut server.command("load f --ready"), &lines(1000..1100));
    let mut child = begin(&server, "load f - --replace --no-writers --ready", "f.next");
    let _open_input = child.stdin.take();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let finished = feed(child, "");
    assert_eq!(finished.code, Some(130));
    assert_mentions(&finished.stderr, &["f is unchanged", "--cancel"]);
    let mut connection = server.connect();
    connection.assert_holds("f", 1000..1100);

    succeed(&mut server.command("load f - --replace --ready --force"), &lines(0..200));
    assert_eq!([connection.hits("f", 0..200), connection.hits("f", 1000..1100)], [200, 0]);
    assert_eq!(connection.names(), ["f"]);
}

#[test]
fn a_rebuild_in_two_steps_keeps_the_keys_added_after_the_dump() {
    let server = Server::start();
    let mut connection = server.connect();
    succeed(&mut server.command("load f --ready"), &lines(0..100));
    server.run("rebuild f --settle 0 --capacity 5000 --prob 1e-6");
    server.run_to_fail("rebuild f", &["already", "f.next"]);
    server.write_file("dump", lines(20..100));
    connection.add("f", 100..150);
    server.run_to_fail("load f dump --replace --prob 0.1", &["rebuild of f", "prob=0.1"]);
    server.run("load f dump --replace --loading");
    connection.assert_holds("f", 0..150);
    server.run("promote f");
    assert_eq!([connection.hits("f", 0..20), connection.hits("f", 20..150)], [0, 130]);
    assert_eq!(connection.info("f", "capacity"), "5000");
}

#[test]
fn a_replacement_in_one_step_holds_just_the_dump() {
    let server = Server::start();
    let mut connection = server.connect();
    succeed(&mut server.command("load f --ready"), &lines(0..100));
    server.write_file("dump", lines(20..100));
    for words in ["load f dump --replace", "load f dump --replace --loading"] {
        server.run_to_fail(words, &["--no-writers", "--exec", "maybed rebuild f"]);
    }
    assert_eq!(connection.names(), ["f"]);
    connection.assert_holds("f", 0..100);
    server.run("load f dump --replace --no-writers");
    assert_eq!(connection.names(), ["f"]);
    assert_eq!([connection.hits("f", 0..20), connection.hits("f", 20..100)], [0, 80]);
}

#[test]
fn a_pipe_that_may_have_been_cut_short_replaces_nothing() {
    let server = Server::start();
    let mut connection = server.connect();
    succeed(&mut server.command("load f --ready"), &lines(0..100));
    server.run("rebuild f --settle 0");
    for words in ["load f - --replace", "load f /dev/stdin --replace"] {
        fail(&mut server.command(words), &lines(0..10), &["pipe", "--loading", "--ready"]);
    }
    connection.assert_holds("f", 0..100);

    server.write_file("dump", lines(20..100));
    let dump = File::open(server.folder().join("dump")).unwrap();
    succeed(server.command("load f - --replace").stdin(dump), "");
    assert_eq!([connection.hits("f", 0..20), connection.hits("f", 20..100)], [0, 80]);
}

#[test]
fn a_filter_that_lost_keys_during_the_load_stays_loading() {
    let server = Server::start();
    let child = begin(&server, "load f --ready", "f");
    server.run("reset f");
    let finished = feed(child, &lines(100..200));
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["lost keys", "took 200 and holds 100"]);
    server.connect().assert_holds("f", 0..200);

    server.write_file("keys", lines(0..5000).repeat(2));
    for (name, options) in [
        ("bloom", "--prob 0.3 --capacity 100"),
        ("cuckoo", "--kind cuckoo --capacity 100"),
        ("counting", "--kind counting --capacity 100"),
        ("recent", "--kind recent --capacity 100"),
    ] {
        server.run(&format!("load {name} keys {options}"));
    }
}

#[test]
fn an_empty_dump_makes_nothing_ready() {
    let server = Server::start();
    server.write_file("empty", "");
    server.run_to_fail("load f empty", &["no keys", "--force"]);
    assert_eq!(server.connect().info("f", "state"), "loading");
    server.run("load f empty --ready --force");
    server.run("add f a");
    server.run_to_fail("load f empty --replace --no-writers", &["no keys", "--force"]);
    assert_eq!(server.run("check f a b"), "Yes\ta\nNo\tb\n");
    server.run("rebuild f --cancel");
    assert_eq!(server.connect().names(), ["f"]);
    fail(&mut server.command("load g --ready"), "", &["no keys", "--force"]);
    assert_eq!(server.connect().info("g", "state"), "loading");
    server.run_to_fail("build f.mbf --from empty", &["no keys", "--force"]);
    assert!(!server.folder().join("f.mbf").exists());
    server.run("build f.mbf --from empty --force");
}

#[test]
fn a_filter_that_fills_up_stays_loading() {
    let server = Server::start();
    server.write_file("keys", lines(0..5000));
    server.run_to_fail("load f keys --capacity 100 --grow 0", &["full", "still loading"]);
    server.connect().assert_holds("f", 0..5000);
    server.run("load fitting keys --grow 0");
}

#[test]
fn a_pipe_makes_a_new_filter_only_with_a_flag_for_its_end() {
    let server = Server::start();
    for words in ["load f", "load f -", "load f /dev/stdin"] {
        fail(&mut server.command(words), "a\n", &["pipe", "--exec", "--loading", "--ready"]);
    }
    assert!(server.connect().names().is_empty());
    succeed(&mut server.command("load f --loading"), "a\n");
    succeed(&mut server.command("load g --ready"), "a\n");
    assert_eq!(["f", "g"].map(|name| server.connect().info(name, "state")), ["loading", "ready"]);
}

#[test]
fn a_redirected_file_is_counted_checked_and_read_from_where_the_script_left_it() {
    let server = Server::start();
    server.write_file("keys", format!("title\n{}", lines(0..4000)));
    let mut keys = File::open(server.folder().join("keys")).unwrap();
    keys.seek(SeekFrom::Start(6)).unwrap();
    succeed(server.command("load f --prob 1e-9").stdin(keys), "");
    let info = server.run_json("info f");
    assert_eq!(
        json!([info["state"], info["capacity"], info["size"]]),
        json!(["ready", 5000, 4000])
    );
    assert_eq!(server.run("check f title"), "No\ttitle\n");

    server.write_file("table", "id,name\n1,a\n2,b\n3\n");
    let table = File::open(server.folder().join("table")).unwrap();
    fail(server.command("load g --column id").stdin(table), "", &["standard input", "line 4"]);
    assert_eq!(server.connect().names(), ["f"]);
}

#[test]
fn a_terminal_is_not_waited_on() {
    let server = Server::start();
    server.run("create f");
    let terminal = File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    let mut child = server.command("load f").stdin(terminal).spawn().unwrap();
    wait_until("the load gives up", || child.try_wait().unwrap().is_some());
    let finished = feed(child, "");
    assert_eq!(finished.code, Some(1));
    assert_mentions(&finished.stderr, &["no keys are given", "--exec"]);
}

#[test]
fn a_pipe_fills_an_empty_filter_as_it_would_a_new_one() {
    let server = Server::start();
    let mut connection = server.connect();
    server.run("create f");
    fail(&mut server.command("load f"), "a\n", &["pipe", "--exec", "--loading", "--ready"]);
    let child = begin(&server, "load f --ready", "f");
    assert_eq!(connection.info("f", "state"), "loading");
    assert_eq!(feed(child, "").code, Some(0));
    assert_eq!(connection.info("f", "state"), "ready");
    // From now on a pipe only adds to what is there.
    succeed(&mut server.command("load f"), "b\n");

    server.run("create g");
    succeed(&mut server.command("load g --loading"), "a\n");
    assert_eq!(connection.info("g", "state"), "loading");
}
