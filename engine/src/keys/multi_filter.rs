//! Single checks on many different filters, with their trips to memory overlapped.

use std::sync::Arc;

use maybed_filter::{Digest, Filter};
use maybed_types::Keys;
use parking_lot::RwLockReadGuard;

use crate::namespace::{Entry, Gate, Lookup, Namespace, State, Verdict};

/// How many such checks are made together: enough that the first key's lines have arrived when
/// the last one's have been asked for.
pub const GROUP_CHECKS: usize = 16;

struct Admitted<'a> {
    entry: &'a Entry,
    filter: &'a Filter,
    digest: Digest,
}

/// The answers of the leading checks that could be made at once, and their number.
pub fn check(namespace: &Namespace, pairs: Keys) -> ([bool; GROUP_CHECKS], usize) {
    let names = || pairs.iter().step_by(2);
    let entries: [Option<Arc<Entry>>; GROUP_CHECKS] =
        leading(names().map(|name| namespace.registry.get(name)));
    // No lock is waited for, so holding several in any order cannot deadlock.
    let states: [Option<RwLockReadGuard<State>>; GROUP_CHECKS] =
        leading(entries.iter().flatten().map(|entry| entry.state.try_read()));

    let gate = Gate::new(namespace, None);
    let requests = names().zip(pairs.iter().skip(1).step_by(2));
    let locked = entries.iter().flatten().zip(states.iter().flatten());
    let group: [Option<Admitted>; GROUP_CHECKS] =
        leading(requests.zip(locked).map(|((name, key), (entry, state))| {
            let verdict = gate.admit_check(&Lookup::new(name, None), entry, state);
            let Ok(Verdict::Ready(filter)) = verdict else { return None };
            Some(Admitted { entry, filter, digest: entry.definition.settings.hasher.digest(key) })
        }));

    let group = || group.iter().flatten();
    group().for_each(|check| check.filter.prefetch(check.digest));
    let (mut answers, mut count) = ([false; GROUP_CHECKS], 0);
    for (check, answer) in group().zip(&mut answers) {
        let now_ms = namespace.time_for(check.entry);
        let Ok(yes) = check.filter.contains(check.digest, now_ms) else { break };
        (*answer, count) = (yes, count + 1);
    }
    // These are counted afterwards, since an atomic addition waits for every read before it.
    for (check, answer) in group().zip(&answers[..count]) {
        namespace.touch(check.entry);
        check.entry.usage.checks.count(std::slice::from_ref(answer));
    }
    (answers, count)
}

/// The items before the first `None`.
#[inline(always)]
fn leading<T>(items: impl Iterator<Item = Option<T>>) -> [Option<T>; GROUP_CHECKS] {
    let mut array: [Option<T>; GROUP_CHECKS] = Default::default();
    for (place, item) in array.iter_mut().zip(items) {
        *place = item;
        if place.is_none() {
            break;
        }
    }
    array
}
