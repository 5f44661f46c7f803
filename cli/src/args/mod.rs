//! The arguments and flags that several commands share.

pub mod connect;
pub mod create_options;
pub mod filter_name;
pub mod location;
pub mod option_words;
pub mod unused;
