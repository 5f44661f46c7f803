//! A sound group with one thing wrong: what a read barrier needs, and how a lead ends.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::JoinHandle;

use super::faults::leads;
use super::group::{Group, PATIENCE_MS, SPARE};
use super::history::BLOOM;
use super::machine::{FOUNDERS, TICK_MS};
use super::requests::{self, Outcome, Write};
use super::run::{form, with_group};
use crate::{Change, GroupStatus, Member};

/// A message and its answer, with a tick for the task that sends it.
const ROUND_TRIP_MS: u64 = 3 * TICK_MS;

/// Gives a test a group at rest, and its machines with the leader first.
fn with_leader(reads_by_lease: bool, test: impl FnOnce(&mut Group, [usize; FOUNDERS])) {
    let stages = |group: &mut Group| {
        group.around.reads_by_lease = reads_by_lease;
        form(group)?;
        for number in 0..FOUNDERS {
            group.insist(number, async |member| member.is_ready().then_some(()))?;
        }
        group.pass(500);
        let leader = group.machines.iter().position(leads).unwrap();
        test(group, std::array::from_fn(|at| (leader + at) % FOUNDERS));
        Ok(())
    };
    with_group(0, stages).unwrap();
}

impl Group {
    fn member(&self, number: usize) -> Arc<Member> {
        self.machines[number].process.as_ref().unwrap().member.clone()
    }

    fn spawn<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        number: usize,
        task: impl FnOnce(Arc<Member>) -> F,
    ) -> JoinHandle<T> {
        self.machines[number].process.as_ref().unwrap().spawn(task)
    }

    /// Returns a task's result, and how long it took.
    fn time<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &mut self,
        number: usize,
        task: impl FnOnce(Arc<Member>) -> F,
    ) -> (T, u64) {
        let running = self.spawn(number, task);
        let took_ms = self.run_until(|_| running.is_finished());
        (running.now_or_never().unwrap().unwrap(), took_ms)
    }

    /// It depends on the time, so it is asked on the machine's own clock.
    fn status(&mut self, number: usize) -> GroupStatus {
        self.time(number, async |member| member.status()).0
    }

    /// How long a read barrier takes, unless it fails.
    fn barrier_ms(&mut self, number: usize) -> Option<u64> {
        let (is_fresh, took_ms) = self.time(number, async |on| on.fresh_engine().await.is_ok());
        is_fresh.then_some(took_ms)
    }

    fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> u64 {
        let began_ms = self.now_ms;
        while !is_done(self) {
            assert!(self.now_ms < began_ms + PATIENCE_MS);
            self.tick().unwrap();
        }
        self.now_ms - began_ms
    }

    fn pass(&mut self, ms: u64) {
        let end_ms = self.now_ms + ms;
        self.run_until(|group| group.now_ms >= end_ms);
    }

    fn cut(&self, one: usize, others: &[usize], ms: u64) {
        let routes = others.iter().flat_map(|other| [(one, *other), (*other, one)]);
        self.around.network.lock().cut_until_ms.extend(routes.map(|r| (r, self.now_ms + ms)));
    }
}

async fn add(member: Arc<Member>) -> Outcome {
    requests::write(&member, &Write::Add(BLOOM.to_owned(), 1)).await
}

#[test]
fn a_barrier_is_one_round_trip_to_any_one_other_voter() {
    for lost in [1, 2] {
        with_leader(false, |group, nodes @ [leader, ..]| {
            assert!(group.barrier_ms(leader).unwrap() <= ROUND_TRIP_MS);
            group.cut(nodes[lost], &nodes, 10_000);
            assert!(group.barrier_ms(nodes[3 - lost]).unwrap() <= ROUND_TRIP_MS);
            // The leader may first try the one that was quickest.
            assert!(group.barrier_ms(leader).unwrap() <= 3 * ROUND_TRIP_MS);
            assert!(group.barrier_ms(leader).unwrap() <= ROUND_TRIP_MS);
        });
    }
}

#[test]
fn a_leader_that_is_cut_off_passes_no_barrier_unless_it_reads_by_lease() {
    for reads_by_lease in [false, true] {
        with_leader(reads_by_lease, |group, nodes @ [leader, ..]| {
            group.barrier_ms(leader).unwrap();
            group.cut(leader, &nodes, 30_000);
            assert_eq!(group.barrier_ms(leader), reads_by_lease.then_some(TICK_MS));
            group.pass(600);
            assert_eq!(group.barrier_ms(leader), None);
        });
    }
}

#[test]
fn two_of_four_voters_pass_no_barrier() {
    for asker in [0, 1] {
        with_leader(false, |group, nodes @ [leader, first, second]| {
            let (added, _) =
                group.time(leader, async |on| on.change(Change::Add(SPARE.to_string())).await);
            assert_eq!(added, Ok(Ok(())));
            group.insist(SPARE, async |member| member.is_ready().then_some(())).unwrap();
            group.pass(500);
            group.barrier_ms(nodes[asker]).unwrap();
            [leader, first].into_iter().for_each(|node| group.cut(node, &[second, SPARE], 30_000));
            let earlier = group.spawn(nodes[asker], async |on| on.fresh_engine().await.is_ok());
            // The next begins just after the leader has asked all voters in vain.
            group.pass(280);
            assert_eq!(group.barrier_ms(nodes[1 - asker]), None);
            group.run_until(|_| earlier.is_finished());
            assert!(!earlier.now_or_never().unwrap().unwrap());
        });
    }
}

#[test]
fn a_leader_with_no_majority_fails_its_writes_and_takes_them_back() {
    with_leader(false, |group, nodes @ [leader, ..]| {
        group.cut(leader, &nodes, 30_000);
        let (outcome, took_ms) = group.time(leader, add);
        assert!(outcome == Outcome::Unknown && (1200..1700).contains(&took_ms), "{took_ms}");
        let member = group.member(leader);
        assert!(member.begin_write().is_none() && group.status(leader).leader.is_none());
        assert_eq!(requests::holds(&member.slot().get(), BLOOM, 1), Ok(false));
    });
}

#[test]
fn a_handover_takes_no_new_writes_and_commits_those_under_way() {
    with_leader(false, |group, [leader, ..]| {
        let writing = group.member(leader).begin_write().unwrap();
        let engine = writing.engine().clone();
        let still_leads = |group: &mut Group| {
            let engine = engine.clone();
            group.time(leader, async move |on| on.still_leads(&engine).await).0
        };
        let handover = group.spawn(leader, async |member| member.hand_over().await);
        group.pass(300);
        assert!(group.member(leader).begin_write().is_none());
        assert_eq!(still_leads(group), Ok(true));
        requests::perform(&engine, &Write::Add(BLOOM.to_owned(), 1));
        let ticket = writing.finish();
        assert!(group.run_until(|_| handover.is_finished()) < 300);
        assert!(engine.namespace.has_reached(ticket));
        assert_eq!(still_leads(group), Ok(false));
    });
}

#[test]
fn a_handover_passes_over_a_silent_voter_and_fails_if_the_successor_does_not_take_over() {
    for lost in [1, 2] {
        with_leader(false, |group, nodes @ [leader, ..]| {
            group.cut(nodes[lost], &nodes, 30_000);
            group.pass(800);
            assert_eq!(group.status(leader).answering_voters, Some(2));
            group.time(leader, async |member| member.hand_over().await);
            let successor = nodes[3 - lost];
            assert!(leads(&group.machines[successor]));

            group.pass(200);
            group.cut(leader, &nodes, 30_000);
            let (outcome, _) =
                group.time(successor, async |on| on.change(Change::Transfer(None)).await);
            assert!(outcome.unwrap().unwrap_err().contains("did not take the lead"));
        });
    }
}

#[test]
fn a_stop_waits_for_a_successor_only_on_a_leader_that_may_get_one() {
    let stop = async |member: Arc<Member>| member.hand_over_before_stop().await;
    with_leader(false, |group, nodes @ [leader, follower, _]| {
        assert_eq!(group.time(follower, stop).1, TICK_MS);
        // Long enough for the followers to count as slow, and too short for an election.
        for node in &nodes[1..] {
            group.machines[*node].stopped_until_ms = group.now_ms + 900;
        }
        group.pass(800);
        assert_eq!(group.status(leader).answering_voters, Some(1));
        assert!(group.time(leader, stop).1 < 500);
        assert!(nodes[1..].iter().any(|node| leads(&group.machines[*node])));
    });
}

#[test]
fn records_that_nobody_waits_for_are_committed_too() {
    with_leader(false, |group, [leader, follower, _]| {
        let writing = group.member(leader).begin_write().unwrap();
        requests::perform(writing.engine(), &Write::Add(BLOOM.to_owned(), 1));
        group.pass(300);
        assert_eq!(requests::holds(&group.member(follower).slot().get(), BLOOM, 1), Ok(true));
    });
}

#[test]
fn a_leader_that_is_cut_off_does_not_even_say_that_a_key_is_present() {
    with_leader(false, |group, nodes @ [leader, ..]| {
        assert_eq!(group.time(leader, add).0, Outcome::Changed);
        group.cut(leader, &nodes, 30_000);
        assert_eq!(group.time(leader, add).0, Outcome::Unknown);
    });
}

#[test]
fn a_handover_commits_a_reply_that_has_no_record() {
    with_leader(false, |group, [leader, ..]| {
        let writing = group.member(leader).begin_write().unwrap();
        let (engine, ticket) = (writing.engine().clone(), writing.finish());
        group.time(leader, async |member| member.hand_over().await);
        assert!(engine.namespace.has_reached(ticket));
    });
}

#[test]
fn a_follower_that_lacks_an_entry_waits_for_it_at_the_barrier() {
    with_leader(false, |group, [leader, behind, _]| {
        group.barrier_ms(behind).unwrap();
        let member = group.member(behind);
        let pause = member.pause_following().now_or_never().unwrap();
        assert_eq!(group.time(leader, add).0, Outcome::Changed);
        let check = group.spawn(behind, async |member| requests::check(&member, BLOOM, 1).await);
        group.pass(200);
        drop(pause);
        group.run_until(|_| check.is_finished());
        assert_eq!(check.now_or_never().unwrap().unwrap(), Some(true));
    });
}

#[test]
fn a_voter_that_has_gone_over_to_a_successor_does_not_confirm_the_old_leader() {
    // The answer to its next heartbeat deposes it, so the handover comes at two points between them.
    for delay_ms in [0, 100] {
        with_leader(false, |group, [leader, successor, _]| {
            group.pass(delay_ms);
            let until_ms = group.now_ms + 900;
            group.around.network.lock().cut_until_ms.insert((successor, leader), until_ms);
            let change = Change::Transfer(Some(successor.to_string()));
            group.spawn(leader, async |member| member.change(change).await);
            group.run_until(|group| group.member(successor).begin_write().is_some());
            assert_eq!(group.time(successor, add).0, Outcome::Changed);
            let check = async |member: Arc<Member>| requests::check(&member, BLOOM, 1).await;
            assert_ne!(group.time(leader, check).0, Some(false));
        });
    }
}
