//! One member's store, with a crash at each file operation of each thing that Raft asks of it.

use std::io;
use std::sync::Arc;

use fastrand::Rng;
use maybed_engine::replica::{Payload, frames};
use maybed_engine::{Journal, Mishap, SimulatedDisk, Ticket};
use openraft::storage::{RaftLogStorage, RaftStateMachine};
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader, SnapshotMeta};
use tokio::sync::Mutex;

use super::history::BLOOM;
use super::machine::paused_runtime;
use super::network::link_pair;
use super::requests::{Write, holds, perform};
use super::seeds;
use crate::link::{self, encode};
use crate::member::copy;
use crate::replica::{ReceivedCopy, Replica, StateMachine};
use crate::store::RaftLog;
use crate::types::{Batch, Entry, LeaderId, LogId, Vote};

const ENTRIES: usize = 16;
const LATEST_LEADER: Vote = Vote { leader_id: LeaderId { term: 999, node_id: 1 }, committed: true };

/// What Raft asks for. Each count is one of entries from the log's start.
#[derive(Debug)]
enum Step {
    Append(Vec<Entry>),
    Truncate(usize),
    /// Applies that many, and takes a checkpoint.
    Apply(usize),
    /// Applies one more than that many, purges that many, and takes a checkpoint.
    Purge(usize),
    /// Installs a copy from a member that has applied that many.
    Install(usize),
}

/// Replaces one replica's directory with a copy of another's, as a member does.
pub async fn copy_directory(from: &Replica, to: &Arc<Replica>) -> io::Result<()> {
    let (sending, mut receiving) = link_pair();
    let receive = async move {
        let (leader, applied) = copy::receive(&mut receiving, &to.store).await?;
        let turns = Arc::new(Mutex::new(()));
        let turn = turns.clone().lock_owned().await;
        let copy = ReceivedCopy { position: applied.position, _turn: turn };
        let meta =
            SnapshotMeta { last_log_id: applied.log_id, last_membership: applied.membership };
        let outcome = StateMachine(to.clone()).install_snapshot(&meta, Some(copy)).await;
        assert_eq!(turns.try_lock().is_ok(), outcome.is_ok(), "a half-installed copy must stay");
        outcome?;
        link::send(&mut receiving, &leader).await
    };
    tokio::try_join!(copy::send(sending, &from.store, LATEST_LEADER), receive).map(drop)
}

/// The log that the group commits. Its first entry makes a filter, and each later batch adds its
/// index as a key. Each entry has a term of its own, and leaves one free before it.
pub async fn committed_log(rng: &mut Rng) -> Vec<Entry> {
    let maker = Replica::open_simulated(&SimulatedDisk::new(0)).unwrap();
    let leading = maker.begin_epoch(LATEST_LEADER.leader_id).await;
    let entry = |index: u64| {
        let log_id = LogId::new(LeaderId { term: 2 * index, node_id: 1 }, index);
        match index {
            0 => perform(&leading.engine, &Write::Create { name: BLOOM.into(), is_cuckoo: false }),
            _ if rng.u8(..4) == 0 => return Entry { log_id, payload: EntryPayload::Blank },
            _ => perform(&leading.engine, &Write::Add(BLOOM.into(), index)),
        };
        leading.journal.request(Ticket::committed(leading.journal.end()));
        let batch = leading.journal.take_batch(true, true).unwrap();
        Entry { log_id, payload: EntryPayload::Normal(batch) }
    };
    (0..ENTRIES as u64).map(entry).collect()
}

fn batch_of(entry: &Entry) -> Option<&Batch> {
    if let EntryPayload::Normal(batch) = &entry.payload { Some(batch) } else { None }
}

/// Entries that a leader puts after `log`, and that are never committed.
fn doomed_entries(log: &[Entry], rng: &mut Rng) -> Vec<Entry> {
    let (last, model) = (log[log.len() - 1].log_id, log.iter().rev().find_map(batch_of).unwrap());
    let (leader, mut start) = (LeaderId { term: last.leader_id.term + 1, node_id: 2 }, model.end());
    let count = rng.u64(1..4);
    let entry = |index| {
        let mut moved = Vec::new();
        Payload::new(frames(model.start, &model.frames).next().unwrap().1).write(start, &mut moved);
        let (log_id, batch) = (LogId::new(leader, index), Batch { start, frames: moved.into() });
        if rng.u8(..4) == 0 {
            return Entry { log_id, payload: EntryPayload::Blank };
        }
        start = batch.end();
        Entry { log_id, payload: EntryPayload::Normal(batch) }
    };
    (last.index + 1..=last.index + count).map(entry).collect()
}

/// Rounds of appending committed entries, and then doomed ones that are cut off or installed over.
fn script(committed: &[Entry], rng: &mut Rng) -> Vec<Step> {
    let (mut steps, mut count) = (Vec::new(), 0);
    for round in 0..3 {
        let (start, end) = (count, count + rng.usize(2..4));
        steps.push(Step::Append(committed[start..end].to_vec()));
        steps.push(if round == 1 { Step::Purge(end - 2) } else { Step::Apply(end - 1) });
        steps.push(Step::Append(doomed_entries(&committed[..end], rng)));
        // Its checkpoint fails, but begins a file of the log that the truncation must remove.
        steps.push(Step::Apply(end));
        count = if round == 1 { end + rng.usize(4..7) } else { end };
        steps.push(if round == 1 { Step::Install(count) } else { Step::Truncate(count) });
    }
    steps
}

struct Trial {
    committed: Vec<Entry>,
    /// The member that sends the copy.
    source: Arc<Replica>,
}

impl Trial {
    async fn take(&self, replica: &Arc<Replica>, step: &Step) -> io::Result<()> {
        let mut log = RaftLog(replica.store.clone());
        let last = |count: &usize| self.committed[count - 1].log_id;
        match step {
            Step::Append(entries) => return replica.append_and_sync(entries.clone()).await,
            Step::Truncate(count) => return log.truncate_after(Some(last(count))).await,
            Step::Install(_) => return copy_directory(&self.source, replica).await,
            Step::Apply(count) => replica.apply_before(*count as u64).await?,
            Step::Purge(count) => {
                replica.apply_before(*count as u64 + 1).await?;
                log.purge(last(count)).await?;
            }
        }
        let _ = replica.slot.get().checkpoints.write();
        replica.store.save()
    }

    /// The log must have all that `before` and `after` share, and nothing that neither has.
    async fn check(&self, replica: &Replica, before: &[Entry], after: &[Entry]) {
        let mut log = RaftLog(replica.store.clone());
        let purged = log.get_log_state().await.unwrap().last_purged_log_id.next_index() as usize;
        let found =
            [&self.committed[..purged], &log.try_get_log_entries(..).await.unwrap()].concat();
        let shared = |a: &[Entry], b: &[Entry]| {
            a.iter().zip(b).take_while(|(a, b)| encode(a).unwrap() == encode(b).unwrap()).count()
        };
        assert_eq!(shared(&found, before).max(shared(&found, after)), found.len(), "{found:?}");
        assert!(found.len() >= shared(before, after), "{found:?} lacks entries");
        self.check_keys(replica);

        let count = shared(&found, &self.committed);
        log.truncate_after(found[..count].last().map(|entry| entry.log_id)).await.unwrap();
        replica.append_and_sync(self.committed[count..].to_vec()).await.unwrap();
        replica.apply_before(ENTRIES as u64).await.unwrap();
        self.check_keys(replica);
    }

    fn check_keys(&self, replica: &Replica) {
        let (engine, applied) = (replica.slot.get(), replica.store.applied().log_id.next_index());
        for (key, entry) in (0..).zip(&self.committed).skip(1) {
            let is_added = key < applied && batch_of(entry).is_some();
            assert_eq!(holds(&engine, BLOOM, key), Ok(is_added), "key {key} of {applied}");
        }
    }

    async fn prepare_source(&self, count: usize) {
        for part in [0..count - 2, count - 2..count] {
            let _ = self.source.slot.get().checkpoints.write();
            self.source.append_and_sync(self.committed[part.clone()].to_vec()).await.unwrap();
            self.source.apply_before(part.end as u64).await.unwrap();
        }
    }
}

fn crash_in(disk: &SimulatedDisk, operations: u64) {
    let mut platter = disk.platter();
    let operation = platter.operations + operations;
    platter.mishaps.insert(operation, Mishap::Crash);
}

/// What the next start finds.
fn restart(disk: &SimulatedDisk, cuts_power: bool) -> SimulatedDisk {
    let disk = disk.fork();
    if cuts_power {
        disk.platter().cut_power();
    }
    disk
}

async fn strike_every_file_operation(seed: u64, cuts_power: bool) {
    let mut rng = Rng::with_seed(seed);
    let source = Replica::open_simulated(&SimulatedDisk::new(seed)).unwrap();
    let trial = Trial { committed: committed_log(&mut rng).await, source };
    let (mut image, mut before, mut crashes) = (SimulatedDisk::new(seed), Vec::new(), 0);
    Replica::open_simulated(&image).unwrap();
    for step in script(&trial.committed, &mut rng) {
        let after = match &step {
            Step::Append(entries) => [&before[..], entries].concat(),
            Step::Truncate(count) | Step::Install(count) => trial.committed[..*count].to_vec(),
            Step::Apply(_) | Step::Purge(_) => before.clone(),
        };
        if let Step::Install(count) = step {
            trial.prepare_source(count).await;
        }
        for operation in 0.. {
            println!("seed {seed}: a crash at operation {operation} of {step:?}");
            let disk = image.fork();
            disk.platter().rng = rng.fork();
            let replica = Replica::open_simulated(&disk).unwrap();
            crash_in(&disk, operation);
            let outcome = trial.take(&replica, &step).await;
            let has_crashed = disk.platter().crashed;
            let mut found = restart(&disk, cuts_power);
            assert!(has_crashed || outcome.is_ok(), "{outcome:?}");
            if rng.u8(..3) == 0 {
                crash_in(&found, rng.u64(..60));
                let _ = Replica::open_simulated(&found);
                found = restart(&found, cuts_power);
            }
            let least = if outcome.is_ok() { &after } else { &before };
            trial.check(&Replica::open_simulated(&found.fork()).unwrap(), least, &after).await;
            if !has_crashed {
                (image, crashes) = (found, crashes + operation);
                break;
            }
        }
        before = after;
    }
    assert!(crashes > 200, "seed {seed} hardly uses the disk");
}

#[test]
fn a_kill_at_any_file_operation_leaves_a_sound_log() {
    seeds(1).for_each(|seed| paused_runtime().block_on(strike_every_file_operation(seed, false)));
}

#[test]
fn a_power_cut_at_any_file_operation_leaves_a_sound_log() {
    seeds(2).for_each(|seed| paused_runtime().block_on(strike_every_file_operation(seed, true)));
}

#[tokio::test]
async fn a_batch_that_does_not_follow_on_is_blanked_by_its_leader_and_refused_by_others() {
    let committed = committed_log(&mut Rng::with_seed(0)).await;
    let later = committed[1..].iter().find_map(batch_of).unwrap();
    for (node_id, is_own) in [(0, true), (1, false)] {
        let replica = Replica::open_simulated(&SimulatedDisk::new(0)).unwrap();
        let log_id = LogId::new(LeaderId { term: 1, node_id }, 0);
        let entry = Entry { log_id, payload: EntryPayload::Normal(later.clone()) };
        assert_eq!(replica.append_and_sync(vec![entry]).await.is_ok(), is_own);
        let stored = replica.store.entry(0).await.unwrap();
        assert_eq!(stored.map(|entry| batch_of(&entry).is_none()), is_own.then_some(true));
        assert_eq!(replica.store.log.end(), 0);
    }
}

#[tokio::test]
async fn a_crash_while_the_whole_log_is_cut_off_leaves_a_directory_that_opens() {
    let (image, entries) = (SimulatedDisk::new(0), committed_log(&mut Rng::with_seed(0)).await);
    Replica::open_simulated(&image).unwrap().append_and_sync(entries).await.unwrap();
    for operation in 0.. {
        let disk = image.fork();
        let mut log = RaftLog(Replica::open_simulated(&disk).unwrap().store.clone());
        crash_in(&disk, operation);
        let is_done = log.truncate_after(None).await.is_ok();
        let restarted = Replica::open_simulated(&restart(&disk, false)).unwrap();
        if is_done {
            assert_eq!(restarted.store.last_log_id(), None);
            break;
        }
    }
}
