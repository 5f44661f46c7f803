//! `which`: the same keys, asked of every filter with a prefix.
//!
//! A filter answers all the keys before the next is touched, so each is paged in once and only
//! one need fit in memory. Filters that hash alike are asked one after another.

use std::collections::HashMap;
use std::sync::Arc;

use maybed_engine::{Entry, Error as EngineError, KeyRun, Name, RUN_KEYS};
use maybed_protocol::{
    Error, ErrorCode, Keys, MAX_WHICH_ANSWERS, Reply, State, WhichRow, escape_name,
};

use super::Executor;
use super::keys::RUN_WORK;
use crate::errors::{from_engine, too_many_answers};

/// Hashing this much takes about as long as checking a key.
const BYTES_PER_WORK: usize = 16;

impl Executor<'_> {
    pub(super) async fn which(
        &mut self,
        prefix: &[u8],
        keys: Keys<'_>,
        names_only: bool,
    ) -> Result<Reply, Error> {
        // It would wait for other transactions' filters while they wait for its own.
        if self.claim.is_some() {
            return Err(Error::new(ErrorCode::Conflict, "which cannot be part of a transaction"));
        }
        // A filter that is left out reads as one that lacks the keys.
        if self.engine.namespace.has_lost_names() {
            return Err(from_engine(EngineError::NamesMayBeLost));
        }
        let filters = self.with_filters(prefix, in_asking_order).await;
        if filters.len().saturating_mul(keys.len()) > MAX_WHICH_ANSWERS {
            return Err(too_many_answers(filters.len()));
        }
        let run = |start| KeyRun::new(keys.slice(start..keys.len().min(start + RUN_KEYS)));
        let mut runs: Vec<_> = (0..keys.len()).step_by(RUN_KEYS).map(run).collect();
        let mut rows = vec![None; filters.len()];
        let mut answers = Vec::new();
        for Listed { place, name, entry } in filters {
            for (index, run) in runs.iter_mut().enumerate() {
                let asked =
                    self.retry(|engine, _| engine.keys.ask(&entry, run, &mut answers)).await?;
                let Some(asked) = asked else { continue };
                if !names_only || answers[0] {
                    let row = rows[place].get_or_insert_with(|| WhichRow::new(name.to_vec()));
                    row.note(asked.state, asked.rate, asked.size);
                    row.extend(index * RUN_KEYS, &answers);
                }
                self.pace(answers.len() + asked.hashed_bytes / BYTES_PER_WORK + RUN_WORK).await;
            }
        }
        let mut rows: Vec<WhichRow> = rows.into_iter().flatten().collect();
        if names_only {
            return names(rows);
        }
        // A filter that was dropped midway holds none of the remaining keys.
        rows.iter_mut().for_each(|row| row.bitmap.resize(keys.len().div_ceil(8), 0));
        Ok(Reply::Which(rows))
    }
}

struct Listed {
    /// In the order of names.
    place: usize,
    name: Name,
    entry: Arc<Entry>,
}

fn in_asking_order(mut page: Vec<(Name, Arc<Entry>)>) -> Vec<Listed> {
    page.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let listed = |(place, (name, entry))| Listed { place, name, entry };
    let mut filters: Vec<Listed> = page.into_iter().enumerate().map(listed).collect();
    let mut first_places = HashMap::new();
    filters.sort_by_cached_key(|listed| {
        *first_places.entry(listed.entry.definition.settings.hasher).or_insert(listed.place)
    });
    filters
}

/// A list of names has no place to say that a filter could not answer.
fn names(rows: Vec<WhichRow>) -> Result<Reply, Error> {
    if let Some(row) = rows.iter().find(|row| row.state == State::Damaged) {
        let message = format!(
            "filter {} is damaged and may hold the key: rebuild, reset or drop it; which-many \
             answers for the others",
            escape_name(&row.name)
        );
        return Err(Error::new(ErrorCode::Damaged, message));
    }
    Ok(Reply::Names(rows.into_iter().map(|row| row.name).collect()))
}
