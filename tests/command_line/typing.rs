//! What people type: numbers, other words for commands, and files where keys belong.

use serde_json::json;

use crate::harness::{Server, assert_mentions, command, fail, lines, succeed};

#[test]
fn numbers_are_read_alike_everywhere() {
    let mut server = Server::unstarted(&["--config", "maybed.toml", "--max-memory", "1e8"]);
    server.write_file("maybed.toml", "default_capacity = \"20k\"\nmax_connections = 1e2\n");
    server.variables.push(("MAYBED_DEFAULT_PROB", "0.1%".to_owned()));
    server.launch();
    let mut text = server.connect();
    text.done("create defaults");
    text.done("create text capacity=0.02M prob=0.1%");
    assert_eq!(server.connect().call("MAYBED create resp capacity=20_000 prob=1/1000"), "+OK\r\n");
    server.run("create flags --capacity 20K --prob 0.1%");
    server.run("create words capacity=2e4 prob=1/1k");
    let rows = server.run_json("list");
    let figures = rows.as_array().unwrap().iter().map(|row| json!([row["capacity"], row["prob"]]));
    assert_eq!(figures.collect::<Vec<_>>(), vec![json!([20_000, 0.001]); 5]);
    let stats = server.run_json("stats");
    assert_eq!([&stats["max_memory_bytes"], &stats["max_connections"]], [100_000_000, 100]);
    assert_eq!(
        server.run("size --capacity 1M --prob 1%"),
        server.run("size --capacity 1000000 --prob 0.01")
    );

    assert_mentions(&text.refused("create f capacity=10m"), &["capacity must be", "write M"]);
    server.run_to_fail("create f --capacity 20.000", &["write 20_000 or 20"]);
    server.run_to_fail("create f --prob 0,01", &["commas"]);
    server.run_to_fail("create f --grow 1", &["grow must be 0"]);
    let mut redis = server.connect();
    assert_eq!(redis.call("BF.RESERVE f 0.01 1e6"), "-ERR bad capacity\r\n");
    assert_eq!(redis.call("BF.RESERVE f 0.01 100 EXPANSION 1"), "+OK\r\n");
}

#[test]
fn the_followers_file_takes_numbers_as_its_flags_do() {
    let server = Server::start();
    let table = "[[follow]]\nfilter = 'f'\ntable = 't'\ncolumn = 'c'\n";
    // Its last check shows that all the rest was read, with no database.
    for (settings, cause) in [
        ("capacity = 1e6\nprob = '1%'\nmax_lag = 2", "named twice"),
        ("capacity = '10M'\nprob = 1e-9\nmax_dead = '10%'\nhash = 'siphash'", "named twice"),
        ("capacity = 1.5", "line 6: it must be a whole number"),
        ("max_dead = '101%'", "at most 1"),
    ] {
        server
            .write_file("f.toml", format!("url = 'postgres://u@db/d'\n{table}{settings}\n{table}"));
        server.run_to_fail("follow --file f.toml", &[cause]);
    }
    server.write_file("f.toml", "[[follow]]\nfilter = 'f'\ncolumn = 'c'");
    server.run_to_fail("follow --file f.toml", &["missing field `table`"]);
    server.run_to_fail("follow --file f.toml --prob 1%", &["cannot be used with"]);
}

#[test]
fn delete_suggests_drop() {
    let server = Server::start();
    assert_mentions(&server.connect().ask("delete f"), &["did you mean drop?"]);
    assert_mentions(&server.connect().call("MAYBED delete f"), &["did you mean drop?"]);
    fail(&mut server.command("shell"), "delete f\n", &["did you mean drop?"]);
    for (typed, meant) in
        [("delete", "'drop'"), ("set", "'add'"), ("lsit", "'list'"), ("corr", "'correlate'")]
    {
        assert!(!fail(&mut command(typed), "", &[meant]).stderr.contains("reset"));
    }
}

#[test]
fn a_file_is_taken_as_a_key_only_after_two_dashes() {
    let server = Server::start();
    server.run("create f --kind cuckoo");
    server.write_file("keys.txt", lines(0..3));
    for verb in ["add", "check", "remove"] {
        server.run_to_fail(
            &format!("{verb} f ann keys.txt -- bo"),
            &["--file keys.txt", "-- keys.txt"],
        );
        server.run_to_fail(&format!("{verb} f -"), &["--file -"]);
    }
    assert_eq!(server.connect().info("f", "size"), "0");
    assert_eq!(server.run("add f . -- keys.txt"), "2 keys, 2 new\n");
    assert_eq!(succeed(&mut server.command("check f --file -"), "keys.txt"), "Yes\tkeys.txt\n");
}

#[test]
fn a_backup_does_not_go_through_a_pipe() {
    let server = Server::start();
    for words in ["backup -", "restore - data", "restore backup -"] {
        server.run_to_fail(words, &["a directory is needed"]);
    }
    assert!(!server.folder().join("-").exists());
}

#[test]
fn merge_and_shrink_say_what_they_made() {
    let server = Server::start();
    for words in ["create a --capacity 100k --prob 1%", "add a ann", "export a file"] {
        server.run(words);
    }
    assert_mentions(
        &server.run("merge b a"),
        &["merged into b: bloom, 1 of 100000 keys, prob 0.01"],
    );
    let before = server.run("info a");
    let shrunk = server.run("shrink a");
    let (from, to) = shrunk.strip_prefix("shrank a from ").unwrap().split_once(": ").unwrap();
    assert!(before.contains(from) && !to.contains(from), "{shrunk}");
    let offline = server.command("shrink file --offline").output().unwrap();
    assert_mentions(&String::from_utf8_lossy(&offline.stderr), &["shrank file from", from]);
}
