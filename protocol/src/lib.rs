//! The wire protocols of maybed.
