//! Cutting a request into a piece for each group.

use std::collections::BTreeMap;

use maybed_engine::{Error as EngineError, group_of_transfer};
use maybed_protocol::KeyBuffer;
use maybed_protocol::{
    Error, ErrorCode, GroupNumber, Reach, Reply, Request, ShardMap, Slot, Slots, escape_name,
    name_in_slot_of, slot_of,
};

use super::message::RequestHeader;
use crate::errors::from_engine;

/// A part of a request.
pub enum Piece {
    Whole,
    /// Its names with these indexes.
    Names(Vec<u32>),
    /// What it has to do in these slots.
    Slots(Slots),
}

/// The group that a piece is for, or else the reply that it gets at once.
type Destination = Result<GroupNumber, Reply>;

impl Piece {
    /// `own` is this node's group.
    pub fn split(
        self,
        request: &Request,
        map: &ShardMap,
        own: GroupNumber,
    ) -> Vec<(Self, Destination)> {
        let destination = match self {
            Self::Names(indexes) => return split_names(indexes.into_iter(), request, map),
            Self::Slots(slots) => return split_slots(&slots, map),
            Self::Whole => match request.reach() {
                Reach::Node if *request == Request::Nothing => Err(Reply::Done),
                Reach::Node => Ok(own),
                Reach::Slot(slot) => Ok(map.assignment(slot).owner),
                Reach::Names => {
                    return split_names(0..names_of(request).len() as u32, request, map);
                }
                Reach::Everywhere => return split_slots(&Slots::all(), map),
                Reach::Transfer(id) => group_of_transfer(id)
                    .filter(|number| map.has_group(*number))
                    .ok_or_else(|| Reply::Error(from_engine(EngineError::NoSuchTransfer(id)))),
                Reach::CrossSlot => only_owner(request, map).ok_or_else(|| cross_slot(request)),
            },
        };
        vec![(Self::Whole, destination)]
    }

    /// Appends this much of a request, which is given both read and as bytes.
    pub fn write(
        &self,
        header: &RequestHeader,
        (request, body): (&Request, &[u8]),
        out: &mut Vec<u8>,
    ) {
        match self {
            Self::Whole => header.write_alone(out),
            Self::Slots(slots) => {
                RequestHeader { scope: Some(slots.clone()), ..*header }.write_alone(out)
            }
            Self::Names(indexes) => return write_names(indexes, header, request, out),
        }
        out.extend_from_slice(body);
    }
}

/// The slots of a rebuild's new filter and of its live one. They may differ if one group has both,
/// since no move parts them.
pub fn rebuild_slots(request: &Request) -> Option<(Slot, Slot)> {
    let Request::Rebuild { live, next, .. } = request else { return None };
    Some((slot_of(next), slot_of(live)))
}

/// The group that can carry out a request about several slots, if one can.
fn only_owner(request: &Request, map: &ShardMap) -> Option<GroupNumber> {
    let mut owners: Vec<_> = match rebuild_slots(request) {
        Some((next, live)) => [next, live].map(|slot| map.assignment(slot).owner).into(),
        None => map.groups().map(|(number, _)| number).collect(),
    };
    owners.dedup();
    owners.pop().filter(|_| owners.is_empty())
}

fn names_of<'a>(request: &Request<'a>) -> Vec<&'a [u8]> {
    let mut names = Vec::new();
    request.for_each_name(&mut |name| names.push(name));
    names
}

fn split_names(
    indexes: impl Iterator<Item = u32>,
    request: &Request,
    map: &ShardMap,
) -> Vec<(Piece, Destination)> {
    let (names, mut groups) = (names_of(request), BTreeMap::<_, Vec<_>>::new());
    for index in indexes {
        let name = names[index as usize];
        groups.entry(map.assignment(slot_of(name)).owner).or_default().push(index);
    }
    groups.into_iter().map(|(number, indexes)| (Piece::Names(indexes), Ok(number))).collect()
}

fn split_slots(slots: &Slots, map: &ShardMap) -> Vec<(Piece, Destination)> {
    let mut groups = BTreeMap::<_, Slots>::new();
    map.ranges().for_each(|(range, whose)| groups.entry(whose.owner).or_default().insert(range));
    let pieces = groups.into_iter().map(|(number, owned)| (owned.intersection(slots), number));
    pieces
        .filter(|(slots, _)| !slots.is_empty())
        .map(|(slots, at)| (Piece::Slots(slots), Ok(at)))
        .collect()
}

fn write_names(indexes: &[u32], header: &RequestHeader, request: &Request, out: &mut Vec<u8>) {
    let commands = header.commands.min(indexes.len() as u32);
    let header = RequestHeader { commands, scope: None, ..*header };
    let indexes = indexes.iter().map(|index| *index as usize);
    if let Request::Batch(requests) = request {
        return header
            .write(&Request::Batch(indexes.map(|at| requests[at].clone()).collect()), out);
    }
    let all = names_of(request);
    let chosen = KeyBuffer::new(indexes.map(|at| all[at]));
    let names = chosen.keys();
    let piece = match request {
        Request::DropExisting { .. } => Request::DropExisting { names },
        _ => Request::CountExisting { names },
    };
    header.write(&piece, out);
}

fn cross_slot(request: &Request) -> Reply {
    let message = match request {
        Request::Rebuild { live, .. } => format!(
            "that name's slot cannot come to the live filter's group just now: call the rebuild {}",
            escape_name(&name_in_slot_of(live, ".next"))
        ),
        _ => "with several groups, this must keep to one slot: give its filters one hash tag, as \
              in {users}.old and {users}.new"
            .to_owned(),
    };
    Reply::Error(Error::new(ErrorCode::CrossSlot, message))
}
