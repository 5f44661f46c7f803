//! Steps of the wall clock while the engine runs, and what becomes of them afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use maybed_filter::{Budget, Filter};

use super::operation::{KeyList, Operation, filter};
use super::process::{self, AMPLE_BYTES, Process, destination};
use crate::disk::Disk;
use crate::recovery::repair_disk;
use crate::storage::catalogue::{self, Globals};
use crate::{EngineOptions, MAX_TIME_MS, NewFilter, SimulatedDisk, TimeSource, read_filter};

const START_MS: u64 = 1_000_000_000;
const SPAN_MS: u64 = 60_000;
const HOUR_MS: i64 = 3_600_000;

struct Machine {
    disk: SimulatedDisk,
    steady_ms: Arc<AtomicU64>,
    step_ms: Arc<AtomicI64>,
}

impl Machine {
    /// With the key 1 in the window `w`, and in `e`, which expires when that window is over.
    fn with_keys() -> (Self, Process) {
        let steady_ms = Arc::new(START_MS.into());
        let machine = Self { disk: SimulatedDisk::new(0), steady_ms, step_ms: Arc::default() };
        let process = machine.boot();
        let window = filter(&format!("kind=window window={SPAN_MS}ms"));
        let expiring = NewFilter { expires_at_ms: Some(START_MS + SPAN_MS), ..filter("") };
        for (name, new) in [("w", window), ("e", expiring)] {
            process.perform(&Operation::Create(name, new));
            process.perform(&Operation::Add(name, KeyList::new([1])));
        }
        (machine, process)
    }

    fn boot(&self) -> Process {
        let (steady_ms, step_ms) = (self.steady_ms.clone(), self.step_ms.clone());
        let options = process::options(&self.steady_ms, AMPLE_BYTES);
        let time = TimeSource::Manual { steady_ms, step_ms };
        Process::boot_with(&self.disk, EngineOptions { time, ..options }).unwrap()
    }

    fn pass(&self, ms: u64) {
        self.steady_ms.fetch_add(ms, Relaxed);
    }

    fn step(&self, ms: i64) {
        self.step_ms.fetch_add(ms, Relaxed);
    }

    fn wall_ms(&self) -> u64 {
        self.steady_ms.load(Relaxed).saturating_add_signed(self.step_ms.load(Relaxed))
    }

    /// Lets the sweeping thread make one round, which shows in an expired filter going.
    fn sweep_and_cut_power(&self, process: Process) {
        let (maintenance, namespace) = (&process.maintenance, &process.namespace);
        let filters = namespace.filter_count();
        process.perform(&Operation::Create("gone", filter("")));
        process.perform(&Operation::Expire("gone", 1));
        self.pass(1);
        std::thread::scope(|scope| {
            scope.spawn(|| maintenance.run_sweeps(|| ()));
            while namespace.filter_count() > filters {
                std::thread::sleep(Duration::from_millis(5));
            }
            maintenance.stop();
        });
        process.log.flush(true).unwrap();
        self.disk.platter().cut_power();
    }

    fn assert_keys_last_their_time(&self, process: &Process, names: &[&str]) {
        for (age_ms, held) in [(SPAN_MS - 1, true), (SPAN_MS * 5 / 4, false)] {
            self.steady_ms.store(START_MS + age_ms, Relaxed);
            for name in names {
                assert_eq!(process.holds(name, 1), held, "{name} at {age_ms} ms");
            }
        }
    }
}

fn export(process: &Process, name: &str) -> Filter {
    let file = process.export(name).unwrap();
    read_filter(&mut &file[..], file.len() as u64, &Budget::unlimited()).unwrap()
}

fn import(process: &Process, name: &str, filter: Filter) {
    process.transfers.import(filter, destination(name)).unwrap();
}

#[test]
fn a_step_forward_ages_nothing_after_a_crash() {
    for step_ms in [200, HOUR_MS] {
        let (machine, process) = Machine::with_keys();
        machine.step(step_ms);
        machine.sweep_and_cut_power(process);
        machine.assert_keys_last_their_time(&machine.boot(), &["w", "e"]);
    }
}

#[test]
fn steps_add_up_over_clean_restarts_and_downtime_still_counts() {
    let (machine, mut process) = Machine::with_keys();
    for step_ms in [HOUR_MS, 0, HOUR_MS, -HOUR_MS, -HOUR_MS, HOUR_MS] {
        process.checkpoints.write().unwrap();
        machine.step(step_ms);
        process.checkpoints.write().unwrap();
        machine.pass(1000);
        process = machine.boot();
        assert!(process.holds("w", 1));
    }
    let (_, attributes) = process.namespace.find(b"e", None).ok().unwrap();
    let at_wall_ms = process.namespace.clock.on_wall(attributes.expires_at_ms.unwrap());
    assert_eq!(at_wall_ms, machine.wall_ms() + SPAN_MS - 6000);
    machine.assert_keys_last_their_time(&process, &["w", "e"]);
}

#[test]
fn a_step_back_that_a_reboot_undoes_ages_nothing() {
    let (machine, process) = Machine::with_keys();
    machine.step(-HOUR_MS);
    process.checkpoints.write().unwrap();
    machine.step(HOUR_MS);
    machine.assert_keys_last_their_time(&machine.boot(), &["w", "e"]);
}

#[test]
fn a_start_before_the_wall_clock_is_set_makes_nothing_last_for_ever() {
    for has_snapshot in [true, false] {
        let (machine, process) = Machine::with_keys();
        process.log.flush(true).unwrap();
        if has_snapshot {
            process.checkpoints.write().unwrap();
        }
        machine.step(-START_MS.cast_signed());
        let process = machine.boot();
        machine.step(START_MS.cast_signed());
        process.checkpoints.write().unwrap();
        machine.assert_keys_last_their_time(&machine.boot(), &["w", "e"]);
    }
}

#[test]
fn a_step_back_prolongs_nothing_after_a_restart_or_a_repair() {
    let (machine, process) = Machine::with_keys();
    machine.step(-HOUR_MS);
    process.checkpoints.write().unwrap();
    machine.disk.platter().contents(catalogue::PATH).pop();
    repair_disk(&(Arc::new(machine.disk.clone()) as Arc<dyn Disk>)).unwrap();
    machine.assert_keys_last_their_time(&machine.boot(), &["w", "e"]);
}

#[test]
fn stored_times_out_of_range_do_not_stop_the_clock() {
    let (machine, process) = Machine::with_keys();
    let globals = Globals { wall_lead_ms: u64::MAX, time_ms: u64::MAX, ..Globals::default() };
    catalogue::write(&machine.disk, process.namespace.journal.roll().unwrap(), [], &globals)
        .unwrap();
    let process = machine.boot();
    let clock = &process.namespace.clock;
    machine.pass(1);
    assert_eq!(clock.now_ms(), MAX_TIME_MS + 1);
    assert_eq!(clock.on_wall(clock.now_ms()), machine.wall_ms());
}

#[test]
fn a_repair_keeps_the_step() {
    let (machine, process) = Machine::with_keys();
    machine.step(HOUR_MS);
    process.checkpoints.write().unwrap();
    machine.disk.platter().contents(catalogue::PATH).pop();
    repair_disk(&(Arc::new(machine.disk.clone()) as Arc<dyn Disk>)).unwrap();
    machine.assert_keys_last_their_time(&machine.boot(), &["w", "e"]);
}

#[test]
fn files_have_their_times_on_the_wall_clock() {
    for (step_ms, closed) in [(HOUR_MS, false), (HOUR_MS, true), (-HOUR_MS, false)] {
        let (machine, process) = Machine::with_keys();
        machine.step(step_ms);
        if closed {
            process.close("w").unwrap();
        }
        let file = export(&process, "w");
        let counts =
            [SPAN_MS - 1, SPAN_MS * 5 / 4].map(|ms| file.count(&[1], machine.wall_ms() + ms));
        assert_eq!(counts, [1, 0], "after a step of {step_ms} ms");
        import(&process, "copy", file);
        machine.assert_keys_last_their_time(&process, &["w", "copy"]);
    }
}

#[test]
fn a_file_from_before_the_clocks_zero_is_no_damage() {
    let (machine, process) = Machine::with_keys();
    machine.pass(SPAN_MS / 2);
    process.perform(&Operation::Add("w", KeyList::new([2])));
    let file = export(&process, "w");
    machine.step(START_MS.cast_signed() + HOUR_MS);
    import(&process, "copy", file);
    process.close("copy").unwrap();
    process.check("copy", &[1]).unwrap();
}
