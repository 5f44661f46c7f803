//! What the system says of the process's memory.

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// The memory limit of the process's container or service if it has one, and else the machine's
/// memory.
pub fn available_memory_bytes() -> Option<u64> {
    let (mut system, process) = this_process()?;
    system.refresh_memory();
    let limits = system.process(process).and_then(Process::cgroup_limits);
    let limit = limits.or_else(|| system.cgroup_limits()).map_or(u64::MAX, |l| l.total_memory);
    Some(system.total_memory().min(limit)).filter(|bytes| *bytes > 0)
}

pub fn resident_bytes() -> Option<u64> {
    let (system, process) = this_process()?;
    system.process(process).map(Process::memory)
}

fn this_process() -> Option<(System, Pid)> {
    let (mut system, process) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    Some((system, process))
}
