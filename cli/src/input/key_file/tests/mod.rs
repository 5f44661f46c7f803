mod compressed;
mod database_output;
mod formats;

use std::collections::VecDeque;
use std::io::Cursor;

use super::*;

/// Delivers one piece for each read, as a pipe does.
struct Pieces(VecDeque<Cursor<Vec<u8>>>);

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(piece) = self.0.front_mut() {
            match piece.read(buffer)? {
                0 => self.0.pop_front(),
                length => return Ok(length),
            };
        }
        Ok(0)
    }
}

fn stream<'a>(pieces: impl Iterator<Item = &'a [u8]>, args: &Args) -> Result<KeyReader, Error> {
    let pieces = Pieces(pieces.map(|piece| Cursor::new(piece.to_vec())).collect());
    KeyReader::new("keys", pieces, None, args)
}

fn file(bytes: &[u8], args: &Args) -> Result<KeyReader, Error> {
    KeyReader::new("keys", Cursor::new(bytes.to_vec()), Some(bytes.len() as u64), args)
}

fn drain(reader: Result<KeyReader, Error>) -> Result<Vec<Vec<u8>>, String> {
    let mut reader = reader.map_err(|error| error.to_string())?;
    let mut keys = Vec::new();
    while let Some(key) = reader.next_key().map_err(|error| error.to_string())? {
        keys.push(key.to_vec());
    }
    Ok(keys)
}

/// Reads as a file and as a trickling stream, which must agree.
#[track_caller]
fn read(bytes: impl AsRef<[u8]>, args: &Args) -> Result<Vec<Vec<u8>>, String> {
    let bytes = bytes.as_ref();
    let result = drain(file(bytes, args));
    assert_eq!(drain(stream(bytes.chunks(1 + bytes.len() / 500), args)), result);
    result
}

#[track_caller]
fn assert_keys(bytes: impl AsRef<[u8]>, args: &Args, expected: &[&str]) {
    let keys = read(bytes, args).unwrap();
    assert_eq!(keys.iter().map(|key| str::from_utf8(key).unwrap()).collect::<Vec<_>>(), expected);
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, args: &Args, parts: &[&str]) {
    let message = read(bytes, args).unwrap_err();
    assert!(parts.iter().all(|part| message.contains(part)), "{message}");
}

const LIST: &Args = &Args {
    column: None,
    input_format: None,
    separator: None,
    whole_lines: false,
    is_free_text: false,
};
const WHOLE_LINES: &Args = &Args {
    column: None,
    input_format: None,
    separator: None,
    whole_lines: true,
    is_free_text: false,
};

fn column(name: &str) -> Args {
    Args { column: Some(name.to_owned()), ..Args::default() }
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

/// The same text in every line ending and encoding.
fn saved_forms(clean: &str) -> Vec<Vec<u8>> {
    let endings = ["\n", "\r\n", "\r", "\n\n", "\r\n \r\n"].map(|end| clean.replace('\n', end));
    let texts = endings.into_iter().chain([clean.trim_end_matches('\n').to_owned()]);
    let encode = |text: String| {
        let marked = format!("\u{feff}{text}");
        let (little, big) = (utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes));
        [text.into_bytes(), marked.into_bytes(), little, big]
    };
    texts.flat_map(encode).collect()
}

const KEYS: [&str; 6] = ["007", " Ann ", "1.50", "1E5", "Zoë 🦀", "5\" nail"];

#[test]
fn every_saved_form_of_a_list_gives_the_same_keys() {
    for form in saved_forms(&(KEYS.join("\n") + "\n")) {
        assert_keys(form, LIST, &KEYS);
    }
    for empty in saved_forms("") {
        assert_keys(empty, LIST, &[]);
    }
}

#[test]
fn every_saved_form_of_a_table_gives_the_same_keys() {
    let titles = ["", "Customers\nAs of 1 May, 2026\n\n", "Key\n", "Key,,\n,,\n", "sep=,\n"];
    let rows: String = KEYS.iter().map(|key| format!("1,{key},\"x,\"\"y\"\"\"\n")).collect();
    for title in titles {
        for separator in [",", ";", "\t"] {
            let table = format!("{title}id,KEY,note\n{rows},,\n").replace(',', separator);
            for form in saved_forms(&table) {
                assert_keys(&form, &column("key"), &KEYS);
                let message = drain(file(&form, LIST)).unwrap_err();
                assert!(message.contains("--column NAME"), "{message}");
            }
        }
    }
}

#[test]
fn a_list_keeps_bytes_that_are_not_utf8_and_a_table_refuses_them() {
    assert_eq!(read(b"\xef\xbb\xbfZo\xeb\n\xff\n", LIST).unwrap(), [&b"Zo\xeb"[..], b"\xff"]);
    assert_refused(b"a,b\n1,2\nZo\xeb,3\n", &column("a"), &["line 3", "UTF-8"]);
    assert_keys(b"a,b\n1,Zo\xeb\n", &column("a"), &["1"]);
}

#[test]
fn joined_files_give_the_keys_of_each() {
    assert_keys("\u{feff}a\n\u{feff}b\n", LIST, &["a", "b"]);
    assert_keys("\u{feff}k,v\na,1\n\u{feff}k,v\nb,2\n", &column("k"), &["a", "b"]);
}

#[test]
fn a_few_separators_do_not_make_a_table() {
    let urls = ["a.example/@1,2", "b.example", "c.example/x;y", "d.example", "e.example/1,2"];
    assert_keys(urls.join("\n"), LIST, &urls);
    assert_keys(format!("url\n{}", urls.join("\n")), &column("url"), &urls);
}

#[test]
fn a_suspected_table_names_both_ways_to_read_it() {
    let addresses = "\n1 High St, Leeds\n2 Low Rd, York\n";
    assert_refused(addresses, LIST, &["keys: line 2", "commas", "--column", "--whole-lines"]);
    assert_keys(addresses, WHOLE_LINES, &["1 High St, Leeds", "2 Low Rd, York"]);
    assert_keys(" \n\n\"a\"", WHOLE_LINES, &[" ", "\"a\""]);
    assert_refused("Title\n\nid;name\n1;Ann", LIST, &["line 3", "semicolons"]);
    assert_refused("id\tname", LIST, &["line 1", "tabs"]);
    assert_refused("\"id\"\n\"1\"\n", LIST, &["line 1", "quotes"]);
    assert!(file(b"Title\nid,name\n1,Ann\n", LIST).is_err(), "a title went out as a key");
}

#[test]
fn the_column_must_be_there_exactly_once() {
    let email = &column("email");
    assert_refused("Title\nid;mail\n1;a\n", email, &["\"email\"", "line 2", "\"id\", \"mail\""]);
    assert_refused("Email,\nid,mail\n1,a\n", email, &["no column", "line 2"]);
    assert_refused("Email\nid,mail\n1,a\n", email, &["line 2", "ragged"]);
    assert_refused("", email, &["no header"]);
    assert_refused("Email,EMAIL\na,b\n", email, &["line 1", "more than one"]);
    assert_refused("Sorted by,email,\nemail,id,age\na,1,2\n", email, &["line 1 and line 2"]);
    assert_keys("Email,email\na,b\n", email, &["b"]);
    assert_keys(",email\n0,a\n", email, &["a"]);
    assert_keys("email,via\na,email\n,post\n", email, &["a"]);
    assert_keys("STRASSE;Nr\na;1\n", &column("Straße"), &["a"]);
}

#[test]
fn spaces_that_may_be_layout_are_neither_trimmed_nor_kept() {
    assert_refused("id, name\n1, Ann\n", &column("name"), &["line 2", "\" Ann\"", "space"]);
    assert_keys("id, name\n1,Ann\n", &column("name"), &["Ann"]);
    assert_keys("id,name\n1, Ann\n", &column("name"), &[" Ann"]);
}

#[test]
fn a_ragged_row_is_named_by_its_line() {
    for ending in ["\n", "\r\n", "\r"] {
        let rows = "1,\"two\nlines\"\n\n".repeat(10_000);
        for ragged in ["1", "1,2,3"] {
            let table = format!("Title\na,b\n{rows}{ragged}\n").replace('\n', ending);
            assert_refused(table, &column("a"), &["line 30003 ", "ragged"]);
        }
    }
}

#[test]
fn a_stray_quote_cannot_swallow_rows_or_change_a_key() {
    let a = &column("a");
    assert_refused("a,b\n1,\"x\n2,y\n", a, &["line 2", "quote"]);
    assert_refused("a,b\n1,\"x\n2,\"y\n3,z\n", a, &["line 2", "quote"]);
    assert_refused("a\tb\n\"Big\" Joe\t1\n", a, &["line 2", "quote"]);
    assert_keys("a\tb\n1\t\"Big\" Joe\n", a, &["1"]);
    assert_keys("a,b\n\"x,\"\"y\"\"\",\"\"\n", a, &["x,\"y\""]);
}

#[test]
fn utf16_without_a_mark_is_named() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        for args in [LIST, WHOLE_LINES, &column("id")] {
            assert_refused(utf16("id\n1\n", to_bytes), args, &["line 1", "UTF-16 without"]);
        }
    }
}

#[test]
fn lines_are_taken_up_to_the_limit_and_no_further() {
    let longest = "x".repeat(MAX_LINE_BYTES);
    assert_keys(format!("k\r\n{longest}\r\nb"), LIST, &["k", &longest, "b"]);
    assert_keys(format!("k\r\n{longest}\r\nb"), &column("k"), &[&longest, "b"]);
    for args in [LIST, &column("k")] {
        assert_refused(format!("k\r\n{longest}x\r\nb"), args, &["line 2", "longer"]);
        let endless = Cursor::new("k\n").chain(io::repeat(b'x'));
        let message = drain(KeyReader::new("keys", endless, None, args)).unwrap_err();
        assert!(message.contains("line 2") && message.contains("longer"), "{message}");
    }
}

#[test]
fn a_table_gives_its_rows_as_written() {
    let mut reader = file(b"Title\r\nID;n\r\n\r\n\"a\";\"1\r\n2\"\r\n", &column("id")).unwrap();
    assert_eq!(reader.header(), Some(&b"ID;n"[..]));
    assert_eq!(reader.next_entry().unwrap(), Some(Entry { key: b"a", line: b"\"a\";\"1\r\n2\"" }));
    assert_eq!(reader.next_entry().unwrap(), None);
}

#[test]
fn a_stream_gives_its_keys_before_more_arrive() {
    let pieces: [&[u8]; 2] = [b"first\r\nsecond\r\n\r\nthi", b"rd\n"];
    let mut reader = stream(pieces.into_iter(), LIST).unwrap();
    assert_eq!(reader.next_key().unwrap(), Some(&b"first"[..]));
    assert!(!reader.may_wait());
    assert_eq!(reader.next_key().unwrap(), Some(&b"second"[..]));
    assert!(reader.may_wait());
}

#[test]
fn a_file_is_counted_and_a_pipe_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("keys.txt");
    let missing = KeyReader::count(&path, LIST).unwrap_err().to_string();
    assert!(missing.contains("keys.txt"), "{missing}");
    fs::write(&path, utf16("\u{feff}a\n\nb\na", u16::to_le_bytes)).unwrap();
    assert_eq!(KeyReader::count(&path, LIST).unwrap(), Some(3));
    assert_eq!(KeyReader::count(Path::new("-"), LIST).unwrap(), None);
}

#[test]
fn random_text_reads_alike_however_it_is_cut() {
    let parts: Vec<_> =
        "k.k.x.,.;.\t.\".\n.\n.\r. .\u{feff}.é.|.\\.n.--.(.1.{\"k\":.}".split('.').collect();
    let copy = &Args { input_format: Some(Format::Copy), ..column("1") };
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let text: String =
            (0..random.usize(..30)).map(|_| parts[random.usize(..parts.len())]).collect();
        for args in [LIST, WHOLE_LINES, &column("k"), &column("1"), &column("2"), copy] {
            let keys = read(&text, args).unwrap_or_default();
            assert!(keys.iter().all(|key| !key.is_empty()), "{text:?}");
        }
    }
}
