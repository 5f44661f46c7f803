//! The Rust client in a cluster.

use std::time::Duration;

use maybed_client::blocking::Client;
use rustix::process::Signal;

use super::harness::Cluster;
use crate::group::harness::despite_elections;
use crate::harness::{Server, Stop, key, wait_until};

/// Waits until the filter f answers while the node that the client was given is paused.
fn wait_until_routed(client: &Client, first: &Server) {
    let hasty = client.with_timeout(Duration::from_millis(200)).filter("f");
    wait_until("a call passes by the first node", || {
        client.filter("f").check("k").unwrap();
        first.signal(Signal::STOP);
        let outcome = hasty.check("k");
        first.signal(Signal::CONT);
        outcome.is_ok()
    });
}

#[test]
fn a_client_and_its_mirror_follow_a_filter_and_outlive_the_groups_that_had_it() {
    despite_elections(|| {
        let mut cluster = Cluster::start(&[1], &[]);
        let client = Client::connect(&cluster.node(0).listen).unwrap();
        let filter = client.create("f", &"mirror=250ms".parse().unwrap()).unwrap();
        let (mirror, mut added) = (filter.mirror().unwrap(), 0);
        let mut add_until_mirrored = |snapshots| {
            wait_until("the mirror has its new copy", || {
                filter.add(key(added)).unwrap();
                added += 1;
                assert!((0..added).all(|number| mirror.check(key(number)).unwrap()));
                let status = mirror.status();
                status.has_lease && status.snapshots >= snapshots
            });
        };
        (0..2).for_each(|_| cluster.grow(1, &[]));
        cluster.move_slot_of("f", 0, 1);
        add_until_mirrored(2);
        wait_until_routed(&client, cluster.node(0));
        // The mirror's own client learns the map in its own time.
        wait_until("the mirror's lease outlasts a pause of the first node", || {
            cluster.node(0).signal(Signal::STOP);
            std::thread::sleep(Duration::from_millis(300));
            let has_lease = mirror.status().has_lease;
            cluster.node(0).signal(Signal::CONT);
            has_lease
        });
        for group in 0..2 {
            cluster.node(2).run(&format!("shards remove {group}"));
        }
        (0..2).for_each(|group| cluster.groups[group].nodes[0].stop(Stop::Terminate));
        // A write that goes out before the client has seen the stop would have an unknown outcome.
        wait_until("the client finds the last group", || filter.check("k").is_ok());
        add_until_mirrored(3);
    });
}

#[test]
fn an_address_in_the_map_that_leads_to_another_server_is_not_used() {
    despite_elections(|| {
        let mut cluster = Cluster::start(&[1, 1], &[]);
        cluster.move_slot_of("f", 0, 1);
        let client = Client::connect(&cluster.node(0).listen).unwrap();
        let filter = client.create("f", &Default::default()).unwrap();
        filter.add("k").unwrap();
        wait_until_routed(&client, cluster.node(0));

        cluster.groups[1].nodes[0].stop(Stop::Kill);
        let mut stranger = Server::unstarted(&[]);
        stranger.listen.clone_from(&cluster.node(1).listen);
        stranger.launch();
        stranger.connect().done("create f");
        // Each call takes long enough for the client to try the address several times.
        for _ in 0..2 {
            let outcome = client.with_timeout(Duration::from_secs(1)).filter("f").check("k");
            assert!(outcome.is_err(), "{outcome:?}");
        }
    });
}
