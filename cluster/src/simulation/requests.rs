//! Writes and checks through a member, made as the server makes them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use maybed_engine::{
    Blocked, Definition, Destination, Durability, Engine, EngineOptions, Error, Name, NewFilter,
    Next, Retry, SimulatedDisk, Status, Target, Ticket,
};
use maybed_filter::{Budget, Change, Defaults, Settings};
use maybed_types::{Keys, OptionError, Span, SyncMode, slot_of};
use serde::{Deserialize, Serialize};

use crate::link::{decode, encode};
use crate::probe::{IS_SENDING_CHUNKS, Sabotage};
use crate::{ForwardError, Member, WriteHandler, Writing};

const ONE_KEY: [Span; 1] = [Span { start: 0, end: 8 }];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Write {
    Create {
        name: String,
        is_cuckoo: bool,
    },
    Add(String, u64),
    /// Two copies, so that one removal must leave the key there.
    AddTwice(String, u64),
    Remove(String, u64),
    Rename(String, String),
    Drop(String),
    Merge {
        source: String,
        destination: String,
    },
    /// Of a filter that holds this key.
    Import(String, u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Changed,
    /// The key was there already or was not there to remove, or the name was taken.
    Unchanged,
    NoSuchFilter,
    /// No leader took it, or its group does not serve the filter.
    NotDone,
    Unknown,
}

impl Write {
    /// The filter that it is about.
    pub fn name(&self) -> &str {
        let (Self::Create { name, .. }
        | Self::Add(name, _)
        | Self::AddTwice(name, _)
        | Self::Remove(name, _)
        | Self::Rename(name, _)
        | Self::Merge { destination: name, .. }
        | Self::Import(name, _)
        | Self::Drop(name)) = self;
        name
    }
}

pub fn handler() -> WriteHandler {
    Box::new(|writing, request| {
        async move { encode(&lead(writing, &decode(&request).unwrap()).await).unwrap() }.boxed()
    })
}

pub async fn write(member: &Arc<Member>, write: &Write) -> Outcome {
    if let Some(writing) = member.begin_write() {
        return lead(writing, write).await;
    }
    match member.forward_patiently(encode(write).unwrap()).await {
        Ok(reply) => decode(&reply).unwrap(),
        Err(ForwardError::Unavailable(_)) => Outcome::NotDone,
        Err(ForwardError::OutcomeUnknown) => Outcome::Unknown,
    }
}

/// A missing filter counts as No. `None` stands for an error.
pub async fn check(member: &Member, name: &str, key: u64) -> Option<bool> {
    let engine = match Sabotage::SkippedReadBarrier.is_on() {
        true => member.slot().get(),
        false => member.fresh_engine().await.ok()?,
    };
    answer(&engine, name, key).await
}

/// What an engine that is fresh may tell a caller.
pub async fn answer(engine: &Engine, name: &str, key: u64) -> Option<bool> {
    let answer = holds(engine, name, key).ok().filter(|_| !engine.is_retired())?;
    commits(engine, engine.namespace.journal.last_removal()).await.then_some(answer)
}

pub fn holds(engine: &Engine, name: &str, key: u64) -> Result<bool, Error> {
    let (key, mut answers) = (key.to_le_bytes(), Vec::new());
    let mut target = Target::new(name.as_bytes(), None);
    let check = || engine.keys.check(&mut target, None, Keys::new(&key, &ONE_KEY), &mut answers);
    match retry(engine, check) {
        Err(Error::NoSuchFilter(_)) => Ok(false),
        outcome => outcome.map(|()| answers[0]),
    }
}

/// Changes a leader's filters, and waits for no commit.
pub fn perform(engine: &Engine, write: &Write) -> Outcome {
    perform_for_ticket(engine, write, &Cell::default())
}

/// `ticket` is given what a change of keys must wait for.
fn perform_for_ticket(engine: &Engine, write: &Write, ticket: &Cell<Ticket>) -> Outcome {
    let change = |name: &String, change, key: &u64| {
        let (key, mut answers) = (key.to_le_bytes(), Vec::new());
        let (keys, mut target) = (Keys::new(&key, &ONE_KEY), Target::new(name.as_bytes(), None));
        engine.keys.change(&mut target, None, change, (keys, 0..1), &mut answers)?;
        ticket.set(target.ticket);
        Ok(answers[0])
    };
    let claim = |names: &[&String]| engine.namespace.claim(names);
    let outcome = retry(engine, || {
        match write {
            Write::Add(name, key) => return change(name, Change::Add, key),
            Write::AddTwice(name, key) => {
                change(name, Change::Add, key)?;
                change(name, Change::Add, key)?;
            }
            Write::Remove(name, key) => return change(name, Change::Remove, key),
            Write::Create { name, is_cuckoo } => {
                claim(&[name])?.create(name.as_bytes(), new_filter(*is_cuckoo), None)?;
            }
            Write::Rename(from, to) => {
                claim(&[from, to])?.rename(from.as_bytes(), to.as_bytes(), false)?;
            }
            Write::Drop(name) => claim(&[name])?.drop_filter(name.as_bytes())?,
            Write::Merge { source, destination } => {
                engine.algebra.merge(destination.as_bytes(), &[source.as_bytes()], None)?;
            }
            Write::Import(name, key) => import(engine, name, *key)?,
        }
        Ok(true)
    });
    match outcome {
        Ok(true) => Outcome::Changed,
        Ok(false) | Err(Error::Exists(_)) => Outcome::Unchanged,
        Err(Error::NoSuchFilter(_)) => Outcome::NoSuchFilter,
        Err(_) => Outcome::Unknown,
    }
}

fn import(engine: &Engine, name: &str, key: u64) -> Result<(), Error> {
    let options = EngineOptions::new(Budget::unlimited(), SyncMode::Os);
    let other = Engine::open(Arc::new(SimulatedDisk::new(key)), options).unwrap();
    perform(&other, &Write::Create { name: name.to_owned(), is_cuckoo: key % 2 == 1 });
    perform(&other, &Write::Add(name.to_owned(), key));
    other.log.flush(true).unwrap();
    let (_, file) = export_all(&other)?.pop_first().unwrap();
    let attributes = new_filter(false).attributes(name.as_bytes());
    let destination =
        Destination { attributes, durability: Durability::Disk, replace: false, force: false };
    let transfer = engine.transfers.begin_import(destination, file.len() as u64)?;
    engine.transfers.write_import(transfer, 0, &file).map(drop)
}

/// The file of each filter.
pub fn export_all(engine: &Engine) -> Result<BTreeMap<Name, Vec<u8>>, Error> {
    let export = |name: Name| {
        let (transfer, size_bytes) = engine.transfers.begin_export(&name)?;
        let mut file = Vec::new();
        while (file.len() as u64) < size_bytes {
            file.extend(engine.transfers.read_export(transfer, file.len() as u64)?);
        }
        Ok((name, file))
    };
    engine.namespace.page(0, usize::MAX, None).0.into_iter().map(|(name, _)| export(name)).collect()
}

async fn lead(writing: Writing, write: &Write) -> Outcome {
    if !writing.served().has(slot_of(write.name().as_bytes())) {
        return Outcome::NotDone;
    }
    let engine = writing.engine().clone();
    if let Write::Merge { .. } | Write::Import(..) = write {
        // These would wait for a commit, or for memory, on the only thread.
        let all = Ticket::committed(engine.namespace.journal.end());
        let budget = engine.namespace.budget();
        if !commits(&engine, all).await || budget.used() > budget.limit() / 2 {
            return Outcome::NotDone;
        }
        IS_SENDING_CHUNKS.set(true);
    }
    let mut ticket = Cell::default();
    let outcome = perform_for_ticket(&engine, write, &ticket);
    IS_SENDING_CHUNKS.set(false);
    if Sabotage::SkippedWaitForMirrors.is_on() {
        ticket.take();
    }
    ticket.get_mut().merge(writing.finish());
    let ticket = ticket.into_inner();
    if Sabotage::AcknowledgementBeforeCommit.is_on() || commits(&engine, ticket).await {
        outcome
    } else {
        Outcome::Unknown
    }
}

pub async fn commits(Engine { namespace, .. }: &Engine, ticket: Ticket) -> bool {
    namespace.reach(ticket).await
}

fn retry<T>(engine: &Engine, mut attempt: impl FnMut() -> Result<T, Blocked>) -> Result<T, Error> {
    let mut retry = Retry::default();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Blocked::Failed(error)) => return Err(error),
            Err(Blocked::Needs(work)) => {
                if engine.pager.unblock(work, &mut retry)? == Next::Soon {
                    return Err(Error::ReadFailed("there is no room before a commit".to_owned()));
                }
            }
            Err(Blocked::Busy | Blocked::Backlog(_)) => panic!("a call waits for nobody"),
        }
    }
}

/// Small, so that it grows, and too exact to give a false positive in any run.
fn new_filter(is_cuckoo: bool) -> NewFilter {
    let options = if is_cuckoo { "kind=cuckoo" } else { "kind=bloom" }.parse().unwrap();
    let settings = Settings::from_options(&options, Defaults { capacity: 30, prob: 1e-8 }, |key| {
        key.fill(7);
        Ok::<_, OptionError>(())
    });
    let definition = Definition { settings: settings.unwrap(), durability: Durability::Disk };
    NewFilter { definition, expires_at_ms: None, status: Status::Ready, lease_ms: None, tag: None }
}
