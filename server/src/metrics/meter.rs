//! One connection's counting and timing.
//!
//! Every request is timed by the kernel's coarse clock, which is enough to find slow ones. The
//! exact clock costs a good part of what a check does, so it times only a sample.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use maybed_engine::{Namespace, Ticket};
use maybed_protocol::{MirrorOp, Outcome, OutcomeReader, Reply, Request};

use super::slow_log::CoarseInstant;
use super::{Meters, Op};

/// One request in this many is sampled, at random, so that a caller's regular pattern cannot bias it.
const SAMPLE_ONE_IN: u8 = 64;

pub struct Meter<'a> {
    meters: &'a Meters,
    commands: [u64; Op::ALL.len()],
    keys: [u64; Op::ALL.len()],
    random: fastrand::Rng,
    /// When the request before this one ended, or else when the input was read.
    started: CoarseInstant,
    sample: Option<Instant>,
    /// Of the requests whose replies wait for the log: the oldest, and those in the sample.
    held: VecDeque<Held>,
}

struct Held {
    ticket: Ticket,
    op: Op,
    since: CoarseInstant,
    sample: Option<Instant>,
}

impl<'a> Meter<'a> {
    pub fn new(meters: &'a Meters) -> Self {
        Self {
            meters,
            commands: Default::default(),
            keys: Default::default(),
            random: fastrand::Rng::new(),
            started: CoarseInstant::now(),
            sample: None,
            held: VecDeque::new(),
        }
    }

    /// Precedes the requests that one read delivered.
    #[inline]
    pub fn begin_turn(&mut self) {
        self.started = CoarseInstant::now();
    }

    #[inline]
    pub fn begin_request(&mut self) {
        self.sample = self.random.u8(..).is_multiple_of(SAMPLE_ONE_IN).then(Instant::now);
    }

    /// The request stood for `commands` commands, and its reply waits for `held`, if that is given.
    #[inline]
    pub fn end_request(
        &mut self,
        request: &Request,
        commands: usize,
        reply: &Reply,
        held: Option<Ticket>,
    ) {
        let (op, now) = (Op::of(request), CoarseInstant::now());
        if let Request::Batch(requests) = request {
            self.count_batch(requests, reply);
        } else {
            self.commands[op as usize] += commands as u64;
            match reply {
                Reply::Answers(answers) if answers.refusal.is_none() => {
                    self.keys[op as usize] += answers.values.len() as u64;
                }
                _ => self.count_outcome(request, reply),
            }
        }
        // A poll is held on purpose.
        if let Request::Mirror { op: MirrorOp::Poll { .. }, .. } = request {
            return self.started = now;
        }
        if now != self.started {
            self.meters.slow_log.note_request(now.since(self.started), request);
            self.started = now;
        }
        match (held, self.sample) {
            (Some(ticket), sample) if sample.is_some() || self.held.is_empty() => {
                self.held.push_back(Held { ticket, op, since: now, sample });
            }
            (_, sample) => self.observe(op, sample),
        }
    }

    /// Makes the counts visible to scrapes.
    #[inline]
    pub fn end_turn(&mut self) {
        let shard = self.meters.shard();
        for (counts, totals) in
            [(&mut self.commands, &shard.commands), (&mut self.keys, &shard.keys)]
        {
            for (count, total) in counts.iter_mut().zip(totals).filter(|(count, _)| **count > 0) {
                total.fetch_add(std::mem::take(count), Relaxed);
            }
        }
    }

    /// Stops the clock for the replies that no longer wait for the log.
    #[inline]
    pub fn release(&mut self, namespace: &Namespace) {
        let is_over = |held: &mut Held| {
            namespace.has_reached(held.ticket) || namespace.journal.failure().is_some()
        };
        while let Some(held) = self.held.pop_front_if(is_over) {
            self.observe(held.op, held.sample);
            self.meters.slow_log.note_log_wait(CoarseInstant::now().since(held.since));
            if self.held.is_empty() {
                self.held.shrink_to(4);
            }
        }
    }

    #[inline]
    fn observe(&self, op: Op, sample: Option<Instant>) {
        if let Some(started) = sample {
            self.meters.shard().durations[op as usize].observe(started.elapsed());
        }
    }

    fn count_batch(&mut self, requests: &[Request], reply: &Reply) {
        let mut outcomes = OutcomeReader::new(reply, requests.iter().map(Request::key_count));
        for request in requests {
            let op = Op::of_one(request) as usize;
            self.commands[op] += 1;
            match outcomes.next(request.key_count()) {
                Outcome::Answered(answers) => self.keys[op] += answers.len() as u64,
                Outcome::Other(reply) => self.count_outcome(request, reply),
            }
        }
    }

    fn count_outcome(&mut self, request: &Request, reply: &Reply) {
        match (request, reply) {
            (_, Reply::Error(error)) => self.meters.count_error(error.code),
            (_, Reply::Answers(answers)) => {
                self.keys[Op::of(request) as usize] += answers.values.len() as u64;
                answers.refusal.iter().for_each(|error| self.meters.count_error(error.code));
            }
            (Request::Keys(_), _) => {
                self.keys[Op::of(request) as usize] += request.key_count() as u64
            }
            (Request::Transaction(requests), Reply::Many(replies)) => {
                for (request, reply) in requests.iter().zip(replies) {
                    self.count_outcome(request, reply);
                }
            }
            _ => {}
        }
    }
}
