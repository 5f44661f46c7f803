//! When the journal is asked for the writes of a thread's connections.
//!
//! The first writer lets the others go first, and then asks for all, so that one sync serves them.
//! There is no timer: the time is looked at whenever a write joins, or the first writer runs. If
//! others have joined, it then keeps the thread awake for them through a quick sync.

use std::cell::RefCell;
use std::ptr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use maybed_engine::{Namespace, Preemption, Ticket};
use parking_lot::Mutex;
use tokio::task::yield_now;

use super::busy_poll;
use super::sync_poll::SyncPoll;

/// Writes that keep coming are gathered for this long. A sync takes 40 µs of processor time, so
/// more frequent ones would slow a busy thread.
const GATHERING_TIME: Duration = Duration::from_micros(500);

thread_local! {
    static OPEN: RefCell<Weak<Gathering>> = RefCell::default();
}

/// The part of a journal that is used here.
pub trait Syncer: Send + Sync + 'static {
    fn request(&self, ticket: Ticket);
    fn has_reached(&self, ticket: Ticket) -> bool;
    fn commit_time(&self) -> Option<Duration>;
    fn preemption(&self) -> Option<&Preemption> {
        None
    }
}

/// Writes that have not been asked for. Dropping it asks, so none is forgotten if its first writer
/// leaves, or moves to another thread.
pub struct Gathering {
    syncer: Arc<dyn Syncer>,
    began: Instant,
    writes: Mutex<Writes>,
}

#[derive(Default)]
struct Writes {
    count: usize,
    /// Those with `sync=os`. Merged with the others, they would wait for a sync.
    for_kernel: Ticket,
    for_disk: Ticket,
}

/// Adds a write to the thread's gathering. The first writer gets that to [`Gathering::run`].
pub fn join(syncer: &Arc<impl Syncer>, ticket: Ticket, now: Instant) -> Option<Arc<Gathering>> {
    let open = OPEN.with_borrow(Weak::upgrade);
    let Some(gathering) = open.filter(|it| ptr::addr_eq(&*it.syncer, &**syncer)) else {
        let mut writes = Writes::default();
        writes.add(ticket);
        let new = Arc::new(Gathering { syncer: syncer.clone(), began: now, writes: writes.into() });
        OPEN.set(Arc::downgrade(&new));
        return Some(new);
    };
    let mut writes = gathering.writes.lock();
    writes.add(ticket);
    // Long turns may be holding up the first writer. By now it is quicker to sync while they run.
    if now - gathering.began > GATHERING_TIME.max(syncer.commit_time().unwrap_or_default()) {
        writes.request(&**syncer);
        OPEN.take();
    }
    None
}

impl Gathering {
    /// Gathers writes, asks for them, and polls for their sync if it `may_poll`.
    pub async fn run(self: Arc<Self>, may_poll: bool, now: impl Fn() -> Instant) {
        self.gather(&now).await;
        let Writes { count, for_disk, .. } = *self.writes.lock();
        let syncer = self.syncer.clone();
        drop(self);
        let last_sync = syncer.commit_time().filter(|_| may_poll && count > 1);
        let Some(poll) = last_sync.and_then(|it| SyncPoll::begin(it, now)) else { return };
        // A thread that has found other work stays awake anyway, and must not give its core away.
        let (latest_turn, is_synced) = (busy_poll::latest_turn(), || syncer.has_reached(for_disk));
        let _suspension =
            syncer.preemption().filter(|_| !is_synced()).and_then(Preemption::suspend);
        while !is_synced() && busy_poll::latest_turn() == latest_turn && poll.goes_on(is_synced) {
            yield_now().await;
        }
    }

    /// Lets the thread's other connections run, and again for as long as that brings more writes.
    async fn gather(&self, now: impl Fn() -> Instant) {
        let mut seen = 1;
        loop {
            yield_now().await;
            let count = self.writes.lock().count;
            if count == seen || now() - self.began > GATHERING_TIME {
                return;
            }
            seen = count;
        }
    }
}

impl Drop for Gathering {
    fn drop(&mut self) {
        self.writes.get_mut().request(&*self.syncer);
    }
}

impl Writes {
    fn add(&mut self, ticket: Ticket) {
        self.count += 1;
        match ticket.written > ticket.committed {
            true => self.for_kernel.merge(ticket),
            false => self.for_disk.merge(ticket),
        }
    }

    fn request(&mut self, syncer: &dyn Syncer) {
        let tickets = [&mut self.for_kernel, &mut self.for_disk].map(std::mem::take).into_iter();
        tickets.filter(|it| *it != Ticket::default()).for_each(|it| syncer.request(it));
    }
}

impl Syncer for Namespace {
    fn request(&self, ticket: Ticket) {
        if !self.journal.has_reached(ticket) {
            self.journal.request(ticket);
        }
    }

    fn has_reached(&self, ticket: Ticket) -> bool {
        self.journal.has_reached(ticket)
    }

    fn commit_time(&self) -> Option<Duration> {
        self.journal.commit_time()
    }

    fn preemption(&self) -> Option<&Preemption> {
        self.journal.preemption()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::pin::pin;
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    use std::task::{Context, Waker};

    use super::*;

    const STEP: Duration = Duration::from_micros(100);

    /// Keeps what it is asked for, and never reaches it. Its last sync took ten steps.
    #[derive(Default)]
    struct Recorder(Mutex<Vec<Ticket>>);

    /// Its syncs take one step, and it has reached every ticket once this is set.
    #[derive(Default)]
    struct QuickDisk(AtomicBool);

    impl Syncer for QuickDisk {
        fn request(&self, _: Ticket) {}

        fn has_reached(&self, _: Ticket) -> bool {
            self.0.load(Relaxed)
        }

        fn commit_time(&self) -> Option<Duration> {
            Some(STEP)
        }
    }

    impl Syncer for Recorder {
        fn request(&self, ticket: Ticket) {
            self.0.lock().push(ticket);
        }

        fn has_reached(&self, _: Ticket) -> bool {
            false
        }

        fn commit_time(&self) -> Option<Duration> {
            Some(10 * STEP)
        }
    }

    /// Write number `n` ends at that position, and comes `n` steps after `start`.
    fn write(recorder: &Arc<Recorder>, start: Instant, number: u32) -> Option<Arc<Gathering>> {
        join(recorder, Ticket::committed(number.into()), start + number * STEP)
    }

    #[test]
    fn writes_are_gathered_until_they_stop_coming_or_the_time_is_up() {
        for (last_write, turn_time, requested) in
            [(1, STEP, 1), (3, STEP, 3), (1000, STEP, 7), (1000, 20 * STEP, 2)]
        {
            let (recorder, start) = (Arc::default(), Instant::now());
            let (first, now) = (write(&recorder, start, 1), Cell::new(start + STEP));
            let mut running = pin!(first.expect("it is the first").run(true, || now.get()));
            let (mut context, mut later) = (Context::from_waker(Waker::noop()), 2..=last_write);
            while running.as_mut().poll(&mut context).is_pending() {
                assert!(later.next().and_then(|it| write(&recorder, start, it)).is_none());
                now.set(now.get() + turn_time);
            }
            assert_eq!(*recorder.0.lock(), [Ticket::committed(requested)]);
        }
    }

    /// How often the first of some writers yields after it has asked. Each time takes a tenth of a
    /// step, and `meanwhile` happens at the third.
    fn polls(writers: u64, may_poll: bool, meanwhile: impl Fn(&QuickDisk)) -> u32 {
        let (disk, now) = (Arc::<QuickDisk>::default(), Cell::new(Instant::now()));
        let joined = (1..=writers).filter_map(|it| join(&disk, Ticket::committed(it), now.get()));
        let first = Vec::from_iter(joined).remove(0);
        let (open, mut polls) = (Arc::downgrade(&first), 0);
        let mut running = pin!(first.run(may_poll, || now.get()));
        while running.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            polls += u32::from(open.strong_count() == 0);
            now.set(now.get() + STEP / 10);
            if polls == 3 {
                meanwhile(&disk);
            }
        }
        polls
    }

    #[test]
    fn several_writers_sync_is_polled_for_until_it_ends_or_other_work_comes() {
        assert_eq!(polls(2, true, |disk| disk.0.store(true, Relaxed)), 3);
        assert_eq!(polls(2, true, |_| busy_poll::note_turn(8)), 3);
        assert_eq!(polls(2, true, |_| ()), 20);
        assert_eq!([polls(1, true, |_| ()), polls(2, false, |_| ())], [0, 0]);
    }

    #[test]
    fn no_write_depends_on_a_first_writer_who_is_held_up_or_gone() {
        let (recorder, start) = (Arc::default(), Instant::now());
        let gatherings = Vec::from_iter((1..=15).filter_map(|it| write(&recorder, start, it)));
        assert_eq!(*recorder.0.lock(), [Ticket::committed(12)]);
        drop(gatherings);
        assert_eq!(*recorder.0.lock(), [12, 15].map(Ticket::committed));
    }

    #[test]
    fn a_write_is_asked_of_its_own_journal() {
        let (recorders, start) = ([Arc::default(), Arc::default()], Instant::now());
        drop([write(&recorders[0], start, 2), write(&recorders[1], start, 1)]);
        assert_eq!(
            recorders.map(|it| it.0.lock().clone()),
            [2, 1].map(|it| [Ticket::committed(it)])
        );
    }

    #[test]
    fn a_write_for_the_kernel_is_asked_for_apart_from_a_later_sync() {
        let (recorder, now) = (Arc::<Recorder>::default(), Instant::now());
        let tickets = [Ticket { written: 1, ..Ticket::default() }, Ticket::committed(2)];
        drop(tickets.map(|ticket| join(&recorder, ticket, now)));
        assert_eq!(*recorder.0.lock(), tickets);
    }
}
