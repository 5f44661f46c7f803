//! The links to other nodes, as openraft calls them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, SinkExt, Stream, StreamExt, TryStreamExt};
use openraft::alias::SnapshotOf;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::copy;
use super::peers::{Peer, Peers};
use crate::link::{self, Answer, Call, Purpose, Stored, within};
use crate::replica::ReceivedCopy;
use crate::store::Store;
use crate::types::{NodeId, Types, Vote};

/// How long a follower may take to sync an append, besides a second for each MiB.
const APPEND_TIMEOUT: Duration = Duration::from_secs(2);

type Appends<'s> = BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>;

#[derive(Clone)]
pub struct Network {
    pub peers: Arc<Peers>,
    pub store: Arc<Store>,
}

pub struct Client {
    network: Network,
    peer: Arc<Peer>,
    /// It sends only heartbeats, which must not queue behind entries.
    is_for_heartbeats: bool,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: NodeId, node: &BasicNode) -> Client {
        let peer = self.peers.get(target, &node.addr);
        Client { network: self.clone(), peer, is_for_heartbeats: false }
    }

    async fn new_heartbeat_client(&mut self, target: NodeId, node: &BasicNode) -> Client {
        Client { is_for_heartbeats: true, ..self.new_client(target, node).await }
    }
}

impl Client {
    async fn call<T>(
        &self,
        call: Call,
        expected: impl FnOnce(Answer) -> Option<T>,
    ) -> Result<T, RPCError<Types>> {
        let answer = self.network.peers.call(&self.peer, call).await.map_err(unreachable)?;
        Ok(expected(answer).ok_or_else(|| unreachable(io::Error::other("it has stopped")))?)
    }

    async fn ask_for_vote(&self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(call, |answer| if let Answer::Vote(vote) = answer { Some(vote) } else { None })
            .await
    }

    /// Sends each append without waiting for the answers to earlier ones.
    async fn pipeline<S>(&self, mut appends: S) -> io::Result<Appends<'static>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (mut sink, answers) =
            self.network.peers.open(&self.peer, Purpose::Append).await?.split();
        let (note_sent, sent) = mpsc::unbounded_channel();
        let store = self.network.store.clone();
        let sender = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(append) = appends.next().await {
                store.announce_commit(append.leader_commit);
                let bytes = link::encode(&append)?;
                let limit = APPEND_TIMEOUT + Duration::from_secs(bytes.len() as u64 >> 20);
                let _ = note_sent.send((append.vote, limit));
                sink.send(bytes).await?;
            }
            io::Result::Ok(())
        }));
        let peer = self.peer.clone();
        let results =
            stream::unfold((answers, sent, sender), |(mut answers, mut sent, sender)| async {
                let (leader, limit) = sent.recv().await?;
                let answer =
                    async { link::decode(&answers.try_next().await?.ok_or_else(link::closed)?) };
                let result = within::<StreamAppendResult<Types>>(limit, answer).await;
                Some((result.map(|result| (leader, result)), (answers, sent, sender)))
            });
        let results = results.map_ok(move |(leader, result)| {
            if let Ok(Some(log_id)) = result {
                *peer.stored.lock() = Some(Stored { leader, log_id });
            }
            result.map_err(Into::into)
        });
        Ok(results.map_err(|error| unreachable(error).into()).boxed())
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Option<ReceivedCopy>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.network.store.announce_commit(request.leader_commit);
        self.call(Call::Heartbeat(request), |answer| match answer {
            Answer::Heartbeat(result) => Some(result.map_err(Into::into)),
            _ => None,
        })
        .await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<Appends<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        if self.is_for_heartbeats {
            return stream_append_sequential(self, appends, option);
        }
        async move { Ok(self.pipeline(appends).await.map_err(unreachable)?) }.boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Call::TakeLead(request), |answer| match answer {
            Answer::TakeLead(response) => Some(response),
            _ => None,
        })
        .await
    }

    /// The copy is of a later moment than the snapshot that openraft asks for, which does no harm.
    async fn full_snapshot(
        &mut self,
        leader: Vote,
        _: SnapshotOf<Types, Self::SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Network { peers, store } = &self.network;
        let send = async {
            let link = peers.open(&self.peer, Purpose::Copy).await?;
            tracing::info!("sending a copy of the filters to {}", self.peer.address);
            let warn =
                |error: &_| tracing::warn!("the copy for {} failed: {error}", self.peer.address);
            copy::send(link, store, leader).await.inspect_err(warn)
        };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = send => Ok(SnapshotResponse::new(vote.map_err(unreachable)?)),
        }
    }
}

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}
