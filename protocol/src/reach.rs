//! Where in a cluster of groups a request belongs.

use maybed_types::{Slot, slot_of};

use crate::{FilterOp, Request, ScriptOp, ShardsOp};

/// What a request needs of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// No filter: any node answers it.
    Node,
    /// The filters of one slot.
    Slot(Slot),
    /// Names in several slots, each of which can be dealt with by itself.
    Names,
    /// Every slot, each of which can be dealt with by itself.
    Everywhere,
    /// The group that has this export or import.
    Transfer(u64),
    /// Several slots in one step, which only a cluster of one group can give.
    CrossSlot,
}

impl Request<'_> {
    /// What it needs of a cluster.
    pub fn reach(&self) -> Reach {
        let of = |name: &[u8]| Reach::Slot(slot_of(name));
        match *self {
            Self::Keys(ref request) => of(request.name),
            Self::DropAll
            | Self::CountFilters
            | Self::List { .. }
            | Self::Which { .. }
            | Self::Scan(_)
            | Self::Flush { name: None }
            | Self::FlushLater
            | Self::AcceptLoss
            | Self::Script(ScriptOp::Load { .. } | ScriptOp::Exists { .. } | ScriptOp::Flush)
            | Self::Shards(ShardsOp::Search { .. }) => Reach::Everywhere,
            Self::Transaction(ref parts) => {
                let reach = |part: &Request| match part.reach() {
                    reach @ (Reach::Node | Reach::Slot(_)) => reach,
                    _ => Reach::CrossSlot,
                };
                parts.iter().map(reach).fold(Reach::Node, Reach::and)
            }
            Self::FilterOp(
                FilterOp::ExportRead { transfer, .. } | FilterOp::ImportWrite { transfer, .. },
            ) => Reach::Transfer(transfer),
            _ => {
                let mut reach = Reach::Node;
                self.for_each_routing_name(&mut |name| reach = reach.and(of(name)));
                match (self, reach) {
                    (
                        Self::Batch(_) | Self::DropExisting { .. } | Self::CountExisting { .. },
                        Reach::CrossSlot,
                    ) => Reach::Names,
                    _ => reach,
                }
            }
        }
    }
}

impl Reach {
    /// What one step needs that has both as its parts.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Node, reach) | (reach, Self::Node) => reach,
            _ if self == other => self,
            _ => Self::CrossSlot,
        }
    }
}
