//! The states that the server has been through, and how far back a crash may take it.

use maybed_protocol::{Answer, ErrorCode, Reply, SyncMode};

use super::model::Model;
use super::operation::Operation;
use super::process::Process;
use crate::storage::log::{Log, Ticket};

pub struct History {
    states: Vec<Model>,
    /// The oldest states that may be left after a power cut, and after a kill.
    disk_floor: usize,
    os_floor: usize,
    /// The state that the running process started in.
    boot: usize,
    unsent: Vec<Acknowledgement>,
}

/// A reply that, once the server lets it out, promises a state.
struct Acknowledgement {
    ticket: Ticket,
    state: usize,
    sync: SyncMode,
}

impl Default for History {
    fn default() -> Self {
        Self {
            states: vec![Model::default()],
            disk_floor: 0,
            os_floor: 0,
            boot: 0,
            unsent: Vec::new(),
        }
    }
}

impl History {
    pub fn present(&self) -> &Model {
        self.states.last().unwrap()
    }

    pub fn perform(&mut self, process: &Process, operation: &Operation, now_ms: u64) {
        let (reply, ticket) = process.perform(operation);
        let mut model = self.present().clone();
        model.apply(operation, &reply, now_ms);
        model.note_sizes(process);
        // An add reaches the new filter of a rebuild first, and a crash may come in between.
        if let Operation::Add(name, _) = operation
            && let Some(next) = model.filters.get(name).and_then(|filter| filter.partner)
        {
            let mut halfway = self.present().clone();
            halfway.filters.insert(next, model.filters[next].clone());
            self.states.push(halfway);
        }
        self.states.push(model);
        self.promise(operation, &reply, ticket);
        self.send_replies(&process.store().log);
    }

    pub fn pass_time(&mut self, now_ms: u64) {
        self.states.iter_mut().for_each(|state| state.drop_expired(now_ms));
    }

    /// Does what a connection does: sends what the log honours, and gives up if it has failed.
    pub fn send_replies(&mut self, log: &Log) {
        for sent in self.unsent.extract_if(.., |reply| log.honours(reply.ticket)) {
            self.os_floor = self.os_floor.max(sent.state);
            if sent.sync == SyncMode::Disk {
                self.disk_floor = self.disk_floor.max(sent.state);
            }
        }
        if log.failure().is_some() {
            self.unsent.clear();
        }
    }

    /// Finds which state a restarted server is in. It must be one that keeps every promise.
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

    /// A reply promises the last change to what it speaks of, whoever made that change.
    fn promise(&mut self, operation: &Operation, reply: &Reply, ticket: Ticket) {
        let (state, sync) = match (operation, reply) {
            (Operation::Transaction(steps), Reply::Many(replies)) => {
                let whole = |(step, reply): (&Operation, &Reply)| {
                    !matches!(step, Operation::Add(..)) && *reply == Reply::Done
                };
                // What a transaction did first, its later steps may have renamed or dropped.
                if steps.iter().zip(replies).any(whole) {
                    (self.last_change(Model::has_same_listings), SyncMode::Disk)
                } else {
                    steps
                        .iter()
                        .zip(replies)
                        .for_each(|(step, reply)| self.promise(step, reply, ticket));
                    return;
                }
            }
            (_, Reply::Error(error)) if error.code != ErrorCode::Exists => return,
            (Operation::Remove(..), Reply::Answers(answers))
                if !answers.values.contains(&Answer::Yes) =>
            {
                return;
            }
            (Operation::Add(name, _) | Operation::Remove(name, _), _) => {
                let Some(sync) = self.present().filters[name].sync else { return };
                (self.last_change(|a, b| a.filters.get(name) == b.filters.get(name)), sync)
            }
            (
                Operation::Reset(_)
                | Operation::Merge(..)
                | Operation::Shrink(_)
                | Operation::Copy(..),
                _,
            ) => (self.states.len() - 1, SyncMode::Disk),
            _ => (self.last_change(Model::has_same_listings), SyncMode::Disk),
        };
        self.unsent.push(Acknowledgement { ticket, state, sync });
    }

    /// The first of the states that are the same as the present one.
    fn last_change(&self, same: impl Fn(&Model, &Model) -> bool) -> usize {
        let since_boot = self.states[self.boot..].iter().rev();
        self.states.len() - since_boot.take_while(|state| same(state, self.present())).count()
    }
}
