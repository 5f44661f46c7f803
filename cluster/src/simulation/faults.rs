//! What goes wrong in a run, and what an operator does meanwhile.

use std::ops::Range;
use std::sync::Arc;

use futures_util::FutureExt;
use maybed_engine::Mishap;
use tokio::task::JoinHandle;

use super::group::{Group, SPARE};
use super::history::BLOOM;
use super::machine::{FOUNDERS, Machine};
use super::requests::{self, Outcome, Write};
use crate::probe::Event;
use crate::{Change, Member, MemberRole, MemberRow};

/// It outlasts a leader's lease, and yet seldom causes an election.
const STALL_MS: Range<u64> = 600..1000;

/// Which faults a run has.
#[derive(Clone, Copy)]
pub enum Mix {
    Everything,
    /// Deposed leaders return with their memory and their logs.
    PartitionsAndPauses,
    /// Raft rejects a batch, and then takes more in the same term.
    StallsOfTheLeader,
    /// A leader does not hear that its successor has taken over, and still reaches the others.
    UnheardHandovers,
}

#[derive(Default)]
pub struct Faults {
    /// The machine that is to lose its disk, once the members are known to be able to bear that.
    doomed: Option<(usize, JoinHandle<Option<Vec<MemberRow>>>)>,
}

impl Faults {
    pub fn strike(&mut self, group: &mut Group, mix: Mix) {
        match mix {
            Mix::Everything => self.strike_with(group, 0..29),
            Mix::PartitionsAndPauses => self.strike_with(group, 0..10),
            Mix::StallsOfTheLeader => {
                let is_running = |machine: &Machine| machine.stopped_until_ms < group.now_ms;
                if let Some(leader) = group.machines.iter_mut().find(|m| leads(m) && is_running(m))
                {
                    leader.stopped_until_ms = group.now_ms + group.rng.u64(STALL_MS);
                }
            }
            Mix::UnheardHandovers => {
                let Some(leader) = group.machines.iter().position(leads) else { return };
                let successor = (leader + group.rng.usize(1..FOUNDERS)) % FOUNDERS;
                let until_ms = group.now_ms + group.rng.u64(STALL_MS);
                group.around.network.lock().cut_until_ms.insert((successor, leader), until_ms);
                let change = Change::Transfer(Some(successor.to_string()));
                let process = group.machines[leader].process.as_ref();
                process.map(|on| on.spawn(async move |member| member.change(change).await));
            }
        }
    }

    fn strike_with(&mut self, group: &mut Group, choices: Range<u8>) {
        let Group { rng, machines, around, now_ms, .. } = group;
        let (any, other) = (rng.usize(..machines.len()), rng.usize(..machines.len()));
        let victim = machines.iter().position(leads).filter(|_| rng.bool()).unwrap_or(any);
        let duration_ms = [20..300, STALL_MS, 1000..3000][rng.usize(..3)].clone();
        let until_ms = *now_ms + rng.u64(duration_ms);
        let (mut network, peers) = (around.network.lock(), 0..machines.len());
        let (outward, inward) =
            (peers.clone().map(|to| (victim, to)), peers.map(|at| (at, victim)));
        let mut cut = |route| _ = network.cut_until_ms.insert(route, until_ms);
        let machine = &mut machines[victim];
        match rng.u8(choices) {
            0..3 => outward.chain(inward).for_each(cut),
            3 => outward.for_each(cut),
            4 => inward.for_each(cut),
            5 => cut((victim, other)),
            6 => {
                let delay = (until_ms + 1000, rng.u64(20..400));
                network.delays.extend(outward.chain(inward).map(|route| (route, delay)));
            }
            7..10 => machine.stopped_until_ms = until_ms,
            10 => machine.slow_until_ms = until_ms,
            11 | 12 => {
                machine.kill(rng.bool());
                machine.stopped_until_ms = until_ms;
            }
            13 => machines.iter_mut().for_each(|machine| machine.kill(true)),
            14..17 => {
                if rng.bool() {
                    machine.kill(rng.bool());
                }
                let mishap = [Mishap::Crash, Mishap::Crash, Mishap::Errors(3)][rng.usize(..3)];
                let mut platter = machine.disk.platter();
                let operation = platter.operations + rng.u64(..200);
                platter.mishaps.insert(operation, mishap);
                machine.may_fail = true;
            }
            17..20 => {
                let looker = machines[other].process.as_ref();
                self.doomed = looker.map(|process| (victim, process.spawn(settled_members)));
            }
            25.. => {
                let spare_bytes = rng.u64(..2048);
                machine.process.iter_mut().for_each(|on| on.squeeze(spare_bytes, until_ms + 1000));
            }
            choice => {
                let (change, event) = match choice {
                    20 | 21 => (Change::Add(SPARE.to_string()), Event::ChangeOfMembers),
                    22 => (Change::Remove(SPARE.to_string()), Event::ChangeOfMembers),
                    23 => (Change::Transfer(Some(other.to_string())), Event::Handover),
                    _ => (Change::Transfer(None), Event::Handover),
                };
                let Some(process) = &machine.process else { return };
                process.spawn(async move |member| {
                    if member.change(change).await == Ok(Ok(())) {
                        event.note();
                    }
                });
            }
        }
    }

    /// A group bears the loss of one disk, and of another only once that member has been replaced.
    pub fn lose_disk_if_due(&mut self, group: &mut Group) {
        let Some((victim, looking)) = self.doomed.take_if(|(_, task)| task.is_finished()) else {
            return;
        };
        if let Some(Ok(Some(rows))) = looking.now_or_never()
            && are_whole(&rows, &group.machines)
        {
            if rows.iter().any(|row| row.id == group.machines[victim].id) {
                // A run ends only once no member lacks its disk.
                Event::ReplacedMember.note();
            }
            group.machines[victim] = Machine::new(victim, group.rng.u64(..));
        }
    }
}

/// The members, if they stay the same while a write is committed.
pub async fn settled_members(member: Arc<Member>) -> Option<Vec<MemberRow>> {
    let ids = |rows: &[MemberRow]| rows.iter().map(|row| row.id).collect::<Vec<_>>();
    let before = member.list().await;
    let write = Write::Create { name: BLOOM.to_owned(), is_cuckoo: false };
    let is_committed = requests::write(&member, &write).await == Outcome::Unchanged;
    Some(member.list().await).filter(|after| is_committed && ids(after) == ids(&before))
}

/// Whether each member votes and has its disk.
pub fn are_whole(rows: &[MemberRow], machines: &[Machine]) -> bool {
    let has_disk = |row: &MemberRow| machines.iter().any(|machine| machine.id == row.id);
    rows.len() >= FOUNDERS
        && rows.iter().all(|row| row.role != MemberRole::Learner && has_disk(row))
}

pub fn leads(machine: &Machine) -> bool {
    let status = machine.process.as_ref().map(|process| process.member.status());
    status.is_some_and(|status| status.role == Some(MemberRole::Leader))
}
