//! Exports and imports.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Server, Stop, assert_mentions, fail, feed, lines, succeed};

/// A server with the filter `f`, which holds the first half of the file `keys`.
pub fn with_filter(options: &str) -> Server {
    let server = Server::start();
    server.write_file("keys", lines(0..2000));
    succeed(&mut server.command(&format!("load f --ready {options}")), &lines(0..1000));
    server
}

impl Server {
    pub(super) fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.folder().join(name)).unwrap()
    }

    /// Expects success, and returns what was said on standard error.
    #[track_caller]
    pub(super) fn remarks(&self, words: &str) -> String {
        let mut command = self.command(words);
        let finished = feed(command.env("XDG_STATE_HOME", self.folder()).spawn().unwrap(), "");
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stderr
    }

    fn mode(&self, name: &str) -> u32 {
        self.folder().join(name).metadata().unwrap().permissions().mode() & 0o777
    }

    fn has_leftovers(&self) -> bool {
        let mut names = fs::read_dir(self.folder()).unwrap().map(|it| it.unwrap().file_name());
        names.any(|name| name.as_encoded_bytes().starts_with(b"."))
    }
}

#[test]
fn every_kind_answers_alike_in_a_file_and_after_an_import_and_a_crash() {
    for (kind, formats) in [
        ("--kind bloom", &["plain", "small --compress", "text --format json", "named.json"][..]),
        ("--kind cuckoo", &["small --compress"]),
        ("--kind counting", &["plain"]),
        ("--window 1h", &["plain"]),
        ("--kind recent", &["small --compress"]),
    ] {
        let mut server = with_filter(&format!("{kind} --capacity 300 --prob 0.1"));
        let answers = server.run("check f --file keys");
        let files: Vec<_> = formats.iter().map(|words| words.split(' ').next().unwrap()).collect();
        for (file, words) in files.iter().zip(formats) {
            server.run(&format!("export f {words}"));
            assert_eq!(server.read_file(file)[0] == b'{', words.contains("json"));
            assert_eq!(server.run(&format!("check --offline {file} --file keys")), answers);
            server.run(&format!("import {file} {file}"));
        }
        server.restart(Stop::Kill);
        for file in files {
            assert_eq!(server.run(&format!("check {file} --file keys")), answers, "{kind} {file}");
        }
    }
}

#[test]
fn a_filter_of_many_pieces_goes_through_a_pipe() {
    let server = with_filter("--capacity 1e6");
    let mut export = server.command("export f - --compress").spawn().unwrap();
    succeed(server.command("import g - --ttl 1h").stdin(export.stdout.take().unwrap()), "");
    assert!(export.wait().unwrap().success());
    server.connect().assert_holds("g", 0..1000);
    assert!(server.run("info g").contains("ttl"));
}

#[test]
fn an_import_replaces_only_when_told_to() {
    let server = with_filter("--capacity 2000");
    server.run("export f old");
    server.run("add f later");
    server.run_to_fail("import f old", &["f exists", "--replace"]);
    server.run_to_fail("import f old --replace", &["--loading", "--no-writers"]);
    assert_eq!(server.run("check f later"), "Yes\tlater\n");
    server.run("import f old --replace --no-writers --ttl 1h");
    assert_eq!(server.run("check f later"), "No\tlater\n");
    assert!(server.run("info f").contains("ttl"));
    server.run("import f old --replace --loading");
    assert_eq!(server.run("check f later"), "Yes\tlater\n");
    server.run("create empty");
    server.run("import empty old --replace");
    server.connect().assert_holds("empty", 0..1000);
}

#[test]
fn a_file_with_under_half_of_the_keys_replaces_a_filter_only_by_force() {
    let server = with_filter("--capacity 2000");
    server.write_file("few", lines(0..400));
    server.run("build small --from few");
    server.run_to_fail("import f small --replace --no-writers", &["400", "1000", "--force"]);
    let mut connection = server.connect();
    let client = maybed_client::blocking::Client::connect(server.address()).unwrap();
    let file = server.read_file("small");
    let mut import =
        client.filter("f").import(file.len() as u64, true, &Default::default()).unwrap();
    std::io::Write::write_all(&mut import, &file).unwrap();
    assert!(import.finish().unwrap_err().to_string().ends_with("give force=1"));
    connection.assert_holds("f", 0..1000);
    server.run("import f small --replace --no-writers --force");
    assert_eq!(connection.info("f", "size"), "400");
}

#[test]
fn a_cut_altered_or_lengthened_file_is_refused_and_changes_nothing() {
    let server = with_filter("--capacity 2000");
    server.run("create kept");
    server.run("add kept ant");
    for format in ["--format plain", "--compress", "--format json"] {
        server.run(&format!("export f good {format}"));
        let good = server.read_file("good");
        let mut altered = good.clone();
        let middle =
            (good.len() / 2..).find(|&at| good[at - 1] == b',' || good[0] != b'{').unwrap();
        altered[middle] = if good[middle] == b'1' { b'2' } else { b'1' };
        for (file, cause) in [
            (good[..good.len() - 3].to_vec(), "cut short"),
            (altered, "checksum"),
            ([&good[..], b"x"].concat(), "damaged"),
            (vec![], "empty"),
            (lines(0..9).into_bytes(), "does not start as a filter file"),
        ] {
            server.write_file("bad", file);
            server.run_to_fail("import kept bad --replace --no-writers", &["bad", cause]);
            server.run_to_fail("check --offline bad ant", &["bad", cause]);
            server.run_to_fail("export --offline bad good", &[cause]);
        }
        assert!(server.read_file("good") == good && !server.has_leftovers());
        assert_eq!(server.run("check kept ant"), "Yes\tant\n");
    }
}

#[test]
fn a_header_that_claims_terabytes_is_refused_for_its_size() {
    let server = with_filter("--capacity 1000 --layout standard --bits 1048576 --hashes 1");
    server.run("export f small");
    let small = server.read_file("small");
    // 2^20 as a varint becomes 2^48, wherever it stands in the header.
    let length = u32::from_le_bytes(small[12..16].try_into().unwrap()) as usize;
    let mut header = small[16..16 + length].to_vec();
    while let Some(at) = header.windows(4).position(|w| w[0] < 0x80 && w[1..] == [0x80, 0x80, 0x40])
    {
        header.splice(at + 1..at + 1, [0x80; 4]);
    }
    let mut huge = [&small[..12], &(header.len() as u32).to_le_bytes(), &header].concat();
    huge.extend(crc32fast::hash(&huge).to_le_bytes());
    server.write_file("huge", huge);
    server.run_to_fail("import g huge", &["TiB", "memory"]);
    server.run_to_fail("info --offline huge", &["huge", "memory"]);
    server.run_to_fail("export --offline huge out", &["huge", "memory"]);
    assert_eq!(server.connect().names(), ["f"]);
}

#[test]
fn a_secret_seed_is_announced_kept_private_and_denied_to_readers() {
    let mut server = with_filter("--seed random");
    server.run("create open");
    assert_eq!(server.remarks("export open file"), "");
    fs::set_permissions(server.folder().join("file"), PermissionsExt::from_mode(0o644)).unwrap();
    assert_mentions(&server.remarks("export f file"), &["file", "secret seed"]);
    assert_eq!(server.mode("file"), 0o600);
    assert_eq!(server.run_json("info --offline file")["seed"], "random");

    server.variables =
        vec![("MAYBED_PASSWORD", "write".into()), ("MAYBED_READ_ONLY_PASSWORD", "look".into())];
    server.restart(Stop::Kill);
    for words in ["export f other", "backup copy"] {
        fail(server.command(words).env("MAYBED_PASSWORD", "look"), "", &["read-only"]);
    }
}

#[test]
fn an_export_overwrites_only_filters_and_never_holds_a_loading_one() {
    let server = with_filter("--capacity 2000");
    server.run_to_fail("export f keys", &["keys", "not overwritten"]);
    server.run_to_fail("export f maybed-data", &["not a regular file"]);
    assert_eq!(server.read_file("keys"), lines(0..2000).as_bytes());
    server.write_file("target", "");
    symlink("target", server.folder().join("link")).unwrap();
    server.run("export f link");
    assert_eq!(server.run_json("info --offline target")["size"], server.run_json("info f")["size"]);

    server.run("create half --loading");
    server.run_to_fail("export half out", &["loading"]);
    server.run("create c --kind cuckoo");
    server.run_to_fail("export c out --format json", &["kind=cuckoo"]);
    assert!(!server.folder().join("out").exists() && !server.has_leftovers());
}

#[test]
fn a_deniable_export_has_the_rate_and_keeps_its_noise() {
    let server = with_filter("--window 1h --capacity 10000");
    server.write_file("absent", lines(10_000..20_000));
    let passing =
        |file: &str| server.run(&format!("check --offline {file} --file absent --present"));
    assert_mentions(&server.remarks("export f first --min-rate 0.1"), &["noise.json", "keep it"]);
    assert_eq!((server.mode("maybed"), server.mode("maybed/noise.json")), (0o700, 0o600));
    let first = passing("first");
    assert!((830..1170).contains(&first.lines().count()), "{}", first.lines().count());

    server.run("load f keys");
    assert_mentions(&server.remarks("export f second.json --min-rate 0.1"), &["rate is up to"]);
    let missed = |file: &str, keys: &str| {
        succeed(&mut server.command(&format!("check --offline {file} --file - --absent")), keys)
    };
    assert_eq!(missed("second.json", &(first.clone() + &lines(0..2000))), "");
    assert_eq!(server.run_json("info --offline second.json")["kind"], "bloom");

    server.remarks("export f third --min-rate 0.1 --noise-file other");
    assert!(missed("third", &first).lines().count() > 600);
    server.write_file("other", "{\"secret\":[1,");
    server.run_to_fail("export f third --min-rate 0.1 --noise-file other", &["other", "restore"]);
    server.run_to_fail("export f third --min-rate 1", &["below 1"]);
}

#[test]
fn a_file_named_json_gets_no_binary_format() {
    let server = with_filter("--capacity 2000");
    server.run("export f plain");
    for command in ["export f x.json", "build x.json --from keys", "merge --offline x.json plain"] {
        for flag in ["--compress", "--format plain"] {
            server.run_to_fail(&format!("{command} {flag}"), &["x.json", "binary"]);
        }
    }
    assert!(!server.folder().join("x.json").exists());
}

#[test]
fn a_command_fails_at_once_when_its_server_dies() {
    let server = with_filter("--capacity 1e6");
    for (words, last_request) in [
        ("export f file", "export-read"),
        ("export f file", "export f"),
        ("backup copy", "export-read"),
        ("list", "info f"),
        ("check f --file keys", "f "),
    ] {
        let words = format!("{words} --timeout 1h");
        let finished = super::proxy::run(&server, &words, |it| !it.starts_with(last_request));
        assert_eq!(finished.code, Some(1), "{words}");
        assert_mentions(&finished.stderr, &["cannot connect"]);
    }
    assert!(!server.folder().join("file").exists() && !server.has_leftovers());
}

#[test]
fn an_rdb_file_is_named_as_such_where_a_filter_file_is_expected() {
    let server = Server::start();
    server.write_file("dump.rdb", b"REDIS0014\xfa\tredis-ver\x058.8.0");
    for words in ["import f dump.rdb", "check --offline dump.rdb key"] {
        server.run_to_fail(words, &["dump.rdb", "RDB", "maybed migrate"]);
    }
}
