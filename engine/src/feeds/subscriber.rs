//! One mirror, as the leader knows it: what it has applied, and until when it may say No.

/// A poll is late if it comes more than this share of the lease after the last update.
const QUICK_SHARE: u64 = 4;
/// This many quick polls make up for any number of late ones.
const MAX_LATE_POLLS: u8 = 8;
/// A mirror that has been silent for this long needs a new snapshot.
const MAX_SILENCE_MS: u64 = 30_000;

pub struct Subscriber {
    /// The last change that it has said it has applied.
    pub applied: u64,
    /// The keys that it has said it has answered for.
    pub checks: u64,
    /// Its latest lease is of no use before it has applied this change...
    lease_sequence: u64,
    /// ...and ends then. No later lease ends earlier.
    lease_end_ms: u64,
    /// When the leases end that need only what it had applied before.
    earlier_lease_end_ms: u64,
    /// When its latest lease began, unless a new one is due whatever the time.
    pub granted_at_ms: Option<u64>,
    /// The last change that it has been sent, and when.
    sent: u64,
    sent_at_ms: u64,
    /// Its late polls, less the quick ones since. One that is often late so stays without a lease.
    late_polls: u8,
}

impl Subscriber {
    /// One whose snapshot has the changes up to `sequence`. It is not silent before it has been
    /// sent something.
    pub fn new(sequence: u64) -> Self {
        Self {
            applied: sequence,
            checks: 0,
            lease_sequence: 0,
            lease_end_ms: 0,
            earlier_lease_end_ms: 0,
            granted_at_ms: None,
            sent: sequence,
            sent_at_ms: u64::MAX,
            late_polls: 0,
        }
    }

    /// Returns false if it claims a change that it was never sent, or has lost one.
    pub fn note_poll(&mut self, applied: u64, lease_ms: u16, now_ms: u64) -> bool {
        if !(self.applied..=self.sent).contains(&applied) {
            return false;
        }
        let took_ms = now_ms.saturating_sub(self.sent_at_ms);
        self.late_polls = match applied == self.sent && took_ms <= u64::from(lease_ms) / QUICK_SHARE
        {
            true => self.late_polls.saturating_sub(1),
            false => MAX_LATE_POLLS.min(self.late_polls + 1),
        };
        self.applied = applied;
        true
    }

    /// Notes that it is sent the changes up to `sequence`, or a piece of its snapshot.
    pub fn note_sent(&mut self, sequence: u64, now_ms: u64) {
        (self.sent, self.sent_at_ms) = (self.sent.max(sequence), now_ms);
    }

    /// Gives it a lease for use once it has applied `sequence`, unless it is behind. A write
    /// therefore waits for one lease at most.
    pub fn grant(&mut self, sequence: u64, from_ms: u64, lease_ms: u16) {
        if !self.is_behind() && self.applied >= self.lease_sequence {
            self.earlier_lease_end_ms = self.lease_end_ms;
            self.lease_end_ms = self.lease_end_ms.max(from_ms + u64::from(lease_ms));
            (self.lease_sequence, self.granted_at_ms) = (sequence, Some(from_ms));
        }
    }

    /// Until when it may answer, once it has applied the changes up to `sequence`.
    pub fn lease_end_ms(&self, sequence: u64) -> u64 {
        if sequence >= self.lease_sequence { self.lease_end_ms } else { self.earlier_lease_end_ms }
    }

    /// Until when it may answer without the change `sequence`.
    pub fn may_lack_until_ms(&self, sequence: u64) -> u64 {
        if self.applied >= sequence { 0 } else { self.lease_end_ms(sequence - 1) }
    }

    pub fn is_behind(&self) -> bool {
        self.late_polls > 0
    }

    pub fn has_lease(&self, now_ms: u64) -> bool {
        now_ms < self.lease_end_ms
    }

    /// How long it has gone without a lease or a reply, if it has no lease.
    pub fn silence_ms(&self, now_ms: u64) -> Option<u64> {
        (!self.has_lease(now_ms)).then(|| now_ms.saturating_sub(self.sent_at_ms))
    }

    pub fn is_gone(&self, now_ms: u64) -> bool {
        self.silence_ms(now_ms).is_some_and(|ms| ms > MAX_SILENCE_MS)
    }
}
