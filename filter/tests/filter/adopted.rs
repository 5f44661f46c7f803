//! Filters with RedisBloom's layers, made here by its published rules. The server's tests have
//! fixtures from both programs.

use std::ops::Range;

use maybed_filter::{
    AlgebraError, Budget, Change, FileError, Filter, ForeignFilter, NeedsKeys, Noise, Refusal,
    Union,
};

use crate::support::*;

/// RedisBloom's flags.
const OLD: u32 = 0;
const SCALING: u32 = 5;
const FIXED: u32 = 13;

/// A dump of one layer.
struct Dump {
    header: Vec<u8>,
    bits: Vec<u8>,
}

impl Dump {
    fn new(flags: u32, capacity: u64, error: f64, numbers: Range<u64>) -> Self {
        let bits_per_key = -error.ln() / 2f64.ln().powi(2);
        let hashes = (bits_per_key * 2f64.ln()).ceil() as u32;
        let bit_count = ((capacity as f64 * bits_per_key) as u64).next_multiple_of(64);
        let bit_count = if flags == OLD { bit_count.next_power_of_two() } else { bit_count };
        let (mut bits, mut size) = (vec![0; bit_count as usize / 8], 0u64);
        for key in keys(numbers) {
            let [start, step] = if flags == OLD {
                let start = murmur2::murmur2(&key, 0x9747_b28c);
                [start, murmur2::murmur2(&key, start)].map(u64::from)
            } else {
                let start = murmur2::murmur64a(&key, 0xc6a4_a793_5bd1_e995);
                [start, murmur2::murmur64a(&key, start)]
            };
            let mut is_new = false;
            for probe in 0..u64::from(hashes) {
                let bit = (start.wrapping_add(probe.wrapping_mul(step)) % bit_count) as usize;
                is_new |= bits[bit / 8] & 1 << (bit % 8) == 0;
                bits[bit / 8] |= 1 << (bit % 8);
            }
            size += u64::from(is_new);
        }
        let header = [
            &size.to_le_bytes()[..],
            &[1, flags, 2].map(u32::to_le_bytes).concat(),
            &[bit_count / 8, bit_count, size].map(u64::to_le_bytes).concat(),
            &[error, bits_per_key].map(f64::to_le_bytes).concat(),
            &hashes.to_le_bytes(),
            &capacity.to_le_bytes(),
            &[if flags == OLD { bit_count.ilog2() as u8 } else { 0 }],
        ];
        Self { header: header.concat(), bits }
    }

    fn adopt_within(&self, budget: &Budget) -> Result<Filter, FileError> {
        ForeignFilter::from_redis_header(&self.header)?
            .adopt(budget, |_, bits| std::io::Read::read_exact(&mut &self.bits[..], bits))
    }

    fn adopt(&self) -> Filter {
        self.adopt_within(&Budget::unlimited()).unwrap()
    }
}

#[test]
fn prob_holds_from_adoption_to_far_past_the_capacity() {
    const TRIALS: u64 = 200_000;
    for flags in [OLD, SCALING] {
        for (capacity, error, held) in [(1_000, 0.005, 1_000), (1_000, 0.005, 3_000), (3, 1e-9, 3)]
        {
            let mut filter = Dump::new(flags, capacity, error, 0..held).adopt();
            let prob = filter.settings().prob;
            assert_eq!(prob == 2.0 * error, held == 1_000, "raised only for want of room: {prob}");
            add(&mut filter, held..50_000, 0);
            assert_eq!(hits(&filter, 0..50_000, 0), 50_000);
            assert!(filter.summary(0).rate <= prob);
            assert!(measured_rate(&filter, TRIALS, 0) <= with_sampling_error(prob, TRIALS));
        }
    }
}

#[test]
fn the_rate_counts_what_double_hashing_adds_to_small_layers() {
    const TRIALS: u64 = 100_000;
    const FILTERS: u64 = 3;
    for flags in [OLD, SCALING] {
        for (capacity, error) in
            [(5, 1e-2), (6, 1e-3), (20, 1e-4), (50, 1e-6), (11, 1e-10), (70, 1e-9), (1, 1e-12)]
        {
            let (mut estimated, mut measured) = (0.0, 0.0);
            for first in (0..FILTERS).map(|filter| filter * 1_000) {
                let filter = Dump::new(flags, capacity, error, first..first + capacity).adopt();
                estimated += filter.summary(0).rate / FILTERS as f64;
                measured += measured_rate(&filter, TRIALS, 0) / FILTERS as f64;
            }
            let most = with_sampling_error(estimated, FILTERS * TRIALS);
            assert!(estimated < 6.0 * measured, "{flags} {capacity} {error}: {estimated}");
            assert!(measured <= most, "{flags} {capacity} {error}: {measured} over {estimated}");
        }
    }
}

#[test]
fn foreign_keys_are_not_new_and_a_replay_gives_the_same_file() {
    let dump = Dump::new(SCALING, 1_000, 1e-6, 0..1_000);
    let (mut filter, mut replica) = (dump.adopt(), dump.adopt());
    let before = file_of(&filter);
    let changed = change(&mut filter, Change::Add, &keys(0..1_000), 0);
    assert_eq!((changed.answers, changed.effects.is_empty()), (vec![false; 1_000], true));
    assert_eq!(file_of(&filter), before);
    assert_eq!(filter.count(&7u64.to_le_bytes(), 0), 1);

    let mut numbers: Vec<u64> = (0..4_000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut numbers);
    let shuffled: Vec<_> = numbers.iter().map(|number| number.to_le_bytes()).collect();
    let absent: Vec<_> = check(&filter, &shuffled, 0).iter().map(|yes| !yes).collect();
    filter.freeze(b"note");
    let changed = change(&mut filter, Change::AddNew, &shuffled, 0);
    assert_eq!(changed.answers, absent);
    let mut frozen = Vec::new();
    while filter.read_frozen(&mut frozen) {}
    assert_eq!(frozen, before);

    replica.replay(Change::AddNew, &changed.effects, 0).unwrap();
    assert_eq!(file_of(&replica), file_of(&filter));
    let reloaded = reload(&filter);
    assert_eq!((reloaded.summary(0), reloaded.layers()), (filter.summary(0), filter.layers()));
    assert_eq!(hits(&reloaded, 0..4_000, 0), 4_000);
}

#[test]
fn a_fixed_filter_takes_only_the_keys_that_it_had_room_for() {
    for held in [60, 100] {
        let mut filter = Dump::new(FIXED, 100, 1e-4, 0..held).adopt();
        let changed = change(&mut filter, Change::Add, &keys(0..200), 0);
        assert_eq!(changed.result, Err(Refusal::Full));
        assert_eq!((changed.answers.len(), count_yes(&changed.answers)), (100, 100 - held));
        assert_eq!((filter.size(), filter.summary(0).capacity), (100, 100));
    }
}

#[test]
fn a_dump_without_keys_becomes_an_ordinary_filter() {
    let filter = Dump::new(SCALING, 500, 0.005, 0..0).adopt();
    assert_eq!(file_of(&filter), file_of(&create(settings(BLOOM, 500, 0.01, 2))));
}

#[test]
fn whatever_would_ignore_foreign_layers_is_refused() {
    let dump = Dump::new(SCALING, 100, 0.005, 0..100);
    let own = || create(*dump.adopt().settings());
    let refusals = [
        Union::new(dump.adopt()).err(),
        Union::new(own()).unwrap().add(dump.adopt()).err(),
        dump.adopt().shrink(Some(0.5)).err(),
        dump.adopt().compare(&own()).err(),
        own().compare(&dump.adopt()).err(),
        dump.adopt().deniable("f", 0.1, &mut Noise::new([1; 16]), 0).err(),
    ];
    for refusal in refusals {
        assert!(matches!(refusal, Some(AlgebraError::Refused(cause)) if cause.contains("bloomd")));
    }
    assert_eq!(dump.adopt().check_digests(&[], 0, &mut Vec::new()), Err(NeedsKeys));
    let removal = change(&mut dump.adopt(), Change::Remove, &keys(0..1), 0);
    assert_eq!(removal.result, Err(Refusal::NoRemoval));
    #[cfg(feature = "formats")]
    assert!(dump.adopt().write_json(&mut Vec::new()).unwrap_err().to_string().contains("bloomd"));
}

#[test]
fn no_header_causes_a_panic_or_passes_the_budget() {
    let sound = Dump::new(SCALING, 100, 0.005, 0..100);
    for length in 0..sound.header.len() {
        assert!(ForeignFilter::from_redis_header(&sound.header[..length]).is_err());
    }
    let mut refused = 0;
    for (index, byte) in (0..sound.header.len()).flat_map(|i| [0, 1, 0x40, 0xff].map(|b| (i, b))) {
        let mut dump = Dump { header: sound.header.clone(), bits: sound.bits.clone() };
        dump.header[index] = byte;
        let Ok(mut filter) = dump.adopt_within(&Budget::new(1 << 20)) else {
            refused += 1;
            continue;
        };
        change(&mut filter, Change::Add, &keys(0..300), 0);
        assert_eq!(file_of(&reload(&filter)), file_of(&filter));
    }
    assert!(refused > 100, "only {refused} were refused");
    let blank = Dump { bits: vec![0; sound.bits.len()], ..sound };
    assert!(
        blank.adopt_within(&Budget::unlimited()).unwrap_err().to_string().contains("fewer bits")
    );
}

/// It holds the keys 0 to 299, of which RedisBloom's layer has the first hundred.
#[test]
fn a_stored_file_still_opens() {
    let stored = include_bytes!("../files/adopted.v1");
    let filter = load(stored, &Budget::unlimited()).unwrap();
    assert_eq!(hits(&filter, 0..300, 0), 300);
    assert!(hits(&filter, 300..1_300, 0) < 20);
    assert_eq!(file_of(&filter), stored);
}
