//! Answering a mirror's poll, which says what it has applied and asks for the rest and a lease.

use std::sync::Arc;

use maybed_mirror::Update;

use super::{Feeds, MirrorId};
use crate::signal::Signal;
use crate::ticket::Ticket;

/// No poll is held for longer.
const MAX_HOLD_MS: u64 = 500;

/// What is to become of a poll.
pub enum PollStep {
    /// It is held until this time, or until the signal has fired more than so many times.
    Hold(u64, Arc<Signal>, u64),
    /// It is answered.
    Answer,
    /// It is answered with a new lease, once this node is shown to lead.
    Renew,
}

impl Feeds {
    /// Notes that a mirror has applied the changes up to `applied`. Returns how many more checks
    /// it reports than before, or `None` if it must start anew.
    pub fn note_poll(&self, id: MirrorId, applied: u64, checks: u64, now_ms: u64) -> Option<u64> {
        let mut table = self.table.lock();
        let feed = table.feed_mut(id).filter(|feed| feed.continues(applied))?;
        let (lease_ms, subscriber) = (feed.terms?.lease_ms, feed.subscribers.get_mut(&id)?);
        let has_advanced = subscriber.applied < applied && subscriber.has_lease(now_ms);
        subscriber.note_poll(applied, lease_ms, now_ms).then_some(())?;
        let more_checks = checks.saturating_sub(subscriber.checks);
        subscriber.checks += more_checks;
        feed.trim();
        drop(table);
        if has_advanced {
            self.progress.fire();
        }
        Some(more_checks)
    }

    /// Notes that a mirror is still reading its snapshot. Returns false if it is unknown.
    pub fn note_reading(&self, id: MirrorId, now_ms: u64) -> bool {
        let mut table = self.table.lock();
        let subscriber = table.feed_mut(id).and_then(|feed| feed.subscribers.get_mut(&id));
        subscriber.map(|subscriber| subscriber.note_sent(0, now_ms)).is_some()
    }

    /// Decides on a poll that arrived at `arrived_ms`.
    pub fn next(&self, id: MirrorId, arrived_ms: u64, now_ms: u64) -> PollStep {
        let mut table = self.table.lock();
        let Some(feed) = table.feed_mut(id) else { return PollStep::Answer };
        let Some((terms, subscriber)) = feed.terms.zip(feed.subscribers.get(&id)) else {
            return PollStep::Answer;
        };
        // All mirrors renew at the same moments, so that they share one proof of leadership.
        let interval_ms = u64::from(terms.lease_ms / 2).max(1);
        let renews_at_ms = match subscriber.granted_at_ms {
            _ if terms.answers_end_ms <= now_ms => u64::MAX,
            Some(at_ms) => (at_ms + 1).next_multiple_of(interval_ms),
            None => 0,
        };
        let hold_end_ms = renews_at_ms.min(arrived_ms + MAX_HOLD_MS);
        if renews_at_ms <= now_ms && !subscriber.is_behind() {
            PollStep::Renew
        } else if subscriber.applied < feed.last || hold_end_ms <= now_ms {
            PollStep::Answer
        } else {
            PollStep::Hold(hold_end_ms, feed.changed.clone(), feed.changed.count())
        }
    }

    /// The reply to a poll that had applied the changes up to `applied`, and what it must wait
    /// for. This node is known to have led at `led_at_ms`. `None` if the mirror must start anew.
    pub fn answer(
        &self,
        (id, applied): (MirrorId, u64),
        led_at_ms: Option<u64>,
        arrived_ms: u64,
        now_ms: u64,
    ) -> Option<(Vec<u8>, Ticket)> {
        let mut table = self.table.lock();
        let feed = table.feed_mut(id).filter(|feed| feed.continues(applied))?;
        let (terms, ticket, (records, sequence)) =
            (feed.terms?, feed.ticket, feed.records_after(applied));
        let subscriber = feed.subscribers.get_mut(&id)?;
        if let Some(from_ms) = led_at_ms.filter(|_| sequence == feed.last) {
            subscriber.grant(sequence, from_ms, terms.lease_ms);
        }
        subscriber.note_sent(sequence, now_ms);
        let answers_end_ms = if sequence >= feed.terms_sequence { terms.answers_end_ms } else { 0 };
        let end_ms = subscriber.lease_end_ms(sequence).min(answers_end_ms);
        drop(table);
        // The mirror counts from when it sent the poll, which is earlier still. The clock rounds down.
        let lease_ms = end_ms.saturating_sub(arrived_ms + 1);
        let mut reply = Vec::new();
        Update { sequence, lease_ms, now_ms, records: &[] }.encode(&mut reply);
        records.iter().for_each(|records| reply.extend_from_slice(records));
        Some((reply, ticket))
    }
}
