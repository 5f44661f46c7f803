//! Making one reply of those that several groups have given. A group is never left out: where one
//! has failed, so has the request.

use maybed_engine::cursor_of;
use maybed_protocol::{Answer, Answers, Error, ErrorCode, MAX_WHICH_ANSWERS, Reply, Request};

use super::batch::no_reply;
use super::split::Piece;
use crate::access::is_write;
use crate::errors::too_many_answers;

pub fn join(request: &Request, replies: Vec<(Piece, Reply)>) -> Reply {
    if let Request::Checks { pairs, .. } = request {
        return join_checks(pairs.len() / 2, replies);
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
        (Reply::Done, Reply::Done) => {}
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

/// Each check is a command of its own, so one group's failure leaves the others' answers standing.
fn join_checks(count: usize, replies: Vec<(Piece, Reply)>) -> Reply {
    let answered = |values| Reply::Answers(Answers { values, refusal: None });
    let (mut values, mut others) = (vec![Answer::Refused; count], Vec::new());
    for (piece, reply) in replies {
        let Piece::Names(indexes) = piece else { continue };
        let indexes = indexes.into_iter().map(|index| index as usize);
        match reply {
            Reply::Answers(answers) => {
                indexes.zip(answers.values).for_each(|(at, it)| values[at] = it)
            }
            Reply::Many(each) => others.extend(indexes.zip(each)),
            failure => others.extend(indexes.map(|at| (at, failure.clone()))),
        }
    }
    if !values.contains(&Answer::Refused) {
        return answered(values);
    }
    let reply = |answer| match answer {
        Answer::Refused => Reply::Error(no_reply()),
        answer => answered(vec![answer]),
    };
    let mut each: Vec<_> = values.into_iter().map(reply).collect();
    others.into_iter().for_each(|(at, reply)| each[at] = reply);
    Reply::Many(each)
}
