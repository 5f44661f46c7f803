//! Key calls: cutting keys into requests, and reading the answers.

use std::pin::Pin;

use bytes::BytesMut;
use maybed_protocol::binary::{KeyCall, LENGTH_BYTES};
use maybed_protocol::{KeyOp, slot_of};

use crate::connection::{Effect, Request};
use crate::{Answer, Client, Error, Reply, Result};

/// Larger requests gain nothing, and hold up the calls behind them.
pub(crate) const MAX_FRAME_BYTES: usize = 1 << 20;
/// A frame's length, its opcode and the length of its name.
const HEADER_BYTES: usize = 2 * LENGTH_BYTES + 1;

/// The answers to a batch, in the order of its keys. It has its own copy of the keys, so it can
/// be spawned. Nothing is sent until it is awaited.
pub type Batch = Pin<Box<dyn Future<Output = Result<Vec<bool>>> + Send>>;

pub(crate) fn many(
    client: &Client,
    op: KeyOp,
    name: &[u8],
    keys: impl IntoIterator<Item: AsRef<[u8]>>,
) -> Batch {
    let client = client.clone();
    let frame_bytes = |client: &Client| client.limit_bytes().min(MAX_FRAME_BYTES);
    if client.has_connected() {
        let requests = split(op, name, keys, frame_bytes(&client));
        return Box::pin(async move { send(&client, op, requests?).await });
    }
    let name = name.to_vec();
    let keys: Vec<_> = keys.into_iter().map(|key| key.as_ref().to_vec()).collect();
    Box::pin(async move {
        // The least limit would cut a large batch into thousands of requests, so learn the real one.
        let mut requests = split(op, &name, &keys, frame_bytes(&client))?;
        if requests.len() > 1 {
            client.ping().await?;
            requests = split(op, &name, keys, frame_bytes(&client))?;
        }
        send(&client, op, requests).await
    })
}

/// One request at a time, so that no key after a refused one is tried.
async fn send(client: &Client, op: KeyOp, requests: Vec<Request>) -> Result<Vec<bool>> {
    let mut done = Vec::new();
    for request in requests {
        match client.call(request).await.and_then(|reply| collect(reply, &mut done)) {
            Ok(()) => {}
            Err(cause) if done.is_empty() || effect(op) == Effect::Read => return Err(cause),
            Err(cause) => return Err(Error::Partial { done, cause: Box::new(cause) }),
        }
    }
    Ok(done)
}

pub(crate) async fn one(client: &Client, op: KeyOp, name: &[u8], key: &[u8]) -> Result<bool> {
    match client.call(single(op, name, key)?).await? {
        Reply::Answers(answers) => match answers.refusal {
            Some(refusal) => Err(refusal.into()),
            None => Ok(answers.values == [Answer::Yes]),
        },
        _ => Err(Error::UnfitReply),
    }
}

pub(crate) fn single(op: KeyOp, name: &[u8], key: &[u8]) -> Result<Request> {
    let mut frame = BytesMut::with_capacity(HEADER_BYTES + name.len() + LENGTH_BYTES + key.len());
    let call = KeyCall { op, name, keys: [key] };
    call.write(usize::MAX, &mut frame).map_err(|_| Error::OVER_ANY_LIMIT)?;
    Ok(request(op, name, frame, (op != KeyOp::Count).then_some(1)))
}

/// A key that does not fit in `frame_bytes` gets a request of its own.
fn split(
    op: KeyOp,
    name: &[u8],
    keys: impl IntoIterator<Item: AsRef<[u8]>>,
    frame_bytes: usize,
) -> Result<Vec<Request>> {
    let mut keys = keys.into_iter().peekable();
    let mut requests = Vec::new();
    while let Some(first_bytes) = keys.peek().map(|key| key.as_ref().len()) {
        // Keys tend to be of one length, so the frame seldom has to grow.
        let likely_bytes = keys.size_hint().0.saturating_mul(LENGTH_BYTES + first_bytes);
        let (mut bytes, mut count) = (HEADER_BYTES + name.len(), 0);
        let capacity = bytes.saturating_add(likely_bytes).min(frame_bytes);
        let fitting = std::iter::from_fn(|| {
            bytes += LENGTH_BYTES + keys.peek()?.as_ref().len();
            keys.next_if(|_| count == 0 || bytes <= frame_bytes).inspect(|_| count += 1)
        });
        let mut frame = BytesMut::with_capacity(capacity);
        let call = KeyCall { op, name, keys: fitting };
        call.write(usize::MAX, &mut frame).map_err(|_| Error::OVER_ANY_LIMIT)?;
        requests.push(request(op, name, frame, Some(count)));
    }
    Ok(requests)
}

fn request(op: KeyOp, name: &[u8], frame: BytesMut, keys: Option<usize>) -> Request {
    Request {
        frame: frame.freeze(),
        effect: effect(op),
        keys,
        slot: Some(slot_of(name)),
        losses: None,
    }
}

fn collect(reply: Reply, done: &mut Vec<bool>) -> Result<()> {
    let Reply::Answers(answers) = reply else { return Err(Error::UnfitReply) };
    let answered = answers.values.iter().take_while(|answer| **answer != Answer::Refused);
    done.extend(answered.map(|answer| *answer == Answer::Yes));
    answers.refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
}

fn effect(op: KeyOp) -> Effect {
    match op {
        KeyOp::Check | KeyOp::Count => Effect::Read,
        KeyOp::Add | KeyOp::AddNew | KeyOp::Remove => Effect::Write,
    }
}
