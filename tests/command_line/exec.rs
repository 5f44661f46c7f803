//! `load --exec` finishes only when its command succeeds.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{
    BINARY, Server, Stop, assert_mentions, fail, feed, lines, succeed, wait_until,
};

/// The script can read the file `dump`, and run the binary as `$BINARY`.
fn load(server: &Server, words: &str, script: &str) -> Command {
    server.write_file("dump", lines(20..100));
    let mut command = server.command(&format!("load {words} --exec"));
    command.arg(script).env("BINARY", BINARY);
    command
}

fn with_ready_filter() -> Server {
    let server = Server::start();
    succeed(&mut server.command("load live --ready"), &lines(0..100));
    server
}

#[test]
fn the_filter_or_its_rebuild_is_there_before_the_command_runs() {
    let server = with_ready_filter();
    let mut connection = server.connect();
    for name in ["new", "live"] {
        let script = format!("cat dump; \"$BINARY\" add {name} meanwhile >&2");
        succeed(&mut load(&server, &format!("{name} --settle 0"), &script), "");
        assert_eq!([connection.hits(name, 0..20), connection.hits(name, 20..100)], [0, 80]);
        assert_eq!(server.run(&format!("check {name} meanwhile")), "Yes\tmeanwhile\n");
    }
    assert_eq!(connection.names(), ["live", "new"]);
}

#[test]
fn a_command_that_fails_in_any_way_finishes_nothing_and_can_be_run_again() {
    let server = with_ready_filter();
    let mut connection = server.connect();
    for (script, cause) in [
        ("cat dump; exit 3", "status: 3"),
        ("cat dump missing | cat", "status: 1"),
        ("cat missing; cat dump", "status: 1"),
        ("cat dump; kill -KILL $$", "SIGKILL"),
        ("cat dump; exec >&-; sleep 0.1; exit 4", "status: 4"),
        ("./missing", "status: 127"),
        ("true", "no keys"),
    ] {
        fail(&mut load(&server, "new", script), "", &[cause, "new is still loading"]);
        fail(&mut load(&server, "live --settle 0", script), "", &[cause, "live is unchanged"]);
        assert_eq!(connection.info("new", "state"), "loading");
        connection.assert_holds("live", 0..100);
    }
    fail(&mut load(&server, "new --column id", "exit 5"), "", &["status: 5"]);
    for name in ["new", "live"] {
        succeed(&mut load(&server, &format!("{name} --settle 0"), "cat dump"), "");
        assert_eq!([connection.hits(name, 0..20), connection.hits(name, 20..100)], [0, 80]);
    }
}

#[test]
fn ctrl_c_finishes_nothing_though_the_command_answers_it_with_success() {
    let server = Server::start();
    let script = "trap 'exit 0' INT; cat dump; while true; do sleep 0.05; done";
    let child = load(&server, "f", script).process_group(0).spawn().unwrap();
    let mut connection = server.connect();
    wait_until("the keys are in", || {
        !connection.names().is_empty() && connection.info("f", "size") == "80"
    });
    kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    let finished = feed(child, "");
    assert_eq!(finished.code, Some(130));
    assert_mentions(&finished.stderr, &["interrupted", "still loading"]);
    assert_eq!(connection.info("f", "state"), "loading");
}

#[test]
fn the_command_waits_for_transactions_while_the_rebuild_gets_adds() {
    let server = with_ready_filter();
    let mut child = load(&server, "live --settle 1h", "touch ran").spawn().unwrap();
    let mut stderr = std::io::BufReader::new(child.stderr.take().unwrap());
    let mut line = String::new();
    std::io::BufRead::read_line(&mut stderr, &mut line).unwrap();
    let (names, has_run) = (server.connect().names(), server.folder().join("ran").exists());
    child.kill().and(child.wait()).unwrap();
    assert_mentions(&line, &["waiting 3600.0 s"]);
    assert_eq!(names, ["live", "live.next"]);
    assert!(!has_run);
}

#[test]
fn a_slow_command_is_not_timed_out_and_loading_leaves_the_last_step() {
    let server = Server::start();
    succeed(&mut load(&server, "f --timeout 2s --loading", "sleep 2.1; cat dump"), "");
    let mut connection = server.connect();
    assert_eq!([connection.info("f", "state"), connection.info("f", "size")], ["loading", "80"]);
}

#[test]
fn a_load_with_other_options_than_its_rebuild_names_a_step_that_works() {
    let server = with_ready_filter();
    fail(&mut load(&server, "live --settle 0 --capacity 2000", "exit 1"), "", &["goes on"]);
    let mut larger = load(&server, "live --settle 0 --capacity 5000", "cat dump");
    fail(&mut larger, "", &["capacity", "`maybed rebuild live --cancel`"]);
    server.run("rebuild live --cancel");
    succeed(&mut larger, "");
}

#[test]
fn a_load_with_too_few_keys_names_steps_that_work() {
    let server = with_ready_filter();
    for (step, size) in [("rebuild live --cancel", "100"), ("promote live --force", "3")] {
        let advice = format!("`maybed {step}`");
        fail(&mut load(&server, "live --settle 0", "head -3 dump"), "", &["3 of the 100", &advice]);
        server.run(step);
        assert_eq!(server.connect().info("live", "size"), size);
    }
}

#[test]
fn a_load_into_a_damaged_filter_points_to_exec() {
    let mut server = with_ready_filter();
    server.stop(Stop::Terminate);
    std::fs::remove_file(&server.snapshot_files()[0]).unwrap();
    server.launch();
    server.write_file("dump", lines(0..100));
    server.run_to_fail("load live dump", &["live is damaged", "--exec", "--replace"]);
    succeed(&mut load(&server, "live --settle 0", "cat dump"), "");
    server.connect().assert_holds("live", 20..100);
}
