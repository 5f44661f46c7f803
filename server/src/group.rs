//! The server as a member of a group: its options, and the task that takes part.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, BoxFuture, FutureExt, MaybeDone};
use maybed_cluster::{GroupError, Member, MemberOptions, Threads};
use maybed_engine::{SyncObserver, TimeSource};
use maybed_filter::Budget;
use maybed_protocol::{ErrorCode, Reply, Request};

use crate::access::Caller;
use crate::config::{Config, ConfigError, Reads};
use crate::dialer::TcpDialer;
use crate::executor::{Shared, carry_out_forwarded};
use crate::routing::{RequestHeader, WaitLimit, begin_message, route};

/// A transaction's records can be this many times as large as its request...
const RECORD_GROWTH: usize = 8;
/// ...and nodes with little memory must take the messages of those with the default limit.
const MIN_MESSAGE_BYTES: usize = 256 << 20;
/// After a handover, the time for requests that were on their way to the old leader.
const HANDOVER_GRACE: Duration = Duration::from_millis(200);
/// Other groups call the first at least once a second. Callers are held for longer than this.
const FOUNDING_HOLD: Duration = Duration::from_millis(1300);

/// The task that takes part in the group, if the server has one.
pub struct Membership {
    member: Option<Arc<Member>>,
    task: MaybeDone<BoxFuture<'static, Result<(), GroupError>>>,
}

pub fn options(
    config: &Config,
    dialer: Arc<TcpDialer>,
    redis_cluster_port: Option<SocketAddr>,
    budget: Budget,
    on_sync: Option<SyncObserver>,
) -> Result<MemberOptions, ConfigError> {
    Ok(MemberOptions {
        address: config.own_address()?,
        announced: redis_cluster_port.and_then(|address| config.announced(address.port())),
        peers: config.peers.clone(),
        join: config.join.clone(),
        founding_hold: config.cluster_password.as_ref().map_or(Duration::ZERO, |_| FOUNDING_HOLD),
        password: config.read_cluster_password()?.map_or(Vec::new(), |word| word.reveal().to_vec()),
        dialer,
        max_message_bytes: MIN_MESSAGE_BYTES.max(RECORD_GROWTH * config.max_request_bytes),
        reads_by_lease: config.reads == Reads::Lease,
        kept_log_bytes: None,
        budget,
        time: TimeSource::System,
        threads: Threads::Many,
        on_sync,
    })
}

/// Lets another node lead, if this one does.
pub async fn hand_over(shared: &Shared) {
    if let Some(member) = &shared.group {
        member.hand_over_before_stop().await;
        tokio::time::sleep(HANDOVER_GRACE).await;
    }
}

/// Has the leader put filters in the loading state. Those that are gone need none.
pub async fn unready(shared: &Shared, member: &Arc<Member>, names: &[&[u8]]) -> io::Result<()> {
    let mut requests = begin_message(&Caller::server());
    for name in names {
        RequestHeader::new(false, 1).write(&Request::Unready { name }, &mut requests);
    }
    let replies =
        route(member, &shared.meters, requests.into(), names.len(), WaitLimit::Short).await;
    replies.into_iter().try_for_each(|reply| match reply {
        Reply::Error(error) if error.code != ErrorCode::NoSuchFilter => {
            Err(io::Error::other(error))
        }
        _ => Ok(()),
    })
}

impl Membership {
    pub fn begin(shared: &Arc<Shared>) -> Self {
        let task = shared.group.clone().map(|member| {
            // The member is a part of what the handler needs, so that must not keep it alive.
            let shared = Arc::downgrade(shared);
            let write = move |writing, requests| {
                carry_out_forwarded(shared.upgrade(), writing, requests).boxed()
            };
            let read = write.clone();
            member.serve_reads_with(Box::new(move |requests| read(None, requests)));
            let task = tokio::spawn(member.run(Box::new(move |it, all| write(Some(it), all))));
            task.map(|joined| {
                joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            })
            .boxed()
        });
        let task = future::maybe_done(task.unwrap_or_else(|| future::pending().boxed()));
        Self { member: shared.group.clone(), task }
    }

    /// Returns if the node cannot go on in its group.
    pub async fn failed(&mut self) {
        (&mut self.task).await;
    }

    pub async fn end(mut self) -> Result<(), GroupError> {
        let Some(member) = &self.member else { return Ok(()) };
        member.stop();
        (&mut self.task).await;
        std::pin::Pin::new(&mut self.task).take_output().unwrap_or(Ok(()))
    }
}
