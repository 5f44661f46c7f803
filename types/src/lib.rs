//! What every part of maybed agrees on: the kinds of filter and their options, with the range and
//! the word of each, and a few plain types that pass between the protocols and the engine.
//!
//! ```
//! use maybed_types::{Kind, Options};
//!
//! let options: Options = "kind=cuckoo capacity=1000".parse()?;
//! assert_eq!((options.kind, options.capacity), (Some(Kind::Cuckoo), Some(1000)));
//! # Ok::<(), maybed_types::OptionError>(())
//! ```

mod capacity;
mod comparison;
mod duration;
mod error;
mod keys;
mod kind;
mod kind_settings;
mod name;
mod number;
mod option_words;
mod options;
mod pieces;
mod shard_map;
mod slots;
mod status;
mod words;

pub use capacity::{MAX_CAPACITY, MIN_PROB, check_capacity_and_prob, check_grow};
pub use comparison::Comparison;
pub use duration::{LEASE_MS, format_duration, lease_ms, parse_duration, parse_lease};
pub use error::{OptionError, SettingsError};
pub use keys::{KeyBuffer, Keys, Span};
pub use kind::{Family, Kind};
pub use kind_settings::{KindSettings, Layout, MAX_HASHES, Scheme, Shape};
pub use name::{MAX_NAME_BYTES, escape_name, excerpt, has_prefix, is_same_name};
pub use number::{NumberError, parse_count, parse_count_in, parse_real};
pub use options::{Hash, Options, Seed, SyncMode};
pub use pieces::read_pieces;
pub use shard_map::{
    Assignment, Group, GroupNode, GroupNumber, MAX_ADDRESS_BYTES, MAX_GROUPS, Phase, ShardMap,
};
pub use slots::{NotSlots, SLOT_COUNT, Slot, Slots, name_in_slot_of, slot_of};
pub use status::{Counters, ExpiryConditions, State};

/// The most bytes of an export that one reply carries.
pub const MAX_PIECE_BYTES: usize = 1 << 20;
