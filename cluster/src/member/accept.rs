//! Serving the links that other nodes open.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{StreamExt, TryStreamExt, future};
use maybed_engine::replica::IncomingCopy;
use openraft::raft::{AppendEntriesRequest, StreamAppendResult};
use openraft::{Snapshot, SnapshotMeta};

use super::peers::IS_JOINING;
use super::{Member, Raft, copy};
use crate::link::{self, Answer, Call, Hello, Link, Purpose, Socket, is_well_formed, serve_calls};
use crate::replica::ReceivedCopy;
use crate::types::Types;

impl Member {
    /// Takes a connection whose first byte was [`MAGIC`](crate::MAGIC). Returns once the other side
    /// has proved to be a node of this cluster, or has failed to. A task serves it from then on.
    pub async fn accept(self: &Arc<Self>, socket: Box<dyn Socket>) -> io::Result<()> {
        let (link, hello) = self.peers.handshaker.accept(socket, |hello| self.admit(hello)).await?;
        let member = self.clone();
        tokio::spawn(async move {
            let served = member.stopped.run_until_cancelled(member.serve(link, hello)).await;
            if let Some(Err(error)) = served {
                tracing::debug!("a link from another node broke: {error}");
            }
        });
        Ok(())
    }

    /// Carries out a call, whether it comes from another node or from this one.
    pub(super) async fn answer(self: &Arc<Self>, call: Call) -> Answer {
        // A read may wait for these, so they do not carry the state of every other call.
        match call {
            Call::ReportVote => Answer::VoteReport(self.vote_report()),
            Call::ReadIndex(asker) => {
                self.reachability.was_called.store(true, Relaxed);
                let index = self.confirm_lead_with(Some(asker)).await;
                let now_ms = self.slot().get().namespace.clock.now_ms();
                index.map_or(Answer::NotServed, |index| Answer::ReadIndex(index, now_ms))
            }
            other => Box::pin(self.answer_other(other)).await,
        }
    }

    async fn answer_other(self: &Arc<Self>, call: Call) -> Answer {
        let Some(raft) = self.raft.get() else { return Answer::NotServed };
        let answer = match call {
            Call::Heartbeat(request) if request.entries.is_empty() && is_well_formed(&request) => {
                let result = raft.append_entries(request).await.ok();
                result.map(|result| Answer::Heartbeat(result.map_err(Into::into)))
            }
            Call::Heartbeat(_) | Call::ReportVote | Call::ReadIndex(_) => None,
            Call::Vote(request) => raft.vote(request).await.ok().map(Answer::Vote),
            Call::PreVote(request) => raft.pre_vote(request).await.ok().map(Answer::Vote),
            Call::TakeLead(request) => {
                raft.handle_transfer_leader(request).await.ok().map(Answer::TakeLead)
            }
            Call::HasMember(node) => self.has_member(node).await.map(Answer::HasMember),
            Call::Announced => self.announced.answer(),
            Call::Forward(requests) => Some(self.carry_out(requests).await),
            Call::Change(change) => {
                Box::pin(self.make_change(raft, change)).await.map(Answer::Done)
            }
            Call::Shard(call) => Some(self.answer_shard_call(call).await),
            Call::Mend(id) => self.send_filter(id).await.map(Answer::Done),
            Call::Holds(id) => Some(Answer::Done(self.require_filter(id).await)),
        };
        answer.unwrap_or(Answer::NotServed)
    }

    fn admit(&self, hello: &Hello) -> Result<(), String> {
        let store = &self.replica.store;
        let (group, to, stored) = match hello {
            Hello::Member { group, to, stored, .. } => (group, to, stored),
            Hello::Shard { group: Some(group) } => (group, &store.node, &None),
            Hello::Status | Hello::Shard { group: None } => return Ok(()),
        };
        match store.group() {
            None => return Err(IS_JOINING.to_owned()),
            Some(own) if own != *group => {
                if matches!(hello, Hello::Shard { .. }) {
                    self.note_foreign_call();
                }
                return Err("it belongs to another cluster".to_owned());
            }
            Some(_) if *to != store.node => return Err(IS_JOINING.to_owned()),
            Some(_) => {}
        }
        // Only a later leader can have made it give up entries that it had acknowledged.
        let (last, vote) = (store.last_log_id(), store.vote());
        if stored.is_some_and(|stored| {
            last < Some(stored.log_id)
                && vote.is_none_or(|vote| vote.leader_id <= stored.leader.leader_id)
        }) {
            let cause = "its data directory is an old copy, which lacks writes that it had \
                         acknowledged; empty the directory, and it rejoins as a new member";
            self.failure.send_replace(Some(cause.to_owned()));
            return Err(cause.to_owned());
        }
        Ok(())
    }

    async fn serve(self: &Arc<Self>, mut link: Link, hello: Hello) -> io::Result<()> {
        match (hello, self.raft.get()) {
            (Hello::Status, _) => link::send(&mut link, &self.own_status()).await,
            (Hello::Member { .. } | Hello::Shard { .. }, None) => Ok(()),
            (Hello::Shard { .. }, Some(_)) => {
                let answer = async |call| match call {
                    Call::Shard(call) => self.answer_shard_call(call).await,
                    _ => Answer::NotServed,
                };
                serve_calls(link, answer).await
            }
            (Hello::Member { purpose, .. }, Some(raft)) => match purpose {
                Purpose::Calls => serve_calls(link, |call| self.answer(call)).await,
                Purpose::Append => self.serve_appends(raft, link).await,
                Purpose::Copy => self.serve_copy(raft, link).await,
            },
        }
    }

    async fn serve_appends(&self, raft: &Raft, link: Link) -> io::Result<()> {
        let (sink, messages) = link.split();
        let store = self.replica.store.clone();
        let appends = messages
            .map(|message| {
                link::decode::<AppendEntriesRequest<Types>>(&message.ok()?)
                    .ok()
                    .filter(is_well_formed)
            })
            .take_while(|append| future::ready(append.is_some()))
            .filter_map(move |append| {
                let store = store.clone();
                async move {
                    store.wait_for_room().await;
                    append
                }
            });
        let results = raft.stream_append(appends).map_err(io::Error::other);
        let encode = |result: StreamAppendResult<Types>| future::ready(link::encode(&result));
        results.map_ok(|result| result.map_err(Into::into)).and_then(encode).forward(sink).await
    }

    async fn serve_copy(&self, raft: &Raft, mut link: Link) -> io::Result<()> {
        let (store, turn) = (&self.replica.store, self.receiving_copy.clone().lock_owned().await);
        tracing::info!("receiving a copy of the group's filters");
        let (leader, applied) = match copy::receive(&mut link, store).await {
            Ok(received) => received,
            Err(error) => {
                tracing::warn!("the copy of the group's filters failed: {error}");
                let disk = store.disk.clone();
                return store.threads.run(move || IncomingCopy::discard(&*disk)).await;
            }
        };
        let meta =
            SnapshotMeta { last_log_id: applied.log_id, last_membership: applied.membership };
        let snapshot = Snapshot {
            meta,
            snapshot: Some(ReceivedCopy { position: applied.position, _turn: turn }),
        };
        let response =
            raft.install_full_snapshot(leader, snapshot).await.map_err(io::Error::other)?;
        tracing::info!("the copy of the group's filters has arrived");
        let sent = link::send(&mut link, &response.vote).await;
        // Raft ignores a copy that it does not need, and that must not go on taking room.
        let (_turn, disk) = (self.receiving_copy.lock().await, store.disk.clone());
        store.threads.run(move || IncomingCopy::discard(&*disk)).await.and(sent)
    }
}
