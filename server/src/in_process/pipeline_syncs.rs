//! When the log is asked for a pipeline of writes that arrives in pieces.

use std::io;
use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use maybed_engine::{Engine, Journal, SimulatedDisk};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, Join, ReadBuf, Sink};
use tokio_util::sync::CancellationToken;

use super::{ask, boot, finish, poll};
use crate::connection;

/// Gives one piece at each read, and notes before each how far the log has been asked for.
struct Pieces {
    pieces: std::vec::IntoIter<String>,
    engine: Arc<Engine>,
    requested: Arc<Mutex<Vec<u64>>>,
}

impl AsyncRead for Pieces {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Some(piece) = self.pieces.next() else { return Poll::Pending };
        self.requested.lock().push(self.engine.log.requested().committed);
        buffer.put_slice(piece.as_bytes());
        Poll::Ready(Ok(()))
    }
}

impl connection::Stream for Join<Pieces, Sink> {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// How often the log is asked before the last piece has been read. An add takes 16 bytes.
fn early_requests(piece_count: usize, adds_each: usize) -> usize {
    let (shared, stop) = (&boot(SimulatedDisk::new(0)).unwrap(), CancellationToken::new());
    ask(shared, "create f");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = runtime.enter();
    let piece = |piece| (0..adds_each).map(|key| format!("set f {piece:04}.{key:04}\n")).collect();
    let (engine, requested) = (shared.engine.get(), Arc::<Mutex<Vec<u64>>>::default());
    let pieces = Vec::from_iter((0..piece_count).map(piece)).into_iter();
    let pieces = Pieces { pieces, engine: engine.clone(), requested: requested.clone() };
    let stream = tokio::io::join(pieces, tokio::io::sink());
    let permit = finish(shared.connections.admit(false)).unwrap();
    let mut task = pin!(connection::serve(stream, connection::Port::Main, shared, permit, &stop));
    assert!((0..1000).all(|_| poll(task.as_mut()).is_pending()));

    let mut requested = requested.lock().clone();
    assert_eq!(
        (requested.len(), engine.log.requested().committed),
        (piece_count, engine.log.end())
    );
    requested.dedup();
    requested.len() - 1
}

#[test]
fn a_pipeline_that_arrives_in_pieces_takes_one_sync() {
    assert_eq!(early_requests(8, 512), 0);
}

#[test]
fn writes_that_keep_arriving_are_synced_on_the_way() {
    assert_eq!(early_requests(30, 512), 2);
}
