//! The compressed file and the JSON document.

use maybed_filter::{
    Budget, Compressor, FileError, Filter, Hasher, Kind, Layout, PlainFile, Scheme, Settings,
};

use crate::support::*;

fn plain(filter: &Filter) -> Vec<u8> {
    let mut file = Vec::new();
    filter.write_to(b"", &mut file).unwrap();
    file
}

fn compress(mut plain: &[u8]) -> Vec<u8> {
    let mut compressor = Compressor::new(Vec::new()).unwrap();
    std::io::copy(&mut plain, &mut compressor).unwrap();
    compressor.finish().unwrap()
}

fn json(filter: &Filter) -> Vec<u8> {
    let mut document = Vec::new();
    filter.write_json(&mut document).unwrap();
    document
}

fn read(file: &[u8]) -> Result<Filter, FileError> {
    Filter::read_any(file, &Budget::new(64 << 20))
}

fn assert_holds(file: &[u8], filter: &Filter) {
    let mut copy = Vec::new();
    PlainFile::open(file, &Budget::unlimited()).unwrap().copy_to(&mut copy).unwrap();
    assert!(copy == plain(filter) && plain(&read(file).unwrap()) == copy, "{filter:?}");
}

fn small() -> Filter {
    let mut filter = create(settings(BLOOM, 300, 1e-3, 2));
    add(&mut filter, 0..30, 0);
    filter
}

#[test]
fn a_sparse_filter_travels_in_fewer_bits_than_a_dense_one_of_twice_the_rate() {
    for count in [10_000, 400_000] {
        let mut filter = create(settings(shaped(Layout::Standard, 48 * count, 3), count, 0.1, 0));
        add(&mut filter, 0..count, 0);
        let file = compress(&plain(&filter));
        let bits_a_key = file.len() as f64 * 8.0 / count as f64;
        println!("{count} keys: {bits_a_key:.3} bits each");
        assert!(bits_a_key <= 16.2, "{bits_a_key}");
        assert!((0.000215..0.000228).contains(&filter.summary(0).rate));
        assert_holds(&file, &filter);
    }
}

#[test]
fn every_kind_survives_compression_at_any_fill() {
    let cuckoo = Kind::Cuckoo { bucket_size: 2, max_iterations: 20 };
    let counting = Kind::Counting { scheme: Scheme::Variable };
    for kind in [BLOOM, cuckoo, counting, Kind::Window { span_ms: 1000 }, Kind::Recent] {
        for count in [0, 100, 5000, 20_000] {
            let hasher = Hasher::Xxh3 { seed: 1, secret: true };
            let mut filter = create(Settings { hasher, ..settings(kind, 5000, 1e-3, 2) });
            add(&mut filter, 0..count, 0);
            let file = compress(&plain(&filter));
            assert!(file.len() <= plain(&filter).len() + 24);
            assert_holds(&file, &filter);
        }
    }
}

#[test]
fn a_file_that_ends_with_a_full_block_is_read_whole() {
    let filter = create(settings(shaped(Layout::Lines, (8 << 20) - 8192, 1), 10, 0.1, 0));
    let with_note = |length| {
        let mut file = Vec::new();
        filter.write_to(&vec![0; length], &mut file).unwrap();
        file
    };
    let file = with_note(500 + (1 << 20) - with_note(500).len());
    assert_eq!(file.len(), 1 << 20);
    let compressed = compress(&file);
    assert!(read(&compressed).is_ok() && read(&compressed[..compressed.len() - 12]).is_err());
}

#[test]
fn json_keeps_every_layout_hash_and_figure() {
    let hashers = [Hasher::Xxh3 { seed: u64::MAX, secret: true }, Hasher::SipHash { key: [9; 16] }];
    for (layout, hasher) in LAYOUTS.into_iter().flat_map(|each| hashers.map(|hash| (each, hash))) {
        for (kind, growth, count) in [(bloom(layout), 3, 3000), (shaped(layout, 1001, 3), 0, 50)] {
            let mut filter = create(Settings { hasher, ..settings(kind, 50, 1e-3, growth) });
            add(&mut filter, 0..count, 0);
            assert_holds(&json(&filter), &filter);
        }
    }
    let window = create(settings(Kind::Window { span_ms: 1000 }, 50, 0.1, 2));
    assert!(window.write_json(&mut Vec::new()).unwrap_err().to_string().contains("kind=window"));
}

#[test]
fn json_survives_an_editor() {
    let text = String::from_utf8(json(&small())).unwrap();
    assert_holds(format!("\u{feff}\r\n{}", text.replace(',', ",\r\n  ")).as_bytes(), &small());
}

#[test]
fn a_cut_altered_or_lengthened_file_is_refused() {
    let is_refused = |file: &[u8]| {
        matches!(read(file), Err(FileError::Damaged(_) | FileError::NewerVersion { .. }))
    };
    let compressed = compress(&plain(&small()));
    for file in [&compressed[..], json(&small()).trim_ascii_end()] {
        assert!(is_refused(&[file, b"x"].concat()));
        for at in 0..file.len() {
            assert!(is_refused(&file[..at]), "cut at {at}");
            let mut altered = file.to_vec();
            altered[at] ^= 1;
            // JSON may lack some fields, so their names can change to no effect.
            let is_harmless =
                || file != compressed && plain(&read(&altered).unwrap()) == plain(&small());
            assert!(is_refused(&altered) || is_harmless(), "altered at {at}");
        }
    }
}

#[test]
fn json_with_an_altered_setting_or_figure_is_refused() {
    let hasher = Hasher::Xxh3 { seed: 1, secret: true };
    let mut growing = create(Settings { hasher, ..settings(BLOOM, 300, 1e-3, 2) });
    add(&mut growing, 0..300, 0);
    let fixed = create(settings(shaped(Layout::Standard, 1001, 3), 50, 0.1, 0));
    let mut accepted = Vec::new();
    for (filter, old, new) in [
        (&growing, r#""secret_seed":true"#, r#""secret_seed":false"#),
        (&growing, r#""capacity":300,"prob""#, r#""capacity":30,"prob""#),
        (&growing, r#""prob":0.001"#, r#""prob":0.01"#),
        (&growing, r#""growth":2"#, r#""growth":0"#),
        (&growing, r#""capacity":300,"share""#, r#""capacity":30,"share""#),
        // Later layers would spend again what this one has spent.
        (&growing, r#""share":0.0008"#, r#""share":0.0001"#),
        (&growing, r#""size":"#, r#""size":1"#),
        (&fixed, r#"{"bits":1001,"hashes":3}"#, r#"{"bits":1000,"hashes":3}"#),
        (&fixed, r#"{"bits":1001,"hashes":3}"#, r#"{"bits":1001,"hashes":2}"#),
    ] {
        let text = String::from_utf8(json(filter)).unwrap();
        assert!(text.contains(old), "{old}");
        match read(text.replacen(old, new, 1).as_bytes()) {
            Ok(_) => accepted.push(new),
            Err(error) => assert!(error.to_string().contains("checksum"), "{new}: {error}"),
        }
    }
    assert_eq!(accepted, [""; 0]);
}

#[test]
fn a_small_file_that_claims_terabytes_is_refused_at_its_header() {
    let mut file = plain(&create(settings(shaped(Layout::Standard, 1 << 20, 1), 10, 0.1, 0)));
    // 2^20 as a varint becomes 2^48, wherever it stands in the header.
    let length = u32::from_le_bytes(file[12..16].try_into().unwrap()) as usize;
    let mut header = file[16..16 + length].to_vec();
    while let Some(at) =
        header.windows(4).position(|w| w[0] != 0x80 && w[1..] == [0x80, 0x80, 0x40])
    {
        header.splice(at + 1..at + 1, [0x80; 4]);
    }
    file.truncate(12);
    file.extend((header.len() as u32).to_le_bytes().into_iter().chain(header));
    file.extend(crc32fast::hash(&file).to_le_bytes());
    for file in [compress(&file), file] {
        let Err(FileError::NoMemory(refusal)) = read(&file) else { panic!("{:?}", read(&file)) };
        assert_eq!(refusal.needed_bytes, 1 << 45);
    }
}

#[test]
fn stored_files_of_both_formats_still_open() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/files");
    for name in ["compressed.v1", "json.v1"] {
        let filter = read(&std::fs::read(format!("{folder}/{name}")).unwrap()).unwrap();
        assert_eq!((filter.size(), hits(&filter, 0..1000, 0)), (30, 30), "{name}");
    }
}
