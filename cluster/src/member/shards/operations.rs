//! What an operator can ask of a cluster, through any node.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use maybed_types::{GroupNumber, ShardMap, Slot, Slots};
use tokio::time::{sleep, timeout};

use crate::balance::{self, PlannedMove};
use crate::link::{Report, ShardAnswer, ShardCall};
use crate::member::epoch::Epoch;
use crate::member::{HOLD_TIME, Member, POLL_INTERVAL};

/// The most that is moved for a caller's request, without an operator's word.
const QUICK_MOVE_BYTES: u64 = 32 << 20;

/// Why a cluster has not done what was asked. Asking again is always safe.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ShardError {
    #[error("this node has not joined its cluster yet; its log says what it waits for")]
    NotJoined,
    #[error("this node cannot reach a majority of group {0}")]
    Unavailable(GroupNumber),
    #[error("{0}")]
    Failed(String),
}

/// A cluster as its groups describe it.
pub struct Survey {
    /// All their maps, merged.
    pub map: Arc<ShardMap>,
    /// Of each group that has not left: its report, unless it does not answer.
    pub reports: BTreeMap<GroupNumber, Option<Report>>,
}

impl Member {
    /// Asks every group for its report.
    pub async fn survey(self: &Arc<Self>) -> Result<Survey, ShardError> {
        let mut reports = BTreeMap::new();
        loop {
            // An answer may tell of groups that this node had not heard of.
            let map = self.shard_map().ok_or(ShardError::NotJoined)?;
            let unasked = map.groups().filter(|(number, _)| !reports.contains_key(number));
            let unasked: Vec<_> = unasked.map(|(number, _)| number).collect();
            if unasked.is_empty() {
                reports.retain(|number, _| map.has_group(*number));
                return Ok(Survey { map, reports });
            }
            let answers = unasked.iter().map(|number| self.call_group(*number, ShardCall::Report));
            for (number, answer) in unasked.iter().zip(join_all(answers).await) {
                let Ok(ShardAnswer::Report(report, theirs)) = answer else {
                    reports.insert(*number, None);
                    continue;
                };
                theirs.inspect(|theirs| self.learn(theirs));
                reports.insert(*number, Some(*report));
            }
        }
    }

    /// The moves that even out the groups' memory, or else those that leave `drained` with no slot.
    pub async fn plan_moves(
        self: &Arc<Self>,
        drained: Option<GroupNumber>,
    ) -> Result<Vec<PlannedMove>, ShardError> {
        let Survey { map, reports } = self.survey().await?;
        // No report is needed to move nothing, so a group that is down can be removed.
        if drained.is_some_and(|number| map.group(number).is_some() && !map.involves(number)) {
            return Ok(Vec::new());
        }
        let mut usage = BTreeMap::new();
        for (number, report) in reports {
            usage.extend(report.ok_or(ShardError::Unavailable(number))?.usage);
        }
        balance::plan(&map, &usage, drained).map_err(ShardError::Failed)
    }

    /// Has `from` give those of the slots that it owns to `to`. The move goes on by itself: this
    /// waits for a moment, and gives the bytes sent so far, or `None` once nothing is left to do.
    pub async fn move_slots(
        self: &Arc<Self>,
        (from, to): (GroupNumber, GroupNumber),
        slots: Slots,
    ) -> Result<Option<u64>, ShardError> {
        self.move_up_to(u64::MAX, (from, to), slots).await
    }

    /// Moves a slot to the group that owns another, if that is quickly done.
    pub async fn bring_together(self: &Arc<Self>, slot: Slot, other: Slot) {
        let moving = async {
            while let Some(map) = self.shard_map()
                && let [from, to] = [slot, other].map(|slot| map.assignment(slot).owner)
                && from != to
                && self
                    .move_up_to(QUICK_MOVE_BYTES, (from, to), Slots::from_iter([slot]))
                    .await
                    .is_ok()
            {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(HOLD_TIME, moving).await;
    }

    /// Takes a group that owns no slot out of the cluster, for good.
    pub async fn remove_group(self: &Arc<Self>, number: GroupNumber) -> Result<(), ShardError> {
        let map = self.shard_map().ok_or(ShardError::NotJoined)?;
        let has_left = map.group(number).is_some() && !map.has_group(number);
        if has_left && !self.is_own_group(&map, number) {
            return Ok(());
        }
        let first = map.groups().next().map_or(number, |(first, _)| first);
        let answer = match self.call_group(number, ShardCall::Leave).await {
            // The first may have given out a number that no other group has heard of.
            Err(ShardError::Unavailable(_)) if number != first => {
                self.call_group(first, ShardCall::Evict(number)).await
            }
            answer => answer,
        };
        if let ShardAnswer::Map(map) = answer? {
            self.learn(&map);
        }
        Ok(())
    }

    pub(super) async fn report(&self, epoch: &Epoch) -> Result<ShardAnswer, String> {
        let (engine, namespace) = (epoch.engine().clone(), &epoch.engine().namespace);
        // Another engine's count begins anew.
        let run = self.replica.store.node ^ namespace.opened_at_ms().rotate_left(24);
        let report = Report {
            renames_mark: run.wrapping_add(namespace.replacing_renames()),
            usage: self
                .run_blocking(move || Ok(engine.moves.usage().into_iter().collect()))
                .await?,
            max_memory_bytes: namespace.budget().limit(),
            has_lost_names: namespace.has_lost_names(),
        };
        Ok(ShardAnswer::Report(Box::new(report), self.known_map().as_deref().cloned()))
    }

    /// Makes a call for a move, whose failure is told in words.
    pub(super) async fn call_for_move(
        self: &Arc<Self>,
        number: GroupNumber,
        call: ShardCall,
    ) -> Result<ShardAnswer, String> {
        self.call_group(number, call).await.map_err(|error| match error {
            ShardError::Failed(cause) => format!("group {number}: {cause}"),
            _ => format!("group {number} does not answer"),
        })
    }

    async fn move_up_to(
        self: &Arc<Self>,
        max_bytes: u64,
        (from, to): (GroupNumber, GroupNumber),
        slots: Slots,
    ) -> Result<Option<u64>, ShardError> {
        match self.call_group(from, ShardCall::Move { slots, to, max_bytes }).await? {
            ShardAnswer::Moving { sent_bytes } => return Ok(Some(sent_bytes)),
            ShardAnswer::Map(map) => self.learn(&map),
            _ => {}
        }
        Ok(None)
    }

    async fn call_group(
        self: &Arc<Self>,
        number: GroupNumber,
        call: ShardCall,
    ) -> Result<ShardAnswer, ShardError> {
        let map = self.shard_map().ok_or(ShardError::NotJoined)?;
        if map.group(number).is_none() {
            return Err(ShardError::Failed(format!("the cluster has no group {number}")));
        }
        match self.ask_group(&map, number, call).await {
            Ok(ShardAnswer::Failed(cause)) => Err(ShardError::Failed(cause)),
            answer => answer.map_err(|_| ShardError::Unavailable(number)),
        }
    }
}
