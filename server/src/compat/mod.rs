//! Taking over from bloomd and RedisBloom: their files, their settings and their dumps.

pub mod bloomd;
pub mod redis_dump;

use maybed_filter::ForeignFilter;
use maybed_protocol::escape_name;

/// Tells the operator if a filter that was taken over now has a higher `prob`.
fn warn_of_raised_prob(name: &[u8], foreign: &ForeignFilter, prob: f64) {
    if prob > foreign.prob {
        tracing::warn!(
            "the prob of filter {} is raised from {} to {prob}, since its adopted layers leave too \
             little for new keys; rebuild it to lower that",
            escape_name(name),
            foreign.prob
        );
    }
}
