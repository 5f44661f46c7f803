//! Connections in memory. Like TCP's, they deliver in order, and hold bytes through a partition.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::codec::LengthDelimitedCodec;

use crate::link::Link;
use crate::{Dialer, Socket};

/// Small, so that other things happen while a directory is being copied.
const WINDOW_BYTES: usize = 4096;

/// From one machine to another.
pub type Route = (usize, usize);

#[derive(Default)]
pub struct Network {
    /// Until when nothing gets through on a route.
    pub cut_until_ms: BTreeMap<Route, u64>,
    /// Until when bytes are slow on a route, and the most that they then take.
    pub delays: BTreeMap<Route, (u64, u64)>,
    listeners: BTreeMap<usize, mpsc::UnboundedSender<Box<dyn Socket>>>,
    pipes: Vec<(Route, Arc<Mutex<Pipe>>)>,
}

/// One machine's way into the network. A machine's address is its number.
pub struct Port(pub usize, pub Arc<Mutex<Network>>);

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    sent: Vec<u8>,
    is_closed: bool,
    /// When the bytes and the close that have been sent will arrive.
    due_ms: Option<u64>,
    arrived: VecDeque<u8>,
    has_ended: bool,
    has_no_reader: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

struct End {
    incoming: Arc<Mutex<Pipe>>,
    outgoing: Arc<Mutex<Pipe>>,
}

impl Network {
    pub fn listen(&mut self, machine: usize) -> mpsc::UnboundedReceiver<Box<dyn Socket>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.listeners.insert(machine, sender);
        receiver
    }

    pub fn deliver(&mut self, now_ms: u64, rng: &mut Rng) {
        self.pipes.retain(|(route, pipe)| {
            let pipe = &mut *pipe.lock();
            let is_cut = self.cut_until_ms.get(route).is_some_and(|until| now_ms < *until);
            if is_cut || pipe.sent.is_empty() && !pipe.is_closed {
                return true;
            }
            let delay = self.delays.get(route).filter(|(until, _)| now_ms < *until);
            let due_ms = || now_ms + delay.map_or(0, |(_, most_ms)| rng.u64(..*most_ms));
            if *pipe.due_ms.get_or_insert_with(due_ms) <= now_ms {
                pipe.arrived.extend(std::mem::take(&mut pipe.sent));
                (pipe.due_ms, pipe.has_ended) = (None, pipe.is_closed);
                pipe.reader.take().into_iter().for_each(Waker::wake);
            }
            !pipe.has_ended
        });
    }
}

/// The two ends of a link that needs no network.
pub fn link_pair() -> (Link, Link) {
    let (one, other) = tokio::io::duplex(WINDOW_BYTES);
    let link = |end| LengthDelimitedCodec::builder().new_framed(Box::new(end) as Box<dyn Socket>);
    (link(one), link(other))
}

impl Dialer for Port {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let (from, to, mut network) = (self.0, address.parse().unwrap(), self.1.lock());
        let [out, back]: [Arc<Mutex<Pipe>>; 2] = Default::default();
        network.pipes.extend([((from, to), out.clone()), ((to, from), back.clone())]);
        let theirs = Box::new(End { incoming: out.clone(), outgoing: back.clone() });
        let ours: Box<dyn Socket> = Box::new(End { incoming: back, outgoing: out });
        let outcome = match network.listeners.get(&to).map(|listener| listener.send(theirs)) {
            Some(Ok(())) => Ok(ours),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        };
        std::future::ready(outcome).boxed()
    }
}

impl AsyncRead for End {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut pipe = self.incoming.lock();
        if pipe.arrived.is_empty() && !pipe.has_ended {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        let count = buffer.remaining().min(pipe.arrived.len());
        buffer.put_slice(&pipe.arrived.make_contiguous()[..count]);
        pipe.arrived.drain(..count);
        pipe.writer.take().into_iter().for_each(Waker::wake);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut pipe = self.outgoing.lock();
        let count = bytes.len().min(WINDOW_BYTES - pipe.sent.len() - pipe.arrived.len());
        if count > 0 {
            pipe.sent.extend(&bytes[..count]);
            Poll::Ready(Ok(count))
        } else if pipe.has_no_reader {
            Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()))
        } else {
            pipe.writer = Some(context.waker().clone());
            Poll::Pending
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.outgoing.lock().is_closed = true;
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.outgoing.lock().is_closed = true;
        let mut incoming = self.incoming.lock();
        incoming.has_no_reader = true;
        incoming.writer.take().into_iter().for_each(Waker::wake);
    }
}
