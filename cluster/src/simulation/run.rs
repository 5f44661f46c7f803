//! One run: a group forms, serves callers through faults, recovers, and is compared.

use futures_util::FutureExt;

use super::faults::{Faults, Mix, are_whole, settled_members};
use super::group::{Group, PATIENCE_MS, SPARE};
use super::history::{BLOOM, CUCKOO};
use super::machine::TICK_MS;
use super::requests::{self, Outcome, Write, export_all};
use crate::types::Runtime;

const FAULTY_MS: u64 = 15_000;
const MEAN_FAULT_INTERVAL_MS: u64 = 700;
/// Longer than a request is held, so that every call has ended.
const QUIET_MS: u64 = 2_500;

/// Fails with the first promise that is broken.
pub fn run(seed: u64, mix: Mix) -> Result<(), String> {
    with_group(seed, |group| {
        form(group)?;
        group.history.lock().copies_filters = true;
        suffer(group, mix, |_| {})?;
        let members = recover(group)?;
        compare(group, &members)
    })
}

/// Gives a test new machines, whose Raft draws its random numbers from the seed.
pub fn with_group(
    seed: u64,
    test: impl FnOnce(&mut Group) -> Result<(), String>,
) -> Result<(), String> {
    let mut group = Group::new(seed);
    let outcome = Runtime::scope(seed, async { test(&mut group) }).now_or_never().unwrap();
    outcome.map_err(|cause| format!("seed {seed}, at {} ms: {cause}", group.now_ms))
}

pub fn form(group: &mut Group) -> Result<(), String> {
    create_filters(group)?;
    group.machines[SPARE].stopped_until_ms = 0;
    Ok(())
}

pub fn create_filters(group: &mut Group) -> Result<(), String> {
    for (name, is_cuckoo) in [(BLOOM, false), (CUCKOO, true)] {
        group.insist(0, move |member| async move {
            let create = Write::Create { name: name.to_owned(), is_cuckoo };
            (requests::write(&member, &create).await == Outcome::Unchanged).then_some(())
        })?;
    }
    Ok(())
}

pub fn suffer(
    group: &mut Group,
    mix: Mix,
    mut each_tick: impl FnMut(&mut Group),
) -> Result<(), String> {
    let (mut faults, ticks_per_call) = (Faults::default(), group.rng.u8(1..5));
    for _ in 0..FAULTY_MS / TICK_MS {
        if group.rng.u64(..MEAN_FAULT_INTERVAL_MS) < TICK_MS {
            faults.strike(group, mix);
        }
        faults.lose_disk_if_due(group);
        if group.rng.u8(..ticks_per_call) == 0 {
            group.call();
        }
        each_tick(group);
        group.tick()?;
    }
    Ok(())
}

/// Returns the machines that are members, once they all vote again.
fn recover(group: &mut Group) -> Result<Vec<usize>, String> {
    group.machines.iter().for_each(|machine| machine.disk.platter().mishaps.clear());
    let ends = group.machines.iter().map(|machine| machine.stopped_until_ms);
    let (calm_ms, deadline_ms) = (ends.fold(group.now_ms, u64::max), group.now_ms + PATIENCE_MS);
    while group.now_ms < calm_ms + QUIET_MS {
        group.tick()?;
    }
    loop {
        let rows = group.insist(0, settled_members)?;
        if are_whole(&rows, &group.machines) {
            return Ok(rows.iter().map(|row| row.address.parse().unwrap()).collect());
        }
        if group.now_ms > deadline_ms {
            return Err(format!("the members are never whole again: {rows:?}"));
        }
    }
}

fn compare(group: &mut Group, members: &[usize]) -> Result<(), String> {
    let mut first = None;
    for number in members {
        group.insist(*number, settled_members)?;
    }
    for number in members {
        let engine = group.insist(*number, async |member| member.fresh_engine().await.ok())?;
        let holds =
            |name: &str, key| requests::holds(&engine, name, key).map_err(|e| e.to_string());
        group.history.lock().compare(holds).map_err(|cause| format!("node {number}: {cause}"))?;
        let files = export_all(&engine).map_err(|error| format!("node {number}: {error}"))?;
        if *first.get_or_insert_with(|| files.clone()) != files {
            return Err(format!("the copies differ, on nodes {} and {number}", members[0]));
        }
    }
    Ok(())
}
