//! The states that the engine has been through, and how far back a crash may take it.

use fastrand::Rng;
use maybed_types::SyncMode;

use super::model::Model;
use super::operation::{BUSY_NAMES, NAMES, Operation};
use super::process::{Process, Reply};
use crate::{Error, Journal, Ticket};

pub struct History {
    states: Vec<Model>,
    /// The oldest states that may be left after a power cut, and after a kill.
    disk_floor: usize,
    os_floor: usize,
    /// The state that the running process started in.
    boot: usize,
    unsent: Vec<Acknowledgement>,
}

/// A reply that, once the engine lets it out, promises a state.
struct Acknowledgement {
    ticket: Ticket,
    state: usize,
    sync: SyncMode,
}

impl History {
    pub fn new(is_replicated: bool) -> Self {
        let states = vec![Model { is_replicated, ..Model::default() }];
        Self { states, disk_floor: 0, os_floor: 0, boot: 0, unsent: Vec::new() }
    }

    pub fn present(&self) -> &Model {
        self.states.last().unwrap()
    }

    pub fn perform(&mut self, process: &Process, operation: &Operation, now_ms: u64) {
        let (reply, ticket) = process.perform(operation);
        let mut model = self.present().clone();
        model.apply(operation, &reply, now_ms);
        self.push(process, model, &[(operation.clone(), reply)], ticket);
    }

    /// Performs a few random operations as one transaction, and returns them with their replies.
    pub fn transact(
        &mut self,
        process: &Process,
        rng: &mut Rng,
        now_ms: u64,
    ) -> Vec<(Operation, Reply)> {
        let mut claim = process.retry(|| process.namespace.claim(&NAMES[..=BUSY_NAMES])).unwrap();
        let (mut model, mut ticket, mut steps) =
            (self.present().clone(), Ticket::default(), Vec::new());
        for _ in 0..4 {
            let operation = model.random_step(rng);
            let (reply, step_ticket) = process.perform_in(Some(&mut claim), &operation);
            model.apply(&operation, &reply, now_ms);
            ticket.merge(step_ticket);
            steps.push((operation, reply));
        }
        ticket.merge(claim.release());
        self.push(process, model, &steps, ticket);
        steps
    }

    pub fn pass_time(&mut self, now_ms: u64) {
        self.states.iter_mut().for_each(|state| state.drop_expired(now_ms));
    }

    /// Does what a connection does: sends what the journal has reached, and gives up if it has failed.
    pub fn send_replies(&mut self, journal: &dyn Journal) {
        for sent in self.unsent.extract_if(.., |reply| journal.has_reached(reply.ticket)) {
            self.os_floor = self.os_floor.max(sent.state);
            if sent.sync == SyncMode::Disk {
                self.disk_floor = self.disk_floor.max(sent.state);
            }
        }
        if journal.failure().is_some() {
            self.unsent.clear();
        }
    }

    /// Finds which state a restarted engine is in. It must be one that keeps every promise.
    pub fn restart(
        &mut self,
        process: &Process,
        power_cut: bool,
        now_ms: u64,
    ) -> Result<(), String> {
        self.unsent.clear();
        if power_cut {
            self.os_floor = self.disk_floor;
        }
        let readied = process.end_loading();
        let mut differences = Vec::new();
        for state in &self.states[self.os_floor..] {
            let state = state.restarted(now_ms);
            match state.compare(process, &readied, now_ms) {
                Ok(()) => {
                    self.boot = self.states.len();
                    self.states.push(state);
                    return Ok(());
                }
                Err(difference) => differences.push(difference),
            }
        }
        differences.dedup();
        Err(format!("no state since the last acknowledged one is left: {differences:#?}"))
    }

    fn push(
        &mut self,
        process: &Process,
        mut model: Model,
        steps: &[(Operation, Reply)],
        ticket: Ticket,
    ) {
        model.note_sizes(process);
        self.states.push(model);
        // What a transaction did first, its later steps may have renamed or dropped.
        if steps.len() > 1 && steps.iter().any(|(_, reply)| *reply == Reply::Done) {
            let state = self.last_change(Model::has_same_attributes);
            self.unsent.push(Acknowledgement { ticket, state, sync: SyncMode::Disk });
        } else {
            steps.iter().for_each(|(operation, reply)| self.promise(operation, reply, ticket));
        }
        self.send_replies(&*process.namespace.journal);
    }

    /// A reply promises the last change to what it speaks of, whoever made that change.
    fn promise(&mut self, operation: &Operation, reply: &Reply, ticket: Ticket) {
        let (state, sync) = match (operation, reply) {
            (Operation::Create(..), Reply::Error(Error::Exists(_))) => {
                (self.last_change(Model::has_same_attributes), SyncMode::Disk)
            }
            (_, Reply::Error(_)) => return,
            (Operation::Remove(..), Reply::Answers(answers)) if !answers.contains(&true) => return,
            (Operation::Add(name, _) | Operation::Remove(name, _), _) => {
                let filter = &self.present().filters[name];
                let Some(sync) = filter.sync else { return };
                // An add to a live filter is one to its rebuild too.
                let is_saved = |next: &&str| self.present().filters[next].sync.is_some();
                let next =
                    filter.partner.filter(|next| *next == NAMES[BUSY_NAMES]).filter(is_saved);
                let names = [Some(*name), next.filter(|_| matches!(operation, Operation::Add(..)))];
                let same = |a: &Model, b: &Model| {
                    names.iter().flatten().all(|name| a.filters.get(name) == b.filters.get(name))
                };
                (self.last_change(same), sync)
            }
            (
                Operation::Reset(_)
                | Operation::Merge(..)
                | Operation::Shrink(..)
                | Operation::Copy(..),
                _,
            ) => (self.states.len() - 1, SyncMode::Disk),
            _ => (self.last_change(Model::has_same_attributes), SyncMode::Disk),
        };
        self.unsent.push(Acknowledgement { ticket, state, sync });
    }

    /// The first of the states that are the same as the present one.
    fn last_change(&self, same: impl Fn(&Model, &Model) -> bool) -> usize {
        let since_boot = self.states[self.boot..].iter().rev();
        self.states.len() - since_boot.take_while(|state| same(state, self.present())).count()
    }
}
