//! Refuses the removals that have waited behind a slow command.
//!
//! A Redis client that hears nothing for 3 s sends its unanswered commands again, on another
//! connection. A removal that runs twice can take out another key.

use std::time::Duration;

use maybed_protocol::{KeyOp, Request, ScriptOp};

use crate::metrics::CoarseInstant;

/// Longer than the deadline of a write.
const LONG: Duration = Duration::from_millis(2500);
/// More than the buffers of both sockets hold, as Linux sizes them.
const MAX_IN_FLIGHT_BYTES: usize = 48 << 20;

pub struct LateRemovals {
    since: CoarseInstant,
    /// After a request has taken long: how much more input may have been sent before its end.
    late_bytes: Option<usize>,
    /// The input is read first, to tell what had arrived from what follows the replies.
    holds_replies: bool,
}

impl LateRemovals {
    pub fn new() -> Self {
        Self { since: CoarseInstant::now(), late_bytes: None, holds_replies: false }
    }

    #[inline]
    pub fn begin_turn(&mut self) {
        self.since = CoarseInstant::now();
    }

    #[inline]
    pub fn end_request(&mut self) {
        let now = CoarseInstant::now();
        if now.since(std::mem::replace(&mut self.since, now)) >= LONG {
            (self.late_bytes, self.holds_replies) = (Some(MAX_IN_FLIGHT_BYTES), true);
        }
    }

    #[inline]
    pub fn holds_replies(&self) -> bool {
        self.holds_replies
    }

    /// A caller that never pauses must not be refused for good.
    #[inline]
    pub fn note_input(&mut self, bytes: usize) {
        self.late_bytes = self.late_bytes.and_then(|left| left.checked_sub(bytes));
        self.holds_replies &= self.late_bytes.is_some();
    }

    /// Follows a read that gave nothing, perhaps only for `lack_of_room`. Returns whether that has
    /// freed any replies.
    #[inline]
    pub fn note_no_input(&mut self, lack_of_room: bool) -> bool {
        self.late_bytes.take_if(|_| !lack_of_room);
        std::mem::take(&mut self.holds_replies)
    }

    #[inline]
    pub fn refuses(&self, request: &Request) -> bool {
        self.late_bytes.is_some() && may_remove(request)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_that_never_pauses_is_late_only_for_as_much_as_can_be_in_flight() {
        let late_bytes = Some(MAX_IN_FLIGHT_BYTES);
        let mut guard = LateRemovals { late_bytes, holds_replies: true, ..LateRemovals::new() };
        guard.note_input(MAX_IN_FLIGHT_BYTES);
        assert!(guard.note_no_input(true) && guard.late_bytes.is_some());
        guard.note_input(1);
        assert_eq!(guard.late_bytes, None);
    }
}
