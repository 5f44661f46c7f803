//! A member refuses whatever a real peer would not send, and goes on serving.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::{FutureExt, SinkExt, StreamExt};
use maybed_engine::SimulatedDisk;
use maybed_engine::replica::{IncomingCopy, frames};
use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::faults::settled_members;
use super::group::Group;
use super::machine::{MAX_MESSAGE_BYTES, PASSWORD, paused_runtime};
use super::network::{Port, link_pair};
use super::run::{form, with_group};
use super::store::committed_log;
use crate::fuzzing::{first_append, take_from_peer};
use crate::link::{self, Call, Handshaker, Hello, Link, Purpose, Standing, Status, encode};
use crate::types::{Batch, LogId, Membership, Types};
use crate::{Dialer, MAGIC};

/// Reaches node 0 of a running group.
#[derive(Clone)]
struct Peer(Arc<Port>);

impl Peer {
    async fn connect(&self, password: &[u8], hello: &Hello) -> io::Result<Link> {
        Handshaker::new(self.0.clone(), password, usize::MAX).connect("0", hello).await
    }

    async fn hello(&self, purpose: Purpose) -> Hello {
        let mut link = self.connect(PASSWORD, &Hello::Status).await.unwrap();
        let Status { node, standing, .. } = link::receive(&mut link).await.unwrap();
        let Standing::Member { group, .. } = standing else { panic!("it is in no group") };
        Hello::Member { group, to: node, purpose, stored: None }
    }

    async fn refusal(&self, password: &[u8], hello: &Hello) -> String {
        self.connect(password, hello).await.err().unwrap().to_string()
    }

    /// Whether the node answers a message, instead of closing the link.
    async fn is_answered(&self, purpose: Purpose, message: Bytes) -> bool {
        let mut link = self.connect(PASSWORD, &self.hello(purpose).await).await.unwrap();
        link.send(message).await.is_ok() && link.next().await.is_some()
    }
}

fn against_a_group<F: Future<Output = ()> + Send + 'static>(test: impl Fn(Peer) -> F) {
    let stages = |group: &mut Group| {
        form(group)?;
        let peer = Peer(Arc::new(Port(1, group.around.network.clone())));
        group.insist(1, |_| test(peer.clone()).map(Some))?;
        group.insist(0, settled_members).map(drop)
    };
    with_group(0, stages).unwrap();
}

async fn first_records() -> Vec<u8> {
    let log = committed_log(&mut Rng::with_seed(0)).await;
    let batches = log.iter().filter_map(|entry| match &entry.payload {
        EntryPayload::Normal(batch) => Some(batch),
        _ => None,
    });
    let records = batches.take(3).flat_map(|batch| frames(batch.start, &batch.frames));
    records.flat_map(|(_, records)| records).copied().collect()
}

#[test]
fn a_wrong_password_another_cluster_and_another_node_are_refused_with_the_cause() {
    against_a_group(|peer| async move {
        let Hello::Member { group, to, purpose, stored } = peer.hello(Purpose::Calls).await else {
            unreachable!()
        };
        let hello = |group, to| Hello::Member { group, to, purpose, stored };
        assert!(peer.connect(PASSWORD, &hello(group, to)).await.is_ok());
        for (password, hello, cause) in [
            (&b"guess"[..], Hello::Status, "another cluster_password"),
            (b"", hello(group, to), "another cluster_password"),
            (PASSWORD, hello([0; 16], to), "belongs to another cluster"),
            (PASSWORD, hello(group, !to), "a node that is still joining the group has its address"),
        ] {
            assert!(peer.refusal(password, &hello).await.contains(cause), "{cause}");
        }
    });
}

#[tokio::test(start_paused = true)]
async fn another_protocol_is_refused_with_its_version_as_one_line() {
    let (ours, mut link) = link_pair();
    link::send(&mut link, &(u32::MAX, "9.9\nforged", [0u8; 16])).await.unwrap();
    let keys = Handshaker::new(Arc::new(Port(0, Arc::default())), PASSWORD, MAX_MESSAGE_BYTES);
    let refusal = keys.accept(ours.into_inner(), |_| Ok(())).await.err().unwrap().to_string();
    assert!(refusal.contains("it runs maybed 9.9 forged, which cannot work"), "{refusal}");
}

#[test]
fn an_oversized_message_ends_the_link_before_it_has_arrived() {
    against_a_group(|peer| async move {
        let mut socket = peer.0.dial("0").await.unwrap();
        socket.write_all(&[MAGIC, 0, 0, 8, 0]).await.unwrap();
        let began = tokio::time::Instant::now();
        socket.read_to_end(&mut Vec::new()).await.unwrap();
        assert!(began.elapsed().as_millis() < 1000, "only the handshake's timeout ended it");

        for purpose in [Purpose::Calls, Purpose::Append, Purpose::Copy] {
            let mut link = peer.connect(PASSWORD, &peer.hello(purpose).await).await.unwrap();
            link.get_mut().write_u32(MAX_MESSAGE_BYTES as u32 + 1).await.unwrap();
            let end = tokio::time::timeout(Duration::from_secs(1), link.next());
            assert!(end.await.unwrap().is_none());
        }
    });
}

#[test]
fn a_malformed_message_ends_the_link() {
    against_a_group(|peer| async move {
        let call = encode(&(0u64, Call::ReportVote)).unwrap();
        assert!(peer.is_answered(Purpose::Calls, call).await);
        for purpose in [Purpose::Calls, Purpose::Append, Purpose::Copy] {
            assert!(!peer.is_answered(purpose, vec![0xFF; 40].into()).await);
        }

        // A leader of an earlier term is answered, unless its message is impossible.
        let sound = first_append(&first_records().await);
        assert!(peer.is_answered(Purpose::Append, encode(&sound).unwrap()).await);
        fn batch(start: u64, frames: Bytes) -> EntryPayload<Batch, Membership> {
            EntryPayload::Normal(Batch { start, frames })
        }
        let flaws: [fn(&mut AppendEntriesRequest<Types>); 7] = [
            |append| append.vote.committed = false,
            |append| append.entries[0].log_id.index = 1,
            |append| append.entries[0].log_id.leader_id.term += 1,
            |append| append.prev_log_id = Some(LogId::new(append.vote.leader_id, u64::MAX)),
            |append| append.entries[0].payload = batch(u64::MAX, Bytes::new()),
            |append| append.entries[0].payload = batch(0, vec![1; 40].into()),
            |append| *append = first_append(&[0xFF; 40]),
        ];
        for (number, flaw) in flaws.iter().enumerate() {
            let mut append = sound.clone();
            flaw(&mut append);
            assert!(!peer.is_answered(Purpose::Append, encode(&append).unwrap()).await, "{number}");
        }
    });
}

#[test]
fn a_copy_holds_only_the_files_of_a_data_directory() {
    let disk = SimulatedDisk::new(0);
    let mut copy = IncomingCopy::begin(Arc::new(disk.clone())).unwrap();
    let segment = format!("{:020}.log", 7);
    for path in [
        "",
        "member",
        "../catalogue",
        "/catalogue",
        "catalogue/",
        "log/catalogue",
        "log/synced",
        "log/7.log",
        "incoming/replaces",
        &segment,
        &format!("log/../log/{segment}"),
        &format!("log/{segment}.tmp"),
        &format!("log/{segment}\0"),
    ] {
        assert!(copy.write(path, b"bytes").is_err(), "{path}");
    }
    assert!(disk.platter().paths().is_empty());
    copy.write(&format!("log/{segment}"), b"bytes").unwrap();
    assert!(copy.finish().is_err(), "it has no catalogue");
}

#[test]
fn altered_records_and_messages_cause_no_panic() {
    let (records, mut rng) = (paused_runtime().block_on(first_records()), Rng::with_seed(0));
    for sound in [encode(&first_append(&records)).unwrap().to_vec(), records] {
        assert!(take_from_peer(&sound));
        for _ in super::seeds(300) {
            let mut bytes = sound.clone();
            bytes[rng.usize(..sound.len())] = [0, 0xFF, rng.u8(..)][rng.usize(..3)];
            take_from_peer(&bytes);
        }
    }
}
