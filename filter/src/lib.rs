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
//! A kind is a folder that implements `Structure`, its arms in `kinds.rs`, and its settings in
//! `maybed-types`. Batching, snapshots and the file then work for it unchanged.

#[cfg(not(target_endian = "little"))]
compile_error!("lines go to files as they lie in memory, which must be little-endian");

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
mod effects;
mod file;
mod filter;
mod format1;
mod kinds;
mod layers;
mod lines;
mod packed;
mod recent;
mod replay;
mod settings;
mod shares;
mod structure;
mod summary;
pub mod token_key;
mod window;

pub use adopted::{ForeignFilter, ForeignHash, ForeignLayer};
pub use algebra::{AlgebraError, Comparison, MAX_STACKED_LAYERS, Union};
pub use bloom::deniable::Noise;
#[cfg(feature = "formats")]
pub use bloom::json::JsonError;
pub use budget::{Budget, NoMemory, Reservation};
pub use change::{Change, Refusal, ReplayError};
pub use digest::{Digest, Hasher};
pub use effects::{Effects, LayerPlan, NewLayer};
#[cfg(feature = "formats")]
pub use file::{Compressor, FileFormat, PlainFile};
pub use file::{FORMAT_VERSION, FileError, FileHeader, MAX_NOTE_BYTES};
pub use filter::{Filter, NeedsKeys};
pub use layers::LayerSummary;
pub use maybed_types::{
    KindSettings as Kind, Layout, MAX_CAPACITY, MAX_HASHES, MIN_PROB, Scheme, SettingsError, Shape,
};
pub use settings::{Defaults, Settings};
pub use summary::Summary;
