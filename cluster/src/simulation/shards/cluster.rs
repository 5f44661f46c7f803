//! The machines of three groups, and what each group has committed about its slots.

use std::ops::Range;
use std::sync::Arc;

use maybed_engine::{Ownership, Ticket};
use maybed_types::GroupNumber;

use super::requests;
use crate::simulation::faults::leads;
use crate::simulation::group::Group;
use crate::simulation::machine::Machine;

pub const GROUPS: usize = 3;
pub const NODES: usize = 3;

pub struct Cluster<'a> {
    pub all: &'a mut Group,
    /// The newest that any of a group's nodes has had, in the order of the machines.
    pub committed: [Option<Arc<Ownership>>; GROUPS],
    pub has_callers: bool,
}

impl<'a> Cluster<'a> {
    /// The third group joins through the second, which must pass that on.
    pub fn new(all: &'a mut Group) -> Self {
        let machine = |number: usize| Machine {
            peers: nodes_of(number / NODES),
            join: (number / NODES).checked_sub(1).map(|earlier| earlier * NODES),
            ..Machine::new(number, all.rng.u64(..))
        };
        all.machines = (0..GROUPS * NODES).map(machine).collect();
        Self { all, committed: Default::default(), has_callers: false }
    }

    pub fn tick(&mut self) -> Result<(), String> {
        if self.has_callers && self.all.rng.bool() {
            let write = async |member, write, key| requests::write(&member, &write, key).await;
            let check =
                async |member, name: String, key| requests::check(&member, &name, key).await;
            self.all.call_with(write, check);
        }
        self.all.tick()?;
        for machine in &self.all.machines {
            let Some(process) = &machine.process else { continue };
            let (engine, newest) =
                (process.member.slot().get(), &mut self.committed[machine.number / NODES]);
            if let Some(own) = engine.namespace.ownership()
                && engine.namespace.journal.has_reached(Ticket::committed(own.position))
                && newest.as_ref().is_none_or(|newest| own.position > newest.position)
            {
                *newest = Some(own);
            }
        }
        let groups: Vec<_> = self.committed.iter().flatten().collect();
        for (index, one) in groups.iter().enumerate() {
            if let Some(other) =
                groups[..index].iter().find(|it| !it.served.intersection(&one.served).is_empty())
            {
                return Err(format!("a slot has two owners: {one:?} and {other:?}"));
            }
        }
        Ok(())
    }

    /// The machines of the group with this number.
    pub fn machines_of(&self, number: GroupNumber) -> Range<usize> {
        let has_number =
            |own: &Option<Arc<Ownership>>| own.as_ref().is_some_and(|it| it.number == number);
        nodes_of(self.committed.iter().position(has_number).unwrap())
    }

    pub fn leader_of(&self, number: GroupNumber) -> usize {
        let nodes = self.machines_of(number);
        nodes.clone().find(|node| leads(&self.all.machines[*node])).unwrap_or(nodes.start)
    }
}

fn nodes_of(index: usize) -> Range<usize> {
    index * NODES..(index + 1) * NODES
}
