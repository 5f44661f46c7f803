//! The other nodes, and this node's links to them.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::link::{
    self, Answer, Call, CallClient, CallError, Handshaker, Hello, Link, Purpose, Refused, Status,
    Stored, within,
};
use crate::store::Store;
use crate::types::NodeId;

/// How long a call that takes no real work may go unanswered before its link is given up.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// The one refusal that passes by itself.
pub const IS_JOINING: &str = "a node that is still joining the group has its address";

pub struct Peers {
    pub handshaker: Handshaker,
    store: Arc<Store>,
    known: Mutex<HashMap<NodeId, Arc<Peer>>>,
    /// The last refusal from each address, so that each is logged once.
    refusals: Mutex<HashMap<String, String>>,
}

pub struct Peer {
    pub id: NodeId,
    pub address: String,
    /// What it has last acknowledged to this node.
    pub stored: Mutex<Option<Stored>>,
    lanes: [LaneLink; 2],
}

/// Callers' requests have a link of their own, so that heartbeats never queue behind them.
#[derive(Clone, Copy)]
pub enum Lane {
    Raft,
    Requests,
}

#[derive(Default)]
struct LaneLink {
    caller: Mutex<Option<CallClient>>,
    dialling: tokio::sync::Mutex<()>,
}

impl Peers {
    pub fn new(handshaker: Handshaker, store: Arc<Store>) -> Self {
        Self { handshaker, store, known: Mutex::default(), refusals: Mutex::default() }
    }

    pub fn get(&self, id: NodeId, address: &str) -> Arc<Peer> {
        let new = || {
            let (stored, lanes) = Default::default();
            Arc::new(Peer { id, address: address.to_owned(), stored, lanes })
        };
        self.known.lock().entry(id).or_insert_with(new).clone()
    }

    /// Closes the links to nodes that are no longer members.
    pub fn retain(&self, is_member: impl Fn(NodeId) -> bool) {
        self.known.lock().retain(|id, _| is_member(*id));
    }

    pub async fn status(&self, address: &str) -> io::Result<Status> {
        let mut link = self.connect(address, &Hello::Status).await?;
        within(CALL_TIMEOUT, link::receive(&mut link)).await
    }

    pub async fn open(&self, peer: &Peer, purpose: Purpose) -> io::Result<Link> {
        let (group, stored) = (self.store.group().unwrap_or_default(), *peer.stored.lock());
        self.connect(&peer.address, &Hello::Member { group, to: peer.id, purpose, stored }).await
    }

    /// Opens the lane's link unless it is open.
    pub async fn prepare(&self, peer: &Peer, lane: Lane) -> io::Result<()> {
        let LaneLink { caller, dialling } = &peer.lanes[lane as usize];
        let is_open = || caller.lock().as_ref().is_some_and(|caller| !caller.is_broken());
        if !is_open() {
            let _dialling = dialling.lock().await;
            if !is_open() {
                let link = Box::pin(self.open(peer, Purpose::Calls)).await?;
                *caller.lock() = Some(CallClient::new(link));
            }
        }
        Ok(())
    }

    /// Makes a call that is answered at once.
    pub async fn call(&self, peer: &Peer, call: Call) -> io::Result<Answer> {
        within(CALL_TIMEOUT, self.prepare(peer, Lane::Raft)).await?;
        let answer = within(CALL_TIMEOUT, async { Ok(peer.send(Lane::Raft, call).await?) }).await;
        // After a partition, a new connection works long before the old one would.
        answer.inspect_err(|_| peer.hang_up(Lane::Raft))
    }

    pub async fn connect(&self, address: &str, hello: &Hello) -> io::Result<Link> {
        let outcome = self.handshaker.connect(address, hello).await;
        let refusal = outcome.as_ref().err().and_then(|e| e.get_ref()?.downcast_ref::<Refused>());
        if let Some(cause) = refusal.map(Refused::to_string).filter(|cause| cause != IS_JOINING)
            && self.refusals.lock().insert(address.to_owned(), cause.clone()) != Some(cause.clone())
        {
            tracing::warn!("cannot work with {address}: {cause}");
        }
        outcome
    }
}

impl Peer {
    /// Makes a call on a lane that has been prepared.
    pub async fn send(&self, lane: Lane, call: Call) -> Result<Answer, CallError> {
        let answer = self.lanes[lane as usize].caller.lock().as_ref().map(|open| open.call(call));
        answer.ok_or_else(|| CallError::NotSent(link::closed()))?.await
    }

    pub fn hang_up(&self, lane: Lane) {
        *self.lanes[lane as usize].caller.lock() = None;
    }
}
