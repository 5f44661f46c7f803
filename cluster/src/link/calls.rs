//! Many calls at once on one link.

use std::collections::HashMap;
use std::io;

use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Call, Link, closed, decode, encode};

/// A link is not read while this many of its calls are under way.
const MAX_CALLS: usize = 16_384;

/// The calling end. Dropping it closes the link.
pub struct CallClient {
    calls: mpsc::UnboundedSender<(Call, oneshot::Sender<Answer>)>,
    _task: AbortOnDropHandle<io::Result<((), ())>>,
}

#[derive(Debug)]
pub enum CallError {
    NotSent(io::Error),
    /// The other node may have acted on it.
    NoAnswer,
}

impl CallClient {
    pub fn new(link: Link) -> Self {
        let (calls, mut queued) = mpsc::unbounded_channel();
        let task = tokio::spawn(async move {
            let (sink, mut answers) = link.split();
            let waiting = Mutex::new(HashMap::<u64, oneshot::Sender<Answer>>::new());
            let numbered =
                stream::poll_fn(|context| queued.poll_recv(context)).zip(stream::iter(0..));
            let send = numbered.map(|((call, answer), number)| {
                waiting.lock().insert(number, answer);
                encode(&(number, call))
            });
            let receive = async {
                loop {
                    let (number, answer) = decode(&answers.try_next().await?.ok_or_else(closed)?)?;
                    waiting.lock().remove(&number).map(|waiter| waiter.send(answer));
                }
            };
            try_join(send.forward(sink), receive).await
        });
        Self { calls, _task: AbortOnDropHandle::new(task) }
    }

    pub fn is_broken(&self) -> bool {
        self.calls.is_closed()
    }

    /// Queues a call. The future does not keep the link open.
    pub fn call(&self, call: Call) -> impl Future<Output = Result<Answer, CallError>> + use<> {
        let (waiter, answer) = oneshot::channel();
        let queued = self.calls.send((call, waiter)).map_err(|_| CallError::NotSent(closed()));
        async move {
            queued?;
            answer.await.map_err(|_| CallError::NoAnswer)
        }
    }
}

/// Answers calls until the link closes.
pub async fn serve_calls<F: Future<Output = Answer>>(
    link: Link,
    answer: impl Fn(Call) -> F,
) -> io::Result<()> {
    let (sink, calls) = link.split();
    let answers = calls.map(|message| {
        let call = message.and_then(|bytes| decode::<(u64, Call)>(&bytes));
        let call = call.map(|(number, call)| (number, answer(call)));
        async move {
            let (number, answer) = call?;
            encode(&(number, answer.await))
        }
    });
    answers.buffer_unordered(MAX_CALLS).forward(sink).await
}

impl From<CallError> for io::Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NotSent(error) => error,
            CallError::NoAnswer => closed(),
        }
    }
}
