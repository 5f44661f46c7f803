//! A file is either exactly what was written, or refused.

use std::io::{self, Read};

use maybed_filter::{
    Budget, FORMAT_VERSION, FileError, FileHeader, Filter, Kind, Layout, MAX_NOTE_BYTES,
};

use crate::support::*;

const REGION_BYTES: usize = 256 << 10;

fn samples() -> impl Iterator<Item = Filter> {
    let kinds = LAYOUTS.map(bloom).into_iter().chain([Kind::Window { span_ms: 1_000 }]);
    let shape = settings(shaped(Layout::Standard, 1_001, 3), 100, 0.0, 0);
    kinds.map(|kind| settings(kind, 20, 0.01, 2)).chain([shape]).map(|settings| {
        let mut filter = create(settings);
        add(&mut filter, 0..40, 0);
        add(&mut filter, 40..80, 500);
        filter
    })
}

fn verify(mut file: &[u8]) -> Result<(), FileError> {
    FileHeader::read(&mut file)?.verify(&mut file)
}

fn assert_damaged(file: &[u8], case: &str) {
    let budget = Budget::unlimited();
    for result in [load(file, &budget).map(drop), verify(file)] {
        assert!(matches!(result, Err(FileError::Damaged(_))), "{case}: {result:?}");
    }
    assert_eq!(budget.used(), 0);
}

fn header_end(file: &[u8]) -> usize {
    16 + u32::from_le_bytes(file[12..16].try_into().unwrap()) as usize
}

#[test]
fn a_filter_comes_back_as_it_was() {
    for filter in samples() {
        let mut file = Vec::new();
        filter.write_to(&[9; MAX_NOTE_BYTES], &mut file).unwrap();
        let header = FileHeader::read(&mut &file[..]).unwrap();
        assert_eq!(header.settings(), filter.settings());
        assert_eq!(header.note(), [9; MAX_NOTE_BYTES]);
        assert_eq!(header.file_bytes(), file.len() as u64);
        verify(&file).unwrap();

        let budget = Budget::unlimited();
        let loaded = load(&file, &budget).unwrap();
        assert_eq!(loaded.summary(500), filter.summary(500));
        assert_eq!(budget.used(), filter.summary(500).bytes);
        assert_eq!(hits(&loaded, 0..80, 500), 80);
    }
}

#[test]
fn a_cut_or_lengthened_file_is_damaged() {
    for file in samples().map(|filter| file_of(&filter)) {
        for length in 0..file.len() {
            assert_damaged(&file[..length], &format!("cut to {length}"));
        }
        assert_damaged(&[&file[..], &[0]].concat(), "one more byte");
        assert_damaged(&vec![0; file.len()], "zeroed");
    }
}

#[test]
fn a_change_to_any_byte_is_noticed() {
    for file in samples().map(|filter| file_of(&filter)) {
        for offset in (0..file.len()).filter(|offset| !(8..12).contains(offset)) {
            for mask in [1, 0x80, 0xff] {
                let mut altered = file.clone();
                altered[offset] ^= mask;
                assert_damaged(&altered, &format!("{mask:#x} at {offset}"));
            }
        }
    }
}

#[test]
fn a_newer_version_is_refused_by_number() {
    let mut file = file_of(&create(settings(BLOOM, 10, 0.01, 2)));
    file[8] = 9;
    let result = verify(&file);
    let Err(FileError::NewerVersion { found, supported }) = result else { panic!("{result:?}") };
    assert_eq!((found, supported), (9, FORMAT_VERSION));
    file[8] = 0;
    assert_damaged(&file, "version 0");
}

#[test]
fn swapped_regions_are_noticed() {
    let mut filter = create(settings(BLOOM, 1_000_000, 1e-4, 2));
    add(&mut filter, 0..1_000, 0);
    let mut file = file_of(&filter);
    assert_eq!(FileHeader::read(&mut &file[..]).unwrap().file_bytes(), file.len() as u64);
    assert_eq!(hits(&reload(&filter), 0..1_000, 0), 1_000);
    let start = header_end(&file) + 4;
    file[start..][..2 * (REGION_BYTES + 4)].rotate_left(REGION_BYTES + 4);
    assert_damaged(&file, "swapped");
}

#[test]
fn a_failed_read_or_a_small_budget_is_not_damage() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad sector"))
        }
    }
    let file = file_of(&create(settings(BLOOM, 1_000, 0.01, 2)));
    let mut input = file[..file.len() - 100].chain(Failing);
    let result = FileHeader::read(&mut input).unwrap().verify(&mut input);
    assert!(matches!(result, Err(FileError::Io(_))));
    assert!(matches!(load(&file, &Budget::new(100)), Err(FileError::NoMemory(_))));
}
