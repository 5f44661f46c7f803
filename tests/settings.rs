//! Where settings come from, and what a bad one does.

use std::fs;

use crate::harness::{Server, Stop, assert_mentions};

fn with_config(text: &str) -> Server {
    let server = Server::unstarted(&["--config", "my.toml"]);
    fs::write(server.folder().join("my.toml"), text).unwrap();
    server
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let mut server = with_config("data_dir = \"file\"\nsync = \"os\"\n");
    for winner in ["file", "variable", "flag"] {
        match winner {
            "variable" => server.variables.push(("MAYBED_DATA_DIR", winner.into())),
            "flag" => server.flags.extend(["--data-dir".into(), winner.into()]),
            _ => {}
        }
        server.launch();
        let mut client = server.connect();
        client.done("create f");
        assert!(server.folder().join(winner).join("catalogue").exists(), "{winner}");
        assert_eq!(client.info("f", "sync"), "os", "the file's other settings still count");
        server.stop(Stop::Kill);
    }
    assert!(!server.data_dir().exists());
}

#[test]
fn the_defaults_are_the_safe_ones() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create f");
    assert_eq!(client.info("f", "sync"), "disk");
    assert!(server.data_dir().join("catalogue").exists());
}

#[test]
fn a_file_saved_on_windows_is_read_like_any_other() {
    let mut server = with_config("\u{feff}# Mine\r\nsync = \"os\"\r\nmax_memory = \"1GiB\"\r\n");
    server.launch();
    let mut client = server.connect();
    client.done("create f");
    assert_eq!(client.info("f", "sync"), "os");
}

#[test]
fn a_bad_setting_in_the_file_is_named_with_its_place() {
    for (line, name) in [
        ("max_memroy = \"1GiB\"", "max_memroy"),
        ("max_memory = \"plenty\"", "max_memory"),
        ("workers = 0", "workers"),
        ("sync = \"never\"", "sync"),
        ("snapshot_interval = \"often\"", "snapshot_interval"),
    ] {
        let mut server = with_config(&format!("# Mine\n\n{line}\n"));
        assert_mentions(&server.fail_to_launch(), &[name, "my.toml", "line 3"]);
        assert!(!server.data_dir().exists());
    }
}

#[test]
fn a_bad_or_unknown_variable_is_named() {
    for (name, value) in [("MAYBED_WORKERS", "many"), ("MAYBED_MAX_MEMROY", "1GiB")] {
        let mut server = Server::unstarted(&[]);
        server.variables.push((name, value.into()));
        assert_mentions(&server.fail_to_launch(), &[name]);
    }
}

#[test]
fn a_bad_or_unknown_flag_is_named() {
    for flags in [["--max-request", "large"], ["--workers", "0"], ["--wrokers", "1"]] {
        assert_mentions(&Server::unstarted(&flags).fail_to_launch(), &[flags[0]]);
    }
}

#[test]
fn a_missing_file_is_named() {
    let mut server = Server::unstarted(&["--config", "absent.toml"]);
    assert_mentions(&server.fail_to_launch(), &["absent.toml"]);
}

#[test]
fn a_second_server_on_a_directory_stops_and_names_the_first() {
    let first = Server::start();
    let mut client = first.connect();
    client.done("create f");
    client.add("f", 0..100);
    let pid = first.pid().to_string();

    let mut second = Server::unstarted(&["--data-dir", first.data_dir().to_str().unwrap()]);
    assert_mentions(&second.fail_to_launch(), &[&pid]);
    let repair = first.offline("repair");
    assert_eq!(repair.code, Some(1));
    assert_mentions(&repair.stderr, &[&pid]);
    client.assert_holds("f", 0..100);

    second.flags = vec!["--data-dir".into(), "its-own".into()];
    second.launch();
}

#[test]
fn the_log_names_each_setting_that_has_no_effect() {
    let mut server = Server::start_with(&["--http-hosts", "a.example", "--auth-timeout", "1s"]);
    assert_mentions(&server.log(), &["http_hosts has no effect", "auth_timeout has no effect"]);
    server.flags = vec!["--allow-anonymous".into()];
    server.variables.extend([("MAYBED_PASSWORD", "secret".into()), ("MAYBED_PORT", "1".into())]);
    server.restart(Stop::Kill);
    assert_mentions(&server.log(), &["allow_anonymous has no effect", "MAYBED_PORT has no effect"]);

    server.flags.clear();
    let from_kubernetes = [
        ("MAYBED_PORT", "tcp://127.0.0.1:1"),
        ("MAYBED_SERVICE_PORT", "1"),
        ("MAYBED_PORT_1_TCP_PORT", "1"),
    ];
    server.variables = from_kubernetes.map(|(name, value)| (name, value.into())).into();
    server.restart(Stop::Kill);
    assert!(!server.log().contains("no effect"));
}
