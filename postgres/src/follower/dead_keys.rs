//! Telling when a filter has enough keys of rows that are gone to be worth a rebuild.

use std::time::{Duration, Instant};

use crate::source::table::Table;

/// Fewer dead keys are not worth a copy.
const MIN_DEAD_KEYS: i64 = 1000;
/// PostgreSQL's count of rows lags, so dead keys must show for this long.
const DEAD_TIME: Duration = Duration::from_secs(3);

/// The filter's keys beyond the table's rows. Repeated keys and NULLs make that an offset.
#[derive(Default)]
pub struct DeadKeys {
    copies: u64,
    offset: i64,
    since: Option<Instant>,
}

impl DeadKeys {
    pub fn new(copies: u64) -> Self {
        Self { copies, ..Self::default() }
    }

    pub fn are_too_many(&mut self, copies: u64, size: u64, table: &Table, max_share: f64) -> bool {
        let surplus = size.cast_signed().saturating_sub_unsigned(table.counted_rows);
        if copies != self.copies {
            *self = Self { copies, offset: surplus, since: None };
        }
        self.offset = self.offset.min(surplus);
        // After a crash of PostgreSQL, all rows seem gone until it has counted them again.
        let dead = (surplus - self.offset).min(table.changed_rows.cast_signed());
        let are_many = dead >= MIN_DEAD_KEYS && dead as f64 > max_share * size as f64;
        self.since = are_many.then(|| self.since.unwrap_or_else(Instant::now));
        self.since.is_some_and(|since| since.elapsed() >= DEAD_TIME)
    }
}
