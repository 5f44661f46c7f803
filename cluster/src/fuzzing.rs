//! What the fuzzer calls: bytes from a peer, taken as far as a member would take them.

use std::io;

use maybed_engine::SimulatedDisk;
use maybed_engine::replica::Payload;
use openraft::raft::AppendEntriesRequest;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::runtime::Builder;

use crate::link::{Answer, Call, CopyPiece, Hello, Status, decode, is_well_formed};
use crate::replica::Replica;
use crate::types::{Batch, Entry, LeaderId, LogId, Types, Vote};

/// Reads the bytes as each kind of message, and as the records of a first entry, since a fuzzer
/// cannot guess a frame's checksum. Returns whether an entry was applied. It must not panic.
pub fn take_from_peer(bytes: &[u8]) -> bool {
    let _ = (decode::<(Vec<u8>, Hello)>(bytes), decode::<Status>(bytes));
    let _ = (decode::<(u64, Call)>(bytes), decode::<(u64, Answer)>(bytes));
    if let Ok(CopyPiece::End { leader, applied }) = decode(bytes) {
        applied.is_well_formed(&leader);
    }
    let requests = decode(bytes).into_iter().chain([first_append(bytes)]);
    let run = |request| Builder::new_current_thread().build()?.block_on(follow(request));
    requests.filter(is_well_formed).map(run).filter(Result::is_ok).count() > 0
}

/// What a leader sends to begin a log with these records.
pub fn first_append(records: &[u8]) -> AppendEntriesRequest<Types> {
    let (leader, mut frames) = (LeaderId { term: 1, node_id: 1 }, Vec::new());
    Payload::new(records).write(0, &mut frames);
    let payload = EntryPayload::Normal(Batch { start: 0, frames: frames.into() });
    AppendEntriesRequest {
        vote: Vote { leader_id: leader, committed: true },
        prev_log_id: None,
        entries: vec![Entry { log_id: LogId::new(leader, 0), payload }],
        leader_commit: None,
    }
}

async fn follow(request: AppendEntriesRequest<Types>) -> io::Result<()> {
    let disk = SimulatedDisk::new(0);
    let replica = Replica::open_simulated(&disk).map_err(io::Error::other)?;
    replica.append_and_sync(request.entries).await?;
    replica.apply_before(replica.store.last_log_id().next_index()).await?;
    // A filter's key records are replayed only once it is read in.
    let engine = replica.slot.get();
    for (_, entry) in engine.namespace.page(0, usize::MAX, None).0 {
        engine.holds(entry.id);
    }
    replica.store.save()?;
    Replica::open_simulated(&disk.fork()).map(drop).map_err(io::Error::other)
}
