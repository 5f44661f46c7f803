//! What each request needs of its caller: a right, and the filters that it reaches.

use maybed_protocol::{
    FilterOp, IfMissing, KeyOp, KeyRequest, MirrorOp, NodesOp, Request, ScriptOp, ShardsOp,
};

use crate::config::Right;

/// Something that a request reaches.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Filter(&'a [u8]),
    /// The caller's filters with a prefix. If it can have none, an empty answer would read as No.
    Prefix(&'a [u8]),
    /// Filters that the request does not name. The executor keeps it to those of the caller.
    OwnFilters,
    /// What concerns all teams.
    Server,
}

/// Whether a request may change anything, or gives away what only a writer may know.
#[inline]
pub fn is_write(request: &Request) -> bool {
    let writes = |request| needs(request, &mut |_| {}) > Right::Check;
    match request {
        Request::Batch(parts) => parts.iter().any(writes),
        _ => writes(request) || has_script(request),
    }
}

/// What a script does is known only once it has run. And on a follower its claim would keep all
/// records from being applied meanwhile.
#[inline]
pub fn has_script(request: &Request) -> bool {
    match request {
        Request::Transaction(parts) => parts.iter().any(|it| matches!(it, Request::Script(_))),
        _ => matches!(request, Request::Script(_)),
    }
}

/// Whether only a group's leader can carry it out.
#[inline]
pub fn needs_leader(request: &Request) -> bool {
    is_write(request) || matches!(request, Request::Mirror { .. })
}

/// Returns the least right that a request takes, and calls `reaches` with all that it reaches.
///
/// It has no catch-all arm, so that a new request must be given both. One that changes anything, or
/// whose reply holds a filter's secret seed, needs more than `Check`.
#[inline(always)]
pub fn needs<'a>(request: &Request<'a>, reaches: &mut impl FnMut(Target<'a>)) -> Right {
    let mut named = |right, names: &[&'a [u8]]| {
        names.iter().for_each(|name| reaches(Target::Filter(name)));
        right
    };
    let (right, unnamed) = match *request {
        Request::Keys(ref request) => return named(right_for_keys(request), &[request.name]),
        Request::Transaction(ref parts) | Request::Batch(ref parts) => {
            return parts.iter().fold(Right::Check, |right, part| {
                right.max(match part {
                    Request::Keys(request) => {
                        reaches(Target::Filter(request.name));
                        right_for_keys(request)
                    }
                    other => needs_of_part(other, reaches),
                })
            });
        }
        Request::Auth { .. } => return Right::None,
        // Each command that a script sends is checked by itself.
        Request::Script(ScriptOp::Run(ref call)) => {
            return call.keys().iter().fold(Right::Check, |right, name| named(right, &[name]));
        }
        // Each user has a cache of its own.
        Request::Script(_) => return Right::Check,
        // Clients route by the map, which says nothing of filters.
        Request::Nothing | Request::Topology { .. } | Request::Shards(ShardsOp::Map) => {
            return Right::Check;
        }

        Request::Mirror { name, op: MirrorOp::Open { secret: true, .. } } => {
            return named(Right::Manage, &[name]);
        }
        // A filter's owner allows its mirrors.
        Request::Mirror { name, .. }
        | Request::Info { name, .. }
        | Request::Ttl { name }
        | Request::FilterOp(FilterOp::Layers { name }) => return named(Right::Check, &[name]),
        Request::FilterOp(FilterOp::Compare { a, b }) => return named(Right::Check, &[a, b]),
        Request::CountExisting { names } => {
            return names.iter().fold(Right::Check, |right, name| named(right, &[name]));
        }
        // Programs create their filters at every start.
        Request::Create { name, .. } => return named(Right::Add, &[name]),
        Request::Drop { name }
        | Request::Close { name }
        | Request::Clear { name }
        | Request::Flush { name: Some(name) }
        | Request::Expire { name, .. }
        | Request::Persist { name }
        | Request::Ready { name, .. }
        | Request::Unready { name }
        | Request::SetPosition { name, .. }
        | Request::SetLease { name, .. }
        | Request::Reset { name }
        | Request::FilterOp(
            FilterOp::Shrink { name, .. }
            | FilterOp::Export { name }
            | FilterOp::Import { name, .. }
            | FilterOp::DumpRead { name, .. }
            | FilterOp::DumpWrite { name, .. },
        ) => return named(Right::Manage, &[name]),
        Request::Rename { from: first, to: second, .. }
        | Request::FilterOp(FilterOp::Copy { from: first, to: second, .. })
        | Request::Rebuild { live: first, next: second, .. } => {
            return named(Right::Manage, &[first, second]);
        }
        Request::DropExisting { names } => {
            return names.iter().fold(Right::Manage, |right, name| named(right, &[name]));
        }
        Request::FilterOp(FilterOp::Merge { destination, sources, .. }) => {
            let right = named(Right::Manage, &[destination]);
            return sources.iter().fold(right, |right, name| named(right, &[name]));
        }

        // Only the engine knows the live filter.
        Request::Promote { next, .. } => (named(Right::Manage, &[next]), Target::OwnFilters),
        Request::Which { prefix, .. } => (Right::Check, Target::Prefix(prefix)),
        Request::CountFilters
        | Request::List { .. }
        | Request::Scan(_)
        | Request::Stats
        | Request::Shards(ShardsOp::Search { .. }) => (Right::Check, Target::OwnFilters),
        Request::DropAll
        | Request::Flush { name: None }
        | Request::FilterOp(FilterOp::ExportRead { .. } | FilterOp::ImportWrite { .. }) => {
            (Right::Manage, Target::OwnFilters)
        }

        Request::Nodes(NodesOp::List) | Request::Shards(ShardsOp::List | ShardsOp::Plan { .. }) => {
            (Right::Check, Target::Server)
        }
        Request::FlushLater
        | Request::AcceptLoss
        | Request::Nodes(NodesOp::Add { .. } | NodesOp::Remove { .. } | NodesOp::Transfer { .. })
        | Request::Shards(ShardsOp::Move { .. } | ShardsOp::Leave { .. }) => {
            (Right::Manage, Target::Server)
        }
    };
    reaches(unnamed);
    right
}

fn needs_of_part<'a>(part: &Request<'a>, mut reaches: &mut dyn FnMut(Target<'a>)) -> Right {
    needs(part, &mut reaches)
}

#[inline]
fn right_for_keys(request: &KeyRequest) -> Right {
    match request.op {
        KeyOp::Check | KeyOp::Count => right_if_missing(&request.if_missing),
        KeyOp::Add | KeyOp::AddNew | KeyOp::Remove => Right::Add,
    }
}

#[inline]
fn right_if_missing(if_missing: &IfMissing) -> Right {
    match if_missing {
        IfMissing::Fail | IfMissing::AnswerNo => Right::Check,
        IfMissing::CreateDefault(_) | IfMissing::Create(_) => Right::Add,
    }
}
