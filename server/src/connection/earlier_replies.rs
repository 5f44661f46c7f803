//! Keeps a request that takes long from holding up the replies before it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use maybed_engine::Namespace;
use tokio::time::timeout_at;

use super::outbox::Outbox;
use super::stream::Stream;

/// Sends what it can of the replies before a request that takes long, since their caller may not
/// wait for that. A failure of the socket shows again at the next ordinary write.
#[cold]
pub fn send_earlier_replies(
    outbox: &mut Outbox,
    stream: &mut impl Stream,
    namespace: &Namespace,
    context: &mut Context,
) {
    outbox.request_sync(namespace);
    outbox.release(namespace);
    let mut stream = Pin::new(stream);
    while let sendable @ [_, ..] = outbox.sendable()
        && let Poll::Ready(Ok(sent @ 1..)) = stream.as_mut().poll_write(context, sendable)
    {
        outbox.mark_sent(sent);
    }
    let _ = stream.poll_flush(context);
}

/// Waits for the replies that have a deadline, and sends what it can. This precedes a request
/// that blocks the connection's task, which can send nothing meanwhile.
#[cold]
pub async fn answer_earlier_writes(
    outbox: &mut Outbox,
    stream: &mut impl Stream,
    namespace: &Namespace,
) {
    outbox.request_sync(namespace);
    while let Some((ticket, deadline)) = outbox.awaited().zip(outbox.deadline()) {
        let _ = timeout_at(deadline, namespace.wait(ticket)).await;
        outbox.release(namespace);
    }
    poll_fn(|context| {
        send_earlier_replies(outbox, stream, namespace, context);
        Poll::Ready(())
    })
    .await;
}
