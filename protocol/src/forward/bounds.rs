//! The bounds that the executor relies on. The callers' protocols keep them as they parse.

use super::malformed;
use crate::{
    Error, FilterOp, HostPort, KeyOp, Keys, MAX_COALESCED_COMMANDS, MAX_MERGE_SOURCES,
    MAX_NAME_BYTES, MAX_PATTERN_BYTES, MAX_SCRIPT_DIGESTS, MAX_TRANSACTION_LISTINGS,
    MAX_WHICH_KEYS, NodesOp, Request, ScriptOp,
};

/// RESP's integers are signed.
const MAX_ITERATOR: u64 = i64::MAX as u64;

pub(super) fn check(request: &Request) -> Result<(), Error> {
    if is_valid(request) { Ok(()) } else { Err(malformed("a request is out of bounds")) }
}

/// Has no catch-all arm, so that a new request must be given its bounds.
fn is_valid(request: &Request) -> bool {
    match *request {
        Request::Keys(ref request) => {
            let most = if request.op == KeyOp::Count { MAX_COALESCED_COMMANDS } else { usize::MAX };
            is_name(request.name) && has_up_to(most, request.keys)
        }
        Request::Batch(ref parts) => {
            let fits = |part: &Request| matches!(part, Request::Keys(it) if it.op != KeyOp::Count);
            (1..=MAX_COALESCED_COMMANDS).contains(&parts.len())
                && parts.iter().all(|part| fits(part) && is_valid(part))
        }
        Request::DropExisting { names } | Request::CountExisting { names } => {
            !names.is_empty() && names.iter().all(is_name)
        }
        Request::Which { prefix, keys, names_only } => {
            is_name(prefix) && has_up_to(if names_only { 1 } else { MAX_WHICH_KEYS }, keys)
        }
        Request::Scan(ref scan) => {
            scan.count > 0 && scan.pattern.is_none_or(|pattern| pattern.len() <= MAX_PATTERN_BYTES)
        }
        Request::Create { name, .. }
        | Request::Drop { name }
        | Request::List { prefix: name }
        | Request::Info { name, .. }
        | Request::Close { name }
        | Request::Clear { name }
        | Request::Flush { name: Some(name) }
        | Request::Expire { name, .. }
        | Request::Persist { name }
        | Request::Ttl { name }
        | Request::Ready { name, .. }
        | Request::Unready { name }
        | Request::SetPosition { name, .. }
        | Request::Mirror { name, .. }
        | Request::Promote { next: name, .. }
        | Request::Reset { name } => is_name(name),
        Request::Rename { from: first, to: second, .. }
        | Request::Rebuild { live: first, next: second, .. } => is_name(first) && is_name(second),
        Request::SetLease { name, lease_ms } => {
            is_name(name) && lease_ms.is_none_or(|ms| maybed_types::LEASE_MS.contains(&ms))
        }
        Request::Script(ScriptOp::Run(ref call)) => {
            call.key_count <= call.words.len() && call.keys().iter().all(is_name)
        }
        Request::Script(ScriptOp::Exists { digests }) => has_up_to(MAX_SCRIPT_DIGESTS, digests),
        Request::FilterOp(ref op) => is_valid_filter_op(op),
        Request::Transaction(ref parts) => {
            parts.iter().filter(|part| is_listing(part)).count() <= MAX_TRANSACTION_LISTINGS
                && parts.iter().all(|part| {
                    !matches!(part, Request::Transaction(_) | Request::Batch(_)) && is_valid(part)
                })
        }
        Request::Nodes(
            NodesOp::Add { address }
            | NodesOp::Remove { address }
            | NodesOp::Transfer { address: Some(address) },
        ) => address.parse::<HostPort>().is_ok(),
        Request::Nodes(NodesOp::List | NodesOp::Transfer { address: None })
        | Request::Shards(_)
        | Request::Script(ScriptOp::Load { .. } | ScriptOp::Flush)
        | Request::DropAll
        | Request::CountFilters
        | Request::Flush { name: None }
        | Request::FlushLater
        | Request::AcceptLoss
        | Request::Stats
        | Request::Topology { .. }
        | Request::Auth { .. }
        | Request::Nothing => true,
    }
}

fn is_valid_filter_op(op: &FilterOp) -> bool {
    match *op {
        FilterOp::Merge { destination, sources, prob } => {
            is_name(destination)
                && has_up_to(MAX_MERGE_SOURCES, sources)
                && sources.iter().all(is_name)
                && prob.is_none_or(f64::is_finite)
        }
        FilterOp::Shrink { name, prob } => is_name(name) && prob.is_none_or(f64::is_finite),
        FilterOp::Compare { a, b } | FilterOp::Copy { from: a, to: b, .. } => {
            is_name(a) && is_name(b)
        }
        FilterOp::Export { name } | FilterOp::Import { name, .. } | FilterOp::Layers { name } => {
            is_name(name)
        }
        FilterOp::DumpRead { name, iterator, .. } | FilterOp::DumpWrite { name, iterator, .. } => {
            is_name(name) && iterator <= MAX_ITERATOR
        }
        FilterOp::ExportRead { .. } | FilterOp::ImportWrite { .. } => true,
    }
}

fn is_listing(request: &Request) -> bool {
    matches!(
        request,
        Request::List { .. }
            | Request::Scan(_)
            | Request::Stats
            | Request::Topology { .. }
            | Request::FilterOp(FilterOp::Layers { .. })
    )
}

fn is_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES
}

fn has_up_to(most: usize, keys: Keys<'_>) -> bool {
    (1..=most).contains(&keys.len())
}
