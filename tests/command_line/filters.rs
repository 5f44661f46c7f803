//! Making, describing and dropping filters; the shell; sizes.

use serde_json::{Value, json};

use crate::harness::{Server, assert_mentions, command, fail, succeed};

#[test]
fn a_filter_is_managed_from_creation_to_drop() {
    let server = Server::start();
    assert_eq!(server.run_json("list"), json!([]));
    let made = server.run("create users --capacity 2e3 --kind cuckoo prob=0.01 --loading");
    assert_mentions(&made, &["created users: cuckoo, 0 of 2000 keys, prob 0.01, ", "KiB, loading"]);
    server.run_to_fail("create users", &["users", "exists"]);
    assert_mentions(&server.run("create users --if-missing"), &["users exists already: cuckoo"]);
    server.run_to_fail("create other --prob 2", &["prob must be"]);
    server.run_to_fail("create other --capacity 1.000", &["whole number"]);
    let row = &server.run_json("list us")[0];
    let shown = ["name", "kind", "state", "capacity", "prob"].map(|field| row[field].clone());
    assert_eq!(json!(shown), json!(["users", "cuckoo", "loading", 2000, 0.01]));

    for words in ["add users a", "ready users", "rename users people", "expire people 1h"] {
        server.run(words);
    }
    assert_mentions(&server.run("info people"), &["ready", "ttl", "KiB"]);
    for words in ["persist people", "flush people", "flush", "close people"] {
        server.run(words);
    }
    let info = server.run_json("info people");
    assert_eq!(json!([info["size"], info["loaded"], info["ttl"]]), json!([1, false, null]));
    server.run("reset people");
    assert_eq!(server.run("check people a"), "No\ta\n");
    assert_eq!(server.run_json("stats")["filters"], 1);
    server.run("drop people");
    for words in ["info people", "drop people", "check people a", "add people a"] {
        server.run_to_fail(words, &["people"]);
    }
}

#[test]
fn names_cannot_break_a_table() {
    let server = Server::start();
    let name = "a b\n\u{1b}[2J";
    succeed(server.command("create").arg(name), "");
    let table = server.run("list");
    let rows: Vec<Vec<_>> =
        table.lines().map(|row| row.split_whitespace().take(3).collect()).collect();
    assert_eq!(rows, [["NAME", "KIND", "STATE"], [r"a\x20b\x0a\x1b[2J", "bloom", "ready"]]);
    assert_eq!(server.run_json("list")[0]["name"], name);
    for verb in ["rebuild --settle 0", "promote"] {
        succeed(server.command(verb).arg(name), "");
    }
    assert_eq!(server.run("list").lines().count(), 2);
}

#[test]
fn size_list_and_info_show_what_growth_costs() {
    let server = Server::start();
    server.run("create f --capacity 500");
    let figures = |row: &Value| json!([row["grown_from"], row["bits_per_key"]]);
    assert_eq!(figures(&server.run_json("list")[0]), json!([null, null]));

    let keys: Vec<_> = (0..5_000).map(|number| number.to_string()).collect();
    server.write_file("keys", keys.join("\n"));
    server.run("add f --file keys");
    server.run("export f f.mbf");
    let info = server.run_json("info f");
    assert_eq!(figures(&server.run_json("list")[0]), figures(&info));
    assert_eq!(figures(&server.run_json("info --offline f.mbf")), figures(&info));
    assert_eq!(info["grown_from"], 500);
    let foretold =
        server.run_json("size --capacity 500")[0]["bits_per_key_at_10x"].as_f64().unwrap();
    assert!((info["bits_per_key"].as_f64().unwrap() - foretold).abs() < 1.0, "{info} {foretold}");
}

#[test]
fn size_tells_what_the_server_then_allocates() {
    let server = Server::start();
    let sizes = server.run_json("size --capacity 100000 --prob 0.001");
    assert_eq!(sizes.as_array().unwrap().len(), 5);
    for row in sizes.as_array().unwrap() {
        let kind = row["kind"].as_str().unwrap();
        let (window, generations) = if kind == "window" { (" --window 1h", 5) } else { ("", 1) };
        server.run(&format!("create {kind} --kind {kind} --capacity 100000 --prob 0.001{window}"));
        let bytes = server.run_json(&format!("info {kind}"))["bytes"].as_u64().unwrap();
        assert_eq!(row["bytes"], Value::from(bytes * generations), "{kind}");
    }
    assert_mentions(&server.run("size --capacity 1e15"), &["PiB"]);
    server.run_to_fail("size --capacity 0", &["capacity must be"]);
}

#[test]
fn the_shell_runs_a_script_as_far_as_its_first_failure() {
    let server = Server::start();
    let script = "\u{feff}create f\r\n\nbulk f #a \"b c\"\nmulti f #a b \"b c\"\nquit\ndrop f\n";
    assert_eq!(succeed(&mut server.command("shell"), script), "Done\nYes Yes\nYes No Yes\n");
    let finished =
        fail(&mut server.command("shell"), "ping\ninfo gone\ndrop f\n", &["line 2", "gone"]);
    assert_eq!(finished.stdout, "Pong\n");
    assert_eq!(server.connect().names(), ["f"]);
}

#[test]
fn completions_know_commands_and_values() {
    for shell in ["bash", "zsh", "fish"] {
        let script = succeed(&mut command(&format!("completions {shell}")), "");
        assert_mentions(&script, &["dedupe", "tls-ca", "partitioned"]);
    }
}

#[test]
fn a_rename_drops_a_filter_only_when_told_to() {
    let server = Server::start();
    for words in ["create a", "create b", "add b bee"] {
        server.run(words);
    }
    server.run_to_fail("rename a b", &["b exists", "--replace"]);
    assert_eq!(server.run("check b bee"), "Yes\tbee\n");
    server.run("rename a b --replace");
    assert_eq!(server.run("check b bee"), "No\tbee\n");
}

#[test]
fn unready_makes_every_check_yes_until_ready() {
    let server = Server::start();
    server.run("create f");
    server.run_to_fail("create f --loading --if-missing", &["not loading", "maybed unready f"]);
    server.run("unready f");
    server.run("create f --loading --if-missing");
    assert_eq!(server.run("check f a"), "Yes\ta\n");
    server.run("ready f");
    server.run("accept-loss");
    assert_eq!(server.run("check f a"), "No\ta\n");
}
