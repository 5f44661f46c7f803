//! Getting requests to the groups that serve them, and their replies back in order.
//!
//! Each round sends every group one message. A group stops at the first request that it does not
//! serve, having done nothing of it, so the next round can send that and the rest again. Requests
//! about one slot therefore run in order, and none runs twice.

mod join;
mod message;
mod split;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use maybed_cluster::{ForwardError, Member, ShardError, Unavailable};
use maybed_protocol::{
    Error, ErrorCode, GroupNumber, Reply, Request, ShardMap, Slot, Slots, forward,
};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::message::{RequestHeader, begin_message, is_wrong_group, split_message, wrong_group};
use self::split::Piece;
pub use self::split::rebuild_slots;
use crate::access::{Caller, needs_leader};
use crate::errors::{from_forwarding, from_shards};
use crate::metrics::Meters;

/// A request is held this long for a slot that is moving.
const HOLD_TIME: Duration = Duration::from_millis(1800);
/// A write that its caller would send again is answered by then, whatever it has waited for.
const RESEND_LIMIT: Duration = Duration::from_millis(1900);
/// A held request looks again after a quarter of the time that it has waited, within these bounds.
const PAUSES: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];

/// How long a caller's requests may take.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitLimit {
    /// They outwait a slow election, and then run to their end.
    #[default]
    Long,
    /// They soon give up on finding a leader, but then run to their end.
    Short,
    /// Their caller would soon send them again, so one deadline covers all their waits.
    Deadline,
}

/// One of a caller's requests.
struct Routed {
    header: RequestHeader,
    body: Bytes,
    /// If it begins a rebuild: the slots of the new filter and of the live one.
    rebuild: Option<(Slot, Slot)>,
    /// What has yet to be sent, and what has been answered.
    unsent: Vec<Piece>,
    replies: Vec<(Piece, Reply)>,
}

/// What one group is sent in one round.
#[derive(Default)]
struct Message {
    requests: Vec<u8>,
    has_writes: bool,
    /// Each with the index of its request.
    pieces: Vec<(usize, Piece)>,
}

/// Carries out one request, wherever it belongs.
pub async fn route_one(
    member: &Arc<Member>,
    meters: &Meters,
    caller: &Caller,
    request: &Request<'_>,
) -> Reply {
    route_alone(member, meters, caller, request, RequestHeader::new(false, 1)).await
}

/// Carries out a request about all filters for those in some slots only. There must be some.
pub async fn route_within(
    member: &Arc<Member>,
    meters: &Meters,
    caller: &Caller,
    request: &Request<'_>,
    scope: Slots,
) -> Reply {
    route_alone(
        member,
        meters,
        caller,
        request,
        RequestHeader { scope: Some(scope), ..RequestHeader::new(true, 1) },
    )
    .await
}

async fn route_alone(
    member: &Arc<Member>,
    meters: &Meters,
    caller: &Caller,
    request: &Request<'_>,
    header: RequestHeader,
) -> Reply {
    let mut requests = begin_message(caller);
    header.write(request, &mut requests);
    let reply = route(member, meters, requests.into(), 1, WaitLimit::Short).await.pop();
    reply.unwrap_or_else(|| Reply::Error(message::no_reply()))
}

/// Carries out a message of `count` requests, and returns a reply for each.
pub async fn route(
    member: &Arc<Member>,
    meters: &Meters,
    requests: Bytes,
    count: usize,
    wait_limit: WaitLimit,
) -> Vec<Reply> {
    let deadline = (wait_limit == WaitLimit::Deadline).then(|| Instant::now() + RESEND_LIMIT);
    let mut replies = Vec::new();
    // A group that is a cluster by itself needs no look at the requests.
    if member.served_by(&member.slot().get()).is_everything() {
        let answer = match wait_limit {
            WaitLimit::Long => Some(member.forward_patiently(requests.clone()).await),
            _ => until(deadline, member.forward(requests.clone())).await,
        };
        let answer = answer.unwrap_or(Err(ForwardError::OutcomeUnknown)).map_err(from_forwarding);
        replies.extend(read_replies(&answer, meters, count).take_while(|it| !is_wrong_group(it)));
    }
    if replies.len() < count {
        let unread = split_message(&requests).map_or(&[][..], |(_, unread)| unread);
        let identity = &requests[..requests.len() - unread.len()];
        let mut routed = read_requests(&requests.slice_ref(unread));
        routed.drain(..replies.len().min(routed.len()));
        send_in_rounds(member, meters, identity, &mut routed, deadline).await;
        replies.extend(routed.into_iter().map(Routed::into_reply));
        replies.resize_with(count, || Reply::Error(message::no_reply()));
    }
    replies
}

async fn send_in_rounds(
    member: &Arc<Member>,
    meters: &Meters,
    identity: &[u8],
    routed: &mut [Routed],
    deadline: Option<Instant>,
) {
    let mut held_since = None;
    for (next, live) in routed.iter().filter_map(|request| request.rebuild) {
        until(deadline, member.bring_together(next, live)).await;
    }
    let error = loop {
        let Some(map) = member.shard_map() else { break from_shards(ShardError::NotJoined) };
        let refusing = send_round(member, meters, &map, identity, routed, deadline).await;
        let waited = match refusing.is_empty() {
            true => return,
            false => held_since.get_or_insert_with(Instant::now).elapsed(),
        };
        sleep((waited / 4).clamp(PAUSES[0], PAUSES[1])).await;
        let refreshes = refusing.into_iter().map(|number| member.refresh_map(&map, number));
        until(deadline, join_all(refreshes)).await;
        if waited >= HOLD_TIME || deadline.is_some_and(|at| Instant::now() >= at) {
            let message =
                "this node cannot reach a majority of both groups that its slot moves between";
            break Error::new(ErrorCode::Unavailable, message);
        }
    };
    for request in routed {
        for piece in std::mem::take(&mut request.unsent) {
            meters.count_error(error.code);
            request.replies.push((piece, Reply::Error(error.clone())));
        }
    }
}

/// Returns the groups that have refused something.
async fn send_round(
    member: &Arc<Member>,
    meters: &Meters,
    map: &ShardMap,
    identity: &[u8],
    routed: &mut [Routed],
    deadline: Option<Instant>,
) -> Vec<GroupNumber> {
    let (mut messages, mut decoder) = (BTreeMap::<_, Message>::new(), forward::Decoder::default());
    let own = member.group_number(map).unwrap_or_default();
    for (index, Routed { header, body, unsent, replies, .. }) in routed.iter_mut().enumerate() {
        let Some(Ok((request, _))) = (!unsent.is_empty()).then(|| decoder.decode(body)) else {
            continue;
        };
        for (piece, group) in unsent.drain(..).flat_map(|piece| piece.split(&request, map, own)) {
            match group {
                Ok(number) => {
                    let new = || Message { requests: identity.to_vec(), ..Message::default() };
                    let message = messages.entry(number).or_insert_with(new);
                    piece.write(header, (&request, body), &mut message.requests);
                    message.has_writes |= needs_leader(&request);
                    message.pieces.push((index, piece));
                }
                Err(reply) => replies.push((piece, reply)),
            }
        }
    }
    let send = async |(number, Message { requests, has_writes, pieces })| {
        let answer = member.send_to_group(map, number, (requests.into(), has_writes));
        let answer = until(deadline, answer).await.unwrap_or(Err(match has_writes {
            true => ForwardError::OutcomeUnknown,
            false => ForwardError::Unavailable(Unavailable),
        }));
        let answer = answer.map_err(|error| match error {
            ForwardError::Unavailable(_) => from_shards(ShardError::Unavailable(number)),
            ForwardError::OutcomeUnknown => from_forwarding(error),
        });
        (number, pieces, answer)
    };
    let mut refusing = Vec::new();
    for (number, pieces, answer) in join_all(messages.into_iter().map(send)).await {
        for (reply, (index, piece)) in read_replies(&answer, meters, pieces.len()).zip(pieces) {
            if is_wrong_group(&reply) {
                routed[index].unsent.push(piece);
                refusing.push(number);
            } else {
                routed[index].replies.push((piece, reply));
            }
        }
    }
    refusing.dedup();
    refusing
}

/// `None` if the deadline comes first.
async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Option<T> {
    match deadline {
        Some(at) => timeout_at(at, work).await.ok(),
        None => Some(work.await),
    }
}

fn read_requests(requests: &Bytes) -> Vec<Routed> {
    let (mut routed, mut unread, mut decoder) = (Vec::new(), &requests[..], Default::default());
    while let Ok((header, request, body)) = RequestHeader::read(&mut decoder, &mut unread) {
        let (body, rebuild) = (requests.slice_ref(body), rebuild_slots(&request));
        let unsent = vec![header.scope.clone().map_or(Piece::Whole, Piece::Slots)];
        routed.push(Routed { header, body, rebuild, unsent, replies: Vec::new() });
    }
    routed
}

/// The group counts its own errors, and this node those of getting there.
fn read_replies<'a>(
    answer: &'a Result<Bytes, Error>,
    meters: &Meters,
    count: usize,
) -> impl Iterator<Item = Reply> + use<'a> {
    if let Err(error) = answer {
        (0..count).for_each(|_| meters.count_error(error.code));
    }
    message::replies(answer).take(count)
}

impl Routed {
    fn into_reply(mut self) -> Reply {
        if let Some((_, reply)) = self.replies.pop_if(|(piece, _)| matches!(piece, Piece::Whole)) {
            return reply;
        }
        match forward::Decoder::default().decode(&self.body) {
            Ok((request, _)) => join::join(&request, self.replies),
            Err(error) => Reply::Error(error),
        }
    }
}
