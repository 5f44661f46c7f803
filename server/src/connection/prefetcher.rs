//! Prefetches the filters of pipelined commands that are carried out one by one.

use maybed_engine::{NAMES_AT_ONCE, Namespace};
use maybed_protocol::Decoder;

use crate::access::Caller;

/// Input that gives no names is passed over in steps of this size.
const SKIPPED_BYTES: usize = 1024;

/// How far one turn has looked ahead in its input.
#[derive(Default)]
pub struct Prefetcher {
    /// It looks again once no more than this much is unread. With 0 it does not, in this turn.
    unseen_bytes: Option<usize>,
}

impl Prefetcher {
    /// Follows a command that was carried out by itself. `unread` is the input after it.
    #[inline]
    pub fn advance(
        &mut self,
        decoder: &Decoder,
        unread: &[u8],
        caller: &Caller,
        namespace: &Namespace,
    ) {
        if unread.is_empty() || self.unseen_bytes.is_some_and(|bytes| unread.len() > bytes) {
            return;
        }
        if !caller.is_authenticated() || !namespace.is_worth_prefetching() {
            return self.unseen_bytes = Some(0);
        }
        let mut names = Vec::with_capacity(NAMES_AT_ONCE);
        let seen_bytes = decoder.upcoming_names(unread, NAMES_AT_ONCE, &mut names);
        if seen_bytes == 0 {
            return self.unseen_bytes = Some(unread.len().saturating_sub(SKIPPED_BYTES));
        }
        // The time that it takes would tell which of another team's names are in use.
        names.retain(|name| caller.sees(name));
        names.dedup();
        namespace.prefetch(&names);
        self.unseen_bytes = Some(unread.len() - seen_bytes);
    }
}
