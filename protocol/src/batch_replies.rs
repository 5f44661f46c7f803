//! The reply to a [`Request::Batch`]: the answers to all its keys if every one has an answer, and
//! otherwise a `Reply::Many` with a reply for each request.

use std::borrow::Cow;

use crate::{Answer, Answers, Reply, Request};

/// What became of one request of a batch.
#[derive(Clone, Copy, Debug)]
pub enum Outcome<'a> {
    /// A Yes or a No for each of its keys.
    Answered(&'a [Answer]),
    /// Any reply.
    Other(&'a Reply),
}

/// The outcomes of a batch's requests so far.
#[derive(Debug, Default)]
pub struct Outcomes {
    /// The answers of the requests that have a Yes or a No for each key.
    pub answers: Vec<Answer>,
    /// The replies of the others, each with the index of its request, in order.
    pub others: Vec<(usize, Reply)>,
}

impl Outcomes {
    /// Adds the outcome of the request with this index, which must be the next.
    pub fn push(&mut self, index: usize, outcome: Outcome) {
        match outcome {
            Outcome::Answered(answers) => self.answers.extend_from_slice(answers),
            Outcome::Other(reply) => self.others.push((index, reply.clone())),
        }
    }

    /// The reply to a batch of these requests.
    pub fn into_reply(self, requests: &[Request]) -> Reply {
        match self.others.is_empty() {
            true => Reply::Answers(Answers { values: self.answers, refusal: None }),
            false => Reply::Many(self.into_each(requests)),
        }
    }

    /// A reply for each request.
    pub fn into_each(self, requests: &[Request]) -> Vec<Reply> {
        let (mut answers, mut others) =
            (self.answers.into_iter(), self.others.into_iter().peekable());
        let reply =
            |(index, request): (usize, &Request)| match others.next_if(|(at, _)| *at == index) {
                Some((_, reply)) => reply,
                None => {
                    let values = answers.by_ref().take(request.key_count()).collect();
                    Reply::Answers(Answers { values, refusal: None })
                }
            };
        requests.iter().enumerate().map(reply).collect()
    }
}

/// Takes a batch's reply apart. One that does not fit the batch is an error for every request.
#[derive(Debug)]
pub struct OutcomeReader<'a> {
    reply: Cow<'a, Reply>,
    next: usize,
}

impl<'a> OutcomeReader<'a> {
    /// `key_counts` has the number of keys of each request.
    #[inline]
    pub fn new(reply: &'a Reply, key_counts: impl ExactSizeIterator<Item = usize>) -> Self {
        let fits = match reply {
            Reply::Answers(answers) => {
                answers.first_refusal().is_none() && answers.values.len() == key_counts.sum()
            }
            Reply::Many(replies) => replies.len() == key_counts.len(),
            _ => false,
        };
        let reply =
            if fits { Cow::Borrowed(reply) } else { Cow::Owned(Reply::Error(reply.failure())) };
        Self { reply, next: 0 }
    }

    /// Whether every key has a Yes or a No. Then [`Self::next`] may take several requests at once.
    #[inline]
    pub fn has_only_answers(&self) -> bool {
        matches!(*self.reply, Reply::Answers(_))
    }

    /// The outcome of the next request. `key_count` must be the one that was given for it.
    #[inline]
    pub fn next(&mut self, key_count: usize) -> Outcome<'_> {
        let start = self.next;
        match &*self.reply {
            Reply::Answers(answers) => {
                self.next += key_count;
                Outcome::Answered(&answers.values[start..self.next])
            }
            Reply::Many(replies) => {
                self.next += 1;
                Outcome::Other(&replies[start])
            }
            failure => Outcome::Other(failure),
        }
    }
}

impl Request<'_> {
    /// How many keys it has, if it is a [`Request::Keys`], and otherwise 0.
    #[inline]
    pub fn key_count(&self) -> usize {
        if let Self::Keys(request) = self { request.keys.len() } else { 0 }
    }
}
