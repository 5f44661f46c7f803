//! The destination's side of a move. Each batch is committed and read back before it is answered.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use maybed_engine::Arrival;
use maybed_types::{Assignment, Phase, ShardMap};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::link::ShardAnswer;
use crate::member::Member;
use crate::member::leading::Epoch;
#[cfg(test)]
use crate::probe::MoveStep;

/// Half a filter keeps the log from being shortened. A source may need minutes to copy a large one.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// The moves into a group, each with the assignment that its source has made for it. No other move
/// has the same, so a late message of one that was called off is never taken for the next one's.
#[derive(Default)]
pub struct Arrivals(Mutex<Vec<Waiting>>);

/// One that waits for its next batch.
pub struct Waiting {
    copying: Assignment,
    arrival: Arrival,
    since: Instant,
}

impl Arrivals {
    /// Ends those that the group's map shows to be over, and those whose source has fallen silent.
    pub async fn lock(&self, epoch: &Epoch) -> MutexGuard<'_, Vec<Waiting>> {
        let mut arrivals = self.0.lock().await;
        if let Some(own) = epoch.engine().namespace.ownership() {
            arrivals.retain(|it| {
                it.since.elapsed() < IDLE_LIMIT
                    && own.map.ranges().any(|(_, whose)| whose == it.copying)
            });
        }
        arrivals
    }
}

impl Member {
    pub(super) async fn begin_arrival(
        self: &Arc<Self>,
        epoch: &Epoch,
        news: &ShardMap,
        copying: Assignment,
        source_lead_ms: i64,
    ) -> Result<ShardAnswer, String> {
        self.learn(news);
        let mut arrivals = epoch.shards.arrivals.lock(epoch).await;
        let slots = epoch.change_map(|map, own| {
            map.merge(news);
            let slots = map.slots(|whose| whose == copying);
            match map.group(own) {
                Some(group) if group.has_left => Err(format!("group {own} has left the cluster")),
                _ if copying.phase != Phase::Copying(own) || slots.is_empty() => Err(called_off()),
                _ => Ok(slots),
            }
        })?;
        let engine = epoch.engine().clone();
        let wall_lead_ms = engine.namespace.clock.wall_lead_ms();
        let shift_ms = source_lead_ms.saturating_sub(wall_lead_ms);
        let arrival = self.run_blocking(move || engine.moves.arrive(slots, shift_ms)).await?;
        #[cfg(test)]
        MoveStep::Arriving.note();
        epoch.commit().await?;
        arrivals.push(Waiting { copying, arrival, since: Instant::now() });
        let clock = &epoch.engine().namespace.clock;
        Ok(ShardAnswer::Ready { wall_ms: clock.on_wall(clock.now_ms()), wall_lead_ms })
    }

    pub(super) async fn take_records(
        &self,
        epoch: &Epoch,
        copying: Assignment,
        records: Bytes,
    ) -> Result<ShardAnswer, String> {
        let mut arrivals = epoch.shards.arrivals.lock(epoch).await;
        let index = arrivals.iter().position(|waiting| waiting.copying == copying);
        let mut arrival = arrivals.swap_remove(index.ok_or_else(called_off)?).arrival;
        arrival = self.run_blocking(move || arrival.take(&records).map(|()| arrival)).await?;
        #[cfg(test)]
        MoveStep::BatchLogged.note();
        epoch.commit().await?;
        arrival = self.run_blocking(move || arrival.verify().map(|()| arrival)).await?;
        arrivals.push(Waiting { copying, arrival, since: Instant::now() });
        Ok(ShardAnswer::Done)
    }
}

fn called_off() -> String {
    "the move was called off, or the destination has a new leader".to_owned()
}
