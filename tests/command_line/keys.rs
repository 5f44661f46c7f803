//! `add`, `remove`, `check` and `dedupe`.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;

use crate::harness::{Server, fail, feed, lines, succeed, wait_until};

#[test]
fn keys_are_added_checked_and_removed() {
    let server = Server::start();
    server.run("create f --kind counting");
    assert_eq!(server.run("add f -- ann -1 ann"), "3 keys, 2 new\n");
    assert_eq!(server.run("check f -- ann bo -1"), "Yes\tann\nNo\tbo\nYes\t-1\n");
    assert_eq!(server.run("check f ann bo --present"), "ann\n");
    assert_eq!(server.run("check f ann bo --absent"), "bo\n");
    assert_eq!(
        server.run_json("check f ann b\"o"),
        json!([{"key": "ann", "present": true}, {"key": "b\"o", "present": false}])
    );
    assert_eq!(server.run_json("check f --file -"), json!([]));
    assert_eq!(
        succeed(&mut server.command("remove f --file -"), "-1\nbo\n"),
        "2 keys, 1 removed\n"
    );
    assert_eq!(server.run("check f -- -1"), "No\t-1\n");
    server.run_to_fail("check f", &["KEY"]);
}

#[test]
fn a_long_check_keeps_the_order_of_its_keys() {
    let server = Server::start_with(&["--max-request", "4KiB"]);
    server.run("create f --prob 1e-12");
    server.write_file("some", lines((0..100_000).step_by(7)));
    server.run("add f --file some");
    let present = succeed(&mut server.command("check f --file - --present"), &lines(0..100_000));
    assert!(present == lines((0..100_000).step_by(7)));
}

#[test]
fn a_refused_add_tells_how_far_it_came() {
    let server = Server::start();
    server.run("create f --capacity 100 --grow 0 --prob 1e-9");
    let error = fail(&mut server.command("add f --file -"), &lines(0..1000), &["full"]).stderr;
    let size = server.connect().info("f", "size");
    assert!(error.contains(&format!("stopped after {size} keys")), "{error}");
}

#[test]
fn dedupe_passes_first_sightings_and_remembers_them() {
    let server = Server::start();
    let dedupe = |words, input| succeed(&mut server.command(words), input);
    assert_eq!(dedupe("dedupe seen", "b\na\nb\r\nc\na"), "b\na\nc\n");
    assert_eq!(dedupe("dedupe seen", "c\nd\n"), "d\n");
    let table = "id;Email\n1;d\n2;e\n3;e\n";
    assert_eq!(dedupe("dedupe seen --column email", table), "id;Email\n2;e\n");
    server.run_to_fail("dedupe seen --window 1h", &["exists", "window=3600s"]);

    let repeats = lines((0..100_000).map(|number| number % 40_000));
    assert!(dedupe("dedupe many --kind cuckoo --prob 1e-12", &repeats) == lines(0..40_000));
    assert_eq!(server.connect().info("many", "size"), "40000");
}

#[test]
fn a_slow_pipe_is_answered_line_by_line() {
    let server = Server::start();
    for (words, answer) in [("dedupe f", "ann"), ("check f --file -", "Yes\tann")] {
        let mut child = server.command(words).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"ann\n").unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let reader = std::thread::spawn(move || output.next().unwrap().unwrap());
        wait_until("the first line is answered", || reader.is_finished());
        assert_eq!(reader.join().unwrap(), answer);
        assert_eq!(feed(child, "").code, Some(0));
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_loses_no_add() {
    let server = Server::start();
    server.run("create f");
    server.write_file("keys", lines(0..70_000));
    let commands = ["add f --file keys", "check f --file keys", "dedupe g keys", "list --json"];
    for words in commands.into_iter().chain(["info f", "completions bash", "ping"]) {
        let (_, unread) = std::io::pipe().unwrap();
        let finished = feed(server.command(words).stdout(unread).spawn().unwrap(), "");
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""), "{words}");
    }
    server.connect().assert_holds("f", 69_000..70_000);
}
