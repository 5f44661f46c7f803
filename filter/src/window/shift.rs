//! Moving a window's times to another clock.

use super::Window;

impl Window {
    /// Adds `by_ms` to every time, or as much of it as keeps them all in range. Returns that much.
    pub fn shift_times(&mut self, by_ms: i64) -> i64 {
        let times = self.generations.iter().filter_map(|generation| generation.opened_ms);
        let by_ms = times.fold(by_ms, |by_ms, at_ms| {
            at_ms.saturating_add_signed(by_ms).wrapping_sub(at_ms).cast_signed()
        });
        for at_ms in self.generations.iter_mut().flat_map(|each| &mut each.opened_ms) {
            *at_ms = at_ms.saturating_add_signed(by_ms);
        }
        by_ms
    }
}
