//! Failing over when the disks are slow.

use std::time::Duration;

use super::group::Group;
use super::history::BLOOM;
use super::machine::FOUNDERS;
use super::requests::{self, Outcome, Write};
use super::run::{form, with_group};
use crate::probe::SAVE_TIME;

#[test]
fn slow_disks_elect_a_leader_in_few_terms_while_requests_are_held() {
    for (seed, save_ms) in super::seeds(3).zip([150, 300, 450].into_iter().cycle()) {
        let fail_over = |group: &mut Group| {
            SAVE_TIME.take();
            form(group)?;
            for number in 0..FOUNDERS {
                group.insist(number, async |member| member.fresh_engine().await.ok())?;
            }
            let before = group.insist(0, async |member| Some(member.status()))?;
            let leader: usize = before.leader.unwrap().parse().unwrap();
            group.machines[leader].kill(false);
            // It returns in time to be a third candidate.
            group.machines[leader].stopped_until_ms = group.now_ms + 900;
            SAVE_TIME.set(Duration::from_millis(save_ms));
            let (check, write, after) = group.insist((leader + 1) % FOUNDERS, async |member| {
                // Until the link is seen to be closed, a write's outcome could be unknown.
                tokio::time::sleep(Duration::from_millis(50)).await;
                let add = Write::Add(BLOOM.to_owned(), 1);
                let (check, write) = tokio::join!(
                    requests::check(&member, BLOOM, 2),
                    requests::write(&member, &add)
                );
                Some((check, write, member.status()))
            })?;
            let terms = after.term - before.term;
            match (check, write, terms) {
                (Some(false), Outcome::Changed, 1..=2) => Ok(()),
                found => Err(format!("with saves of {save_ms} ms, it gave {found:?}")),
            }
        };
        with_group(seed, fail_over).unwrap();
    }
}
