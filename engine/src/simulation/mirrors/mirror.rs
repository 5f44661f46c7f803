//! A mirror that takes one step of its exchange at a time, with the real copy and a clock of its own.

use maybed_mirror::{Reader, Update, Writer};

use crate::feeds::PollStep;
use crate::simulation::operation::FilterName;
use crate::{Engine, MirrorId, MirrorLimits, Ticket};

pub const ANY: MirrorLimits =
    MirrorLimits { max_bytes: u64::MAX, may_export: true, max_mirrors: 99 };

pub struct Mirror {
    pub name: FilterName,
    pub snapshots: u64,
    /// How many nanoseconds its clock counts in one of the server's milliseconds.
    pub ns_per_ms: u64,
    reader: Reader,
    copy: Option<Copy>,
}

struct Copy {
    id: MirrorId,
    applied: u64,
    writer: Writer,
    polled_ns: u64,
    stage: Stage,
}

enum Stage {
    Idle,
    Sent,
    Held { arrived_ms: u64 },
    Answered(Option<(Vec<u8>, Ticket)>),
}

impl Mirror {
    pub fn new(name: FilterName) -> Self {
        Self { name, snapshots: 0, ns_per_ms: 1_000_000, reader: Reader::default(), copy: None }
    }

    pub fn check(&self, key: u8, now_ms: u64) -> Option<bool> {
        self.reader.check(&[key], || now_ms * self.ns_per_ms)
    }

    /// Forgets the poll that is under way, or its reply.
    pub fn lose_connection(&mut self) {
        self.copy.iter_mut().for_each(|copy| copy.stage = Stage::Idle);
    }

    pub fn close(&mut self, engine: &Engine) {
        if let Some(id) = self.copy.take().map(|copy| copy.id) {
            engine.mirrors.close(self.name.as_bytes(), id, 0);
        }
    }

    /// Takes steps until its poll is held, with no time passing.
    pub fn catch_up(&mut self, engine: &Engine) {
        (0..48).for_each(|_| self.step(engine));
    }

    pub fn step(&mut self, engine: &Engine) {
        let (feeds, now_ms) = (&engine.namespace.feeds, engine.namespace.clock.now_ms());
        let Some(copy) = &mut self.copy else { return self.open(engine) };
        let Copy { id, applied, .. } = *copy;
        let answer = |led_at_ms, arrived_ms| {
            Stage::Answered(feeds.answer((id, applied), led_at_ms, arrived_ms, now_ms))
        };
        copy.stage = match &copy.stage {
            Stage::Idle => {
                copy.polled_ns = now_ms * self.ns_per_ms;
                Stage::Sent
            }
            Stage::Sent => match feeds.note_poll(id, applied, 0, now_ms) {
                Some(_) => Stage::Held { arrived_ms: now_ms },
                None => Stage::Answered(None),
            },
            Stage::Held { arrived_ms } => match feeds.next(id, *arrived_ms, now_ms) {
                PollStep::Hold(..) => return,
                PollStep::Answer => answer(None, *arrived_ms),
                PollStep::Renew => answer(Some(now_ms), *arrived_ms),
            },
            Stage::Answered(None) => return self.close(engine),
            Stage::Answered(Some((_, ticket))) if !engine.namespace.has_reached(*ticket) => return,
            Stage::Answered(Some((reply, _))) => {
                let update = Update::decode(reply).unwrap();
                copy.writer.apply(&update, copy.polled_ns).unwrap();
                copy.applied = update.sequence;
                Stage::Idle
            }
        };
    }

    fn open(&mut self, engine: &Engine) {
        let Ok(new) = engine.mirrors.open(self.name.as_bytes(), ANY) else { return };
        let mut file = Vec::new();
        while (file.len() as u64) < new.size_bytes {
            file.extend(engine.mirrors.read(new.id, file.len() as u64).unwrap());
        }
        let writer = Writer::load(&self.reader, &mut &file[..], u64::MAX).unwrap();
        let (id, applied) = (new.id, new.sequence);
        self.copy = Some(Copy { id, applied, writer, polled_ns: 0, stage: Stage::Idle });
        self.snapshots += 1;
    }
}
