//! One seeded run: callers, upkeep and restarts on a simulated disk.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use maybed_protocol::Request;
use parking_lot::Mutex;

use super::disk::{Mishap, SimulatedDisk};
use super::history::History;
use super::model::WINDOW_MS;
use super::operation::{NAMES, Operation, random_options};
use super::process::Process;
use crate::clock::Source;
use crate::storage::StorageError;
use crate::storage::inspect::verify_disk;
use crate::store::Holdings;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    pub steps: usize,
    /// By the number of the file operation that they strike.
    pub mishaps: BTreeMap<u64, Mishap>,
    /// Whether crashes are power cuts or kills. By default each is drawn.
    pub power_cuts: Option<bool>,
    pub ignored_sync: Option<&'static str>,
}

pub struct Run {
    pub disk: SimulatedDisk,
    pub now_ms: Arc<AtomicU64>,
    pub callers: Arc<Mutex<Callers>>,
    plan: Plan,
    rng: Rng,
}

pub struct Callers {
    pub history: History,
    rng: Rng,
}

impl Run {
    pub fn new(plan: &Plan) -> Self {
        let mut rng = Rng::with_seed(plan.seed);
        let disk = SimulatedDisk::new(rng.u64(..) ^ plan.mishaps.keys().sum::<u64>());
        disk.platter().mishaps = plan.mishaps.clone();
        disk.platter().ignored_sync = plan.ignored_sync;
        let callers =
            Arc::new(Mutex::new(Callers { history: History::default(), rng: rng.fork() }));
        Self { disk, now_ms: Arc::new(AtomicU64::new(1_000_000)), callers, plan: plan.clone(), rng }
    }

    /// Plays the plan and then cuts the power. Returns how many file operations there were.
    pub fn check(plan: &Plan) -> Result<u64, String> {
        let mut run = Self::new(plan);
        let outcome = run.play().and_then(|process| {
            drop(process);
            run.crash(true)
        });
        let operations = run.disk.platter().operations;
        outcome.map(|()| operations).map_err(|problem| format!("{plan:?}: {problem}"))
    }

    pub fn play(&mut self) -> Result<Arc<Process>, String> {
        let mut process = self.boot()?;
        for _ in 0..self.plan.steps {
            let restart = self.step(&process)?;
            self.callers.lock().history.send_replies(&process.store().log);
            if restart || self.disk.platter().crashed {
                drop(process);
                self.crash_as_planned()?;
                process = self.boot()?;
            }
        }
        self.disk.platter().interleaver = None;
        Ok(process)
    }

    /// Returns whether to restart. Failures are left to show in what the disk holds.
    fn step(&mut self, process: &Process) -> Result<bool, String> {
        let (store, now_ms) = (process.store(), self.now_ms.load(Relaxed));
        let name = NAMES[self.rng.usize(..4)].as_bytes();
        match self.rng.u8(..100) {
            0..50 => self.callers.lock().call(process, now_ms),
            50..53 => self.callers.lock().use_every_name(process, now_ms),
            53..67 => drop(store.log.flush(true)),
            67..73 => drop(store.log.flush(false)),
            73..80 => drop(store.checkpoint()),
            80..84 => drop(process.execute(&Request::Flush { name: Some(name) })),
            84..89 => drop(process.execute(&Request::Close { name })),
            89..91 => {
                // Callers would wait for the filters that go, so none may cut in.
                let _callers = self.callers.lock();
                let bytes = store.budget.limit() - store.budget.used() + 1;
                drop(store.make_room(bytes, Holdings::default()));
            }
            91..95 => {
                let now_ms = now_ms + self.rng.u64(..WINDOW_MS / 2);
                self.now_ms.store(now_ms, Relaxed);
                self.callers.lock().history.pass_time(now_ms);
                process.shared.upkeep.sweep();
                store.remove_dropped();
            }
            95..97 => {
                let before = self.disk.platter().mishaps.len();
                let outcome = self.callers.lock().history.present().compare(process, &[], now_ms);
                // A check may fail for want of a disk, but must not be wrong.
                let disturbed = self.disk.platter().mishaps.len() != before;
                outcome.or_else(|problem| {
                    match disturbed || problem.contains("could not be read") {
                        true => Ok(()),
                        false => Err(format!("while running, {problem}")),
                    }
                })?;
            }
            _ => return Ok(true),
        }
        Ok(false)
    }

    /// Starts the server, again and again if the disk fails or crashes under it.
    fn boot(&mut self) -> Result<Arc<Process>, String> {
        // Sometimes it first runs with no memory, so that the catalogue keeps the log's records.
        let time = Source::Manual { steady_ms: self.now_ms.clone(), step_ms: Arc::default() };
        if self.rng.u8(..3) == 0
            && let Ok(process) = Process::boot_with(&self.disk, time, 0)
        {
            drop(process.store().checkpoint());
        }
        let process = loop {
            match Process::boot(&self.disk, &self.now_ms) {
                Ok(process) if !self.disk.platter().crashed => break Arc::new(process),
                Ok(_) | Err(StorageError::Io(_)) => self.crash_as_planned()?,
                Err(error) => return Err(format!("start-up failed: {error}")),
            }
        };
        // Callers go on while snapshots and the catalogue are being written.
        let (weak, callers, now_ms) =
            (Arc::downgrade(&process), self.callers.clone(), self.now_ms.clone());
        self.disk.platter().interleaver = Some(Arc::new(move || {
            if let Some((process, mut callers)) = weak.upgrade().zip(callers.try_lock())
                && callers.rng.u8(..4) == 0
            {
                let Callers { history, rng } = &mut *callers;
                let operation = Operation::random(rng, history.present());
                // These would wait for the snapshot, which cannot go on until they return.
                if !matches!(
                    operation,
                    Operation::Merge(..) | Operation::Shrink(_) | Operation::Copy(..)
                ) {
                    history.perform(&process, &operation, now_ms.load(Relaxed));
                }
            }
        }));
        Ok(process)
    }

    fn crash_as_planned(&mut self) -> Result<(), String> {
        let power_cut = self.plan.power_cuts.unwrap_or(self.rng.bool());
        self.crash(power_cut)
    }

    /// Looks at what is left through a copy of the disk, so that the next process finds its
    /// filters unopened and its log as it was.
    fn crash(&mut self, power_cut: bool) -> Result<(), String> {
        let mut platter = self.disk.platter();
        (platter.crashed, platter.interleaver) = (false, None);
        if power_cut {
            platter.cut_power();
        }
        drop(platter);
        let copy = self.disk.fork();
        let report = verify_disk(&copy).map_err(|error| error.to_string())?;
        if !report.faults.is_empty() || !report.damaged.is_empty() {
            return Err(format!("a crash left damage: {report:?}"));
        }
        let process = Process::boot(&copy, &self.now_ms).map_err(|error| error.to_string())?;
        self.callers.lock().history.restart(&process, power_cut, self.now_ms.load(Relaxed))
    }
}

impl Callers {
    fn call(&mut self, process: &Process, now_ms: u64) {
        let operation = Operation::random(&mut self.rng, self.history.present());
        self.history.perform(process, &operation, now_ms);
    }

    fn use_every_name(&mut self, process: &Process, now_ms: u64) {
        // The fourth is kept for rebuilds.
        for name in NAMES.into_iter().filter(|name| *name != NAMES[3]) {
            self.history.perform(
                process,
                &Operation::Create(name, random_options(&mut self.rng)),
                now_ms,
            );
            self.history.perform(process, &Operation::random_add(&mut self.rng, name), now_ms);
        }
    }
}
