//! Columns by position, tables with escapes, and JSON Lines.

use super::*;

fn with(format: Format, column: Option<&str>) -> Args {
    Args { input_format: Some(format), column: column.map(str::to_owned), ..Args::default() }
}

#[test]
fn a_position_makes_every_row_a_key() {
    for separator in [",", ";", "\t", "|"] {
        for form in saved_forms(&"1,ann\n2,bo\n3,\n4,cy\n".replace(',', separator)) {
            assert_keys(&form, &column("2"), &["ann", "bo", "cy"]);
            assert_keys(&form, &column("1"), &["1", "2", "3", "4"]);
            assert_refused(&form, &column("3"), &["no column 3", "has 2"]);
        }
    }
    assert_keys("id|email\n1|ann\n", &column("email"), &["ann"]);
    assert_keys("\u{feff}a,1\n\u{feff}b,2\n", &column("1"), &["a", "b"]);
    assert_refused("Title\n1,ann\n2,bo\n", &column("2"), &["line 1", "ragged"]);
    assert_refused("1\n2\n3\n", &column("2"), &["no column 2"]);
}

#[test]
fn a_number_beyond_the_last_column_is_a_name() {
    assert_keys("Sales\nname,2024\nann,7\nbo,2024\n", &column("2024"), &["7", "2024"]);
    assert_keys("a,01\nx,y\n", &column("01"), &["y"]);
}

#[test]
fn a_separator_is_chosen_only_where_one_fits_best() {
    assert_keys("1\tLee, Ann\n2\tDiaz, Bo\n", &column("2"), &["Lee, Ann", "Diaz, Bo"]);
    assert_keys("1,\"a;b\"\n2,\"c;d\"\n", &column("2"), &["a;b", "c;d"]);
    assert_keys("1|a,b\n2|c,d,e\n", &column("2"), &["a,b", "c,d,e"]);
    let either = "1|Lee,Ann\n2|Diaz,Bo\n";
    assert_refused(either, &column("2"), &["','", "'|'", "--separator"]);
    assert_keys(either, &Args { separator: Some(b'|'), ..column("2") }, &["Lee,Ann", "Diaz,Bo"]);
    assert_keys("id\nauth0|1\nauth0|2\n", &column("id"), &["auth0|1", "auth0|2"]);
}

#[test]
fn quotes_and_backslashes_that_could_be_read_two_ways_need_a_format() {
    let quoted = "1|\"ann\"\n";
    assert_refused(quoted, &column("2"), &["line 1", "--input-format"]);
    assert_keys(quoted, &with(Format::Csv, Some("2")), &["ann"]);
    assert_keys(quoted, &with(Format::Unquoted, Some("2")), &["\"ann\""]);
    assert_keys("\"1\"|\"ann\"\n", &column("2"), &["ann"]);
    let escaped = "id\tuser\n1\tcorp\\\\dee\n";
    assert_refused(escaped, &column("user"), &["line 2", "--input-format copy"]);
    assert_keys(escaped, &with(Format::Copy, Some("user")), &["corp\\dee"]);
    assert_keys(escaped, &with(Format::Csv, Some("user")), &["corp\\\\dee"]);
    assert_keys("1,corp\\tom\n", &column("2"), &["corp\\tom"]);
}

#[test]
fn escapes_are_decoded_and_nulls_are_not_keys() {
    let copy = &with(Format::Copy, None);
    let text = "a\\tb\\nc\\r\n\\N\n\\\\N\n\"x\",y\n\\101\\x42\\x4g\\b\\f\\v\n\\.\n";
    assert_keys(text, copy, &["a\tb\nc\r", "\\N", "\"x\",y", "AB\x04g\x08\x0c\x0b"]);
    assert_keys("a\\01\\'\nNULL\n\\N\n", &with(Format::Mysql, None), &["a\x001'", "NULL"]);
    assert_keys("1\t\\N\n2\tbo\n\\.\n", &with(Format::Copy, Some("2")), &["bo"]);
    assert_keys("{\"a\": 1}\n", copy, &["{\"a\": 1}"]);
    assert_refused("1\tann\n", copy, &["2 columns", "--column"]);
    assert_refused("a\nb\\\nc\n", copy, &["line 2", "unfinished escape"]);
    assert_refused("corp\\dee\n", copy, &["line 1", "unknown", "unquoted"]);
    assert_refused("--\n-- PostgreSQL database dump\n", copy, &["SQL dump"]);
}

#[test]
fn json_lines_give_strings_decoded_and_numbers_as_written() {
    let values = [
        r#""Zo\u00eb \ud83e\udd80\n""#,
        "1.50",
        "123456789012345678901234567890",
        "true",
        "null",
        "\"\"",
    ];
    let lines: String = values
        .iter()
        .map(|value| format!("{{\"x\": [{{\"k\": 0}}], \"k\": {value} }}\n"))
        .collect();
    let keys = ["Zoë 🦀\n", "1.50", "123456789012345678901234567890", "true"];
    for form in saved_forms(&lines) {
        assert_keys(&form, &column("k"), &keys);
        assert_refused(&form, LIST, &["JSON Lines", "--column"]);
    }
    assert_keys(values.join("\n"), &with(Format::Jsonl, None), &keys);
    let nested = "{\"u\":{\"Id\":1}}\n{\"u\":null}\n{\"u.id\":2,\"u\":{\"id\":3}}\n";
    assert_keys(nested, &column("u.id"), &["1", "2"]);
}

#[test]
fn a_json_line_without_one_plain_key_is_named() {
    let deep = format!("{{\"k\":{}}}", "[".repeat(200_000));
    for (line, part) in [
        ("{\"j\":1}", "no field \"k\", only [\"j\"]"),
        ("{\"k\":{\"a\":1}}", "OUTER.INNER"),
        ("{\"k\":[1]}", "array"),
        ("{\"k\":1,\"k\":2}", "more than one"),
        ("{\"k\":\"cut", "not one line"),
        ("{\"k\":1}{\"k\":2}", "not one line"),
        ("{\"k\":\"\\ud83e\"}", "not one line"),
        ("[1]", "not one line"),
        (&deep, "not one line"),
    ] {
        assert_refused(format!("{{\"k\":0}}\n{line}\n"), &column("k"), &["line 2 ", part]);
    }
    assert_refused("# Users\n{\"k\":1}\n", &column("k"), &["line 2", "lines above"]);
    assert_refused("{\"k\":1}", &Args { separator: Some(b','), ..column("k") }, &["--separator"]);
}
