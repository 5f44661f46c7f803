//! One small filter of each structure, for tests that must hold for all of them.

use maybed_filter::{
    Budget, Filter, ForeignFilter, ForeignHash, ForeignLayer, Hasher, Kind, Layout, Scheme,
    Settings,
};

use crate::support::bloom;

pub const SPAN_MS: u64 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Structure {
    Of(Kind),
    /// A Bloom filter on top of a layer from RedisBloom.
    Adopted,
}

pub const STRUCTURES: [Structure; 10] = [
    Structure::Of(bloom(Layout::Lines)),
    Structure::Of(bloom(Layout::Standard)),
    Structure::Of(bloom(Layout::Partitioned)),
    Structure::Of(Kind::Cuckoo { bucket_size: 2, max_iterations: 20 }),
    Structure::Of(Kind::Counting { scheme: Scheme::Variable }),
    Structure::Of(Kind::Counting { scheme: Scheme::Plain }),
    Structure::Of(Kind::Counting { scheme: Scheme::Bh }),
    Structure::Of(Kind::Window { span_ms: SPAN_MS }),
    Structure::Of(Kind::Recent),
    Structure::Adopted,
];

pub fn settings_of(kind: Kind, capacity: u64, prob: f64, growth: u16) -> Settings {
    Settings { kind, capacity, prob, growth, hasher: Hasher::Xxh3 { seed: 1, secret: true } }
}

impl Structure {
    pub fn create(self, capacity: u64, prob: f64, growth: u16, budget: &Budget) -> Filter {
        let Self::Of(kind) = self else {
            let layer = ForeignLayer { bytes: 1024, modulus: 8192, hashes: 8, capacity, size: 20 };
            let hash = ForeignHash::Redis64;
            let foreign = ForeignFilter { hash, layers: vec![layer], capacity, prob, growth };
            let fill = |_, bits: &mut [u8]| {
                bits.fill(0b0001_0010);
                Ok(())
            };
            return foreign.adopt(budget, fill).unwrap();
        };
        Filter::new(&settings_of(kind, capacity, prob, growth), budget).unwrap()
    }
}
