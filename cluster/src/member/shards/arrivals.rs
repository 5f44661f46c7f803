//! The destination's side of a move. Each batch is committed and read back before it is answered.

use std::sync::Arc;

use bytes::Bytes;
use maybed_types::{Assignment, Phase, ShardMap};
use tokio::time::Instant;

use crate::link::ShardAnswer;
use crate::member::Member;
use crate::member::epoch::Epoch;
use crate::member::moves::Waiting;
#[cfg(test)]
use crate::probe::MoveStep;

impl Member {
    pub(super) async fn begin_arrival(
        self: &Arc<Self>,
        epoch: &Epoch,
        newer: &ShardMap,
        copying: Assignment,
        source_lead_ms: i64,
    ) -> Result<ShardAnswer, String> {
        self.learn(newer);
        let mut arrivals = epoch.arrivals.lock(epoch.engine()).await;
        let slots = epoch.change_map(|map, own| {
            map.merge(newer);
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
        let mut arrivals = epoch.arrivals.lock(epoch.engine()).await;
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
