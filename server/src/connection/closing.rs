//! Ending a connection so that its caller can still read the last reply.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use maybed_cluster::{MAGIC, Member};
use maybed_protocol::{Decoder, Error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::buffer::Buffer;
use super::stream::Stream;

/// How long a caller may be silent before its connection is closed.
pub const SHORT_LINGER: Duration = Duration::from_millis(500);
/// How long a caller that keeps sending may take to finish, since it may read only then.
pub const LONG_LINGER: Duration = Duration::from_secs(30);

/// Sends `error` to a caller that will not be served. With `may_wait`, the caller gets a moment
/// to show its protocol and to read the error. Another node of `group` is served all the same.
pub async fn reject(
    mut stream: impl Stream + 'static,
    error: Error,
    may_wait: bool,
    group: Option<&Arc<Member>>,
) {
    let wait = if may_wait { SHORT_LINGER } else { Duration::ZERO };
    let first_byte = timeout(wait, stream.read_u8()).await.ok().and_then(Result::ok);
    if group.is_some() && first_byte == Some(MAGIC) {
        return accept_node(stream, group).await;
    }
    let mut start = Vec::with_capacity(Decoder::TELLING_BYTES);
    start.extend(first_byte);
    let _ = timeout(Duration::ZERO, stream.read_buf(&mut start)).await;
    let last_reply = Decoder::rejection(&start, &error).last_reply;
    if stream.write_all(&last_reply).await.is_ok() && may_wait {
        linger(&mut stream, SHORT_LINGER).await;
    }
}

/// Hands the group a connection whose first byte says that it is from another node.
pub async fn accept_node(stream: impl Stream + 'static, group: Option<&Arc<Member>>) {
    if let Some(group) = group
        && let Err(error) = group.accept(Box::new(stream)).await
    {
        tracing::debug!("a node was refused: {error}");
    }
}

/// Discards input for at most `limit`. Closing with input unread resets the connection, which can
/// destroy the last reply in transit.
pub async fn linger(stream: &mut impl Stream, limit: Duration) {
    let drain = async {
        stream.shutdown().await?;
        loop {
            let read = poll_fn(|context| Buffer::poll_discard(Pin::new(&mut *stream), context));
            if timeout(SHORT_LINGER, read).await?? == 0 {
                return Ok::<_, std::io::Error>(());
            }
        }
    };
    let _ = timeout(limit, drain).await;
}
