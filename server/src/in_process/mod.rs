//! Tests of the server's own parts on a simulated disk, with no sockets.

mod deadlines;
mod idle;
mod moving_in;
mod pipeline_syncs;

use std::os::fd::BorrowedFd;
use std::pin::{Pin, pin};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Waker};

use maybed_engine::disk::Disk;
use maybed_engine::{Engine, EngineOptions, StorageError, Ticket};
use maybed_filter::Budget;
use maybed_protocol::{Decoder, Reply, Request};
use tokio::io::DuplexStream;
use tokio::runtime::Runtime;

use crate::access::Caller;
use crate::config::Config;
use crate::connection;
use crate::executor::{Executor, Shared};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

impl connection::Stream for DuplexStream {
    fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// A server with no threads of its own, so its log is written only when a test says so.
fn boot(disk: impl Disk + 'static) -> Result<Shared, StorageError> {
    static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);

    let options = EngineOptions::new(Budget::with_pauses(1 << 30), CONFIG.sync);
    Ok(Shared::new(
        CONFIG.clone(),
        Arc::new(Engine::open(Arc::new(disk), options)?).into(),
        Arc::default(),
    ))
}

fn execute(shared: &Shared, request: &Request) -> (Reply, Ticket) {
    RUNTIME.block_on(async {
        let outcome = Executor::new(shared, Caller::server()).execute(request, false).await;
        (outcome.reply, outcome.ticket)
    })
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// For a future that has nothing to wait for.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = poll(pin!(future)) else { panic!("it waits") };
    output
}

/// Executes a line of the text protocol.
fn ask(shared: &Shared, line: &str) -> Reply {
    let (mut decoder, line) = (Decoder::new(0, 1 << 20), format!("{line}\n"));
    execute(shared, &decoder.decode(line.as_bytes()).ok().flatten().unwrap().request).0
}
