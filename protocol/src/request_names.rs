//! The filters that a request names.

use crate::{FilterOp, Request, ScriptOp};

impl<'a> Request<'a> {
    /// Calls `found` with each name that a transaction must lock for this request.
    pub fn for_each_name(&self, found: &mut impl FnMut(&'a [u8])) {
        match *self {
            Self::Keys(ref request) => found(request.name),
            Self::Batch(ref parts) => {
                for part in parts {
                    if let Self::Keys(request) = part {
                        found(request.name);
                    }
                }
            }
            Self::Create { name, .. }
            | Self::Drop { name }
            | Self::Info { name, .. }
            | Self::Close { name }
            | Self::Clear { name }
            | Self::Flush { name: Some(name) }
            | Self::Expire { name, .. }
            | Self::Persist { name }
            | Self::Ttl { name }
            | Self::Ready { name, .. }
            | Self::Unready { name }
            | Self::SetPosition { name, .. }
            | Self::SetLease { name, .. }
            | Self::Mirror { name, .. }
            | Self::Promote { next: name, .. }
            | Self::FilterOp(FilterOp::Layers { name })
            | Self::Reset { name } => found(name),
            Self::Rename { from: first, to: second, .. }
            | Self::Rebuild { live: first, next: second, .. } => {
                found(first);
                found(second);
            }
            Self::DropExisting { names } | Self::CountExisting { names } => {
                names.iter().for_each(found);
            }
            Self::Script(ScriptOp::Run(ref call)) => call.keys().iter().for_each(found),
            Self::DropAll
            | Self::Script(_)
            | Self::CountFilters
            | Self::List { .. }
            | Self::Which { .. }
            | Self::Scan(_)
            | Self::Flush { name: None }
            | Self::FlushLater
            | Self::AcceptLoss
            | Self::Stats
            | Self::Topology { .. }
            | Self::Nodes(_)
            | Self::Shards(_)
            | Self::FilterOp(_)
            | Self::Auth { .. }
            | Self::Transaction(_)
            | Self::Nothing => {}
        }
    }

    /// Calls `found` with each name whose slot matters, unless this is a transaction.
    pub(crate) fn for_each_routing_name(&self, found: &mut impl FnMut(&'a [u8])) {
        let Self::FilterOp(op) = self else { return self.for_each_name(found) };
        match *op {
            FilterOp::Merge { destination, sources, .. } => {
                std::iter::once(destination).chain(sources.iter()).for_each(found);
            }
            FilterOp::Compare { a, b } | FilterOp::Copy { from: a, to: b, .. } => {
                [a, b].into_iter().for_each(found)
            }
            FilterOp::Shrink { name, .. }
            | FilterOp::Export { name }
            | FilterOp::Import { name, .. }
            | FilterOp::DumpRead { name, .. }
            | FilterOp::DumpWrite { name, .. }
            | FilterOp::Layers { name } => found(name),
            FilterOp::ExportRead { .. } | FilterOp::ImportWrite { .. } => {}
        }
    }
}
