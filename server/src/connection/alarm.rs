//! One timer for all that a connection waits for.

use std::pin::Pin;
use std::task::Context;

use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    /// Has the task woken at `deadline` at the latest.
    pub fn wake_by(&mut self, deadline: Instant, context: &mut Context) {
        if self.has_passed(deadline, context) {
            context.waker().wake_by_ref();
        }
    }

    /// Whether `deadline` has passed, to within a millisecond. If not, the task is woken by then.
    pub fn has_passed(&mut self, deadline: Instant, context: &mut Context) -> bool {
        let timer = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        // A timer that fires early costs less than moving it at every wait.
        if timer.deadline() < deadline && timer.as_mut().poll(context).is_pending() {
            return false;
        }
        if timer.deadline() != deadline {
            timer.as_mut().reset(deadline);
        }
        timer.as_mut().poll(context).is_ready()
    }
}
