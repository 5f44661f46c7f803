//! gzip, and the binary formats that are refused.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_member_of_a_gzip_file_is_read() {
    assert_keys([gzip("a\nb"), gzip(""), gzip("c\nd\n")].concat(), LIST, &["a", "bc", "d"]);
    assert_keys(gzip(utf16("\u{feff}k,v\na,1\n", u16::to_le_bytes)), &column("k"), &["a"]);
    assert_keys(gzip("{\"k\":\"a\"}"), &column("k"), &["a"]);
}

#[test]
fn a_cut_or_damaged_gzip_file_is_an_error() {
    let first = gzip("ann\nbo\n");
    let whole = [first.clone(), gzip("cy\ndee\n")].concat();
    for length in (2..whole.len()).filter(|&length| length != first.len()) {
        for args in [LIST, WHOLE_LINES, &column("1")] {
            assert_refused(&whole[..length], args, &["gzip", "cut short"]);
        }
    }
    let mut wrong_checksum = first.clone();
    wrong_checksum[first.len() - 5] ^= 1;
    assert_refused(wrong_checksum, LIST, &["damaged"]);
    assert_refused([&first[..], b"more keys, as text\n"].concat(), LIST, &["damaged"]);

    let folder = tempfile::tempdir().unwrap();
    let empty = folder.path().join("keys.gz");
    fs::write(&empty, "").unwrap();
    assert!(KeyReader::count(&empty, LIST).unwrap_err().to_string().contains("cut short"));
}

#[test]
fn a_gzip_bomb_is_refused_at_the_line_limit() {
    // Ten gigabytes, if it were all decompressed.
    let bomb = [gzip("{\"k\":\""), gzip([b'x'; 1 << 20]).repeat(10_000)].concat();
    for args in [
        LIST,
        WHOLE_LINES,
        &column("k"),
        &Args { input_format: Some(Format::Copy), ..Args::default() },
    ] {
        drain(file(&bomb, args)).unwrap_err();
    }
    assert!(drain(file(&bomb, &column("k"))).unwrap_err().contains("longer than the limit"));
}

#[test]
fn other_binary_files_are_named() {
    for (head, name) in [
        (&b"REDIS0014\xfa\tredis-ver"[..], "RDB"),
        (b"VALKEY080\xfa\nvalkey-ver", "RDB"),
        (b"\x28\xb5\x2f\xfd\x04", "zstd"),
        (b"BZh91AY&SY", "bzip2"),
        (b"\xfd7zXZ\0", "xz"),
        (b"PK\x03\x04", "zip"),
        (b"PGCOPY\n\xff\r\n\0", "binary format"),
        (b"SQLite format 3\0", "SQLite"),
    ] {
        assert_refused(head, WHOLE_LINES, &[name]);
        assert_refused(gzip(head), &column("1"), &[name]);
    }
    assert_refused(gzip(gzip("a\n")), LIST, &["twice"]);
    for key in ["REDIS0014", "PK", "PAR1", "BZh9", "PGCOPY"] {
        assert_keys(format!("{key}\nb\n"), LIST, &[key, "b"]);
    }
}
