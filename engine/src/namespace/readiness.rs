//! Whether a filter may say No: for good, not at all, or for as long as a change feed vouches for it.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{Claim, Namespace, Role};
use crate::error::Error;
use crate::record::{Attributes, ReadyTime, Status};

impl Namespace {
    /// Whether a filter with these attributes may say No now.
    #[inline]
    pub fn is_ready(&self, attributes: &Attributes) -> bool {
        match attributes.ready_until_ms() {
            u64::MAX => true,
            0 => false,
            // A follower's own clock may be behind.
            until_ms => self.clock.now_ms().max(self.leader_ms.load(Relaxed)) < until_ms,
        }
    }

    /// A time that the leader's clock has reached.
    pub fn leader_time_ms(&self) -> u64 {
        match self.role() {
            Role::Leader => self.clock.now_ms(),
            Role::Follower => self.leader_ms.load(Relaxed),
        }
    }

    /// Tells a follower the leader's time at a read barrier.
    pub fn note_leader_time(&self, ms: u64) {
        self.leader_ms.fetch_max(ms, Relaxed);
    }
}

impl Claim {
    /// Ends the loading state.
    pub fn ready(&mut self, name: &[u8]) -> Result<(), Error> {
        self.set_ready(name, None, None)
    }

    /// Ends the loading state until `for_ms` after `since_ms`, or after now. With a tag, the
    /// filter must have that.
    pub fn ready_for(
        &mut self,
        name: &[u8],
        for_ms: u64,
        since_ms: Option<u64>,
        tag: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let now_ms = self.namespace.clock.now_ms();
        // A time to come was read from another clock, as before a move, so its age is unknown.
        let since_ms = since_ms.map_or(now_ms, |ms| if ms <= now_ms { ms } else { 0 });
        let mut time = ReadyTime { since_ms, until_ms: since_ms.saturating_add(for_ms) };
        // A time that is over vouches for nothing, so the lag counts on.
        if time.until_ms <= now_ms {
            let last = self.visible(name)?.state.read().logged.attributes.ready_time.clone();
            time.since_ms = last.map_or(now_ms, |last| last.since_ms);
        }
        self.set_ready(name, Some(Box::new(time)), tag)
    }

    /// Sets a change feed's position, if the filter has a tag and is at `from`.
    pub fn set_position(&mut self, name: &[u8], from: u64, to: u64) -> Result<(), Error> {
        let entry = self.visible(name)?;
        let Attributes { tag, feed_position, .. } = entry.state.read().logged.attributes;
        if tag.is_none() || feed_position != from {
            return Err(Error::OtherPosition(name.into()));
        }
        if to != from {
            self.namespace.require_writable()?;
            self.set_attributes(&entry, |attributes| attributes.feed_position = to);
        }
        Ok(())
    }

    /// Puts a filter back into the loading state. That prevents wrong answers, so it works on a
    /// full disk too.
    pub fn unready(&mut self, name: &[u8]) -> Result<(), Error> {
        let entry = self.visible(name)?;
        let Attributes { status, tag, .. } = entry.state.read().logged.attributes;
        if status.is_complete() || status == Status::Loading && tag.is_some() {
            self.namespace.require_writable_with_reserve()?;
            self.set_attributes(&entry, |attributes| {
                (attributes.status, attributes.ready_time) = (Status::Loading, None);
                attributes.remove_tag();
            });
        }
        Ok(())
    }

    fn set_ready(
        &mut self,
        name: &[u8],
        time: Option<Box<ReadyTime>>,
        tag: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let entry = self.visible(name)?;
        let present = entry.state.read().logged.attributes.clone();
        if present.status == Status::Restoring {
            return Err(Error::Restoring(name.into()));
        }
        if tag.is_some() && tag != present.tag {
            return Err(Error::OtherTag(name.into()));
        }
        if (present.status, &present.ready_time) != (Status::Ready, &time) {
            self.namespace.require_writable()?;
            self.set_attributes(&entry, |new| (new.status, new.ready_time) = (Status::Ready, time));
        }
        Ok(())
    }
}
