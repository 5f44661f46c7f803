//! Cutting a request into a piece for each group.

use std::collections::BTreeMap;

use maybed_engine::{Error as EngineError, group_of_transfer};
use maybed_protocol::{
    Error, ErrorCode, GroupNumber, Keys, Reach, Reply, Request, ShardMap, Slot, Slots, Span,
    escape_name, name_in_slot_of, slot_of,
};

use super::batch::Heading;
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
                    let (list, step) = names_of(request);
                    return split_names(0..(list.len() / step) as u32, request, map);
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
    pub fn write(&self, heading: &Heading, (request, body): (&Request, &[u8]), out: &mut Vec<u8>) {
        match self {
            Self::Whole => heading.write_alone(out),
            Self::Slots(slots) => {
                Heading { scope: Some(slots.clone()), ..*heading }.write_alone(out)
            }
            Self::Names(indexes) => return write_names(indexes, heading, request, out),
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

/// A request's list, and how many of its words go with each name.
fn names_of<'a>(request: &Request<'a>) -> (Keys<'a>, usize) {
    match *request {
        Request::Checks { pairs, .. } => (pairs, 2),
        Request::DropExisting { names } | Request::CountExisting { names } => (names, 1),
        _ => (Keys::default(), 1),
    }
}

fn split_names(
    indexes: impl Iterator<Item = u32>,
    request: &Request,
    map: &ShardMap,
) -> Vec<(Piece, Destination)> {
    let ((list, step), mut groups) = (names_of(request), BTreeMap::<_, Vec<_>>::new());
    for index in indexes {
        let name = list.get(index as usize * step).unwrap_or_default();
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

fn write_names(indexes: &[u32], heading: &Heading, request: &Request, out: &mut Vec<u8>) {
    let ((list, step), mut bytes) = (names_of(request), Vec::new());
    let words =
        indexes.iter().flat_map(|index| (0..step).map(move |at| *index as usize * step + at));
    let copy = |word| {
        let start = bytes.len() as u32;
        bytes.extend_from_slice(list.get(word).unwrap_or_default());
        Span { start, end: bytes.len() as u32 }
    };
    let spans: Vec<_> = words.map(copy).collect();
    let (names, commands) = (Keys::new(&bytes, &spans), heading.commands.min(indexes.len() as u32));
    let piece = match request {
        Request::Checks { if_missing, .. } => {
            Request::Checks { pairs: names, if_missing: if_missing.clone() }
        }
        Request::DropExisting { .. } => Request::DropExisting { names },
        _ => Request::CountExisting { names },
    };
    Heading { commands, scope: None, ..*heading }.write(&piece, out);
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
