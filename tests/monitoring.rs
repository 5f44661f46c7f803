//! Health checks, metrics, the data behind the status page, and JSON logs.

use std::fs;

use serde_json::Value;

use crate::group_monitoring::group_of_one;
use crate::harness::{
    Connection, Server, Stop, assert_mentions, exchange, first_column, wait_until,
};

fn watched(flags: &[&str]) -> Server {
    Server::start_with(&[&["--http", "127.0.0.1:0"], flags].concat())
}

/// Sends text commands in one write, and reads a reply for each.
fn pipeline(connection: &mut Connection, commands: impl Iterator<Item = String>) {
    let commands: Vec<_> = commands.map(|command| command + "\n").collect();
    connection.send(commands.concat()).unwrap();
    commands.iter().for_each(|_| drop(connection.read_text().unwrap()));
}

#[test]
fn commands_and_keys_are_counted_exactly() {
    let server = watched(&[]);
    let mut text = server.connect();
    text.done("create f kind=cuckoo");
    text.ask("bulk f a b c");
    pipeline(&mut text, (0..500).map(|key| format!("check f {key}")));
    text.ask("unset f a");
    text.ask("check missing a");
    text.done("close f");
    let mut redis = server.connect();
    for command in ["MULTI", "CF.ADD f d", "CF.MEXISTS f b c", "EXEC"] {
        redis.call(command);
    }
    let metrics = server.get("/metrics");
    for (series, value) in [
        (r#"commands_total{op="check"}"#, 501),
        (r#"commands_total{op="add"}"#, 1),
        (r#"commands_total{op="remove"}"#, 1),
        (r#"commands_total{op="other"}"#, 6),
        (r#"keys_total{op="check"}"#, 502),
        (r#"keys_total{op="add"}"#, 4),
        (r#"keys_total{op="remove"}"#, 1),
        (r#"errors_total{code="NoSuchFilter"}"#, 1),
        (r#"filters{state="ready"}"#, 1),
        (r#"filter_keys{filter="f"}"#, 3),
        ("page_ins_total", 1),
        ("page_outs_total", 1),
        ("connections", 2),
    ] {
        assert_eq!(metrics.metric(&format!("maybed_{series}")), f64::from(value), "{series}");
    }
    assert!(metrics.metric("maybed_sync_duration_seconds_count") >= 4.0);
    assert!(
        metrics.metric("process_resident_memory_bytes") > metrics.metric("maybed_memory_bytes")
    );
}

#[test]
fn about_one_request_in_64_is_timed_whether_or_not_it_waits_for_the_log() {
    let server = watched(&[]);
    let mut connection = server.connect();
    connection.done("create f");
    pipeline(
        &mut connection,
        // Without the pings, many commands would be one request.
        (0..12_800).flat_map(|key| {
            [format!("s f {key}"), "ping".into(), format!("c f {key}"), "ping".into()]
        }),
    );
    let metrics = server.get("/metrics");
    for op in ["check", "add"] {
        let timed =
            metrics.metric(&format!(r#"maybed_request_duration_seconds_count{{op="{op}"}}"#));
        // Seven standard deviations either side of 200.
        assert!((100.0..300.0).contains(&timed), "{op}: {timed}");
    }
}

#[test]
fn a_full_disk_shows_in_readiness_and_in_the_metrics() {
    let server = watched(&[]);
    let mut connection = server.connect();
    connection.done("create f");
    assert_eq!(server.get("/readyz").status, 200);
    server.limit_file_size(Some(0));
    connection.refused("set f a");
    connection.refused("flush");
    assert_eq!([server.get("/healthz").status, server.get("/readyz").status], [200, 503]);
    let metrics = server.get("/metrics");
    assert_eq!(metrics.metric("maybed_writes_refused"), 1.0);
    assert_eq!(metrics.metric("maybed_snapshot_failing"), 1.0);
    assert!(metrics.metric("maybed_snapshot_failures_total") >= 1.0);
    server.limit_file_size(None);
    wait_until("it is ready again", || server.get("/readyz").status == 200);
}

#[test]
fn few_filters_get_series_and_a_damaged_one_is_among_them() {
    let mut server = watched(&[]);
    let mut connection = server.connect();
    connection.done("create tiny capacity=10");
    connection.ask("set tiny a");
    server.stop(Stop::Terminate);
    fs::write(&server.snapshot_files()[0], "").unwrap();
    server.launch();
    let mut connection = server.connect();
    connection.refused("check tiny a");
    pipeline(&mut connection, (0..150).map(|n| format!("create f{n} capacity=1000")));
    let mut redis = server.connect();
    for name in ["a\"}\n", r#"a"}\x0a"#] {
        redis.call(&format!("BF.RESERVE {name} 0.01 100000"));
    }
    let metrics = server.get("/metrics");
    assert_eq!(metrics.body.matches("maybed_filter_keys{").count(), 100);
    assert_eq!(metrics.metric(r#"maybed_filters{state="damaged"}"#), 1.0);
    assert_eq!(metrics.metric(r#"maybed_filter_damaged{filter="tiny"}"#), 1.0);
    assert_eq!(metrics.metric(r#"maybed_filter_prob{filter="a\"}\\x0a"}"#), 0.01);
    assert_eq!(metrics.metric(r#"maybed_filter_prob{filter="a\"}\\\\x0a"}"#), 0.01);
}

#[test]
fn the_manual_lists_exactly_the_metrics() {
    let (server, _port) = group_of_one();
    server.connect().done("create f");
    server.connect().done("ready f for=1h");
    server.connect().ask("check f a");
    let body = server.get("/metrics").body;
    let types = body.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    let mut served: Vec<_> = types
        .map(|(name, kind)| name.to_owned() + if kind == "counter" { "_total" } else { "" })
        .collect();
    let names = first_column(include_str!("../docs/monitoring.md"));
    let mut listed: Vec<_> = names.iter().filter_map(|name| name.split('{').next()).collect();
    served.sort();
    listed.sort_unstable();
    assert_eq!(served, listed);
    for word in
        include_str!("../deploy/alerts.yml").split(|c: char| c != '_' && !c.is_alphanumeric())
    {
        assert!(!word.starts_with("maybed_") || listed.contains(&word), "an alert uses {word}");
    }
}

#[test]
fn filters_are_searched_sorted_and_paged() {
    let server = watched(&[]);
    let mut connection = server.connect();
    pipeline(&mut connection, (0..1200).map(|n| format!("create Näme-{n:04} capacity=10")));
    connection.done("create zed capacity=5000 loading=1");
    let names = |query: &str| -> Vec<String> {
        let listing = server.get(&format!("/filters.json?{query}")).json();
        listing["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["name"].as_str().unwrap().into())
            .collect()
    };
    let numbered =
        |range: std::ops::Range<u32>| range.map(|n| format!("Näme-{n:04}")).collect::<Vec<_>>();
    assert_eq!(names("page=3"), numbered(150..200));
    assert_eq!(names("search=n%C3%84ME-117"), numbered(1170..1180));
    assert_eq!(names("page=18446744073709551615"), ["zed"]);
    assert_eq!(names("state=loading"), ["zed"]);
    assert_eq!(names("sort=memory")[0], "zed");
    assert_eq!(names("search=nothing"), [""; 0]);
    assert_eq!(server.get("/filters.json?page=-1").status, 400);
}

#[test]
fn all_but_the_health_checks_is_behind_the_password() {
    let mut server = Server::unstarted(&["--http", "127.0.0.1:0"]);
    server.variables =
        vec![("MAYBED_PASSWORD", "a:b".into()), ("MAYBED_READ_ONLY_PASSWORD", "c".into())];
    server.launch();
    assert_eq!([server.get("/healthz").status, server.get("/readyz").status], [200, 200]);
    for path in ["/", "/metrics", "/status.json", "/filters.json"] {
        assert_mentions(&server.get(path).headers, &["401", "WWW-Authenticate: Basic"]);
        // The first is `u:a:b`, and the third `a:b`, which is the user `a` with the password `b`.
        for (credentials, status) in
            [("Basic dTphOmI=", 200), ("Bearer c", 200), ("Basic YTpi", 401), ("Bearer ", 401)]
        {
            assert_eq!(
                server.get_with(path, &format!("Authorization: {credentials}")).status,
                status
            );
        }
    }
}

#[test]
fn without_a_password_only_known_host_names_are_served() {
    let server = watched(&["--http-hosts", "filters.test, other.test"]);
    for (host, status) in [
        ("127.0.0.1:1", 200),
        ("[::1]:1", 200),
        ("Other.test:1", 200),
        ("rebound.test", 403),
        ("127.0.0.1.rebound.test", 403),
        ("localhost.rebound.test", 403),
    ] {
        assert_eq!(
            server.get_with("/filters.json", &format!("Host: {host}")).status,
            status,
            "{host}"
        );
    }
    assert_eq!(server.get_with("/healthz", "Host: rebound.test").status, 200);
}

#[test]
fn http_callers_are_bounded() {
    let server = watched(&[]);
    assert_mentions(&server.get("/").headers, &["Content-Security-Policy: default-src 'none'"]);
    assert_eq!(server.get("/absent").status, 404);
    assert_eq!(exchange(server.http_socket(), "POST / HTTP/1.1\r\n\r\n").status, 405);
    assert_eq!(server.get_with("/", &format!("Cookie: {}", "x".repeat(40_000))).status, 431);
    let mut idle: Vec<_> = (0..70).map(|_| Connection::open(server.http_address())).collect();
    assert_eq!(server.get("/healthz").status, 200);
    assert_eq!(idle[0].read_until_closed(), "");
}

#[test]
fn json_logs_are_one_object_a_line() {
    let mut server = Server::start_with(&["--log-format", "json", "--slow-request", "1ms"]);
    let mut connection = server.connect();
    connection.done("create a\"b");
    connection.ask(&format!("multi a\"b {}", "k ".repeat(500_000)));
    server.stop(Stop::Terminate);
    let lines: Vec<Value> =
        server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let slow = lines.iter().find(|line| line["command"] == "Check").unwrap();
    assert_eq!((&slow["filter"], &slow["keys"]), (&"a\"b".into(), &500_000.into()));
    assert_eq!((&slow["level"], &slow["message"]), (&"WARN".into(), &"slow request".into()));
}

#[test]
fn each_filter_shows_the_lookups_that_it_saved() {
    let server = watched(&[]);
    let mut client = server.connect();
    for command in ["create unasked", "create used", "set used a", "multi used a b c d"] {
        client.ask(command);
    }
    let metrics = server.get("/metrics");
    let of_used = |name| metrics.metric(&format!(r#"maybed_filter_{name}{{filter="used"}}"#));
    assert_eq!(
        ["checks_total", "lookups_saved_total", "saved_ratio"].map(of_used),
        [4.0, 3.0, 0.75]
    );
    assert!(!metrics.body.contains(r#"saved_ratio{filter="unasked"}"#));
    let first = &server.get("/filters.json?sort=saved").json()["rows"][0];
    assert_eq!([&first["checks"], &first["saved"]], [4, 3]);
}

#[test]
fn a_filter_that_does_not_fit_in_memory_counts_as_full() {
    let mut server = watched(&[]);
    let mut client = server.connect();
    client.done("create f capacity=1000000");
    client.add("f", 0..10);
    server.variables.push(("MAYBED_MAX_MEMORY", "1MiB".into()));
    let mut client = server.restart(Stop::Terminate);
    assert_eq!(server.get("/metrics").metric("maybed_filters_full"), 0.0);
    assert!(client.refused("set f k").contains("memory"));
    assert_eq!(server.get("/metrics").metric("maybed_filters_full"), 1.0);
}

#[test]
fn a_filter_is_full_from_a_refused_add_until_it_has_room() {
    let server = watched(&["--max-memory", "128KiB"]);
    let mut client = server.connect();
    let full = |name: &str| {
        let metrics = server.get("/metrics");
        let own = metrics.metric(&format!(r#"maybed_filter_full{{filter="{name}"}}"#));
        let listing = server.get("/filters.json?state=full").json();
        assert_eq!([&listing["full"], &listing["matches"]], [own, own]);
        assert_eq!(metrics.metric("maybed_filters_full"), own);
        own == 1.0
    };
    let keys: Vec<_> = (0..100_000).map(|key| key.to_string()).collect();
    for (options, cause, cure) in [
        ("kind=counting capacity=100 grow=0", "full", "unset f 0"),
        ("capacity=100", "memory", "reset f"),
        ("window=2s capacity=100 grow=0", "full", "ping"),
    ] {
        client.done(&format!("create f {options}"));
        assert!(!full("f"));
        assert_mentions(&client.refused(&format!("bulk f {}", keys.join(" "))), &[cause]);
        assert!(full("f"), "{options}");
        client.ask(cure);
        wait_until("it has room", || server.get("/filters.json").json()["full"] == 0);
        client.done("drop f");
    }
}
