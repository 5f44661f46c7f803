//! The wire protocols of maybed: one [`Request`] type, one [`Reply`] type, and the codecs that
//! turn bytes into the first and the second into bytes. Nothing here touches a socket.

mod answer_words;
mod batch;
mod batch_replies;
pub mod binary;
mod command;
mod decoder;
mod error;
pub mod forward;
mod frame;
mod glob;
mod host_port;
mod info_fields;
mod name;
mod reach;
mod reply;
mod reply_format;
mod request;
mod request_names;
mod resp;
mod same_length;
mod scripts;
mod suggest;
mod text;
#[cfg(feature = "tls")]
pub mod tls;
mod topology;
mod which;

pub use batch_replies::{Outcome, OutcomeReader, Outcomes};
pub use decoder::{Decoder, Frame};
pub use error::{Error, ErrorCode};
pub use frame::{Decoded, Fatal};
pub use glob::{glob_matches, glob_prefix};
pub use host_port::{DEFAULT_PORT, HostPort};
pub use maybed_types::{
    Comparison, Counters, ExpiryConditions, Family, Group, GroupNumber, Hash, KeyBuffer, Keys,
    Kind, Layout, MAX_NAME_BYTES, MAX_PIECE_BYTES, NumberError, OptionError, Options, SLOT_COUNT,
    Scheme, Seed, ShardMap, Slot, Slots, Span, State, SyncMode, check_grow, escape_name,
    format_duration, has_prefix, is_same_name, lease_ms, name_in_slot_of, parse_count,
    parse_count_in, parse_duration, parse_lease, parse_real, read_pieces, slot_of,
};
pub use reach::Reach;
pub use reply::{Answer, Answers, FilterInfo, ListRow, Reply, Ttl};
pub use reply_format::ReplyFormat;
pub use request::{
    AfterRefusal, Expiry, FilterOp, IfMissing, KeyOp, KeyRequest, MirrorOp, NodesOp, ReadyLimit,
    Request, Scan, Secret, ShardsOp,
};
pub use scripts::{ScriptCache, ScriptCall, ScriptDigest, ScriptOp};
pub use suggest::suggest_command;
pub use topology::{Topology, TopologyShard};
pub use which::{MAX_WHICH_ANSWERS, MAX_WHICH_KEYS, WhichRow};

/// The most commands that are decoded into one request.
pub const MAX_COALESCED_COMMANDS: usize = 1024;

/// The replies of a transaction are all in memory at once, and a listing's can be large.
const MAX_TRANSACTION_LISTINGS: usize = 64;

/// The most filters that one `merge` reads.
const MAX_MERGE_SOURCES: usize = 10_000;

/// The most scripts that one `SCRIPT EXISTS` asks about.
const MAX_SCRIPT_DIGESTS: usize = 1024;

/// Room for the longest name with every byte escaped.
const MAX_PATTERN_BYTES: usize = 2 * MAX_NAME_BYTES;

/// The most commands between `MULTI` and `EXEC`.
pub const MAX_TRANSACTION_COMMANDS: usize = 100_000;
