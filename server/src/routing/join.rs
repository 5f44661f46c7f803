//! Making one reply of those that several groups have given. A group is never left out: where one
//! has failed, so has the request.

use maybed_engine::cursor_of;
use maybed_protocol::{
    Answer, Error, ErrorCode, MAX_WHICH_ANSWERS, Outcome, OutcomeReader, Outcomes, Reply, Request,
};

use super::message::no_reply;
use super::split::Piece;
use crate::access::is_write;
use crate::errors::too_many_answers;

pub fn join(request: &Request, replies: Vec<(Piece, Reply)>) -> Reply {
    if let Request::Batch(requests) = request {
        return join_batch(requests, &replies);
    }
    let mut errors = replies.iter().filter_map(|(_, reply)| match reply {
        Reply::Error(error) => Some(error),
        _ => None,
    });
    let all_refused =
        errors.clone().filter(|it| it.code != ErrorCode::OutcomeUnknown).count() == replies.len();
    match errors.next() {
        Some(error) if is_write(request) && !all_refused => {
            let message = format!("outcome unknown: only some groups have done it: {error}");
            return Reply::Error(Error::new(ErrorCode::OutcomeUnknown, message));
        }
        Some(error) => return Reply::Error(error.clone()),
        None => {}
    }
    let replies = replies.into_iter().map(|(_, reply)| reply);
    if let Request::Shards(_) = request {
        return Reply::Many(replies.collect());
    }
    let mut joined = replies.reduce(join_two).unwrap_or_else(|| Reply::Error(no_reply()));
    match (&mut joined, request) {
        (Reply::List(rows), _) => rows.sort_by(|a, b| a.name.cmp(&b.name)),
        (Reply::Names(names), _) => names.sort(),
        (Reply::Which(rows), Request::Which { keys, .. }) => {
            if rows.len().saturating_mul(keys.len()) > MAX_WHICH_ANSWERS {
                return Reply::Error(too_many_answers(rows.len()));
            }
            rows.sort_by(|a, b| a.name.cmp(&b.name));
        }
        // All groups scan in one order, so the page ends where the first of theirs does.
        (Reply::Page { cursor: end @ 1.., names }, _) => {
            names.retain(|name| cursor_of(name) < *end)
        }
        _ => {}
    }
    joined
}

fn join_two(mut first: Reply, second: Reply) -> Reply {
    match (&mut first, second) {
        // Every group has the same error for a script that does not compile.
        (Reply::Done, Reply::Done) | (Reply::Bytes(_), Reply::Bytes(_)) => {}
        // A script exists if every group has it.
        (Reply::Answers(kept), Reply::Answers(more)) => {
            let both = kept.values.iter_mut().zip(more.values);
            both.for_each(|(kept, more)| {
                *kept = (*kept == Answer::Yes && more == Answer::Yes).into()
            });
        }
        (Reply::Number(sum), Reply::Number(more)) => *sum = sum.saturating_add(more),
        (Reply::List(rows), Reply::List(more)) => rows.extend(more),
        (Reply::Names(names), Reply::Names(more)) => names.extend(more),
        (Reply::Which(rows), Reply::Which(more)) => rows.extend(more),
        (Reply::Page { cursor, names }, Reply::Page { cursor: other, names: more }) => {
            *cursor = [*cursor, other].into_iter().filter(|end| *end > 0).min().unwrap_or(0);
            names.extend(more);
        }
        _ => return Reply::Error(no_reply()),
    }
    first
}

/// Each request is a command of its own, so one group's failure leaves the others' answers standing.
fn join_batch(requests: &[Request], replies: &[(Piece, Reply)]) -> Reply {
    let (mut readers, mut reader_of) = (Vec::new(), vec![None; requests.len()]);
    for (piece, reply) in replies {
        let Piece::Names(indexes) = piece else { continue };
        let indexes = indexes.iter().map(|index| *index as usize);
        indexes.clone().for_each(|index| reader_of[index] = Some(readers.len()));
        readers.push(OutcomeReader::new(reply, indexes.map(|index| requests[index].key_count())));
    }
    let (mut outcomes, unanswered) = (Outcomes::default(), Reply::Error(no_reply()));
    for (index, (request, reader)) in requests.iter().zip(reader_of).enumerate() {
        let outcome = reader.map(|reader| readers[reader].next(request.key_count()));
        outcomes.push(index, outcome.unwrap_or(Outcome::Other(&unanswered)));
    }
    outcomes.into_reply(requests)
}
