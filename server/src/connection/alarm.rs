//! One timer for all that a connection waits for.

use std::pin::Pin;
use std::task::Context;

use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Has the task woken at `deadline` at the latest.
    pub fn wake_by(&mut self, deadline: Instant, context: &mut Context) {
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        // A timer that fires early costs less than moving it at every wait.
        if timer.is_elapsed() || timer.deadline() > deadline {
            timer.as_mut().reset(deadline);
        }
        if timer.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
    }
}
