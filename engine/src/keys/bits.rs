//! Which filters a key request needs in memory, so that a transaction can ask before it begins.

use std::sync::Arc;

use maybed_filter::Change;

use super::coverage::require_live_bits;
use crate::namespace::{Blocked, Entry, Gate, Lookup, State};
use crate::record::Rebuild;

/// Is blocked where a check, or that change, would be for want of some filter's bits.
pub fn require(gate: Gate, lookup: &mut Lookup, change: Option<Change>) -> Result<(), Blocked> {
    let Some(change) = change else { return gate.check(lookup, |_, _, _| Ok(())) };
    let (rebuild, bytes) = gate.inspect(lookup, |entry, state| {
        require_in_memory(entry, state)?;
        Ok((state.logged.attributes.rebuild.clone(), state.local.resident_bytes()))
    })?;
    let rebuild = rebuild.filter(|_| change != Change::Remove);
    match rebuild.and_then(|it| Some((gate.get(it.partner())?, it))) {
        Some((next, Rebuild::Into(_))) => require_in_memory(&next, &next.state.read()),
        Some((live, Rebuild::Of(_, Some(_)))) => {
            require_live_bits(&live, &live.state.read(), bytes)
        }
        Some((_, Rebuild::Of(_, None))) | None => Ok(()),
    }
}

fn require_in_memory(entry: &Arc<Entry>, state: &State) -> Result<(), Blocked> {
    state.local.filter().map(drop).ok_or_else(|| Blocked::not_in_memory(entry, state))
}
