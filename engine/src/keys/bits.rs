//! Which filters a key request needs in memory, so that a transaction can ask before it begins.

use super::coverage::require_live_bits;
use crate::namespace::{Blocked, Gate, Lookup};
use crate::record::Rebuild;

/// The sorts of key request that need different filters in memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Use {
    /// It needs its filter, unless that is loading.
    Check,
    /// It always needs its filter.
    CountOrRemove,
    /// It also needs that filter's partner in a rebuild.
    Add,
}

/// Is blocked where such a request would be for want of some filter's bits.
pub fn require(gate: Gate, lookup: &mut Lookup, intended: Use) -> Result<(), Blocked> {
    if intended == Use::Check {
        return gate.check(lookup, |_, _, _| Ok(()));
    }
    let (rebuild, bytes) = gate.inspect(lookup, |entry, state| {
        Blocked::unless_in_memory(entry, state)?;
        Ok((state.logged.attributes.rebuild.clone(), state.local.resident_bytes()))
    })?;
    let rebuild = rebuild.filter(|_| intended == Use::Add);
    match rebuild.and_then(|it| Some((gate.get(it.partner())?, it))) {
        Some((next, Rebuild::Into(_))) => {
            Blocked::unless_in_memory(&next, &next.state.read()).map(drop)
        }
        Some((live, Rebuild::Of(_, Some(_)))) => {
            require_live_bits(&live, &live.state.read(), bytes)
        }
        Some((_, Rebuild::Of(_, None))) | None => Ok(()),
    }
}
