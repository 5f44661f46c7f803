//! How long writes wait for mirrors, and what the server keeps for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Node;
use super::mirror::{ANY, Mirror};
use crate::simulation::operation::{FilterName, KeyList, Operation, filter};
use crate::simulation::process::Process;
use crate::{Error, MirrorLimits, NewFilter, Ticket};

const LEASE_MS: u64 = 200;
const BUDGET_BYTES: u64 = 1 << 20;

/// It has a filter `a` that allows mirrors, and a filter `b` that does not.
fn node() -> Node {
    let node = Node::new();
    node.process.must(Operation::Create("a", leased("")));
    node.process.must(Operation::Create("b", filter("")));
    node
}

fn node_with_little_memory() -> Node {
    let node = Node::new();
    let options = crate::simulation::process::options(&node.now_ms, BUDGET_BYTES);
    let node = Node { process: Process::boot_with(&node.disk, options).unwrap(), ..node };
    node.process.must(Operation::Create("a", leased("capacity=20000")));
    node
}

fn leased(options: &str) -> NewFilter {
    NewFilter { lease_ms: Some(LEASE_MS as u16), ..filter(options) }
}

fn add(name: FilterName, key: u8) -> Operation {
    Operation::Add(name, KeyList::new([key]))
}

impl Node {
    fn mirror(&self, name: FilterName) -> Mirror {
        let mut mirror = Mirror::new(name);
        self.process.log.flush(true).unwrap();
        mirror.catch_up(&self.process);
        assert!(mirror.check(0, self.now_ms()).is_some());
        mirror
    }

    /// How long an operation waits, while `each_ms` runs every millisecond.
    fn wait_ms(&self, operation: Operation, each_ms: impl FnMut()) -> u64 {
        self.joint_wait_ms([operation], each_ms)
    }

    /// The same for operations with one reply, like those that another node has forwarded.
    fn joint_wait_ms(
        &self,
        operations: impl IntoIterator<Item = Operation>,
        mut each_ms: impl FnMut(),
    ) -> u64 {
        let (mut ticket, began_ms) = (Ticket::default(), self.now_ms());
        operations.into_iter().for_each(|op| ticket.merge(self.process.perform(&op).1));
        self.process.log.flush(true).unwrap();
        each_ms();
        while !self.process.namespace.has_reached(ticket) {
            self.pass(1);
            each_ms();
        }
        self.now_ms() - began_ms
    }
}

#[test]
fn a_paused_mirror_delays_only_its_own_filter_and_only_once() {
    let node = node();
    node.process.must(Operation::Create("c", leased("")));
    let (mut paused, mut other) = (node.mirror("a"), node.mirror("c"));
    assert_eq!(node.wait_ms(add("b", 1), || {}), 0);
    assert_eq!(node.wait_ms(add("c", 1), || other.catch_up(&node.process)), 0);
    assert_eq!(node.wait_ms(add("a", 1), || {}), LEASE_MS);
    assert_eq!(paused.check(1, node.now_ms()), None);
    assert_eq!(node.wait_ms(add("a", 2), || {}), 0);

    paused.catch_up(&node.process);
    assert_eq!(
        [1, 2, 3].map(|key| paused.check(key, node.now_ms())),
        [true, true, false].map(Some)
    );
    assert_eq!(paused.snapshots, 1);
}

#[test]
fn a_reply_about_two_filters_waits_for_their_mirrors_and_no_others() {
    let node = node();
    node.process.must(Operation::Create("c", leased("")));
    node.process.must(Operation::Create("d", leased("")));
    let (_paused, mut other) = (node.mirror("a"), node.mirror("c"));
    node.process.must(add("a", 1));
    let mut each_ms = || other.catch_up(&node.process);
    assert_eq!(node.joint_wait_ms([add("c", 1), add("d", 1)], &mut each_ms), 0);
    assert_eq!(node.joint_wait_ms([add("c", 2), add("a", 2), add("d", 2)], each_ms), LEASE_MS);
}

#[test]
fn a_ready_rebuild_has_its_mirrors_waited_for_by_adds_to_the_live_filter() {
    let node = node();
    node.process.must(Operation::Rebuild("b", "c", leased("")));
    node.process.must(Operation::Ready("c"));
    let paused = node.mirror("c");
    node.wait_ms(add("b", 1), || {});
    assert!(node.process.holds("c", 1));
    assert_eq!(paused.check(1, node.now_ms()), None);
}

#[test]
fn a_slow_mirror_gets_no_new_lease() {
    let node = node();
    let mut slow = node.mirror("a");
    let mut next_step_ms = 0;
    let mut each_ms = || {
        if node.now_ms() >= next_step_ms {
            next_step_ms = node.now_ms() + LEASE_MS / 8;
            slow.step(&node.process);
        }
    };
    let waits: Vec<_> = (0..50)
        .map(|key| {
            (0..10).for_each(|_| _ = (node.pass(1), each_ms()));
            node.wait_ms(add("a", key), &mut each_ms)
        })
        .collect();
    assert!((1..=LEASE_MS).contains(&waits.iter().sum()), "{waits:?}");
    assert_eq!(waits[10..], [0; 40]);
}

#[test]
fn a_closed_mirror_delays_nothing() {
    let node = node();
    node.mirror("a").close(&node.process);
    assert_eq!(node.wait_ms(add("a", 1), || {}), 0);
}

#[test]
fn a_key_that_is_present_waits_for_the_add_that_a_mirror_lacks() {
    let node = node();
    let _paused = node.mirror("a");
    node.process.must(add("a", 1));
    assert_eq!(node.wait_ms(add("a", 1), || {}), LEASE_MS);
}

#[test]
fn a_removal_reaches_no_mirror_before_it_is_committed() {
    let node = node();
    node.process.must(Operation::Create("c", leased("kind=cuckoo")));
    let mut mirror = node.mirror("c");
    for (operation, is_yes) in
        [(add("c", 1), true), (Operation::Remove("c", KeyList::new([1])), true)]
    {
        node.process.must(operation);
        mirror.catch_up(&node.process);
        assert_eq!(mirror.check(1, node.now_ms()), Some(is_yes));
    }
    node.process.log.flush(true).unwrap();
    mirror.catch_up(&node.process);
    assert_eq!(mirror.check(1, node.now_ms()), Some(false));
}

#[test]
fn after_a_start_only_filters_with_a_lease_wait() {
    let mut node = node();
    let plain = ["b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n", "o", "p", "q"];
    plain[1..].iter().for_each(|name| node.process.must(Operation::Create(name, filter(""))));
    node.process.log.flush(true).unwrap();
    node.restart();
    assert_eq!(node.joint_wait_ms(plain.map(|name| add(name, 1)), || {}), 0);
    assert_eq!(node.wait_ms(add("a", 1), || {}), LEASE_MS + 1);
}

#[test]
fn a_lease_that_was_taken_away_is_waited_for_after_a_start_until_it_has_run_out() {
    let ways = [
        Operation::SetLease("a", None),
        Operation::SetLease("a", Some(10)),
        Operation::Drop("a"),
        Operation::Rename("a", "c"),
    ];
    for (way, checkpoints) in ways.iter().flat_map(|way| [(way, false), (way, true)]) {
        let mut node = node();
        for expected_ms in [1001, 0] {
            if expected_ms > 0 {
                node.process.must(way.clone());
            }
            node.process.log.flush(true).unwrap();
            if checkpoints {
                node.process.checkpoints.write().unwrap();
            }
            node.restart();
            assert_eq!(node.wait_ms(add("b", 1), || {}), expected_ms, "{way:?}");
            node.pass(10);
        }
    }
}

#[test]
fn a_mirror_that_is_too_far_behind_takes_a_new_snapshot_and_costs_bounded_memory() {
    let node = node_with_little_memory();
    let mut paused = node.mirror("a");
    for first in (0..20_000).step_by(100) {
        node.process.must(Operation::Add("a", KeyList::numbers(first..first + 100)));
        assert!(node.process.mirrors.counts().kept_bytes <= BUDGET_BYTES / 16);
    }
    assert_eq!(node.wait_ms(add("a", 1), || {}), LEASE_MS);
    paused.catch_up(&node.process);
    assert_eq!((paused.check(1, node.now_ms()), paused.snapshots), (Some(true), 2));
    assert_eq!(node.process.mirrors.counts().kept_bytes, 0);
}

#[test]
fn silent_mirrors_make_room_and_are_forgotten() {
    let node = node();
    let open = || node.process.mirrors.open(b"a", MirrorLimits { max_mirrors: 2, ..ANY });
    let (_silent, mut busy) = (node.mirror("a"), node.mirror("a"));
    assert_eq!(open().unwrap_err(), Error::TooManyMirrors(2));
    let mut pass =
        |ms| (0..ms / 50).for_each(|_| _ = (node.pass(50), busy.catch_up(&node.process)));
    pass(3000);
    let unread = open().unwrap();
    pass(31_000);
    assert_eq!(node.process.mirrors.read(unread.id, 0), Err(Error::NoSuchMirror));
    assert_eq!((node.process.mirrors.counts().mirrors, busy.snapshots), (1, 1));
}

#[test]
fn mirrors_that_start_together_share_a_snapshot_and_get_the_changes_since() {
    let node = node();
    let first = node.process.mirrors.open(b"a", ANY).unwrap();
    node.process.must(add("a", 1));
    let (operations, mirror) =
        (node.disk.platter().operations, node.process.mirrors.open(b"a", ANY));
    assert_eq!(
        (mirror.unwrap().sequence, node.disk.platter().operations),
        (first.sequence, operations)
    );
    assert_eq!(node.mirror("a").check(1, node.now_ms()), Some(true));
}

#[test]
fn a_mirror_is_not_forgotten_while_its_snapshot_is_written() {
    let node = node();
    let (engine, now_ms) = (node.process.engine.clone(), node.now_ms.clone());
    node.disk.platter().interleaver = Some(Arc::new(move || {
        now_ms.fetch_add(40_000, Relaxed);
        engine.mirrors.sweep();
    }));
    let (began_ms, slow) = (node.now_ms(), node.process.mirrors.open(b"a", ANY).unwrap());
    node.disk.platter().interleaver = None;
    assert!(node.now_ms() > began_ms);
    node.pass(1);
    assert!(node.process.mirrors.read(slow.id, 0).is_ok());
}

#[test]
fn a_snapshot_that_the_changes_no_longer_follow_on_is_freed() {
    let node = node_with_little_memory();
    let outdated = node.process.mirrors.open(b"a", ANY).unwrap();
    node.process.must(Operation::Add("a", KeyList::numbers(0..20_000)));
    node.process.log.flush(true).unwrap();
    let fresh = node.process.mirrors.open(b"a", ANY).unwrap();
    assert_eq!(node.process.mirrors.read(outdated.id, 0).err(), Some(Error::NoSuchMirror));
    assert!(node.process.mirrors.read(fresh.id, 0).is_ok());
}

#[test]
fn a_stored_lease_that_no_command_allows_causes_no_panic() {
    let node = node();
    node.process.must(Operation::SetLease("a", Some(1)));
    node.process.log.flush(true).unwrap();
    let mut mirror = Mirror::new("a");
    mirror.catch_up(&node.process);
    assert_eq!((mirror.snapshots, mirror.check(0, node.now_ms())), (1, None));
}

#[test]
fn an_orphaned_lease_is_forgotten_only_once_the_longest_lease_has_passed() {
    for (passed_ms, expected_ms) in [(1000, 1001), (1001, 0)] {
        let mut node = node();
        node.process.must(Operation::Drop("a"));
        [0, passed_ms].into_iter().for_each(|ms| node.pass(ms));
        node.process.log.flush(true).unwrap();
        node.restart();
        assert_eq!(node.wait_ms(add("b", 1), || {}), expected_ms);
    }
}

#[test]
fn a_name_keeps_its_lease_through_an_import_and_orphans_none() {
    let mut node = node();
    node.process.log.flush(true).unwrap();
    node.process.must(Operation::Copy("a", "b"));
    node.process.must(Operation::Expire("a", 10_000));
    node.process.log.flush(true).unwrap();
    node.restart();
    assert_eq!(["b", "a"].map(|name| node.wait_ms(add(name, 1), || {})), [0, LEASE_MS + 1]);
}
