//! Writes and checks through any node of a cluster, made as the server makes them.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use maybed_types::slot_of;

use crate::link::{decode, encode};
use crate::probe::Sabotage;
use crate::simulation::requests::{self, Outcome, Write};
use crate::{ForwardError, Member, ReadHandler};

const MAX_ROUNDS: u64 = 20;
const PAUSE: Duration = Duration::from_millis(20);

/// Answers `None` unless its group serves the filter and can say.
pub fn read_handler(member: Weak<Member>) -> ReadHandler {
    let read = async |member: Arc<Member>, (name, key): (String, u64)| {
        let engine = member.fresh_engine().await.ok()?;
        let is_served = member.served_by(&engine).has(slot_of(name.as_bytes()));
        (is_served || Sabotage::SkippedOwnershipCheck.is_on()).then_some(())?;
        requests::answer(&engine, &name, key).await
    };
    Box::new(move |request| {
        let answer = read(member.upgrade().unwrap(), decode(&request).unwrap());
        answer.map(|answer| encode(&answer).unwrap()).boxed()
    })
}

pub async fn write(member: &Arc<Member>, write: &Write, key: u64) -> Outcome {
    for round in 0..MAX_ROUNDS {
        match ask(member, write.name(), (key, round), (encode(write).unwrap(), true)).await {
            Ok(Outcome::NotDone) => {}
            Ok(outcome) => return outcome,
            Err(ForwardError::Unavailable(_)) => break,
            Err(ForwardError::OutcomeUnknown) => return Outcome::Unknown,
        }
    }
    Outcome::NotDone
}

pub async fn check(member: &Arc<Member>, name: &str, key: u64) -> Option<bool> {
    for round in 0..MAX_ROUNDS {
        let request = (encode(&(name, key)).unwrap(), false);
        if let Some(answer) = ask(member, name, (key, round), request).await.ok()? {
            return Some(answer);
        }
    }
    None
}

/// Some calls first go to any group, as those of a node with an old map do.
async fn ask<T: serde::de::DeserializeOwned>(
    member: &Arc<Member>,
    name: &str,
    (key, round): (u64, u64),
    request: (bytes::Bytes, bool),
) -> Result<T, ForwardError> {
    if round > 0 {
        tokio::time::sleep(PAUSE).await;
    }
    let map = member.shard_map().ok_or(ForwardError::Unavailable(crate::Unavailable))?;
    let astray = map.groups().nth(key as usize % 6).filter(|_| round == 0);
    let number = astray.map_or(map.assignment(slot_of(name.as_bytes())).owner, |(it, _)| it);
    if round > 1 {
        member.refresh_map(&map, number).await;
    }
    Ok(decode(&member.send_to_group(&map, number, request).await?).unwrap())
}
