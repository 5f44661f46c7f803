//! Who may speak as a node.

use maybed_client::blocking::Client;
use maybed_client::{ErrorCode, Options};
use rustix::process::Signal;

use super::harness::{Group, despite_elections};
use crate::golden::copy_files;
use crate::harness::{Server, Stop, wait_until};

const CALLERS: &str = "the password that all callers have";
const READERS: &str = "the password of readers";
const NODES: &str = "the password that only nodes have";

fn with_passwords(flags: &[&str]) -> Group {
    let files = ["--password-file", "full", "--read-only-password-file", "read-only"];
    let group = Group::unstarted(&[&files, flags, &["--cluster-password-file", "nodes"]].concat());
    for node in &group.nodes {
        for (name, password) in [("full", CALLERS), ("read-only", READERS), ("nodes", NODES)] {
            node.write_file(name, password);
        }
    }
    group
}

fn wait_for_log(node: &Server, words: &str) {
    wait_until(words, || node.log().contains(words));
}

fn wait_until_served(node: &Server) {
    let mut client = node.connect();
    client.done(&format!("auth {CALLERS}"));
    wait_until("the node serves", || client.ask("drop no-filter") == "Filter does not exist");
}

#[test]
fn a_group_speaks_tls_and_forwards_only_what_the_caller_may_do() {
    despite_elections(|| {
        let mut group = with_passwords(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        for node in &mut group.nodes {
            node.write_file("cert.pem", issued.cert.pem());
            node.write_file("key.pem", issued.signing_key.serialize_pem());
            node.launch();
        }
        let connect = |node: &Server, password: &str| -> Client {
            let builder = maybed_client::Client::builder(format!("tls://{}", node.listen));
            let builder = builder.tls_ca(node.folder().join("cert.pem"));
            builder.password(password).connect_blocking().unwrap()
        };
        let first = connect(&group.nodes[0], CALLERS);
        wait_until("a filter is made", || first.open_or_create("f", &Options::default()).is_ok());
        for node in &group.nodes {
            let reader = connect(node, READERS).filter("f");
            assert_eq!(reader.add(&node.listen).unwrap_err().code(), Some(ErrorCode::Forbidden));
            assert!(connect(node, CALLERS).filter("f").add(&node.listen).unwrap());
            assert!(reader.check(&node.listen).unwrap());
        }
    });
}

#[test]
fn a_node_with_a_certificate_that_the_others_do_not_trust_is_told_of_until_a_hangup_reloads() {
    let mut group = with_passwords(&["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    for node in &mut group.nodes {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        node.write_file("cert.pem", issued.cert.pem());
        node.write_file("key.pem", issued.signing_key.serialize_pem());
        node.launch();
    }
    group.nodes.iter().for_each(|node| wait_for_log(node, "invalid peer certificate"));

    let renewed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    for node in &group.nodes {
        node.write_file("cert.pem", renewed.cert.pem());
        node.write_file("key.pem", renewed.signing_key.serialize_pem());
        node.signal(Signal::HUP);
    }
    wait_until("they form a group", || {
        group.nodes.iter().any(|it| it.log().contains("node leads"))
    });
}

#[test]
fn a_callers_password_makes_no_node_and_a_hangup_reloads_the_right_one() {
    let mut group = with_passwords(&[]);
    group.nodes[2].write_file("nodes", CALLERS);
    group.nodes[2].write_file("full", "another password of callers");
    group.nodes.iter_mut().for_each(Server::launch);
    wait_for_log(&group.nodes[2], "it has another cluster_password");
    assert!(group.nodes.iter().all(|node| !node.log().contains("founding")));
    group.nodes[0].connect().refused(&format!("auth {NODES}"));

    // Callers must not get the password that nodes go on using.
    group.nodes[0].write_file("full", NODES);
    group.nodes[0].signal(Signal::HUP);
    wait_for_log(&group.nodes[0], "keeping the old passwords");

    group.nodes[1].write_file("nodes", "short enough to guess");
    group.nodes[1].signal(Signal::HUP);
    wait_for_log(&group.nodes[1], "at least 32 bytes");

    group.nodes[2].write_file("nodes", NODES);
    group.nodes[2].write_file("full", CALLERS);
    group.nodes[2].signal(Signal::HUP);
    wait_for_log(&group.nodes[2], "reloaded the passwords");
    group.nodes.iter().for_each(wait_until_served);
}

#[test]
fn a_member_of_an_earlier_group_at_the_same_addresses_is_refused() {
    despite_elections(|| {
        let mut group = Group::start();
        let saved = tempfile::tempdir().unwrap();
        group.nodes[2].stop(Stop::Terminate);
        copy_files(&group.nodes[2].data_dir(), saved.path());
        group.nodes[2].launch();
        (0..3).for_each(|index| group.wipe(index));
        group.launch();
        group.lead_with(0);
        group.nodes[0].connect().done("create f");
        group.nodes[0].connect().add("f", 0..10);

        group.wipe(2);
        copy_files(saved.path(), &group.nodes[2].data_dir());
        group.nodes[2].launch();
        wait_for_log(&group.nodes[0], "it belongs to another cluster");
        assert!(group.nodes[2].connect().call("BF.EXISTS f key-1").starts_with("-UNAVAILABLE"));
        group.nodes[1].connect().assert_holds("f", 0..10);
    });
}
