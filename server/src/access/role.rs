//! What each role may ask for.

use maybed_protocol::{
    Error, ErrorCode, FilterOp, IfMissing, KeyOp, KeyRequest, MirrorOp, NodesOp, Request, ShardsOp,
};

/// Which password a caller has given. Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It has yet to give a password.
    Unauthenticated,
    ReadOnly,
    Full,
}

impl Role {
    #[inline]
    pub fn permits(self, request: &Request) -> bool {
        self == Self::Full || self >= least_role(request)
    }

    /// The error for a request that it does not permit.
    #[cold]
    pub fn refusal(self) -> Error {
        match self {
            Self::Unauthenticated => {
                Error::new(ErrorCode::Unauthenticated, "Authentication required.")
            }
            Self::ReadOnly | Self::Full => Error::new(
                ErrorCode::Forbidden,
                "The read-only password has no permissions to run this command",
            ),
        }
    }
}

/// Whether a request may change anything, or gives away what only a writer may know.
#[inline]
pub fn is_write(request: &Request) -> bool {
    least_role(request) == Role::Full
}

/// Whether only a group's leader can carry it out.
#[inline]
pub fn needs_leader(request: &Request) -> bool {
    is_write(request) || matches!(request, Request::Mirror { .. })
}

/// Has no catch-all arm, so that a new request must be given a role. One that changes anything,
/// or whose reply holds a filter's bits or secret seed, needs `Full`.
fn least_role(request: &Request) -> Role {
    match request {
        Request::Auth { .. } => Role::Unauthenticated,
        Request::Mirror { op: MirrorOp::Open { secret: true, .. }, .. } => Role::Full,
        // A filter's owner allows its mirrors, and only one that was opened knows its id.
        Request::Mirror { .. } => Role::ReadOnly,
        Request::Keys(request) if only_reads(request) => Role::ReadOnly,
        Request::Transaction(requests) => {
            requests.iter().map(least_role).fold(Role::ReadOnly, Role::max)
        }
        Request::Checks { if_missing: IfMissing::Fail | IfMissing::AnswerNo, .. }
        | Request::CountExisting { .. }
        | Request::CountFilters
        | Request::List { .. }
        | Request::Which { .. }
        | Request::Scan(_)
        | Request::Info { .. }
        | Request::Ttl { .. }
        | Request::FilterOp(FilterOp::Compare { .. } | FilterOp::Layers { .. })
        | Request::Stats
        | Request::Topology { .. }
        | Request::Nodes(NodesOp::List)
        | Request::Shards(
            ShardsOp::List | ShardsOp::Map | ShardsOp::Plan { .. } | ShardsOp::Search { .. },
        )
        | Request::Nothing => Role::ReadOnly,
        Request::Keys(_)
        | Request::Checks { .. }
        | Request::Create { .. }
        | Request::Drop { .. }
        | Request::DropExisting { .. }
        | Request::DropAll
        | Request::Close { .. }
        | Request::Clear { .. }
        | Request::Flush { .. }
        | Request::FlushLater
        | Request::Rename { .. }
        | Request::Expire { .. }
        | Request::Persist { .. }
        | Request::Ready { .. }
        | Request::Unready { .. }
        | Request::SetLease { .. }
        | Request::AcceptLoss
        | Request::Rebuild { .. }
        | Request::Promote { .. }
        | Request::FilterOp(_)
        | Request::Nodes(_)
        | Request::Shards(_)
        | Request::Reset { .. } => Role::Full,
    }
}

fn only_reads(request: &KeyRequest) -> bool {
    let changes = match request.op {
        KeyOp::Check | KeyOp::Count => false,
        KeyOp::Add | KeyOp::AddNew | KeyOp::Remove => true,
    };
    let creates = match request.if_missing {
        IfMissing::Fail | IfMissing::AnswerNo => false,
        IfMissing::CreateDefault(_) | IfMissing::Create(_) => true,
    };
    !changes && !creates
}
