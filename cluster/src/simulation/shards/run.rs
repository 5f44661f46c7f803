//! One run: three groups join, move slots through faults, settle, and are compared.

use futures_util::FutureExt;
use maybed_types::{GroupNumber, Phase, SLOT_COUNT, Slots, slot_of};

use super::cluster::{Cluster, GROUPS, NODES};
use crate::probe::{MOVE_STEPS, MoveStep};
use crate::simulation::group::PATIENCE_MS;
use crate::simulation::history::{BLOOM, CUCKOO};
use crate::simulation::requests::{self, export_all};
use crate::simulation::run::{create_filters, with_group};

/// Longer than a request is held, so that every call has ended.
const QUIET_MS: u64 = 4000;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Crash,
    Partition,
}

/// Fails with the first promise that is broken.
pub fn run(seed: u64) -> Result<(), String> {
    with_group(seed, |all| {
        let cluster = &mut Cluster::new(all);
        create_filters(cluster.all)?;
        cluster.has_callers = true;
        cluster.all.history.lock().copies_filters = true;
        wait_until(cluster, "all groups join", is_settled)?;
        let faults = [Fault::Crash, Fault::Partition];
        let mut trials: Vec<_> =
            MoveStep::ALL.iter().flat_map(|at| faults.map(|it| (*at, it))).collect();
        cluster.all.rng.shuffle(&mut trials);
        for (step, fault) in trials {
            move_through(cluster, step, fault)
                .map_err(|cause| format!("{fault:?} at {step:?}: {cause}"))?;
        }
        cluster.has_callers = false;
        let calm_ms = cluster.all.now_ms + QUIET_MS;
        wait_until(cluster, "the moves settle", |it| it.all.now_ms > calm_ms && is_settled(it))?;
        compare(cluster)
    })
}

/// Stops the first group for longer than a request is held, while another keeps asking it.
pub fn with_outage(seed: u64) -> Result<(), String> {
    with_group(seed, |all| {
        let cluster = &mut Cluster::new(all);
        create_filters(cluster.all)?;
        wait_until(cluster, "all groups join", is_settled)?;
        for machine in &mut cluster.all.machines[..NODES] {
            machine.kill(false);
            machine.stopped_until_ms = cluster.all.now_ms + QUIET_MS;
        }
        cluster
            .all
            .insist(NODES, async |member| super::requests::check(&member, BLOOM, 5).await)?;
        Ok(())
    })
}

/// Moves the slot of a busy filter with many others, as an operator who asks until it is done.
fn move_through(cluster: &mut Cluster, step: MoveStep, fault: Fault) -> Result<(), String> {
    let rng = &mut cluster.all.rng;
    let (busy, first) =
        (slot_of([BLOOM, CUCKOO][rng.usize(..2)].as_bytes()), rng.u16(..SLOT_COUNT));
    let mut slots = Slots::from_iter([busy]);
    slots.insert(first..=first + rng.u16(..SLOT_COUNT));
    let offset = rng.u16(1..GROUPS as GroupNumber);
    let owner = |it: &Cluster| {
        it.committed.iter().flatten().find(|own| own.served.contains(busy)).map(|own| own.number)
    };
    wait_until(cluster, "the slot is served", |it| owner(it).is_some())?;
    let from = owner(cluster).unwrap_or_default();
    let to = (from + offset) % GROUPS as GroupNumber;

    let (mut asking, mut has_struck) = (None, false);
    MOVE_STEPS.take();
    wait_until(cluster, "the move ends", |cluster| {
        if MOVE_STEPS.take().contains(&step) && !std::mem::replace(&mut has_struck, true) {
            strike(cluster, fault, [from, to]);
        }
        match asking.as_mut().map(FutureExt::now_or_never) {
            Some(Some(Ok(Ok(None)))) => return true,
            // A task of a process that is paused may take long, and an operator would go elsewhere.
            Some(None) if cluster.all.rng.u8(..100) > 0 => return false,
            _ => {}
        }
        let (any, slots) = (cluster.all.rng.usize(..cluster.all.machines.len()), slots.clone());
        let ask = async move |member: std::sync::Arc<crate::Member>| {
            member.move_slots((from, to), slots).await
        };
        asking = cluster.all.machines[any].process.as_ref().map(|process| process.spawn(ask));
        false
    })?;
    if has_struck { Ok(()) } else { Err("the move never came to that step".to_owned()) }
}

/// Hits the leader of the source or of the destination, or all of that group.
fn strike(cluster: &mut Cluster, fault: Fault, groups: [GroupNumber; 2]) {
    let group = groups[cluster.all.rng.usize(..2)];
    let (leader, whole) = (cluster.leader_of(group), cluster.machines_of(group));
    let all = &mut *cluster.all;
    let victims = if all.rng.u8(..3) == 0 { whole } else { leader..leader + 1 };
    let until_ms = all.now_ms + all.rng.u64(100..2500);
    for victim in victims.clone() {
        match fault {
            Fault::Crash => {
                all.machines[victim].kill(all.rng.bool());
                all.machines[victim].stopped_until_ms = until_ms;
            }
            Fault::Partition => {
                let others = (0..all.machines.len()).filter(|other| !victims.contains(other));
                let routes = others.flat_map(|other| [(victim, other), (other, victim)]);
                all.around
                    .network
                    .lock()
                    .cut_until_ms
                    .extend(routes.map(|route| (route, until_ms)));
            }
        }
    }
}

/// Whether all groups have the same map, with no move under way.
fn is_settled(cluster: &mut Cluster) -> bool {
    let Some(first) = &cluster.committed[0] else { return false };
    first.map.groups().count() == GROUPS
        && first.map.slots(|whose| whose.phase != Phase::Settled).is_empty()
        && cluster.committed.iter().all(|own| own.as_ref().is_some_and(|own| own.map == first.map))
}

fn wait_until(
    cluster: &mut Cluster,
    what: &str,
    mut condition: impl FnMut(&mut Cluster) -> bool,
) -> Result<(), String> {
    let deadline_ms = cluster.all.now_ms + PATIENCE_MS;
    while !condition(cluster) {
        cluster.tick()?;
        if cluster.all.now_ms > deadline_ms {
            return Err(format!("gave up waiting until {what}: {:?}", cluster.committed));
        }
    }
    Ok(())
}

/// Takes one node of each group at a time.
fn compare(cluster: &mut Cluster) -> Result<(), String> {
    let mut first = None;
    for place in 0..NODES {
        let mut engines = Vec::new();
        for node in (place..GROUPS * NODES).step_by(NODES) {
            engines
                .push(cluster.all.insist(node, async |member| member.fresh_engine().await.ok())?);
        }
        cluster.all.history.lock().compare(|name, key| {
            let owner = engines.iter().find(|engine| engine.namespace.serves(name.as_bytes()));
            requests::holds(owner.ok_or("a slot has no owner")?, name, key)
                .map_err(|it| it.to_string())
        })?;
        let files = engines.iter().map(|engine| export_all(engine)).collect::<Result<Vec<_>, _>>();
        let files = files.map_err(|error| error.to_string())?;
        if engines
            .iter()
            .zip(&files)
            .any(|(it, served)| it.namespace.filter_count() != served.len())
        {
            return Err("a node keeps filters that it does not serve".to_owned());
        }
        if *first.get_or_insert_with(|| files.clone()) != files {
            return Err("the copies of a group differ".to_owned());
        }
    }
    Ok(())
}
