//! One replica through an epoch and its end, with the test in Raft's place.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use maybed_engine::replica::Payload;
use maybed_engine::{Engine, Journal, SimulatedDisk, Ticket};
use openraft::storage::RaftLogStorage;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};

use super::history::{BLOOM, CUCKOO};
use super::requests::{Outcome, Write, holds, perform};
use super::store::copy_directory;
use crate::replica::{Generation, Replica};
use crate::store::RaftLog;
use crate::types::{Batch, Entry, LeaderId, LogId, Membership};

const THIS_LEADER: LeaderId = LeaderId { term: 1, node_id: 0 };
const NEXT_LEADER: LeaderId = LeaderId { term: 2, node_id: 1 };

/// A replica that leads, and has committed a filter of each family with the key 1.
struct Leader {
    disk: SimulatedDisk,
    replica: Arc<Replica>,
    epoch: Generation,
}

impl Leader {
    async fn new() -> Self {
        let disk = SimulatedDisk::new(0);
        let replica = Replica::open_simulated(&disk).unwrap();
        let leader = Self { epoch: replica.begin_epoch(THIS_LEADER).await, replica, disk };
        for (name, is_cuckoo) in [(BLOOM, false), (CUCKOO, true)] {
            leader.write(Write::Create { name: name.into(), is_cuckoo });
            leader.write(Write::Add(name.into(), 1));
        }
        leader.propose().await;
        leader.commit().await;
        leader
    }

    fn write(&self, write: Write) {
        assert_eq!(perform(&self.epoch.engine, &write), Outcome::Changed);
    }

    async fn propose(&self) {
        let batch = self.epoch.journal.take_batch(true, true).unwrap();
        self.store(THIS_LEADER, EntryPayload::Normal(batch)).await;
    }

    async fn store(&self, leader: LeaderId, payload: EntryPayload<Batch, Membership>) -> LogId {
        let log_id = LogId::new(leader, self.replica.store.last_log_id().next_index());
        self.replica.append_and_sync(vec![Entry { log_id, payload }]).await.unwrap();
        log_id
    }

    async fn commit(&self) {
        self.replica.apply_before(self.replica.store.last_log_id().next_index()).await.unwrap();
    }
}

fn keys(engine: &Engine, name: &str) -> Vec<u64> {
    (1..4).filter(|key| holds(engine, name, *key).unwrap()).collect()
}

#[tokio::test]
async fn an_epochs_end_takes_back_what_is_uncommitted_and_reads_only_those_filters_again() {
    let leader = Leader::new().await;
    leader.write(Write::Remove(CUCKOO.into(), 1));
    leader.propose().await;
    leader.write(Write::Add(CUCKOO.into(), 2));
    leader.epoch.engine.pager.page_ins.store(5, Relaxed);
    leader.replica.end_epoch().await.unwrap();
    let (old, new) = (&leader.epoch.engine, leader.replica.engine().await);
    assert!(leader.epoch.journal.has_ended() && old.is_retired() && !new.is_retired());
    assert!(holds(old, CUCKOO, 1).is_err());
    let page_ins = || new.pager.page_ins.load(Relaxed) - old.pager.page_ins.load(Relaxed);
    assert_eq!((keys(&new, BLOOM), page_ins()), (vec![1], 0));
    assert_eq!((keys(&new, CUCKOO), page_ins()), (vec![1], 1));

    let ids = new.namespace.page(0, usize::MAX, None).0.into_iter().map(|(_, entry)| entry.id);
    assert!(old.damaged_filters().len() == 2 && new.damaged_filters().is_empty());
    assert!(ids.into_iter().all(|id| new.holds(id) && !old.holds(id)));
}

#[tokio::test]
async fn a_filter_that_a_claim_is_changing_is_not_kept() {
    let leader = Leader::new().await;
    let _claim = leader.epoch.engine.namespace.claim(&[BLOOM]).ok().unwrap();
    leader.replica.end_epoch().await.unwrap();
    let new = leader.replica.engine().await;
    let before = new.pager.page_ins.load(Relaxed);
    assert_eq!((keys(&new, BLOOM), new.pager.page_ins.load(Relaxed)), (vec![1], before + 1));
}

#[tokio::test]
async fn a_later_leaders_entry_ends_the_epoch_and_commits_what_is_before_it() {
    let leader = Leader::new().await;
    leader.write(Write::Add(BLOOM.into(), 2));
    leader.propose().await;
    leader.write(Write::Add(BLOOM.into(), 3));
    leader.store(NEXT_LEADER, EntryPayload::Blank).await;
    leader.commit().await;
    let follower = leader.replica.engine().await;
    assert!(leader.epoch.engine.is_retired());
    assert_eq!(keys(&follower, BLOOM), [1, 2]);
    assert_eq!(
        [2, 3].map(|index| leader.replica.wait_until_applied(index).now_or_never().is_some()),
        [true, false]
    );
    leader.replica.end_epoch().await.unwrap();
    assert!(!follower.is_retired(), "a follower has nothing to take back");
}

#[tokio::test]
async fn a_no_waits_for_the_commit_of_a_removal_and_not_of_an_add() {
    let leader = Leader::new().await;
    let journal: &dyn Journal = &*leader.epoch.journal;
    let writes = [
        (Write::Add(CUCKOO.into(), 2), false),
        (Write::Remove(CUCKOO.into(), 1), true),
        (Write::Add(BLOOM.into(), 2), false),
        (Write::Rename(BLOOM.into(), "other".into()), true),
        (Write::Drop(CUCKOO.into()), true),
    ];
    for (write, waits) in writes {
        leader.write(write.clone());
        assert_eq!(journal.last_removal() == Ticket::committed(journal.end()), waits, "{write:?}");
        leader.propose().await;
        leader.commit().await;
        assert!(journal.has_reached(journal.last_removal()));
    }
}

#[tokio::test]
async fn a_pause_holds_up_a_followers_entries_but_not_its_readers() {
    let leader = Leader::new().await;
    assert!(leader.replica.pause().await.is_none());
    leader.replica.end_epoch().await.unwrap();
    leader.store(NEXT_LEADER, EntryPayload::Blank).await;
    let (pause, mut commit) = (leader.replica.pause().await, leader.commit().boxed());
    assert!((&mut commit).now_or_never().is_none());
    assert!(leader.replica.engine().now_or_never().is_some());
    drop(pause);
    commit.await;
}

#[tokio::test]
async fn a_reader_is_not_given_a_retired_engine_that_is_still_in_the_slot() {
    let leader = Leader::new().await;
    leader.replica.end_epoch().await.unwrap();
    leader.replica.slot.set(leader.epoch.engine.clone());
    assert!(!leader.replica.engine().await.is_retired());
}

#[tokio::test]
async fn the_read_index_covers_announced_commits_and_is_withheld_during_a_change_of_members() {
    let leader = Leader::new().await;
    let store = &leader.replica.store;
    let read_index = || store.settled_commit().map(|(index, _)| index);
    let blank = leader.store(THIS_LEADER, EntryPayload::Blank).await;
    assert_eq!(read_index(), Some(0));
    store.announce_commit(Some(blank));
    assert_eq!(read_index(), Some(1));
    let members = Membership::new_with_defaults(vec![[0, 1].into()], []);
    leader.store(THIS_LEADER, EntryPayload::Membership(members)).await;
    assert_eq!(read_index(), None);
    leader.commit().await;
    assert_eq!(read_index(), Some(2));
}

#[tokio::test]
async fn a_start_applies_all_that_a_checkpoint_was_told_is_committed() {
    let leader = Leader::new().await;
    let journal = &leader.epoch.journal;
    assert_eq!(journal.roll().unwrap(), journal.end());
    let restarted = Replica::open_simulated(&leader.disk.fork()).unwrap();
    assert_eq!(keys(&restarted.slot.get(), BLOOM), [1]);
}

#[tokio::test]
async fn a_copy_of_what_the_log_has_leaves_the_later_entries() {
    let (leader, follower) = (Leader::new().await, Replica::open_simulated(&SimulatedDisk::new(0)));
    let (last, follower) =
        (leader.store(THIS_LEADER, EntryPayload::Blank).await, follower.unwrap());
    let entries = RaftLog(leader.replica.store.clone()).try_get_log_entries(..).await.unwrap();
    follower.append_and_sync(entries).await.unwrap();
    copy_directory(&leader.replica, &follower).await.unwrap();
    assert_eq!(
        (follower.store.last_log_id(), keys(&follower.slot.get(), BLOOM)),
        (Some(last), vec![1])
    );
}

#[tokio::test]
async fn the_log_is_kept_for_members_that_are_behind_and_all_of_it_during_a_copy() {
    let leader = Leader::new().await;
    let (store, journal) = (&leader.replica.store, &leader.epoch.journal);
    let first_end = journal.end();
    for key in [2, 3] {
        leader.write(Write::Add(BLOOM.into(), key));
        leader.propose().await;
    }
    leader.commit().await;
    // Each entry counts for at least 512 bytes.
    let purgeable = [0, 512, 1024, 1536].map(|kept_bytes| store.last_purgeable(kept_bytes));
    assert_eq!(purgeable, [Some(2), Some(1), Some(0), None]);
    RaftLog(store.clone()).purge(LogId::new(THIS_LEADER, 0)).await.unwrap();
    let copy = store.keep_log();
    assert_eq!((journal.kept_from(), store.last_purgeable(0)), (0, None));
    drop(copy);
    assert_eq!(journal.kept_from(), first_end);
}

#[tokio::test]
async fn large_entries_are_sent_a_mebibyte_at_a_time_and_kept_by_their_size() {
    let leader = Leader::new().await;
    for kibibytes in [500, 500, 500, 1100] {
        leader.epoch.journal.append(&vec![0; kibibytes << 10]);
        leader.propose().await;
    }
    let mut log = RaftLog(leader.replica.store.clone());
    for (start, count) in [(1, 2), (2, 2), (3, 1), (4, 1)] {
        assert_eq!(log.limited_get_log_entries(start, 5).await.unwrap().len(), count);
    }
    let store = &leader.replica.store;
    let last = store.entry(4).await.unwrap().unwrap();
    store.set_applied(&last);
    assert_eq!(store.last_purgeable(1200 << 10), Some(2), "large entries count for their size");
}

#[tokio::test]
async fn only_entries_that_are_far_back_are_read_from_the_disk() {
    let leader = Leader::new().await;
    for bytes in [100, 200, 16 << 20, 300, 400] {
        leader.epoch.journal.append(&vec![7; bytes]);
        leader.propose().await;
    }
    let mut log = RaftLog(leader.replica.store.clone());
    for (indexes, sizes, is_on_disk) in [(1..3, [100, 200], true), (4..6, [300, 400], false)] {
        let read_bytes = leader.disk.platter().read_bytes;
        let entries = log.try_get_log_entries(indexes).await.unwrap();
        assert_eq!((entries.len(), leader.disk.platter().read_bytes > read_bytes), (2, is_on_disk));
        for (entry, bytes) in entries.into_iter().zip(sizes) {
            let EntryPayload::Normal(batch) = entry.payload else { panic!("it has no batch") };
            let mut expected = Vec::new();
            Payload::new(&vec![7; bytes]).write(batch.start, &mut expected);
            assert_eq!(batch.frames, expected);
        }
    }
}

#[tokio::test]
async fn a_store_has_room_again_once_its_log_is_synced() {
    let Leader { replica, epoch, .. } = Leader::new().await;
    replica.store.log.append(&vec![0; 2 << 20]);
    let mut room = replica.store.wait_for_room().boxed();
    assert!((&mut room).now_or_never().is_none());
    replica.store.log.flush(true).unwrap();
    assert!(room.now_or_never().is_some() && !epoch.journal.is_stalled());
}
