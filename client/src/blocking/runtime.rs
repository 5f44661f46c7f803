//! The runtime of a blocking client, which its callers drive themselves.
//!
//! Handing a call to another thread and back costs more than the round trip to a nearby server. So
//! a waiting caller runs the connection on its own thread, for itself and for any others that wait.
//! The runtime's own thread takes over once the calls pause, so that a lost connection is replaced
//! before a write needs it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::yield_now;

use crate::{Error, Result};

/// The thread takes over after this long without a call, or up to twice that.
const PAUSE: Duration = Duration::from_millis(100);

/// Runs an async client for blocking code. A [`blocking::Client`](super::Client) has one inside;
/// it is public for bindings that wait in their own way. Dropping it ends its tasks.
#[derive(Debug)]
pub struct Runtime {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Debug)]
struct Shared {
    /// `None` only while it is dropped.
    runtime: Option<tokio::runtime::Runtime>,
    started: Instant,
    /// The millisecond since `started` in which a caller last caught up.
    caught_up_ms: AtomicU64,
    /// Whether a call has begun since the thread last looked.
    was_called: AtomicBool,
    /// Whether there may be tasks that no caller waits for, so that the thread must not step back.
    has_background_work: AtomicBool,
    is_stopped: AtomicBool,
    changed: Notify,
}

impl Runtime {
    /// Starts the runtime and its thread.
    pub fn start() -> Result<Self> {
        let failed = |error| Error::Setup(format!("cannot start the client's thread: {error}"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let shared = Arc::new(Shared {
            runtime: Some(runtime.map_err(failed)?),
            started: Instant::now(),
            caught_up_ms: 0.into(),
            was_called: false.into(),
            has_background_work: false.into(),
            is_stopped: false.into(),
            changed: Notify::new(),
        });
        let (builder, own) = (thread::Builder::new().name("maybed-client".into()), shared.clone());
        let thread = builder.spawn(move || own.run_between_calls()).map_err(failed)?;
        Ok(Self { shared, thread: thread.thread().clone() })
    }

    /// Waits for a call. It panics in async code.
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        let shared = &self.shared;
        if !shared.was_called.swap(true, SeqCst) {
            shared.changed.notify_one();
        }
        shared.runtime().block_on(async {
            shared.catch_up().await;
            call.await
        })
    }

    /// For tasks and futures that run outside [`block_on`](Self::block_on). From now on the
    /// runtime's thread does all the work, so each blocking call takes longer.
    pub fn handle(&self) -> &Handle {
        if !self.shared.has_background_work.swap(true, SeqCst) {
            self.thread.unpark();
        }
        self.shared.runtime().handle()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, SeqCst);
        self.shared.changed.notify_one();
        self.thread.unpark();
    }
}

impl Shared {
    fn runtime(&self) -> &tokio::runtime::Runtime {
        self.runtime.as_ref().expect("the runtime is there until the drop")
    }

    /// Lets the connection see what came while nobody ran it. A write that went to a closed socket
    /// would have an unknown outcome.
    async fn catch_up(&self) {
        let now_ms = self.started.elapsed().as_millis() as u64;
        if self.caught_up_ms.swap(now_ms, SeqCst) != now_ms {
            // The first yield polls the sockets, and the second runs the tasks that this woke.
            yield_now().await;
            yield_now().await;
        }
    }

    fn run_between_calls(&self) {
        let is_stopped = || self.is_stopped.load(SeqCst);
        let may_step_back = || !self.has_background_work.load(SeqCst);
        while !is_stopped() {
            self.runtime().block_on(async {
                while !(is_stopped() || may_step_back() && self.was_called.load(SeqCst)) {
                    self.changed.notified().await;
                }
            });
            while !is_stopped() && may_step_back() && self.was_called.swap(false, SeqCst) {
                thread::park_timeout(PAUSE);
            }
        }
    }
}

impl Drop for Shared {
    /// A plain drop would wait for a name lookup, and would panic in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::sync::mpsc;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpStream;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// Calls until the runtime's thread has stepped back, and the caller runs the tasks.
    fn take_over(runtime: &Runtime) {
        let runner = || async { tokio::spawn(async { thread::current().id() }).await.unwrap() };
        let started = Instant::now();
        while runtime.block_on(runner()) != thread::current().id() {
            assert!(started.elapsed() < PATIENCE, "the caller never ran a task");
        }
    }

    #[test]
    fn tasks_run_on_the_callers_thread_and_go_on_when_the_calls_pause() {
        let (runtime, (sender, receiver)) = (Runtime::start().unwrap(), mpsc::channel());
        take_over(&runtime);
        runtime.block_on(async { drop(tokio::spawn(async move { sender.send(()) })) });
        receiver.recv_timeout(PATIENCE).unwrap();
    }

    #[test]
    fn what_came_between_two_calls_is_handled_before_the_second() {
        let runtime = Runtime::start().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = TcpStream::connect(listener.local_addr().unwrap());
        let mut stream = runtime.block_on(connect).unwrap();
        let read = async move { stream.read_u8().await };
        let reader = runtime.block_on(async { Some(tokio::spawn(read)) }).unwrap();
        take_over(&runtime);
        listener.accept().unwrap().0.write_all(b"x").unwrap();
        thread::sleep(Duration::from_millis(5));
        assert!(runtime.block_on(async { reader.is_finished() }));
    }

    #[test]
    fn dropping_it_ends_its_tasks() {
        let (runtime, (sender, receiver)) = (Runtime::start().unwrap(), mpsc::channel());
        runtime.handle().spawn(async move { sender.send(std::future::pending::<u8>().await) });
        drop(runtime);
        assert_eq!(receiver.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}
