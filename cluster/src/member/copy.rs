//! Raft's snapshots: a copy of the leader's data directory, sent while writes go on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use maybed_engine::replica::{IncomingCopy, OutgoingCopy};

use crate::link::{self, CopyPiece, Link, within};
use crate::store::Store;
use crate::types::{Applied, Vote};

/// The leader keeps its whole log during a copy, so one that makes no progress must end.
const PIECE_TIMEOUT: Duration = Duration::from_secs(10);
/// The receiver replays the log before it answers.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(120);

/// Returns the receiver's vote.
pub async fn send(mut link: Link, store: &Arc<Store>, leader: Vote) -> io::Result<Vote> {
    let (_kept, disk, threads) = (store.keep_log(), store.disk.clone(), store.threads);
    let copy = threads.run(|| OutgoingCopy::begin(disk).map_err(io::Error::other)).await?;
    let mut copy = send_files(&mut link, store, copy).await?;

    let (applied, log) = (store.applied(), store.log.clone());
    if !applied.is_well_formed(&leader) {
        return Err(io::Error::other("another node leads by now"));
    }
    let add_log =
        move || log.flush(true).and_then(|()| copy.add_log(applied.position)).map(|()| copy);
    send_files(&mut link, store, threads.run(add_log).await?).await?;
    within(INSTALL_TIMEOUT, async {
        link::send(&mut link, &CopyPiece::End { leader, applied }).await?;
        link::receive(&mut link).await
    })
    .await
}

/// Stores a copy beside this node's files. Returns who sent it, and what it has applied.
pub async fn receive(link: &mut Link, store: &Store) -> io::Result<(Vote, Applied)> {
    let (disk, threads) = (store.disk.clone(), store.threads);
    let mut copy = threads.run(|| IncomingCopy::begin(disk)).await?;
    loop {
        match within(PIECE_TIMEOUT, link::receive(link)).await? {
            CopyPiece::File { path, bytes } => {
                copy = threads.run(move || copy.write(&path, &bytes).map(|()| copy)).await?;
            }
            CopyPiece::End { leader, applied } if applied.is_well_formed(&leader) => {
                return threads.run(|| copy.finish()).await.map(|()| (leader, applied));
            }
            CopyPiece::End { .. } => return Err(io::Error::other("its end makes no sense")),
        }
    }
}

async fn send_files(
    link: &mut Link,
    store: &Store,
    mut copy: OutgoingCopy,
) -> io::Result<OutgoingCopy> {
    loop {
        let piece;
        (piece, copy) = store.threads.run(move || Ok((copy.read()?, copy))).await?;
        let Some((path, bytes)) = piece else { return Ok(copy) };
        within(PIECE_TIMEOUT, link::send(link, &CopyPiece::File { path, bytes: bytes.into() }))
            .await?;
    }
}
