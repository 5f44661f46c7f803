//! A future that is polled again only after it has asked for that.
//!
//! A connection looks at its stop signal several times for each request, and each real poll of that
//! takes three locks.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

pub struct WhenWoken<'a, F> {
    future: Pin<&'a mut F>,
    /// What the future was given at its last poll.
    relay: Option<Arc<Relay>>,
}

struct Relay {
    task: Waker,
    has_woken: AtomicBool,
}

impl<'a, F: Future> WhenWoken<'a, F> {
    pub fn new(future: Pin<&'a mut F>) -> Self {
        Self { future, relay: None }
    }

    #[inline]
    pub fn poll(&mut self, context: &mut Context) -> Poll<F::Output> {
        match &self.relay {
            Some(it)
                if !it.has_woken.load(Ordering::Acquire) && it.task.will_wake(context.waker()) =>
            {
                Poll::Pending
            }
            _ => self.poll_future(context.waker().clone()),
        }
    }

    #[cold]
    fn poll_future(&mut self, task: Waker) -> Poll<F::Output> {
        let relay = self.relay.insert(Arc::new(Relay { task, has_woken: false.into() }));
        self.future.as_mut().poll(&mut Context::from_waker(&relay.clone().into()))
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.has_woken.store(true, Ordering::Release);
        self.task.wake_by_ref();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::future::poll_fn;
    use std::pin::pin;

    use super::*;

    #[test]
    fn a_future_is_polled_again_only_after_a_wake_up_or_for_another_task() {
        let new_task = || Arc::new(Relay { task: Waker::noop().clone(), has_woken: false.into() });
        let (tasks, given) = ([new_task(), new_task()], RefCell::new(Vec::new()));
        let wakers = tasks.clone().map(Waker::from);
        let future = pin!(poll_fn(|context| {
            given.borrow_mut().push(context.waker().clone());
            Poll::<()>::Pending
        }));
        let mut future = WhenWoken::new(future);
        for (task, polls) in [(0, 1), (1, 2), (1, 3)] {
            for _ in 0..5 {
                assert!(future.poll(&mut Context::from_waker(&wakers[task])).is_pending());
            }
            assert_eq!(given.borrow().len(), polls);
            if polls == 2 {
                given.borrow()[1].wake_by_ref();
            }
        }
        assert_eq!(tasks.map(|it| it.has_woken.load(Ordering::Relaxed)), [false, true]);
    }
}
