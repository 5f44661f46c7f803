//! The `maybed` command.

fn main() {}
