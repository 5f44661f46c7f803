//! No flag is ignored, and `--help` has every command in a group.

use crate::harness::{Server, assert_mentions, command, fail, lines, succeed};

#[test]
fn an_existing_filter_must_have_the_options_that_are_given() {
    let server = Server::start();
    server.write_file("keys", lines(0..10));
    server.run("create f --capacity 5000");
    for words in ["create f --if-missing", "load f keys", "dedupe f keys"] {
        for (flags, cause) in [
            ("--capacity 100", "capacity=100"),
            ("--capacity 1e6", "capacity=1000000"),
            ("--prob 0.1", "prob=0.1"),
            ("--kind cuckoo", "kind=cuckoo"),
            ("--ttl 1h", "maybed expire f"),
            ("--in-memory", "in_memory=1"),
            ("--sync os", "sync=os"),
            ("--seed 7", "seed=7"),
            ("--loading", "not loading"),
        ] {
            server.run_to_fail(&format!("{words} {flags}"), &["f exists", cause]);
        }
    }
    assert_eq!(server.connect().info("f", "size"), "0");
    server.run("rebuild f --settle 0");
    server
        .run_to_fail("load f keys --replace --capacity 1e6", &["rebuild of f", "capacity=1000000"]);
}

#[test]
fn a_command_can_be_repeated_with_the_options_that_made_its_filter() {
    let server = Server::start();
    for (index, flags) in [
        "--layout standard --seed 3 --grow 4 --sync os",
        "--kind cuckoo --hash siphash --in-memory",
        "--kind counting --scheme plain --prob 0.01",
        "--window 1h --seed random",
        "--kind recent",
        "--bits 65536 --hashes 3 --layout standard",
    ]
    .into_iter()
    .enumerate()
    {
        let flags = format!("f{index} --capacity 1001 --ttl 1h {flags}");
        let count = if flags.contains("--bits") { 10 } else { 5000 };
        for keys in [0..10, 0..count, 0..10] {
            succeed(&mut server.command(&format!("dedupe {flags}")), &lines(keys));
            server.run(&format!("create {flags} --if-missing"));
        }
    }
    server.run_to_fail("load f0 --ttl 1h", &["does not renew"]);
}

#[test]
fn a_flag_without_effect_is_refused() {
    let server = Server::start();
    server.write_file("keys", lines(0..10));
    server.run("load f keys");
    server.run("export f file");
    let address = server.address();
    for (words, flag) in [
        (&*format!("check --offline file a --server {address}"), "--server"),
        ("--timeout 1s info --offline file", "--timeout"),
        ("export --offline file copy --password-file secret", "--password-file"),
        ("which a --filters file --timeout 1s", "--timeout"),
        ("audit --filter file --keys keys --timeout 1s", "--timeout"),
        ("advise --prior 0.1 --rate 0.1 --timeout 1s", "--timeout"),
        ("ping --server unix:socket --tls-ca ca.pem", "--tls-ca"),
        ("which f a --column id", "--column"),
        ("correlate --whole-lines", "--whole-lines"),
        ("related a --links page --column id", "--column"),
        ("cluster --links page --column id", "--column"),
        ("cluster --candidates keys --show 5 --json", "--show"),
        ("recommend --history keys --history-column a --links page --column id", "--column"),
        ("recommend --history keys --candidates keys --weights --top 3", "--top"),
        ("recommend --history keys --candidates keys --weights --all", "--all"),
        ("load f keys --force", "--force"),
    ] {
        server.run_to_fail(words, &[&format!("{flag} would have no effect")]);
    }
    for (words, cause) in [
        ("load f keys --no-writers", "--replace"),
        ("load f keys --settle 1s", "--settle"),
        ("load f --settle 1s", "--exec"),
        ("load f keys --exec true", "--exec"),
        ("rebuild f --cancel --settle 1s", "--settle"),
        ("create g --prob 0.1 prob=0.2", "prob is given twice"),
        ("build g --from keys grow=2 grow=4", "grow is given twice"),
    ] {
        server.run_to_fail(words, &[cause]);
    }
    for (words, flags) in [
        ("add --disk-dir . --round-time 1s".to_owned(), &["--disk-dir", "--round-time"][..]),
        ("add --bare".to_owned(), &["--bare"]),
        (format!("limits --round-time 1ms --peer text://{address}"), &["--peer"]),
    ] {
        let bench = format!("bench {words} --rounds 1 --capacity 10000 --target text://{address}");
        assert_mentions(&server.remarks(&bench), &[flags, &["would have no effect"]].concat());
    }
    // A variable is not meant for one command in particular.
    fail(server.command("info --offline none").env("MAYBED_TLS_CA", "ca"), "", &["No such file"]);
}

#[test]
fn help_has_every_command_in_one_group_and_the_everyday_ones_first() {
    let help = succeed(&mut command("--help"), "");
    let groups: Vec<(&str, Vec<&str>)> = help
        .split("\n\n")
        .filter_map(|section| section.split_once(":\n").filter(|(title, _)| *title != "Options"))
        .map(|(title, rows)| {
            (title, rows.lines().map(|row| row.split_whitespace().next().unwrap()).collect())
        })
        .collect();
    assert_eq!(groups[0], ("Keys", vec!["load", "follow", "check", "add", "remove", "dedupe"]));
    assert_eq!(groups.last().unwrap(), &("Help", vec!["completions", "help"]));

    let script = succeed(&mut command("completions fish"), "");
    let offered = script.lines().filter(|line| line.contains("needs_command\" -f -a"));
    let mut commands: Vec<_> = offered.map(|line| line.split('"').nth(3).unwrap()).collect();
    let mut grouped: Vec<_> = groups.into_iter().flat_map(|(_, names)| names).collect();
    commands.sort_unstable();
    grouped.sort_unstable();
    assert_eq!(grouped, commands);
}
