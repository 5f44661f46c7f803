//! Statistics over the answers of many membership filters: pure functions, with no I/O.
//!
//! The model throughout: a filter answers Yes for every key that it holds, and for any other key
//! with the probability that is its *rate*, independently of other filters. Results are
//! deterministic and finite. Input that cannot give one gives an [`Error`].
//!
//! ```
//! use maybed_analysis::{Answers, Discount, Filter, recommend};
//!
//! let (mut history, mut candidates) = (Answers::new(4), Answers::new(3));
//! let ann = Filter::new("ann", 0.1, None)?;
//! history.push(ann.clone(), [true, true, true, false])?;
//! candidates.push(ann, [false, true, false])?;
//!
//! let result = recommend(&history, &candidates, Discount::On)?;
//! assert_eq!(result.ranking[0].key, 1);
//! assert_eq!(result.speakers(&candidates, 1), [0]);
//! # Ok::<(), maybed_analysis::Error>(())
//! ```

mod advise;
mod answers;
mod audit;
mod chance;
mod cluster;
mod correlate;
mod error;
mod hit_counts;
mod limits;
mod recommend;
mod related;

pub use advise::{Advice, Costs, Fallback, advise};
pub use answers::{Answers, Filter};
pub use audit::{Audit, DENIABLE_SHARE, audit};
pub use chance::{Chance, Interpretation};
pub use cluster::{Cluster, Clusters, cluster};
pub use correlate::{Correlation, Correlations, correlate};
pub use error::Error;
pub use hit_counts::{HitCounts, Prior};
pub use limits::{MAX_CLUSTERS, MAX_PAIRED_FILTERS, MIN_CHECKS, SATURATED_RATE};
pub use recommend::{Discount, FilterWeight, Ranked, Recommendations, recommend};
pub use related::{Related, related};
