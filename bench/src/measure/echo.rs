//! An echo server, which reads a workload's bytes and sends fixed replies. Its speed is an upper
//! bound for any real server, and shows whether the load generator is the bottleneck.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use maybed_client::Login;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::bare::{BareConnection, BareFilters};
use super::rounds;
use super::scratch_log::ScratchLog;
use crate::args::Args;
use crate::driver::ConnectionGroup;
use crate::protocol::Target;
use crate::report::Measurement;
use crate::requests::Requests;
use crate::system::process;
use crate::workload::SendPattern;

const PATIENCE: Duration = Duration::from_millis(1);

/// What the echo does before it answers, because a real server would have to.
#[derive(Clone, Copy)]
pub enum Duty {
    None,
    /// Exchanges a byte with another thread on its core, as a group must for a check.
    Barrier,
    /// Hands the kernel a digest for each added key.
    Write,
    /// Syncs those too.
    Sync,
}

/// One connection's commands.
struct Caller {
    socket: TcpStream,
    unanswered_bytes: usize,
    bare: BareConnection,
}

/// Sends `requests` to a thread on the server's core that answers Yes without parsing them. With
/// `filters`, it first carries them out, so they are sent only once.
pub fn run_round(
    args: &Args,
    like: &Target,
    requests: &Requests,
    pattern: SendPattern,
    duty: Duty,
    filters: Option<Arc<Mutex<BareFilters>>>,
) -> Result<Measurement> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (address, login) = (listener.local_addr()?.to_string(), Login::default());
    let target = Target { address, login, tls_ca: None, ..like.clone() };
    let (protocol, core, command_bytes) =
        (like.protocol, args.server_core, requests.command_bytes());
    let (reply, added_keys) = match pattern.shape.is_pair() {
        true => (protocol.all_yes(1).repeat(2), 1),
        false => (protocol.all_yes(pattern.keys_per_command), pattern.keys_per_command),
    };
    let syncs = matches!(duty, Duty::Sync);
    let logs = syncs || matches!(duty, Duty::Write);
    let group = match filters {
        Some(_) => ConnectionGroup::once(requests, pattern),
        None => ConnectionGroup::repeating(requests, pattern),
    };
    let mut log = logs.then(|| ScratchLog::create(&args.disk_dir)).transpose()?;

    let server = thread::spawn(move || -> Result<()> {
        process::pin_thread(core)?;
        let mut witness = matches!(duty, Duty::Barrier).then(start_witness).transpose()?;
        let _awake = syncs.then(keep_core_awake);
        let accept = |_| Caller::accept(&listener, protocol.greeting());
        let mut callers = (0..pattern.connections).map(accept).collect::<Result<Vec<_>>>()?;
        let (replies, mut input) = (reply.repeat(pattern.in_flight), vec![0; 256 << 10]);
        let (window, mut answered) = (pattern.in_flight * pattern.connections, Instant::now());
        let mut filters =
            filters.as_ref().map(|it| it.lock().unwrap_or_else(PoisonError::into_inner));
        loop {
            for caller in &mut callers {
                if !caller.read_all(&mut input, filters.as_deref_mut())? {
                    return Ok(());
                }
            }
            let commands: usize =
                callers.iter().map(|it| it.unanswered_bytes / command_bytes).sum();
            // One sync for all that is in flight is the quickest. A round's last commands are fewer.
            let may_get_more = syncs && commands < window && answered.elapsed() < PATIENCE;
            if commands == 0 || may_get_more {
                continue;
            }
            if let Some(witness) = &mut witness {
                witness.write_all(&[0])?;
                witness.read_exact(&mut [0])?;
            }
            filters.iter_mut().try_for_each(|it| it.apply())?;
            if let Some(log) = &mut log {
                log.write(commands * added_keys, syncs)?;
            }
            for Caller { socket, unanswered_bytes, .. } in &mut callers {
                socket.write_all(&replies[..*unanswered_bytes / command_bytes * reply.len()])?;
                *unanswered_bytes %= command_bytes;
            }
            answered = Instant::now();
        }
    });
    let measurement = rounds::run_round(&target, [group], args.round_time);
    if server.is_finished() {
        server.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    }
    measurement
}

impl Caller {
    fn accept(listener: &TcpListener, (greeting, reply_bytes): (&[u8], usize)) -> Result<Self> {
        let (mut socket, _) = listener.accept()?;
        socket.set_nodelay(true)?;
        let (bare, mut greeting) = (BareConnection::new(greeting), vec![0; greeting.len()]);
        socket.read_exact(&mut greeting)?;
        greeting.resize(reply_bytes, 0);
        socket.write_all(&greeting)?;
        Ok(Self { socket, unanswered_bytes: 0, bare })
    }

    /// Returns false once the caller has closed. It never sleeps, since a server that polls would
    /// outrun an echo that had to be woken.
    fn read_all(
        &mut self,
        input: &mut [u8],
        mut filters: Option<&mut BareFilters>,
    ) -> Result<bool> {
        loop {
            let length = match recv(&self.socket, &mut *input, RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => return Ok(true),
                outcome => outcome?.0,
            };
            self.unanswered_bytes += length;
            filters.iter_mut().try_for_each(|it| self.bare.execute(&input[..length], it))?;
            if length < input.len() {
                return Ok(length > 0);
            }
        }
    }
}

/// Polls on this thread's core until the result is dropped, as a server may during a sync.
fn keep_core_awake() -> Arc<()> {
    let owner = Arc::new(());
    let watcher = Arc::downgrade(&owner);
    thread::spawn(move || {
        while watcher.strong_count() > 0 {
            thread::yield_now();
        }
    });
    owner
}

/// Connects to a new thread that sends back what it gets. It inherits this one's core.
fn start_witness() -> Result<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let socket = TcpStream::connect(listener.local_addr()?)?;
    let (mut other, _) = listener.accept()?;
    socket.set_nodelay(true).and(other.set_nodelay(true))?;
    thread::spawn(
        move || {
            while other.read_exact(&mut [0]).and_then(|()| other.write_all(&[0])).is_ok() {}
        },
    );
    Ok(socket)
}
