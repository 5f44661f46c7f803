//! Refuses the removals that have waited behind a slow command.
//!
//! A Redis client that hears nothing for 3 s sends its unanswered commands again, on another
//! connection. A removal that runs twice can take out another key.

use std::time::Duration;

use maybed_protocol::{KeyOp, Request, ScriptOp};

use crate::metrics::CoarseInstant;

/// Longer than the deadline of a write.
const LONG: Duration = Duration::from_millis(2500);

pub struct LateRemovals {
    since: CoarseInstant,
    /// A request has taken long, and what had arrived by its end has not all been dealt with.
    was_long: bool,
    /// The input is read first, to tell what had arrived from what follows the replies.
    holds_replies: bool,
}

impl LateRemovals {
    pub fn new() -> Self {
        Self { since: CoarseInstant::now(), was_long: false, holds_replies: false }
    }

    #[inline]
    pub fn begin_turn(&mut self) {
        self.since = CoarseInstant::now();
    }

    #[inline]
    pub fn end_request(&mut self) {
        let now = CoarseInstant::now();
        if now.since(std::mem::replace(&mut self.since, now)) >= LONG {
            (self.was_long, self.holds_replies) = (true, true);
        }
    }

    #[inline]
    pub fn holds_replies(&self) -> bool {
        self.holds_replies
    }

    /// Follows a read that gave nothing, perhaps only for `lack_of_room`. Returns whether that has
    /// freed any replies.
    #[inline]
    pub fn note_no_input(&mut self, lack_of_room: bool) -> bool {
        self.was_long &= lack_of_room;
        std::mem::take(&mut self.holds_replies)
    }

    #[inline]
    pub fn refuses(&self, request: &Request) -> bool {
        self.was_long && may_remove(request)
    }
}

fn may_remove(request: &Request) -> bool {
    match request {
        Request::Keys(request) => request.op == KeyOp::Remove,
        Request::Script(ScriptOp::Run(call)) => !call.read_only,
        Request::Batch(parts) | Request::Transaction(parts) => parts.iter().any(may_remove),
        _ => false,
    }
}
