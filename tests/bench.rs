//! `maybed bench` measures honestly and leaves nothing behind. No speed is asserted here.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::thread;

use serde_json::Value;

use crate::harness::{Finished, Server, assert_mentions, maybed};

fn bench(arguments: &str) -> Finished {
    let command = format!("bench --capacity 10000 --rounds 1 --round-time 5ms --json {arguments}");
    maybed(&command.split(' ').collect::<Vec<_>>())
}

fn results(finished: Finished) -> Vec<Value> {
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let results = report["results"].as_array().unwrap().clone();
    assert!(results.iter().all(|row| row["per_second"].as_f64().unwrap() > 0.0));
    results
}

#[test]
fn measures_every_protocol_and_touches_only_its_own_filters() {
    let server = Server::start();
    let mut client = server.connect();
    client.done("create bench");
    client.add("bench", 0..10);
    let before = client.ask("list");

    let at = server.address();
    let results = results(bench(&format!(
        "standard --target binary://{at} --target resp://{at}?kind=cuckoo --peer text://{at}"
    )));
    assert_eq!(results.len(), 4 * 3);
    for rows in results.chunks(3) {
        let speed = |index: usize| rows[index]["per_second"].as_f64().unwrap();
        let ratio = rows[0]["ratio_to_fastest_peer"].as_f64().unwrap();
        assert!((ratio * speed(2) / speed(0) - 1.0).abs() < 1e-9);
    }
    assert_eq!(client.ask("list"), before);
    assert_eq!(client.info("bench", "checks"), "0");
}

#[test]
fn a_filter_that_is_half_full_has_a_far_lower_rate() {
    let server = Server::start();
    let rate = |fill: &str| {
        let at = server.address();
        let results = results(bench(&format!("batch --fill {fill} --target text://{at}?prob=0.2")));
        results[0]["false_positive_rate"].as_f64().unwrap()
    };
    assert!(rate("50%") < rate("100%") / 2.0);
}

#[test]
fn measures_over_tls() {
    let mut server = Server::unstarted(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    server.write_file("cert.pem", made.cert.pem());
    server.write_file("key.pem", made.signing_key.serialize_pem());
    server.launch();
    let (at, file) = (server.address(), server.folder().join("cert.pem"));
    let target = format!("--target binary://{at}?tls-ca={}", file.display());
    assert_eq!(results(bench(&format!("standard stream mirror-batch {target}"))).len(), 6);
}

#[test]
fn measures_which_on_a_thousand_filters() {
    let server = Server::start_with(&["--sync", "os"]);
    let at = server.address();
    let results = results(bench(&format!("which --target binary://{at}")));
    assert!(results[0]["false_positive_rate"].as_f64().unwrap() < 2e-4);
    assert!(server.connect().names().is_empty());
}

#[test]
fn runs_the_other_workloads() {
    let server = Server::start();
    let (at, pid, disk) = (server.address(), server.pid(), server.folder().display());
    let results = results(bench(&format!(
        "mirror small-batch transaction dedupe-8 grown-add grown-batch default-batch long-pipeline fairness durable create limits --disk-dir {disk} \
         --target resp://{at}?pid={pid}&sync=os"
    )));
    let snapshot = results.iter().find(|row| row["workload"] == "beside-snapshot").unwrap();
    assert!(snapshot["memory"]["before_bytes"].as_u64().unwrap() > 0);
    assert!(server.connect().names().is_empty());
}

#[test]
fn a_bare_server_takes_its_turns_in_writes() {
    let server = Server::start();
    let (at, disk) = (server.address(), server.folder().display());
    for target in
        [format!("text://{at}"), format!("resp://{at}?kind=cuckoo"), format!("binary://{at}")]
    {
        let results = results(bench(&format!(
            "single add-single-50 dedupe add-expire create-drop --bare --disk-dir {disk} --target it={target}"
        )));
        let labels = Vec::from_iter(results.iter().map(|row| row["target"].as_str().unwrap()));
        assert_eq!(labels, [&["it"][..], &["it", "bare"].repeat(4)].concat());
        assert!(server.connect().names().is_empty());
    }
}

/// A text server that accepts every command, and gives `answer` for every key.
fn mock_server(answer: &'static str) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            for line in BufReader::new(socket.try_clone().unwrap()).lines().map_while(Result::ok) {
                let reply = match line.matches("key:").count() {
                    0 => "Done".to_owned(),
                    count => vec![answer; count].join(" "),
                };
                let _ = socket.write_all((reply + "\n").as_bytes());
            }
        }
    });
    address
}

#[test]
fn a_wrong_no_or_an_error_fails_the_run() {
    for (answer, complaint) in [("No", "wrong No"), ("Internal Error", "Internal Error")] {
        let finished = bench(&format!("add --target text://{}", mock_server(answer)));
        assert_eq!((finished.code, &*finished.stdout), (Some(1), ""));
        assert_mentions(&finished.stderr, &[complaint]);
    }
}

#[test]
fn a_server_that_always_says_yes_shows_in_the_rate() {
    let results = results(bench(&format!("batch --target text://{}", mock_server("Yes"))));
    assert_eq!(results[0]["false_positive_rate"], 1.0);
}
