//! Membership filters with a false-positive ceiling that holds.
