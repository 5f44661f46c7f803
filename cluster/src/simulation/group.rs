//! The machines of one run, a tick at a time, and the callers that use them.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use fastrand::Rng;
use futures_util::FutureExt;
use maybed_engine::{Engine, Journal};
use parking_lot::Mutex;

use super::history::History;
use super::machine::{FOUNDERS, Machine, Surroundings, TICK_MS};
use super::requests::{self, Outcome, Write};
use crate::Member;
use crate::probe::Event;

/// The machine that is no founder, and is added and removed.
pub const SPARE: usize = FOUNDERS;
/// Without faults, a group must do what it is asked within this time.
pub const PATIENCE_MS: u64 = 30_000;

thread_local! {
    static HAS_PANICKED: Cell<bool> = Cell::default();
}

pub struct Group {
    pub rng: Rng,
    pub now_ms: u64,
    pub machines: Vec<Machine>,
    pub around: Surroundings,
    pub history: Arc<Mutex<History>>,
}

impl Group {
    pub fn new(seed: u64) -> Self {
        notice_panics();
        let mut rng = Rng::with_seed(seed);
        let mut machines: Vec<_> = (0..=SPARE).map(|at| Machine::new(at, rng.u64(..))).collect();
        machines[SPARE].stopped_until_ms = u64::MAX;
        let around = Surroundings {
            network: Arc::default(),
            now_ms: Arc::default(),
            kept_log_bytes: 1 << rng.u32(11..16),
            reads_by_lease: seed % 4 == 3,
        };
        Self { rng, now_ms: 0, machines, around, history: Arc::default() }
    }

    pub fn tick(&mut self) -> Result<(), String> {
        self.around.now_ms.store(self.now_ms, Relaxed);
        for number in 0..self.machines.len() {
            self.run_machine(number).map_err(|cause| format!("node {number} stops: {cause}"))?;
            self.around.network.lock().deliver(self.now_ms, &mut self.rng);
        }
        self.now_ms += TICK_MS;
        // No disk alters a byte, so damage means that a copy has gone astray. Mending would hide that.
        if self.now_ms.is_multiple_of(10 * TICK_MS)
            && let Some(machine) = self.machines.iter().find(|machine| machine.has_damage())
        {
            return Err(format!("a filter is damaged on node {}", machine.number));
        }
        if let Some(machine) = self.machines.iter().find(|machine| machine.blames_sound_disk()) {
            return Err(format!("node {} reports a failed snapshot", machine.number));
        }
        if HAS_PANICKED.take() {
            return Err("a task has panicked".to_owned());
        }
        self.history.lock().violation.take().map_or(Ok(()), Err)
    }

    /// Runs a task on a machine until it gives a result, and starts it again whenever it gives none.
    pub fn insist<T: Send + 'static, F: Future<Output = Option<T>> + Send + 'static>(
        &mut self,
        number: usize,
        task: impl Fn(Arc<Member>) -> F,
    ) -> Result<T, String> {
        let mut running = None;
        for _ in 0..PATIENCE_MS / TICK_MS {
            if running.is_none() {
                running = self.machines[number].process.as_ref().map(|on| on.spawn(&task));
            }
            self.tick()?;
            match running.as_mut().and_then(FutureExt::now_or_never) {
                Some(Ok(Some(result))) => return Ok(result),
                Some(_) => running = None,
                None => {}
            }
        }
        let processes = self.machines.iter().filter_map(|machine| machine.process.as_ref());
        let statuses: Vec<_> = processes.map(|process| process.member.status()).collect();
        Err(format!("node {number} stays unavailable: {statuses:?}"))
    }

    /// Begins a write or a check on any node.
    pub fn call(&mut self) {
        let write = async |member, write, _| requests::write(&member, &write).await;
        let check = async |member: Arc<Member>, name: String, key| {
            requests::check(&member, &name, key).await
        };
        self.call_with(write, check);
    }

    /// Does the same through functions that are given the node, the write or name, and the key.
    pub fn call_with<W, C>(
        &mut self,
        write: impl FnOnce(Arc<Member>, Write, u64) -> W + Send + 'static,
        check: impl FnOnce(Arc<Member>, String, u64) -> C + Send + 'static,
    ) where
        W: Future<Output = Outcome> + Send,
        C: Future<Output = Option<bool>> + Send,
    {
        let machine = &self.machines[self.rng.usize(..self.machines.len())];
        let Some(process) = &machine.process else { return };
        let history = self.history.clone();
        if self.rng.bool() {
            let call = self.history.lock().begin_write(&mut self.rng);
            process.spawn(async move |member| {
                let outcome = write(member, call.what.clone(), call.key as u64).await;
                history.lock().end_write(&call, outcome);
            });
        } else if let Some(call) = self.history.lock().begin_check(&mut self.rng) {
            process.spawn(async move |member| {
                if let Some(is_yes) = check(member, call.what.clone(), call.key as u64).await {
                    history.lock().end_check(&call, is_yes);
                }
            });
        }
    }

    fn run_machine(&mut self, number: usize) -> Result<(), String> {
        let (machine, now_ms, rng) = (&mut self.machines[number], self.now_ms, &mut self.rng);
        if now_ms < machine.stopped_until_ms {
            return Ok(());
        }
        let outcome = match &mut machine.process {
            None => machine.start(&self.around, now_ms).map_err(|error| error.to_string()),
            Some(process) => process.run(now_ms).inspect(|()| {
                let is_slow = now_ms < machine.slow_until_ms;
                play_threads(&process.member.slot().get(), is_slow, rng);
            }),
        };
        match outcome {
            _ if machine.disk.platter().crashed => Event::CrashInFileOperation.note(),
            Ok(()) => return Ok(()),
            Err(cause) if number == SPARE && cause.contains("has been removed") => {
                Event::ToldOfRemoval.note();
                *machine = Machine::new(number, rng.u64(..));
            }
            Err(_) if machine.may_fail => {}
            Err(cause) => return Err(cause),
        }
        machine.kill(rng.bool());
        machine.stopped_until_ms = now_ms + rng.u64(..500);
        Ok(())
    }
}

/// Does the work of the log's thread and of the maintenance. Both try again after a failure.
fn play_threads(engine: &Engine, is_slow: bool, rng: &mut Rng) {
    let log = &engine.log;
    engine.mirrors.sweep();
    if !is_slow && (log.end() > log.reached().committed || log.outage().is_some()) {
        let _ = log.flush(rng.u8(..4) > 0);
    }
    match rng.u8(..120) {
        0 | 1 if engine.checkpoints.write().is_ok() => Event::Checkpoint.note(),
        2 => {
            let (filters, _) = engine.namespace.page(0, usize::MAX, None);
            let cold = filters.into_iter().map(|(_, entry)| entry).filter(|_| rng.bool());
            let _ = engine.pager.page_out(&cold.collect::<Vec<_>>());
        }
        _ => {}
    }
}

/// A runtime swallows the panics of its tasks.
fn notice_panics() {
    static HOOK: Once = Once::new();

    HAS_PANICKED.set(false);
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
}
