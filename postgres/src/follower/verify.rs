//! Checking every row against the filter.

use maybed_client::State;
use tokio::time::sleep;

use super::Follow;
use crate::error::{Result, refused};
use crate::source::keys::KeyBatch;
use crate::source::rows::Rows;
use crate::source::table::{Purpose, Table};

const MAX_EXAMPLES: usize = 10;

/// What the filter said to the table's rows.
#[derive(Debug, Default)]
pub struct Verified {
    /// How many rows have a key.
    pub rows: u64,
    /// How many of those got No.
    pub denied: u64,
    /// The first few of their keys.
    pub examples: Vec<Vec<u8>>,
}

/// Fails if the filter is loading at any check, since it then says Yes to anything.
pub async fn verify(follow: &Follow) -> Result<Verified> {
    let (Follow { filter, table, column, .. }, source) = (follow, follow.source());
    let mut sql = source.connect().await?;
    let table = Table::inspect(&mut sql, &source, (table, column), Purpose::Reading).await?;
    let mut rows = Rows::read(&mut sql, &table).await?;
    let (mut keys, mut verified) = (KeyBatch::default(), Verified::default());
    let mut is_first = true;
    loop {
        let has_more = rows.next(&mut keys).await?;
        // The rows are those of one moment before this, and the newest may still be on their way.
        if let Some(max_lag) = follow.max_lag.filter(|_| std::mem::take(&mut is_first)) {
            sleep(max_lag).await;
        }
        let (answers, info) = tokio::try_join!(filter.check_many(keys.iter()), filter.info())?;
        if info.state != State::Ready {
            return refused(format!("the filter is {}, so its answers prove nothing", info.state));
        }
        verified.rows += keys.len() as u64;
        for (key, _) in keys.iter().zip(answers).filter(|(_, is_yes)| !is_yes) {
            verified.denied += 1;
            verified
                .examples
                .extend((verified.examples.len() < MAX_EXAMPLES).then(|| key.to_vec()));
        }
        (follow.progress)(
            has_more.then_some((verified.rows, table.estimated_rows.max(verified.rows))),
        );
        if !has_more {
            return Ok(verified);
        }
    }
}
