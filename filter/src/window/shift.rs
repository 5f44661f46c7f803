//! Moving a window's times to another clock.

use crate::Filter;
use crate::kinds::Body;

impl Filter {
    /// Adds `by_ms` to a window's times, or as much of it as keeps them all in range, and returns
    /// what it added. Other kinds have no times. A file that is already frozen stays as it is.
    pub fn shift_times(&mut self, by_ms: i64) -> i64 {
        let Body::Window(window) = &mut self.body else { return 0 };
        let times = window.generations.iter().filter_map(|generation| generation.opened_ms);
        let by_ms = times.fold(by_ms, |by_ms, at_ms| {
            at_ms.saturating_add_signed(by_ms).wrapping_sub(at_ms).cast_signed()
        });
        for at_ms in window.generations.iter_mut().flat_map(|each| &mut each.opened_ms) {
            *at_ms = at_ms.saturating_add_signed(by_ms);
        }
        by_ms
    }
}
