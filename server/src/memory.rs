//! What the system says of the process's memory.

use std::fs;
use std::path::Path;

use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// The lowest of the machine's memory and the limits of the process's container or service.
pub fn available_memory_bytes() -> Option<u64> {
    let (mut system, process) = this_process()?;
    system.refresh_memory();
    let limits = system.process(process).and_then(Process::cgroup_limits);
    let limit = limits.or_else(|| system.cgroup_limits()).map_or(u64::MAX, |l| l.total_memory);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup_limit = cgroup_limit(Path::new(CGROUP_ROOT), &membership).unwrap_or(u64::MAX);
    Some(system.total_memory().min(limit).min(cgroup_limit)).filter(|bytes| *bytes > 0)
}

pub fn resident_bytes() -> Option<u64> {
    let (system, process) = this_process()?;
    system.process(process).map(Process::memory)
}

/// The lowest limit on a version 2 cgroup or its ancestors. Past `memory.high` the kernel slows a
/// process almost to a halt, and `sysinfo` does not read that.
fn cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let cgroup = membership.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let files = Path::new(cgroup)
        .ancestors()
        .flat_map(|cgroup| ["memory.high", "memory.max"].map(|file| root.join(cgroup).join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

fn this_process() -> Option<(System, Pid)> {
    let (mut system, process) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    let memory = ProcessRefreshKind::nothing().with_memory().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[process]), false, memory);
    Some((system, process))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_a_cgroup_and_its_ancestors_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("slice/service")).unwrap();
        for (file, text, expected) in [
            ("slice/service/memory.high", "max\n", None),
            ("slice/service/memory.max", "4000\n", Some(4000)),
            ("slice/service/memory.high", "3000\n", Some(3000)),
            ("slice/memory.high", "2000\n", Some(2000)),
            // In a container, the root is the container's own cgroup.
            ("memory.high", "1000\n", Some(1000)),
        ] {
            fs::write(root.path().join(file), text).unwrap();
            assert_eq!(cgroup_limit(root.path(), "1:cpu:/other\n0::/slice/service\n"), expected);
        }
        assert_eq!(cgroup_limit(root.path(), "0::/\n"), Some(1000));
    }
}
