//! Joins neighbouring single-key checks that name different filters, so that the server can fetch
//! the memory of several at once.

use crate::{IfMissing, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_NAME_BYTES, Request, Span};

/// A single-key check, as a codec finds it.
pub(crate) struct SingleCheck {
    pub name: Span,
    pub key: Span,
    /// Where the next command begins.
    pub end: usize,
}

/// `spans[first..]` mark the name and keys of the commands that end at `consumed`. If that is a
/// single check, this adds those that `check_at` finds after it, and returns where they end.
#[inline(always)]
pub(crate) fn gather(
    op: KeyOp,
    input: &[u8],
    (spans, first): (&mut Vec<Span>, usize),
    consumed: usize,
    check_at: impl Fn(usize) -> Option<SingleCheck>,
) -> Option<usize> {
    let &[mut last_name, _] = &spans[first..] else { return None };
    let bytes = |span: Span| &input[span.start as usize..span.end as usize];
    let mut end = consumed;
    while op == KeyOp::Check
        && spans.len() - first < 2 * MAX_COALESCED_COMMANDS
        && let Some(check) = check_at(end)
        && check.name.len() <= MAX_NAME_BYTES
        // A run on one filter is quicker still.
        && bytes(check.name) != bytes(last_name)
    {
        spans.extend([check.name, check.key]);
        (last_name, end) = (check.name, check.end);
    }
    (end > consumed).then_some(end)
}

/// The request for what [`gather`] found, and how many commands that is.
pub(crate) fn request(pairs: Keys<'_>, if_missing: IfMissing) -> (Request<'_>, usize) {
    (Request::Checks { pairs, if_missing }, pairs.len() / 2)
}
