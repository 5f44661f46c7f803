//! Adding the keys of changes, and passing on each position once they are acknowledged.

use std::convert::Infallible;

use maybed_client::Batch;

use super::shared::Shared;
use super::target::Target;
use crate::error::{Error, Result};
use crate::source::changes::{Message, Replication};
use crate::source::keys::KeyBatch;
use crate::source::pgoutput::{Decoder, Event};

/// Any user of the database can write such messages.
const MAX_DEFINITIONS: usize = 10_000;

/// One batch is added while the next is gathered, so commits that come together share a sync.
pub async fn run(shared: &Shared<'_>, mut replication: Replication) -> Result<Infallible> {
    let filter = &shared.filter;
    let (mut decoder, mut keys) =
        (Decoder::new(&shared.table, &shared.source.name), KeyBatch::default());
    // With the position that is safe once it is acknowledged.
    let mut adding: Option<(Batch, u64)> = None;
    let (mut received, mut slot_position) = (0, shared.stored.get());
    loop {
        while !keys.is_full()
            && let Some(message) = replication.buffered()?
        {
            let event = match message {
                Message::Data(_, change) => decoder.decode(change, &mut keys)?,
                Message::Reached(position) => Some(Event::Commit(position)),
            };
            match event {
                Some(Event::Commit(position)) => received = position.max(received),
                Some(Event::Definition(id)) => pause_for_definition(shared, id).await?,
                None => {}
            }
        }
        let mut safe = 0;
        if adding.is_none() && keys.is_empty() {
            safe = received;
        } else if adding.is_none() {
            adding = Some((filter.add_many(keys.iter()), received));
            keys.clear();
            continue;
        }
        if safe <= *shared.position.borrow() {
            let added = async {
                let Some((batch, position)) = &mut adding else {
                    return std::future::pending().await;
                };
                batch.await.map(|_| *position)
            };
            tokio::select! {
                biased;
                position = added => (safe, adding) = (position?, None),
                is_due = replication.wait(!keys.is_full()) => if is_due? {
                    replication.report().await?;
                },
            }
        }
        drop(shared.confirming.lock().await);
        shared
            .position
            .send_if_modified(|position| std::mem::replace(position, safe.max(*position)) < safe);
        if shared.stored.get() > slot_position {
            slot_position = shared.stored.get();
            replication.move_slot(slot_position).await?;
        }
    }
}

/// Makes the filter answer Yes before the transaction is confirmed, and so before it is visible.
async fn pause_for_definition(shared: &Shared<'_>, id: u64) -> Result<()> {
    let mut definitions = shared.definitions.lock().await;
    if definitions.len() >= MAX_DEFINITIONS {
        return Err(Error::NeedsCopy("too many transactions may have changed the table"));
    }
    if definitions.last() != Some(&id) {
        definitions.push(id);
        Target(&shared.filter).lapse().await?;
    }
    Ok(())
}
