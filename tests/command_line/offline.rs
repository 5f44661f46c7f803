//! Building, merging, shrinking and comparing, on files and on a server.

use crate::harness::{Server, code_blocks, fail, lines, succeed};

/// Overlapping filters `a` and `b`, each both on the server and in a file.
fn with_two_filters(options: &str) -> Server {
    let server = Server::start();
    for (name, numbers) in [("a", 0..2000), ("b", 1000..3000)] {
        succeed(
            &mut server.command(&format!("build {name} --from - --ready {options}")),
            &lines(numbers),
        );
        server.run(&format!("import {name} {name}"));
    }
    server.write_file("keys", lines(0..3000));
    server
}

#[test]
fn files_and_the_server_merge_shrink_and_compare_alike() {
    let server = with_two_filters("--capacity 20000 prob=0.001 --compress");
    let results = ["", " --offline"].map(|place| {
        let compared = server.run_json(&format!("compare a b{place}"));
        server.run(&format!("merge both a b a{place}"));
        server.run(&format!("merge a b prob=0.002{place}"));
        server.run(&format!("shrink a{place}"));
        let infos = ["both", "a"].map(|name| {
            assert_eq!(server.run(&format!("check {name} --file keys --absent{place}")), "");
            let info = server.run_json(&format!("info {name}{place}"));
            ["bytes", "prob", "size", "rate", "layout"].map(|field| info[field].clone())
        });
        (compared, infos)
    });
    assert_eq!(results[0], results[1]);
    let (compared, [both, a]) = &results[0];
    assert!((compared["jaccard"].as_f64().unwrap() - 1.0 / 3.0).abs() < 0.02, "{compared}");
    assert!(a[0].as_u64().unwrap() * 4 == both[0] && a[1] == 0.002, "{a:?} {both:?}");
    assert!(server.read_file("a").starts_with(b"\x89maybez"), "a change keeps the format");
}

#[test]
fn a_refusal_says_what_would_work_and_changes_nothing() {
    let server = with_two_filters("--capacity 2000 --bits 30720 --hashes 10");
    server.run("build seeded --from keys --seed 5");
    server.run("import seeded seeded");
    let before = server.read_file("a");
    for place in ["", " --offline"] {
        server.run_to_fail(&format!("merge a b{place}"), &["prob=", "capacity="]);
        server.run_to_fail(&format!("merge a seeded{place}"), &["seed (0 and 5)"]);
        server.run_to_fail(&format!("compare a seeded{place}"), &["seed (0 and 5)"]);
        server.run_to_fail(&format!("shrink a{place}"), &["shrink with prob="]);
        server.run_to_fail(&format!("merge a missing{place}"), &["missing"]);
        assert_eq!(server.run_json(&format!("info a{place}"))["size"], 2000);
    }
    assert_eq!(server.read_file("a"), before);
    server.run_to_fail("merge --offline keys a", &["keys", "not overwritten"]);
    server.run_to_fail("shrink a --compress", &["--offline"]);
}

#[test]
fn only_the_flag_makes_a_name_a_file() {
    let server = Server::start();
    succeed(&mut server.command("build f.mbf --from - --ready"), "ant\n");
    for words in ["check f.mbf ant", "info f.mbf", "shrink f.mbf", "merge new f.mbf"] {
        server.run_to_fail(words, &["add --offline"]);
    }
    server.run("create f.mbf");
    assert_eq!(server.run("check f.mbf ant"), "No\tant\n");
    let mut offline = server.command("check --offline f.mbf ant");
    assert_eq!(succeed(offline.env("MAYBED_SERVER", "not one"), ""), "Yes\tant\n");
}

#[test]
fn build_sizes_a_filter_for_its_keys_and_writes_no_incomplete_one() {
    let server = Server::start();
    server.write_file("keys", lines(0..5000));
    server.run("build f --from keys --from keys --kind counting");
    let info = server.run_json("info --offline f");
    assert!(info["layers"] == 1 && info["size"] == 10_000 && info["kind"] == "counting", "{info}");
    server.run_to_fail("build g --from keys --capacity 100 --grow 0", &["100 keys", "full"]);
    server.run_to_fail("build g --from keys --ttl 1h", &["ttl", "maybed import"]);
    fail(&mut server.command("build g --from - --ready --capacity 1e14"), "", &["memory"]);
    assert!(!server.folder().join("g").exists());
}

/// Each recipe is a block of commands, and then a block of all that they print.
#[test]
fn the_recipes_print_what_their_page_says() {
    let page = include_str!("../../docs/recipes.md");
    let (scripts, outputs) = (code_blocks(page, "sh"), code_blocks(page, "text"));
    assert_eq!((scripts.len(), outputs.len()), (3, 3));
    for (script, shown) in scripts.into_iter().zip(outputs) {
        assert_eq!(Server::start().run_script(script), shown);
    }
}

#[test]
fn a_filter_is_built_only_from_input_that_is_known_to_be_whole() {
    let server = Server::start();
    for words in ["build f --from -", "build f --from /dev/stdin --capacity 100"] {
        fail(&mut server.command(words), "ant\n", &["pipe", "--exec", "--ready"]);
    }
    fail(server.command("build f --exec").arg("echo ant; exit 3"), "", &["status: 3"]);
    assert!(!server.folder().join("f").exists());
    succeed(server.command("build f prob=1e-6 --exec").arg("echo ant"), "");
    assert_eq!(server.run("check --offline f ant bee --present"), "ant\n");
}
