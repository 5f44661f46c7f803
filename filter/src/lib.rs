//! Membership filters with a false-positive ceiling that holds.
//!
//! The crate has no sockets, runtime, clock or randomness: times and seeds come from the caller,
//! so the same calls always build the same bits.
//!
//! ```
//! use maybed_filter::{Budget, Change, Effects, Filter, Hasher, Kind, Layout, Settings};
//!
//! let settings = Settings {
//!     kind: Kind::Bloom { layout: Layout::Lines, shape: None },
//!     capacity: 100_000,
//!     prob: 1e-4,
//!     growth: 2,
//!     hasher: Hasher::Xxh3 { seed: 0, secret: false },
//! };
//! let mut filter = Filter::new(&settings.checked()?, &Budget::unlimited())?;
//! let (mut answers, mut effects) = (Vec::new(), Effects::default());
//! filter.change(Change::Add, [b"ant".as_slice()].into_iter(), 0, &mut answers, &mut effects)?;
//! answers.clear();
//! filter.check([b"ant".as_slice(), b"bee"].into_iter(), 0, &mut answers);
//! assert_eq!(answers, [true, false]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Each kind is a folder that implements `Structure` and knows nothing of [`Filter`].
//! `filter/kinds.rs` lists the kinds, and batching, replay, snapshots and the file work for all of
//! them alike.

#[cfg(not(target_endian = "little"))]
compile_error!(
    "arrays are written to files as they are in memory, so the target must be little-endian"
);

mod adopted;
mod algebra;
mod bloom;
mod budget;
mod change;
mod checksum;
mod counting;
mod cpu;
mod cuckoo;
mod digest;
mod file;
mod filter;
mod foreign;
mod lines;
mod lookahead;
mod merging;
mod options;
mod packed;
mod prefetch;
mod recent;
mod record;
mod settings;
mod shares;
mod structure;
mod summary;
mod table;
pub mod token_key;
mod window;

pub use adopted::{ForeignHash, ForeignLayer};
pub use algebra::Union;
pub use bloom::deniable::Noise;
pub use budget::{Budget, NoMemory, Reservation};
pub use change::{Change, Refusal, ReplayError};
pub use digest::{Digest, Hasher};
#[cfg(feature = "formats")]
pub use file::{Compressor, FileFormat, JsonError, PlainFile};
pub use file::{FORMAT_VERSION, FileError, FileHeader, MAX_NOTE_BYTES};
pub use filter::{Effects, Filter, LayerPlan, LayerSummary, NeedsKeys, NewLayer};
pub use foreign::ForeignFilter;
pub use lines::PrefaultStep;
pub use maybed_types::{
    Comparison, KindSettings as Kind, Layout, MAX_CAPACITY, MAX_HASHES, MIN_PROB, Scheme,
    SettingsError, Shape,
};
pub use merging::{AlgebraError, MAX_STACKED_LAYERS};
pub use options::Defaults;
pub use prefetch::{prefetch, prefetch_shared};
pub use record::{Action, ChangeRecord, Outcome};
pub use settings::Settings;
pub use summary::Summary;
