//! Which requests are logged with their caller: those that make a filter forget its keys.
//!
//! `DEL`, promotions and imports are noted where they are carried out, since only that tells their
//! filters.

use maybed_protocol::{Expiry, FilterOp, Reply, Request};

use super::Executor;

/// An expiry this near is a drop. Programs set later ones all the time.
const NEAR_EXPIRY_MS: i64 = 1000;

impl Executor<'_> {
    /// Follows a request that has succeeded.
    pub(super) fn audit(&self, request: &Request, reply: &Reply) {
        let (action, filter) = match *request {
            Request::Drop { name } => ("drop", Some(name)),
            Request::DropAll => ("drop-all", None),
            Request::Clear { name } => ("clear", Some(name)),
            Request::Reset { name } => ("reset", Some(name)),
            Request::Rename { to, replace: true, .. } => ("rename-over", Some(to)),
            Request::FilterOp(FilterOp::Copy { to, replace: true, .. }) => ("copy-over", Some(to)),
            Request::Expire { name, expiry, .. }
                if *reply == Reply::Number(1) && self.is_near(expiry) =>
            {
                ("expire", Some(name))
            }
            _ => return,
        };
        self.shared.audit.note(&self.caller, action, filter);
    }

    fn is_near(&self, expiry: Expiry) -> bool {
        let clock = &self.engine.namespace.clock;
        let in_ms = match expiry {
            Expiry::InMs(ms) => ms,
            Expiry::AtMs(ms) => ms.saturating_sub_unsigned(clock.on_wall(clock.now_ms())),
        };
        in_ms <= NEAR_EXPIRY_MS
    }
}
