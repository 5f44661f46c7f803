//! Checksums stop accidents only. These tests give nonsense the right checksums.

use super::{FileHeader, MAGIC, PREAMBLE_BYTES, continue_crc};
use crate::filter::kinds::Body;
use crate::lines::Lines;
use crate::structure::Structure;
use crate::{Budget, Change, Effects, Filter, Hasher, Kind, Layout, Scheme, Settings, Shape};

fn add_keys(filter: &mut Filter, count: u8, now_ms: u64) {
    let keys: Vec<_> = (0..count).map(|number| [number, now_ms as u8]).collect();
    let keys = keys.iter().map(|key| &key[..]);
    let (mut added, mut found) = (Vec::new(), Vec::new());
    let _ = filter.change(Change::Add, keys.clone(), now_ms, &mut added, &mut Effects::default());
    filter.check(keys.take(added.len()), now_ms, &mut found);
    assert!(!found.contains(&false) || filter.settings().kind == Kind::Recent);
}

fn repeat_and_remove(filter: &mut Filter) {
    for change in [Change::Add, Change::Remove] {
        let keys = std::iter::repeat_n(&b"hot"[..], 12);
        let _ = filter.change(change, keys, 900, &mut Vec::new(), &mut Effects::default());
        filter.count(b"hot", 900);
    }
}

fn encoded_header(kind: Kind, growth: u16) -> (u32, Vec<u8>) {
    let hasher = Hasher::Xxh3 { seed: 0, secret: true };
    let settings = Settings { kind, capacity: 20, prob: 0.01, growth, hasher };
    let mut filter = Filter::new(&settings.checked().unwrap(), &Budget::unlimited()).unwrap();
    add_keys(&mut filter, 40, 0);
    add_keys(&mut filter, 40, 500);
    let (header, _) = filter.encode_header(b"");
    (header[MAGIC.len()].into(), header[PREAMBLE_BYTES..header.len() - 4].to_vec())
}

/// A file with this header and, if it is valid and they are small, random arrays that fit it.
fn forge(version: u32, header: &[u8], rng: &mut fastrand::Rng) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    let mut file = [&MAGIC[..], &version.to_le_bytes(), &length, header].concat();
    let mut crc = continue_crc(0, &file);
    file.extend(crc.to_le_bytes());
    let line_counts = FileHeader::read(&mut &file[..]).map_or(vec![], |read| read.line_counts);
    // A table's arrays are checked, and zeros are valid.
    let mask = if version == 1 { u8::MAX } else { 0 };
    for line_count in
        line_counts.into_iter().take_while(|&count| count < 100).filter(|&count| count > 0)
    {
        let bytes = vec![rng.u8(..) & rng.u8(..) & mask; line_count as usize * 64];
        crc = continue_crc(crc, &bytes);
        file.extend(bytes.into_iter().chain(crc.to_le_bytes()));
    }
    file
}

#[test]
fn no_header_leads_to_a_panic() {
    let shape = Some(Shape { bits: 1_001, hashes: 3 });
    let headers = [
        encoded_header(Kind::Bloom { layout: Layout::Lines, shape: None }, 2),
        encoded_header(Kind::Bloom { layout: Layout::Partitioned, shape: None }, 2),
        encoded_header(Kind::Bloom { layout: Layout::Standard, shape }, 0),
        encoded_header(Kind::Window { span_ms: 1_000 }, 2),
        encoded_header(Kind::Cuckoo { bucket_size: 2, max_iterations: 20 }, 2),
        encoded_header(Kind::Counting { scheme: Scheme::Variable }, 2),
        encoded_header(Kind::Counting { scheme: Scheme::Bh }, 2),
        encoded_header(Kind::Recent, 0),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut loaded_count = 0;
    for (version, mut header) in headers.iter().cycle().take(40_000).cloned() {
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..header.len());
            let huge_number = [vec![0xff; rng.usize(1..10)], vec![1]].concat();
            let replacements = [vec![rng.u8(..)], vec![rng.u8(..3)], vec![], huge_number];
            header.splice(at..=at, rng.choice(replacements).unwrap());
        }
        let file = forge(version, &header, &mut rng);
        let (mut input, budget) = (&file[..], Budget::new(1 << 20));
        let loaded = FileHeader::read(&mut input).and_then(|read| read.load(&mut input, &budget));
        let Ok(mut filter) = loaded else { continue };
        loaded_count += 1;
        add_keys(&mut filter, 200, 900);
        repeat_and_remove(&mut filter);
        assert!((0.0..=1.0).contains(&filter.summary(900).rate));

        // Whatever a filter has become, its own file must open.
        let (written, _) = filter.encode_header(b"");
        assert!(FileHeader::read(&mut &written[..]).is_ok(), "from the header {header:?}");
    }
    assert!(loaded_count > 1_000, "only {loaded_count} forged files were loaded");
}

/// A window sizes its next generation from these counts, so a few bytes could claim terabytes.
#[test]
fn a_window_cannot_claim_more_keys_than_its_table_has_entries() {
    let (kind, hasher) = (Kind::Window { span_ms: 1_000 }, Hasher::Xxh3 { seed: 0, secret: true });
    let settings = Settings { kind, capacity: 20, prob: 0.01, growth: 2, hasher };
    let mut filter = Filter::new(&settings, &Budget::unlimited()).unwrap();
    add_keys(&mut filter, 100, 0);
    let Body::Window(window) = &filter.body else { unreachable!() };
    let loads = |extra_keys: u64| {
        let mut metadata = window.metadata();
        metadata.blooms_mut().next().unwrap().table.as_mut().unwrap().size += extra_keys;
        let mut arrays = window.arrays().map(|array| {
            let mut lines = Lines::zeroed(array.len() as u64, &Budget::unlimited()).unwrap();
            lines.fill().copy_from_slice(array);
            lines
        });
        metadata.restore(&settings, &mut arrays).is_ok()
    };
    assert!(loads(0) && !loads(1 << 30));
}
