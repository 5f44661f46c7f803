//! One seeded run: callers, maintenance and restarts on a simulated disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;

use super::follower::{Feed, Follower, Sabotage};
use super::history::History;
use super::model::Model;
use super::operation::{BUSY_NAMES, NAMES, Operation, WINDOW_MS, random_filter};
use super::process::{self, AMPLE_BYTES, Process, Reply};
use crate::{Mishap, Retry, Role, SimulatedDisk, StorageError, verify_disk};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub seed: u64,
    pub steps: usize,
    /// By the number of the file operation that they strike.
    pub mishaps: BTreeMap<u64, Mishap>,
    /// Whether crashes are power cuts or kills. By default each is drawn.
    pub power_cuts: Option<bool>,
    pub ignored_sync: Option<&'static str>,
    /// Another program fills the disk and frees it again.
    pub fills_up: bool,
    /// A second engine is fed the committed records.
    pub has_follower: bool,
    pub sabotage: Option<Sabotage>,
}

pub struct Run {
    pub disk: SimulatedDisk,
    pub now_ms: Arc<AtomicU64>,
    pub callers: Arc<Mutex<Callers>>,
    pub follower: Option<Follower>,
    plan: Plan,
    rng: Rng,
}

pub struct Callers {
    pub history: History,
    /// The sorts of operation that have succeeded within a transaction.
    pub transacted: BTreeSet<String>,
    rng: Rng,
}

impl Run {
    pub fn new(plan: &Plan) -> Self {
        let mut rng = Rng::with_seed(plan.seed);
        let disk = SimulatedDisk::new(rng.u64(..) ^ plan.mishaps.keys().sum::<u64>());
        disk.platter().mishaps = plan.mishaps.clone();
        disk.platter().ignored_sync = plan.ignored_sync;
        disk.platter().capacity_bytes = plan.fills_up.then_some(8 << 20);
        let history = History::new(plan.has_follower);
        let callers = Callers { history, transacted: BTreeSet::new(), rng: rng.fork() };
        Self {
            disk,
            now_ms: Arc::new(AtomicU64::new(1_000_000)),
            callers: Arc::new(Mutex::new(callers)),
            follower: plan.has_follower.then(|| Follower::new(rng.fork(), plan.sabotage)),
            plan: plan.clone(),
            rng,
        }
    }

    /// Plays the plan and then cuts the power. Returns how many file operations there were.
    pub fn check(plan: &Plan) -> Result<u64, String> {
        let mut run = Self::new(plan);
        run.play_to_the_end()?;
        Ok(run.disk.platter().operations)
    }

    pub fn play_to_the_end(&mut self) -> Result<(), String> {
        let outcome = self.play().and_then(|process| {
            self.follower.as_mut().map_or(Ok(()), |follower| follower.compare(&process))?;
            drop(process);
            self.crash(true)
        });
        outcome.map_err(|problem| format!("{:?}: {problem}", self.plan))
    }

    pub fn play(&mut self) -> Result<Arc<Process>, String> {
        let mut process = self.boot()?;
        for _ in 0..self.plan.steps {
            let restart = self.step(&process)?;
            self.follower.as_mut().map_or(Ok(()), |follower| follower.step(&process))?;
            self.callers.lock().history.send_replies(&*process.namespace.journal);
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
        let now_ms = self.now_ms.load(Relaxed);
        let name = NAMES[self.rng.usize(..=BUSY_NAMES)];
        if self.plan.fills_up {
            self.fill_or_free(process);
        }
        match self.rng.u8(..100) {
            0..50 => self.callers.lock().call(process, now_ms, Model::random_operation),
            50..53 => self.callers.lock().use_every_name(process, now_ms),
            53..67 => drop(process.log.flush(true)),
            67..73 => drop(process.log.flush(false)),
            73..80 => drop(process.checkpoints.write()),
            80..84 => drop(process.flush(name)),
            84..89 => drop(process.close(name)),
            89..91 => {
                // Callers would wait for the filters that go, so none may cut in.
                let _callers = self.callers.lock();
                process.compare_memory_counts()?;
                let budget = process.namespace.budget();
                drop(Retry::default().try_room(&process.pager, budget.limit() - budget.used() + 1));
            }
            91..95 => {
                let now_ms = now_ms + self.rng.u64(..WINDOW_MS);
                self.now_ms.store(now_ms, Relaxed);
                self.callers.lock().history.pass_time(now_ms);
                self.plan.sabotage.inspect(|sabotage| sabotage.before_sweep(process));
                process.maintenance.sweep();
                process.checkpoints.remove_dropped();
            }
            95..97 => {
                let outcome = self.callers.lock().history.present().compare(process, &[], now_ms);
                // A check may fail for want of a disk, but must not be wrong.
                if let Some(problem) =
                    outcome.err().filter(|problem| !problem.contains("ReadFailed"))
                {
                    return Err(format!("while running, {problem}"));
                }
            }
            _ => return Ok(true),
        }
        Ok(false)
    }

    fn fill_or_free(&mut self, process: &Process) {
        match self.rng.u8(..20) {
            0 | 1 => self.disk.platter().fill_but(self.rng.u64(..200)),
            2..=4 => {
                self.disk.platter().foreign_bytes = 0;
                process.log.reserve.refill();
            }
            _ => {}
        }
    }

    /// Starts the engine, again and again if the disk fails or crashes under it.
    fn boot(&mut self) -> Result<Arc<Process>, String> {
        // Sometimes it first runs with no memory, so that the catalogue refers to the old log.
        if self.rng.u8(..3) == 0
            && let Ok(process) = self.open(&self.disk, 0, self.feed())
        {
            drop(process.checkpoints.write());
        }
        let process = loop {
            match self.open(&self.disk, AMPLE_BYTES, self.feed()) {
                Ok(process) if !self.disk.platter().crashed => break Arc::new(process),
                Ok(_) | Err(StorageError::Io(_)) => self.crash_as_planned()?,
                Err(error) => return Err(format!("start-up failed: {error}")),
            }
        };
        // Callers go on while snapshots and the catalogue are being written. They do not merge or
        // copy, which would wait for the snapshot.
        let (weak, callers, now_ms) =
            (Arc::downgrade(&process), self.callers.clone(), self.now_ms.clone());
        self.disk.platter().interleaver = Some(Arc::new(move || {
            if let Some((process, mut callers)) = weak.upgrade().zip(callers.try_lock())
                && callers.rng.u8(..4) == 0
            {
                callers.call(&process, now_ms.load(Relaxed), Model::random_step);
            }
        }));
        Ok(process)
    }

    fn feed(&self) -> Option<Feed> {
        self.follower.as_ref().map(|follower| follower.feed.clone())
    }

    fn open(
        &self,
        disk: &SimulatedDisk,
        budget_bytes: u64,
        feed: Option<Feed>,
    ) -> Result<Process, StorageError> {
        let options = process::options(&self.now_ms, budget_bytes);
        Process::boot_as(Role::Leader, feed.map(Feed::into_journal_factory), disk, options)
    }

    fn crash_as_planned(&mut self) -> Result<(), String> {
        let power_cut = self.plan.power_cuts.unwrap_or(self.rng.bool());
        self.crash(power_cut)
    }

    /// Looks at what is left through a copy of the disk, so that the next process finds its
    /// filters paged out and its log as it was.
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
        let process = self.open(&copy, AMPLE_BYTES, self.feed().map(|_| Feed::default()));
        let process = process.map_err(|error| error.to_string())?;
        self.callers.lock().history.restart(&process, power_cut, self.now_ms.load(Relaxed))
    }
}

impl Callers {
    fn call(&mut self, process: &Process, now_ms: u64, draw: fn(&Model, &mut Rng) -> Operation) {
        if self.rng.u8(..8) > 0 {
            let operation = draw(self.history.present(), &mut self.rng);
            return self.history.perform(process, &operation, now_ms);
        }
        for (step, reply) in self.history.transact(process, &mut self.rng, now_ms) {
            if !matches!(reply, Reply::Error(_)) {
                self.transacted
                    .extend(format!("{step:?}").split(['(', ' ']).next().map(str::to_owned));
            }
        }
    }

    fn use_every_name(&mut self, process: &Process, now_ms: u64) {
        for name in NAMES.into_iter().filter(|name| *name != NAMES[BUSY_NAMES]) {
            self.history.perform(
                process,
                &Operation::Create(name, random_filter(&mut self.rng)),
                now_ms,
            );
            self.history.perform(process, &Operation::random_add(&mut self.rng, name), now_ms);
        }
    }
}
