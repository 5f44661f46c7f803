//! Mirrors of the group's filters, with the real copy and clocks that drift.
//!
//! Each calls whichever node takes itself for the leader. It is checked at every tick, also while
//! it is paused or cut off, so a lease that outlasts the server's wait shows at once.

use std::sync::Arc;

use futures_util::FutureExt;
use maybed_engine::{MirrorId, MirrorLimits, Poll};
use maybed_mirror::{Reader, Update, Writer};
use tokio::task::JoinHandle;

use super::faults::Mix;
use super::group::Group;
use super::history::{BLOOM, CUCKOO};
use super::run::{form, suffer, with_group};
use super::{MAX_SEEDS_TO_SEARCH, seeds};
use crate::Member;
use crate::probe::{SABOTAGE, Sabotage};

const LIMITS: MirrorLimits =
    MirrorLimits { max_bytes: u64::MAX, may_export: true, max_mirrors: 99 };
const LEASES_MS: [Option<u16>; 4] = [Some(1000), Some(1000), Some(300), None];
/// A call with no reply is given up after this long.
const TIMEOUT_MS: u64 = 1500;

struct Mirror {
    name: &'static str,
    /// How many nanoseconds its clock counts in a millisecond.
    ns_per_ms: u64,
    reader: Reader,
    copy: Option<Copy>,
    machine: usize,
    /// With when it was made.
    call: Option<(JoinHandle<Option<Reply>>, u64)>,
    /// It neither sends nor receives before this.
    silent_until_ms: u64,
}

struct Copy {
    id: MirrorId,
    applied: u64,
    writer: Writer,
}

enum Reply {
    Snapshot { id: MirrorId, sequence: u64, file: Vec<u8> },
    Update(Vec<u8>),
}

/// Returns how many checks the mirrors answered.
fn run(seed: u64, mix: Mix) -> Result<u64, String> {
    let mut answered = 0;
    with_group(seed, |group| {
        form(group)?;
        let mut mirrors = [BLOOM, BLOOM, CUCKOO].map(|name| Mirror::new(name, group));
        suffer(group, mix, |group| {
            change_a_lease(group);
            for mirror in &mut mirrors {
                mirror.exchange(group);
                answered += mirror.check(group);
            }
        })
    })?;
    Ok(answered)
}

/// Filters get a lease soon, and now and then a shorter one or none.
fn change_a_lease(group: &mut Group) {
    let lease_ms = group.rng.choice(LEASES_MS).flatten();
    let (name, machine) =
        ([BLOOM, CUCKOO][group.rng.usize(..2)], group.rng.usize(..group.machines.len()));
    if let Some(process) = &group.machines[machine].process
        && group.rng.u8(..if lease_ms == Some(1000) { 8 } else { 40 }) == 0
    {
        process.spawn(|member| set_lease(member, name, lease_ms));
    }
}

async fn set_lease(member: Arc<Member>, name: &str, lease_ms: Option<u16>) -> Option<()> {
    let writing = member.begin_write()?;
    writing.engine().namespace.claim(&[name]).ok()?.set_lease(name.as_bytes(), lease_ms).ok()
}

impl Mirror {
    fn new(name: &'static str, group: &mut Group) -> Self {
        let ns_per_ms = group.rng.choice([950_000, 1_000_000, 1_050_000]).unwrap();
        let (reader, copy, machine, call, silent_until_ms) = Default::default();
        Self { name, ns_per_ms, reader, copy, machine, call, silent_until_ms }
    }

    fn exchange(&mut self, group: &mut Group) {
        if group.rng.u16(..300) == 0 {
            self.silent_until_ms = group.now_ms + group.rng.u64(..1500);
        }
        if group.now_ms < self.silent_until_ms {
            return;
        }
        if let Some((call, sent_ms)) = &mut self.call {
            match (call.now_or_never(), *sent_ms) {
                (None, sent_ms) if group.now_ms < sent_ms + TIMEOUT_MS => return,
                (Some(Ok(Some(reply))), sent_ms) => self.take(reply, sent_ms),
                _ => self.machine = group.rng.usize(..group.machines.len()),
            }
        }
        let (name, poll) = (self.name, self.copy.as_ref().map(Copy::poll));
        let call = group.machines[self.machine]
            .process
            .as_ref()
            .map(|process| (process.spawn(move |member| serve(member, name, poll)), group.now_ms));
        if call.is_none() {
            self.machine = group.rng.usize(..group.machines.len());
        }
        self.call = call;
    }

    fn take(&mut self, reply: Reply, sent_ms: u64) {
        match reply {
            Reply::Snapshot { id, sequence, file } => {
                let writer = Writer::load(&self.reader, &mut &file[..], u64::MAX).unwrap();
                self.copy = Some(Copy { id, applied: sequence, writer });
            }
            Reply::Update(bytes) => match Update::decode(&bytes).zip(self.copy.as_mut()) {
                Some((update, copy)) => {
                    copy.writer.apply(&update, sent_ms * self.ns_per_ms).unwrap();
                    copy.applied = update.sequence;
                }
                None => self.copy = None,
            },
        }
    }

    fn check(&self, group: &mut Group) -> u64 {
        let (history, mut answered) = (&mut *group.history.lock(), 0);
        for _ in 0..3 {
            if let Some(call) =
                history.begin_check(&mut group.rng).filter(|call| call.what == self.name)
                && let key = (call.key as u64).to_le_bytes()
                && let Some(is_yes) = self.reader.check(&key, || group.now_ms * self.ns_per_ms)
            {
                history.end_check(&call, is_yes);
                answered += 1;
            }
        }
        answered
    }
}

impl Copy {
    fn poll(&self) -> Poll {
        Poll { id: self.id, applied: self.applied, checks: 0 }
    }
}

/// Does what the server does for a poll, or else for a new mirror. `None` stands for an error.
async fn serve(member: Arc<Member>, name: &str, poll: Option<Poll>) -> Option<Reply> {
    let engine = member.begin_write()?.engine().clone();
    let Some(poll) = poll else {
        let (new, mut file) = (engine.mirrors.open(name.as_bytes(), LIMITS).ok()?, Vec::new());
        while (file.len() as u64) < new.size_bytes {
            file.extend(engine.mirrors.read(new.id, file.len() as u64).ok()?);
        }
        return Some(Reply::Snapshot { id: new.id, sequence: new.sequence, file });
    };
    let polled = engine.mirrors.poll(name.as_bytes(), poll, member.still_leads(&engine));
    let (update, ticket) = polled.await.ok()?.unwrap_or_default();
    super::requests::commits(&engine, ticket).await.then_some(Reply::Update(update))
}

fn mix(seed: u64) -> Mix {
    if seed.is_multiple_of(2) { Mix::Everything } else { Mix::PartitionsAndPauses }
}

#[track_caller]
fn require_caught(sabotage: Sabotage) {
    SABOTAGE.set(Some(sabotage));
    let mut failures = (0..MAX_SEEDS_TO_SEARCH).filter_map(|seed| run(seed, Mix::Everything).err());
    assert!(failures.any(|failure| failure.contains("gets No")));
}

#[test]
fn no_mirror_denies_an_acknowledged_key_through_every_fault() {
    let answered: u64 = seeds(4).map(|seed| run(seed, mix(seed)).unwrap()).sum();
    assert!(answered > 500, "the mirrors answered only {answered} checks");
}

#[test]
fn the_simulation_catches_a_skipped_wait_for_mirrors() {
    require_caught(Sabotage::SkippedWaitForMirrors);
}

#[test]
fn the_simulation_catches_a_skipped_wait_after_an_election() {
    require_caught(Sabotage::SkippedWaitAfterElection);
}
