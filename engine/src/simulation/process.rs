//! An engine without threads, driven one call at a time.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use maybed_filter::{Budget, Change};
use maybed_types::{ExpiryConditions, Keys, Span, SyncMode};

use super::operation::Operation;
use crate::engine::JournalFactory;
use crate::{
    Attributes, Blocked, Claim, Destination, Durability, Engine, EngineOptions, Entry, Error,
    Maintenance, Name, Page, Retry, Role, SimulatedDisk, Status, Step, StorageError, Target,
    Ticket, TimeSource,
};

pub const AMPLE_BYTES: u64 = 1 << 30;
/// A call that is still blocked after this many attempts waits for something that cannot come.
const MAX_ATTEMPTS: usize = 1000;

pub struct Process {
    pub engine: Arc<Engine>,
    pub maintenance: Maintenance,
}

/// What a caller is told.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    /// Of the keys up to the first that was refused.
    Answers(Vec<bool>),
    Error(Error),
}

pub fn options(now_ms: &Arc<AtomicU64>, budget_bytes: u64) -> EngineOptions {
    let time = TimeSource::Manual { steady_ms: now_ms.clone(), step_ms: Arc::default() };
    EngineOptions { time, ..EngineOptions::new(Budget::new(budget_bytes), SyncMode::Disk) }
}

impl Process {
    pub fn boot(disk: &SimulatedDisk, now_ms: &Arc<AtomicU64>) -> Result<Self, StorageError> {
        Self::boot_with(disk, options(now_ms, AMPLE_BYTES))
    }

    /// With a clock that stands still.
    pub fn boot_in(disk: &SimulatedDisk, budget_bytes: u64) -> Result<Self, StorageError> {
        Self::boot_with(disk, options(&Arc::new(1.into()), budget_bytes))
    }

    pub fn boot_with(disk: &SimulatedDisk, options: EngineOptions) -> Result<Self, StorageError> {
        Self::boot_as(Role::Leader, None, disk, options)
    }

    pub fn boot_as(
        role: Role,
        journal: Option<Box<JournalFactory>>,
        disk: &SimulatedDisk,
        options: EngineOptions,
    ) -> Result<Self, StorageError> {
        let engine = Arc::new(Engine::open_as(role, journal, Arc::new(disk.clone()), options)?);
        let maintenance = Maintenance::new(engine.clone().into(), Duration::ZERO, Duration::ZERO);
        Ok(Self { engine, maintenance })
    }

    /// Logs and applies a leader's next frame.
    pub fn follow(&self, records: &[u8]) -> Result<(), crate::ApplyError> {
        self.engine.follow().apply(self.namespace.journal.append(records), records)
    }

    /// Does what the server does to get a call past its blocks.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T, Blocked>) -> Result<T, Error> {
        let mut retry = Retry::default();
        for _ in 0..MAX_ATTEMPTS {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Blocked::Failed(error)) => return Err(error),
                Err(Blocked::Needs(work)) => _ = self.pager.unblock(work, &mut retry)?,
                Err(Blocked::Backlog(_)) => drop(self.log.flush(true)),
                Err(Blocked::Busy) => {}
            }
        }
        panic!("a call never finished");
    }

    /// Compares what making room goes by with a search of all filters. No claim may be under way.
    pub fn compare_memory_counts(&self) -> Result<(), String> {
        self.pager.free_dropped();
        let (namespace, mut found) = (&self.namespace, (0, Vec::new()));
        for entry in namespace.registry.entries() {
            let local = &entry.state.read().local;
            found.0 += local.overhead_bytes();
            match local.filter() {
                Some(_) if entry.is_durable() => found.1.push(entry.id),
                _ => found.0 += local.resident_bytes(),
            }
        }
        let mut counted = (namespace.fixed_bytes(namespace.budget()), Vec::new());
        namespace.registry.visit_pageable(|entry, _| counted.1.push(entry.id));
        match counted == found {
            true => Ok(()),
            false => {
                Err(format!("fixed bytes and pageable filters are {found:?}, not {counted:?}"))
            }
        }
    }

    /// Performs an operation that must succeed.
    #[track_caller]
    pub fn must(&self, operation: Operation) {
        let reply = self.perform(&operation).0;
        assert!(!matches!(reply, Reply::Error(_)), "{operation:?}: {reply:?}");
    }

    pub fn perform(&self, operation: &Operation) -> (Reply, Ticket) {
        let outcome = match operation {
            Operation::Add(..) | Operation::Remove(..) => return self.perform_in(None, operation),
            Operation::Merge(to, from, prob) => {
                self.algebra.merge(to.as_bytes(), &[from.as_bytes()], *prob)
            }
            Operation::Shrink(name, prob) => self.algebra.shrink(name.as_bytes(), *prob),
            Operation::Copy(to, from) => self.copy(to, from),
            _ => {
                let mut claim = self.retry(|| self.namespace.claim(&operation.names())).unwrap();
                let reply = self.perform_in(Some(&mut claim), operation).0;
                return (reply, claim.release());
            }
        };
        outcome
            .map_or_else(|e| (Reply::Error(e), Ticket::default()), |ticket| (Reply::Done, ticket))
    }

    /// Performs one step of a transaction, or a change of keys on its own.
    pub fn perform_in(
        &self,
        mut claim: Option<&mut Claim>,
        operation: &Operation,
    ) -> (Reply, Ticket) {
        let (name, change, keys) = match operation {
            Operation::Add(name, keys) => (name, Change::Add, keys.as_keys()),
            Operation::Remove(name, keys) => (name, Change::Remove, keys.as_keys()),
            _ => {
                let outcome = self.retry(|| self.manage(claim.as_deref_mut().unwrap(), operation));
                return (outcome.map_or_else(Reply::Error, |()| Reply::Done), Ticket::default());
            }
        };
        let (mut target, mut answers) = (Target::new(name.as_bytes(), None), Vec::new());
        // A server tries small requests as part of a batch first.
        if keys.len() % 2 == 1 {
            let (name, change) = (name.as_bytes(), Some(change));
            let step = Step { name, family: None, change, denies_missing: false, keys };
            let progress = self.keys.batch(claim.as_deref_mut(), [step].into_iter(), &mut answers);
            if progress.steps == 1 {
                return (Reply::Answers(answers), progress.ticket);
            }
            target.ticket = progress.ticket;
            progress.begun.into_iter().for_each(|(_, entry)| target.bind(entry));
        }
        let outcome = self.retry(|| {
            let run = answers.len()..keys.len();
            self.keys.change(&mut target, claim.as_deref_mut(), change, (keys, run), &mut answers)
        });
        match outcome {
            Err(error) if answers.is_empty() => (Reply::Error(error), Ticket::default()),
            _ => (Reply::Answers(answers), target.ticket),
        }
    }

    pub fn export(&self, name: &str) -> Result<Vec<u8>, Error> {
        let (transfer, size_bytes) = self.transfers.begin_export(name.as_bytes())?;
        let mut file = Vec::new();
        while (file.len() as u64) < size_bytes {
            file.extend(self.transfers.read_export(transfer, file.len() as u64)?);
        }
        Ok(file)
    }

    pub fn check(&self, name: &str, key: &[u8]) -> Result<bool, Error> {
        let spans = [Span { start: 0, end: key.len() as u32 }];
        let (mut target, mut answers) = (Target::new(name.as_bytes(), None), Vec::new());
        self.retry(|| self.keys.check(&mut target, None, Keys::new(key, &spans), &mut answers))?;
        Ok(answers[0])
    }

    /// Whether a check gets Yes.
    pub fn holds(&self, name: &str, key: u8) -> bool {
        self.check(name, &[key]) == Ok(true)
    }

    pub fn count(&self, name: &str, key: u8) -> Result<u64, Error> {
        let (key, spans) = ([key], [Span::new(0, 1)]);
        let (mut target, keys) = (Target::new(name.as_bytes(), None), Keys::new(&key, &spans));
        Ok(self.retry(|| self.keys.count(&mut target, None, keys))?[0])
    }

    pub fn entry(&self, name: &str) -> Option<Arc<Entry>> {
        self.namespace.find(name.as_bytes(), None).ok().map(|(entry, _)| entry)
    }

    /// The filters that callers see, by name.
    pub fn filters(&self) -> Page {
        let (mut filters, _) = self.namespace.page(0, usize::MAX, None);
        assert!(self.namespace.listed_count().is_none_or(|count| count == filters.len()));
        filters.sort_by(|(a, _), (b, _)| a.cmp(b));
        filters
    }

    pub fn flush(&self, name: &str) -> Result<(), Error> {
        self.entry(name).map_or(Ok(()), |entry| self.checkpoints.flush(&entry))
    }

    pub fn close(&self, name: &str) -> Result<(), Error> {
        self.pager.page_out(self.entry(name).as_slice())
    }

    /// Declares the loading filters ready, since they hide their keys, and returns their names.
    pub fn end_loading(&self) -> Vec<Name> {
        let mut filters = self.filters();
        filters
            .retain(|(_, e)| self.namespace.describe_entry(e).attributes.status == Status::Loading);
        for (name, _) in &filters {
            self.retry(|| self.namespace.claim(&[name])).unwrap().ready(name).unwrap();
        }
        filters.into_iter().map(|(name, _)| name).collect()
    }

    fn manage(&self, claim: &mut Claim, operation: &Operation) -> Result<(), Blocked> {
        let name = operation.names()[0].as_bytes();
        let any = ExpiryConditions::default();
        match operation {
            Operation::Create(_, new) => claim.create(name, *new, None)?,
            Operation::Drop(_) => claim.drop_filter(name)?,
            Operation::Clear(_) => claim.clear(name)?,
            Operation::Rename(_, to) => claim.rename(name, to.as_bytes(), true)?,
            Operation::Expire(_, ms) => {
                _ = claim.expire(name, Some(self.namespace.clock.now_ms() + ms), any)?
            }
            Operation::Persist(_) => _ = claim.expire(name, None, any)?,
            Operation::Ready(_) => claim.ready(name)?,
            Operation::Unready(_) => claim.unready(name)?,
            Operation::SetLease(_, lease_ms) => claim.set_lease(name, *lease_ms)?,
            Operation::Rebuild(_, next, new) => {
                claim.rebuild(name, next.as_bytes(), |_, _| Ok::<_, Blocked>(*new))?;
            }
            Operation::Promote { force, .. } => claim.promote(name, *force)?,
            Operation::Reset(_) => claim.reset(name)?,
            _ => panic!("{operation:?} takes no claim"),
        }
        Ok(())
    }

    fn copy(&self, to: &str, from: &str) -> Result<Ticket, Error> {
        let file = self.export(from)?;
        let transfer = self.transfers.begin_import(destination(to), file.len() as u64)?;
        self.transfers.write_import(transfer, 0, &file)
    }
}

impl Deref for Process {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.engine
    }
}

pub fn destination(name: &str) -> Destination {
    let attributes = Attributes::new(name.as_bytes());
    Destination { attributes, durability: Durability::ServerDefault, replace: true, force: true }
}
