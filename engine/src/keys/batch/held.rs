//! A filter that a round has locked.

use std::sync::Arc;

use maybed_filter::{Action, Change, Digest, Effects};
use parking_lot::RwLockReadGuard;

use super::SHORT_RUN_KEYS;
use super::runs::{Verb, Verbs};
use crate::keys::locked::Locked;
use crate::keys::writer::Writer;
use crate::namespace::{Entry, Lookup, State, Verdict};

/// One of a round's filters.
pub struct Held<'a> {
    pub name: &'a [u8],
    pub entry: &'a Arc<Entry>,
    pub lock: Lock<'a>,
    pub now_ms: u64,
    /// What it has last admitted.
    pub admitted: Verbs,
    /// It has answered some of a run that has changes.
    pub acknowledges: bool,
}

pub enum Lock<'a> {
    Read(RwLockReadGuard<'a, State>),
    Write(Locked<'a>),
}

impl Held<'_> {
    /// `None` if such a step needs more than the filter's bits.
    #[inline]
    pub fn admit(&mut self, writer: &mut Writer, verb @ (change, family): Verb) -> Option<()> {
        let state = self.lock.state();
        if self.admitted.in_place_of(verb) != Some(verb) {
            let lookup = &Lookup::new(self.name, family);
            let is_plain = match (change, &self.lock) {
                (None, _) => {
                    let verdict = writer.gate().admit_check(lookup, self.entry, state);
                    matches!(verdict, Ok(Verdict::Ready(_)))
                }
                (Some(change), Lock::Write(locked)) => {
                    let attributes = &state.logged.attributes;
                    attributes.rebuild.is_none()
                        && (change != Change::Remove || writer.namespace.is_ready(attributes))
                        && writer.admit(lookup, change, locked).is_ok()
                }
                (Some(_), Lock::Read(_)) => false,
            };
            if !is_plain || state.local.filter()?.has_foreign_layers() {
                return None;
            }
            self.admitted = self.admitted.with(verb);
        }
        Some(())
    }

    /// Appends an answer for each key up to the first that is refused. The refusal's cause shows
    /// again when that key is tried alone.
    #[inline]
    pub fn answer(
        &mut self,
        change: Option<Change>,
        keys @ (digests, _): (&[Digest], &[bool]),
        answers: &mut Vec<bool>,
        effects: &mut Effects,
    ) -> Option<()> {
        let (start, now_ms) = (answers.len(), self.now_ms);
        match (change, &mut self.lock) {
            (None, lock) if digests.len() > SHORT_RUN_KEYS => {
                lock.state().local.filter()?.check_digests(digests, now_ms, answers).ok()
            }
            (None, lock) => {
                let filter = lock.state().local.filter()?;
                digests.iter().try_for_each(|digest| {
                    filter.contains(*digest, now_ms).map(|answer| answers.push(answer)).ok()
                })
            }
            (Some(change), Lock::Write(locked)) => {
                let filter = locked.state.local.filter_mut()?;
                let outcome = filter.change_among_checks(change, keys, now_ms, answers, effects);
                self.acknowledges |= answers.len() > start;
                outcome.ok()?.ok()
            }
            (Some(_), Lock::Read(_)) => None,
        }
    }

    /// Takes `effects`, which must be this filter's latest.
    pub fn record(&mut self, change: Change, effects: &mut Effects, frame: &mut Vec<u8>) {
        if let Lock::Write(locked) = &mut self.lock
            && !effects.is_empty()
        {
            locked.record(Action::Change(change), self.now_ms, effects, frame);
        }
        effects.clear();
    }
}

impl Lock<'_> {
    #[inline]
    pub fn state(&self) -> &State {
        match self {
            Self::Read(state) => state,
            Self::Write(locked) => &locked.state,
        }
    }
}
