//! The record of a change to a filter's bits, as a log holds it and as a mirror gets it.
//!
//! It is stored with postcard, so the order of its fields and variants is the format.

use serde::{Deserialize, Serialize};

use crate::{Change, Digest, Effects, Filter, NewLayer, ReplayError};

const DIGEST_BYTES: usize = 16;

/// A change to a filter's bits. Its *payload*, the digests, follows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeRecord {
    /// What was done.
    pub action: Action,
    /// The time at which a window filter was changed, and otherwise 0.
    pub now_ms: u64,
    /// The filter's size afterwards, so that it can be listed before it is paged in.
    pub size: u64,
    /// How many digests the payload has.
    pub digest_count: u32,
    /// Format 1 logged none.
    pub outcome: Option<Outcome>,
}

/// What was done to a filter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Keys were added or removed.
    Change(Change),
    /// A window filter freed the generations that had aged out.
    ReleaseExpired,
}

/// What a change came to, so that a replay repeats it instead of deciding anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// The layers that it made.
    pub new_layers: Vec<NewLayer>,
    /// The filter's fingerprint afterwards.
    pub fingerprint: u32,
}

impl ChangeRecord {
    /// The record of a change that `filter` has just been through.
    pub fn new(action: Action, now_ms: u64, filter: &Filter, effects: &Effects) -> Self {
        let (size, digest_count) = (filter.size(), effects.digests.len() as u32);
        let outcome =
            Some(Outcome { new_layers: effects.layers.clone(), fingerprint: filter.fingerprint() });
        Self { action, now_ms, size, digest_count, outcome }
    }

    /// Appends the payload of a change that had these effects.
    pub fn write_payload(effects: &Effects, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + effects.digests.len() * DIGEST_BYTES, 0);
        for (bytes, digest) in out[start..].as_chunks_mut().0.iter_mut().zip(&effects.digests) {
            *bytes = digest.to_le_bytes();
        }
    }

    /// The length of its payload.
    pub fn payload_bytes(&self) -> usize {
        (self.digest_count as usize).saturating_mul(DIGEST_BYTES)
    }

    /// Repeats the change, and compares the result with the logged one. An add that hit a false
    /// positive has no record, so a filter with other bits could deny that key: after an error the
    /// filter must not be used. `effects` is scratch space.
    pub fn replay(
        self,
        payload: &[u8],
        filter: &mut Filter,
        effects: &mut Effects,
    ) -> Result<(), ReplayError> {
        effects.clear();
        effects.digests.extend(payload.as_chunks().0.iter().copied().map(Digest::from_le_bytes));
        let Some(Outcome { new_layers, fingerprint }) = self.outcome else {
            return self.replay_format1(&effects.digests, filter);
        };
        effects.layers.extend(new_layers);
        match self.action {
            Action::Change(change) => filter.replay(change, effects, self.now_ms)?,
            Action::ReleaseExpired => filter.release_expired(self.now_ms),
        }
        if (filter.size(), filter.fingerprint()) != (self.size, fingerprint) {
            return Err(ReplayError::Diverged("the result differs from the logged one"));
        }
        Ok(())
    }

    /// Repeats a change whose new layers were not logged.
    fn replay_format1(&self, digests: &[Digest], filter: &mut Filter) -> Result<(), ReplayError> {
        let Action::Change(change) = self.action else {
            return Err(ReplayError::Diverged("the record has no result"));
        };
        filter.replay_format1(change, digests, self.now_ms)?;
        // A window freed its old generations without a record, so its size may differ.
        let is_window = matches!(filter.settings().kind, crate::Kind::Window { .. });
        if filter.size() != self.size && !is_window {
            return Err(ReplayError::Diverged("the size differs from the logged one"));
        }
        Ok(())
    }
}

impl Action {
    /// Whether it only adds keys, so that a copy may show it before it is committed.
    pub fn only_adds(self) -> bool {
        matches!(self, Self::Change(Change::Add | Change::AddNew))
    }
}
