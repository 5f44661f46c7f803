//! Recognises single lines that programs print around their data: borders, row counts, errors,
//! SQL, JSON and markup. The keys near such a line are padded, quoted or incomplete.

use super::lookalike::Lookalike;

/// The fewest dashes that make a border. Shorter runs stand for a missing value in many lists.
const MIN_BORDER_DASHES: usize = 4;

/// False if a line with this first byte, and with no space in it, is never a marker, a quoted
/// cell or a null.
#[inline]
pub(super) fn may_start_marker(byte: u8) -> bool {
    matches!(byte, b'-' | b'+' | b'=' | b'|' | b'(' | b'<' | b'[' | b'{' | b'"' | b'N' | 0xe2)
}

/// What wrote the file, if `line` gives that away.
pub(super) fn recognise(line: &[u8]) -> Option<Lookalike> {
    let line = &line[line.iter().take_while(|&&byte| byte == b' ').count()..];
    let line = line.trim_ascii_end();
    let starts = |prefixes: &[&str]| starts_with_any(line, prefixes);
    let (lookalike, is_match) = match line {
        // U+2500 to U+257F, the box-drawing characters.
        [0xe2, 0x94 | 0x95, ..] | [b'|', b' ', .., b' ', b'|'] => (Lookalike::Frame, true),
        [b'-', b'-', b' ', ..] if !is_border(line, MIN_BORDER_DASHES) => (
            Lookalike::SqlDump,
            starts(&["-- PostgreSQL database", "-- MySQL dump", "-- MariaDB dump"]),
        ),
        [b'-' | b'+' | b'=' | b'|', ..] => {
            (Lookalike::Frame, is_border(line, MIN_BORDER_DASHES) || starts(&["-[ RECORD "]))
        }
        [b'*' | b'@', ..] => (
            Lookalike::Frame,
            starts(&["* Record ", "@ Row "])
                || line.ends_with(b". row ***************************"),
        ),
        [b'(', b'0'..=b'9', .., b')'] => (Lookalike::RowCount, is_row_count(&line[1..])),
        [b'(', ..] => {
            (Lookalike::RedisReply, starts(&["(empty ", "(nil)", "(error) ", "(integer) "]))
        }
        [b'0'..=b'9', ..] => match after_digits(line) {
            [b')' | b'~' | b'#', b' ', b'"' | b'(', ..] => (Lookalike::RedisReply, true),
            [b' ', b'r', rest @ ..] => {
                let ends =
                    ["ow selected", "ows selected", "ow in set", "ows in set", "ecord(s) sel"];
                (Lookalike::RowCount, starts_with_any(rest, &ends))
            }
            _ => return None,
        },
        [b'n', b'o', b' ', ..] => (Lookalike::RowCount, line == b"no rows selected"),
        [b'O', b'R', b'A', b'-', code @ ..] => {
            (Lookalike::ErrorMessage, after_digits(code).starts_with(b": "))
        }
        [b'M', b's', b'g', b' ', code @ ..] => {
            (Lookalike::ErrorMessage, after_digits(code).starts_with(b", Level "))
        }
        [b'E', b'R', b'R', b'O', b'R', rest @ ..] => (
            Lookalike::ErrorMessage,
            rest.starts_with(b":  ") || rest.get(1..).is_some_and(is_mysql_error_code),
        ),
        [b'I', b'N', ..] | [b'C', b'R' | b'O', ..] | [b'P', b'R', ..] | [b'/', b'*', ..] => (
            Lookalike::SqlDump,
            starts(&["INSERT INTO ", "CREATE TABLE ", "PRAGMA foreign_keys="])
                && line.iter().any(|byte| b"(;".contains(byte))
                || starts(&["/*!", "/*M!"]) && line.contains(&b' ')
                || line.ends_with(b" FROM stdin;"),
        ),
        [b'<', rest @ ..] => (Lookalike::Markup, is_markup_tag(rest)),
        [b'{', ..] if starts_json_object(line) => (Lookalike::JsonLines, true),
        [b'[', rest @ ..] if !rest.is_empty() => {
            let rest = rest.trim_ascii_start();
            let has_numbers = rest.first().is_some_and(u8::is_ascii_digit)
                && after_digits(rest).starts_with(b",")
                && rest.iter().all(|byte| b"0123456789., ]".contains(byte));
            (Lookalike::Json, has_numbers || starts_with_any(rest, &["{", "\"", "'", "[\""]))
        }
        _ => return None,
    };
    is_match.then_some(lookalike)
}

/// Like [`recognise`], for the lines that mean something only at the top of a file. `index`
/// counts the lines before this one that are not blank.
pub(super) fn recognise_at_top(line: &[u8], index: usize) -> Option<Lookalike> {
    // redis-cli prints errors to standard output, and still exits with 0.
    const REDIS_ERRORS: [&str; 6] =
        ["ERR ", "WRONGTYPE ", "NOAUTH ", "NOPERM ", "LOADING Redis ", "CLUSTERDOWN "];
    let is_redirect = |rest: &[u8]| after_digits(rest).starts_with(b" ") && rest.contains(&b':');
    match (index, line.trim_ascii_end()) {
        (0, b"[" | b"{" | b"[]") => Some(Lookalike::Json),
        (0, _) if starts_with_any(line, &REDIS_ERRORS) => Some(Lookalike::ErrorMessage),
        (0, _) if line.strip_prefix(b"MOVED ").is_some_and(is_redirect) => {
            Some(Lookalike::ErrorMessage)
        }
        // The line under a short heading, such as `id`.
        (1, _) if is_border(line, 2) => Some(Lookalike::Frame),
        _ => recognise(line),
    }
}

pub(super) fn starts_json_object(line: &[u8]) -> bool {
    let inside = line.trim_ascii_start().strip_prefix(b"{");
    inside.is_some_and(|rest| rest.trim_ascii_start().starts_with(b"\""))
}

/// Whether `line` is one CSV cell in quotes, or the first line of one.
pub(super) fn is_quoted_cell(line: &[u8]) -> bool {
    let Some(inside) = line.strip_prefix(b"\"") else { return false };
    let mut bytes = inside.iter();
    while bytes.any(|&byte| byte == b'"') {
        if bytes.next().is_some_and(|&next| next != b'"') {
            return false;
        }
    }
    !inside.is_empty()
}

fn is_border(line: &[u8], min_dashes: usize) -> bool {
    line.iter().all(|byte| b"-=+|:,; \t".contains(byte))
        && line.iter().filter(|byte| b"-=".contains(byte)).count() >= min_dashes
}

/// `3 rows)` or `3 rows affected)`, in any language.
fn is_row_count(text: &[u8]) -> bool {
    let is_word =
        |byte: &u8| byte.is_ascii_alphabetic() || !byte.is_ascii() || b" ()".contains(byte);
    after_digits(text).strip_prefix(b" ").is_some_and(|words| words.iter().all(is_word))
}

/// `1146 (42S02) at line 1: …`
fn is_mysql_error_code(text: &[u8]) -> bool {
    matches!(after_digits(text), [b' ', b'(', _, _, _, _, _, b')', ..])
}

fn is_markup_tag(text: &[u8]) -> bool {
    let name = text.split(|byte| b" >".contains(byte)).next().unwrap_or_default();
    let names = ["?xml", "!doctype", "html", "table", "tr"];
    names.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
}

fn after_digits(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| byte.is_ascii_digit()).count()..]
}

fn starts_with_any(text: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes()))
}
