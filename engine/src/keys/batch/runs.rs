//! Cuts a batch's steps into runs, each of which reaches its filter in one call.

use maybed_filter::Change;
use maybed_types::{Family, is_same_name};

use super::Step;
use crate::keys::RUN_KEYS;
use crate::namespace::NAMES_AT_ONCE;

/// The most runs in a round.
const ROUND_RUNS: usize = NAMES_AT_ONCE;

/// What a step does, and the family that it asks for.
pub type Verb = (Option<Change>, Option<Family>);

/// A verb for checks, and one for changes.
#[derive(Clone, Copy, Default)]
pub struct Verbs {
    check: Option<Verb>,
    change: Option<Verb>,
}

/// Neighbouring steps on one filter, whose checks have one verb and whose changes do too.
pub struct Run<'a> {
    pub name: &'a [u8],
    pub verbs: Verbs,
    /// The run before it is on another filter.
    pub is_new_name: bool,
    /// All its steps are checks that get No if there is no such filter.
    pub denies_missing: bool,
    /// An index of the round's filters, once that is locked. It stays `None` if there is no filter.
    pub filter: Option<usize>,
    /// Indexes of the round's digests, and of its answers.
    pub start: usize,
    pub end: usize,
}

/// The runs of as many leading steps as fit in a round.
pub fn runs_of<'s>(steps: impl Iterator<Item = Step<'s>>) -> Vec<Run<'s>> {
    let most = steps.size_hint().1.map_or(ROUND_RUNS, |steps| steps.min(ROUND_RUNS));
    let (mut runs, mut start) = (Vec::<Run>::with_capacity(most), 0);
    for step in steps {
        let (end, is_full) = (start + step.keys.len(), runs.len() == ROUND_RUNS);
        let (name, verb) = (step.name, (step.change, step.family));
        let denies_missing = step.denies_missing && step.change.is_none();
        match runs.last_mut().filter(|last| is_same_name(last.name, name)) {
            _ if end > RUN_KEYS => break,
            Some(last) if last.verbs.in_place_of(verb).is_none_or(|it| it == verb) => {
                (last.verbs, last.end) = (last.verbs.with(verb), end);
                last.denies_missing &= denies_missing;
            }
            _ if is_full => break,
            last => {
                let (is_new_name, verbs) = (last.is_none(), Verbs::default().with(verb));
                runs.push(Run {
                    name,
                    verbs,
                    is_new_name,
                    denies_missing,
                    filter: None,
                    start,
                    end,
                });
            }
        }
        start = end;
    }
    runs
}

impl Verbs {
    /// The one whose place `verb` would take.
    #[inline]
    pub fn in_place_of(self, (change, _): Verb) -> Option<Verb> {
        if change.is_some() { self.change } else { self.check }
    }

    #[inline]
    pub fn with(self, verb @ (change, _): Verb) -> Self {
        match change {
            Some(_) => Self { change: Some(verb), ..self },
            None => Self { check: Some(verb), ..self },
        }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Verb> {
        self.check.into_iter().chain(self.change)
    }
}

impl Run<'_> {
    #[inline]
    pub fn change(&self) -> Option<Change> {
        self.verbs.change?.0
    }
}
