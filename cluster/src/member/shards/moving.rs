//! The source's side of a move. Its log alone decides the outcome:
//!
//! 1. It logs *copying*, and sends the filters in rounds while they serve.
//! 2. It holds new writes, and sends the rest.
//! 3. It logs *fenced*. From here on the move is sure to end, under this leader or the next.
//! 4. Once that is committed and their mirrors have stopped, it logs the destination as the owner, and tells the other groups.
//!
//! A leader that finds slots copying, with no move under way, calls the move off.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use maybed_engine::{Departure, Round};
use maybed_types::{Assignment, GroupNumber, Phase, ShardMap, Slots};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::link::{ShardAnswer, ShardCall};
use crate::member::Member;
use crate::member::epoch::Epoch;
#[cfg(test)]
use crate::probe::{MoveStep, Sabotage};

/// Writes go on again after this long, however far the last round has come...
const HOLD_LIMIT: Duration = Duration::from_millis(250);
/// ...and after each this many tries, they may be held that much longer.
const TRIES_PER_LIMIT: u32 = 8;
const MAX_TRIES: u32 = 4 * TRIES_PER_LIMIT;
/// The writes that were held get this long to go through before the next try.
const HOLD_PAUSE: Duration = Duration::from_millis(100);
/// Writes are held after a round this small, or else after this many.
const SMALL_ROUND_BYTES: u64 = 2 << 20;
const MAX_ROUNDS: usize = 8;
/// How long a question about a move waits for its end.
const POLL_TIME: Duration = Duration::from_millis(500);
/// Expiry and windows go by the owner's clock, so a clock that is ahead would end keys early.
const MAX_CLOCK_GAP_MS: u64 = 2000;

/// A move that its destination is ready for.
struct Copying<'a> {
    member: &'a Arc<Member>,
    epoch: &'a Epoch,
    assignment: Assignment,
    to: GroupNumber,
    departure: Arc<Mutex<Departure>>,
}

impl Member {
    /// Begins to move those of the slots that this group owns, unless a move is under way.
    pub(super) async fn poll_move(
        self: &Arc<Self>,
        epoch: &Arc<Epoch>,
        (slots, to): (Slots, GroupNumber),
        max_bytes: u64,
    ) -> Result<ShardAnswer, String> {
        let outgoing = &epoch.outgoing;
        if let Ok(turn) = outgoing.turn.clone().try_lock_owned() {
            if let Some((_, _, cause)) =
                outgoing.failure.lock().take().filter(|it| (&it.0, it.1) == (&slots, to))
            {
                return Err(cause);
            }
            if epoch.change_map(|map, own| Ok(owned(map, own, &slots).is_empty() || own == to))? {
                return Ok(self
                    .known_map()
                    .as_deref()
                    .cloned()
                    .map_or(ShardAnswer::Done, ShardAnswer::Map));
            }
            outgoing.max_bytes.store(max_bytes, Relaxed);
            outgoing.sent_bytes.store(0, Relaxed);
            let (member, epoch) = (self.clone(), epoch.clone());
            tokio::spawn(async move {
                let moving =
                    member.stopped.run_until_cancelled(member.run_move(&epoch, &slots, to));
                if let Some(Err(cause)) = moving.await {
                    tracing::warn!("a move to group {to} failed: {}", cause.escape_debug());
                    *epoch.outgoing.failure.lock() = Some((slots, to, cause));
                }
                drop(turn);
            });
        }
        let _ = timeout(POLL_TIME, outgoing.turn.lock()).await;
        Ok(ShardAnswer::Moving { sent_bytes: outgoing.sent_bytes.load(Relaxed) })
    }

    pub(super) async fn settle_if_idle(self: &Arc<Self>, epoch: &Epoch) {
        if let Ok(_turn) = epoch.outgoing.turn.try_lock() {
            // It is tried again.
            let _ = self.settle(epoch).await;
        }
    }

    async fn run_move(
        self: &Arc<Self>,
        epoch: &Epoch,
        wanted: &Slots,
        to: GroupNumber,
    ) -> Result<(), String> {
        self.settle(epoch).await?;
        let known = self.known_map();
        let (slots, assignment) = epoch.change_map(|map, own| {
            known.inspect(|known| map.merge(known));
            if !map.groups().any(|(number, _)| number == to) {
                return Err(format!("the cluster has no group {to}"));
            }
            let slots = owned(map, own, wanted);
            let assignment = map.assign(&slots, own, Phase::Copying(to));
            Ok((slots, assignment))
        })?;
        if slots.is_empty() {
            return Ok(());
        }
        #[cfg(test)]
        MoveStep::Begun.note();
        let fenced = async {
            Copying::begin(self, epoch, &slots, assignment, to).await?.fence(&slots).await
        };
        let fenced = fenced.await;
        let settled = self.settle(epoch).await;
        let held_since = fenced?;
        settled?;
        let (count, held_ms) = (slots.len(), held_since.elapsed().as_millis());
        tracing::info!("moved {count} slots to group {to}, and held their writes for {held_ms} ms");
        Ok(())
    }

    /// Ends the moves that the map shows, of which none may be running.
    async fn settle(self: &Arc<Self>, epoch: &Epoch) -> Result<(), String> {
        let namespace = &epoch.engine().namespace;
        while let Some(own) = namespace.ownership()
            && let Some((_, unsettled)) = (own.map.ranges())
                .find(|(_, whose)| whose.owner == own.number && whose.phase != Phase::Settled)
        {
            let slots = own.map.slots(|whose| whose == unsettled);
            let owner = match unsettled.phase {
                Phase::Fenced(to) => self.release(epoch, slots.clone()).await.map(|()| to)?,
                #[cfg(test)]
                Phase::Copying(to) if Sabotage::UnfinishedMoveGoesThrough.is_on() => to,
                Phase::Copying(_) | Phase::Settled => own.number,
            };
            epoch.change_map(|map, _| Ok(map.assign(&slots, owner, Phase::Settled)))?;
            #[cfg(test)]
            MoveStep::Settled.note();
            epoch.commit().await?;
            #[cfg(test)]
            MoveStep::Committed.note();
            // Writes are held until the new owner hears, and no other group may delay that.
            if owner != own.number {
                self.trade_maps(owner).await;
            }
            let member = self.clone();
            tokio::spawn(async move { member.announce().await });
        }
        Ok(())
    }

    /// Waits until neither a node of this group nor a mirror answers for fenced slots.
    async fn release(&self, epoch: &Epoch, fenced: Slots) -> Result<(), String> {
        let engine = epoch.engine().clone();
        epoch.reach(self.run_blocking(move || engine.moves.end_mirrors(&fenced)).await?).await
    }
}

impl<'a> Copying<'a> {
    async fn begin(
        member: &'a Arc<Member>,
        epoch: &'a Epoch,
        slots: &Slots,
        assignment: Assignment,
        to: GroupNumber,
    ) -> Result<Self, String> {
        epoch.commit().await?;
        let (engine, map) = (epoch.engine(), member.known_map().ok_or("there is no map")?);
        let clock = &engine.namespace.clock;
        let (own_lead_ms, asked_ms) = (clock.wall_lead_ms(), clock.on_wall(clock.now_ms()));
        let map = ShardMap::clone(&map);
        let call = ShardCall::Arrive { map, copying: assignment, wall_lead_ms: own_lead_ms };
        let ShardAnswer::Ready { wall_ms, wall_lead_ms } = member.call_for_move(to, call).await?
        else {
            return Err(format!("the answer of group {to} makes no sense"));
        };
        let answered_ms = clock.on_wall(clock.now_ms());
        let gap_ms = asked_ms.saturating_sub(wall_ms).max(wall_ms.saturating_sub(answered_ms));
        if gap_ms > MAX_CLOCK_GAP_MS {
            return Err(format!("the clock of group {to} is {gap_ms} ms off this group's"));
        }
        let departure =
            engine.moves.depart(slots.clone(), own_lead_ms.saturating_sub(wall_lead_ms));
        Ok(Self { member, epoch, assignment, to, departure: Arc::new(departure.into()) })
    }

    /// Sends everything, and logs the fence. Returns since when writes have been held.
    async fn fence(&self, slots: &Slots) -> Result<Instant, String> {
        for tries in 0..MAX_TRIES {
            for _ in 0..MAX_ROUNDS {
                let round = self.send_round().await?;
                if round.file_bytes + round.log_bytes <= SMALL_ROUND_BYTES {
                    break;
                }
            }
            let (closed, closed_at) = (self.epoch.admissions.close(slots), Instant::now());
            #[cfg(test)]
            MoveStep::Holding.note();
            let mut rest = pin!(self.send_rest());
            match timeout(HOLD_LIMIT * (1 + tries / TRIES_PER_LIMIT), &mut rest).await {
                Ok(Ok(true)) => {
                    let fenced = Phase::Fenced(self.to);
                    self.epoch.change_map(|map, own| Ok(map.assign(slots, own, fenced)))?;
                    #[cfg(test)]
                    MoveStep::Fenced.note();
                    return Ok(closed_at);
                }
                Ok(Ok(false)) => drop(closed),
                Ok(Err(cause)) => return Err(cause),
                Err(_) => {
                    drop(closed);
                    rest.await?;
                }
            }
            sleep(HOLD_PAUSE).await;
        }
        Err("its filters change faster than they can be sent".to_owned())
    }

    /// Returns whether the destination has all that was written before the slots were closed.
    async fn send_rest(&self) -> Result<bool, String> {
        #[cfg(test)]
        if Sabotage::FenceWithoutLastRound.is_on() {
            return Ok(true);
        }
        self.epoch.admissions.drain().await;
        // The sweeper may still drop an expired filter, so one round is not always enough.
        for _ in 0..3 {
            self.epoch.commit().await?;
            if self.send_round().await?.is_empty {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn send_round(&self) -> Result<Round, String> {
        let next_batch = || {
            let departure = self.departure.clone();
            self.member.run_blocking(move || departure.lock().next_batch())
        };
        let departure = self.departure.clone();
        let round = self.member.run_blocking(move || departure.lock().begin_round()).await?;
        if round.file_bytes > self.epoch.outgoing.max_bytes.load(Relaxed) {
            return Err("its filters are too large".to_owned());
        }
        let mut batch = if round.is_empty { Vec::new() } else { next_batch().await? };
        while !batch.is_empty() {
            if self.epoch.generation.journal.has_ended() {
                return Err("this node has lost the lead of its group".to_owned());
            }
            self.epoch.outgoing.sent_bytes.fetch_add(batch.len() as u64, Relaxed);
            let call = ShardCall::Records { copying: self.assignment, records: batch.into() };
            let (sent, next) = tokio::join!(self.member.call_for_move(self.to, call), next_batch());
            batch = sent.and(next)?;
        }
        Ok(round)
    }
}

/// Those of the slots that a group owns.
fn owned(map: &ShardMap, number: GroupNumber, slots: &Slots) -> Slots {
    map.slots(|whose| whose.owner == number).intersection(slots)
}
