//! What the tests share: a server in a temporary folder, connections to it, and numbered keys.

mod adders;
mod commands;
mod connection;
mod http;
mod keys;
mod server;

use std::time::{Duration, Instant};

pub use adders::Adders;
pub use commands::{BINARY, Finished, code_blocks, command, fail, feed, isolated, maybed, succeed};
pub use connection::Connection;
pub use http::exchange;
pub use keys::{key, keys, lines};
pub use server::{Server, Stop};

/// How long anything may take before a test gives up. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Fails unless `text` holds every one of `parts`, in any letter case.
#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.to_lowercase().contains(&part.to_lowercase()), "no {part:?} in {text:?}");
    }
}

/// The words in backquotes in the first column of a page's tables.
pub fn first_column(page: &str) -> Vec<&str> {
    let cells = page.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}
