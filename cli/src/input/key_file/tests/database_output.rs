//! What database clients print is refused, and ordinary lists are not.

use super::*;

fn many_keys() -> String {
    (0..10_000).map(|number| format!("user{number}@example.com\n")).collect()
}

#[test]
fn each_clients_display_is_refused_with_its_own_advice() {
    let advice = |name: &str| match name {
        "mysql-batch" | "mysql-esc" => "--input-format mysql",
        "mysqldump" | "pg_dump" | "sqlite-dump" | "sqlite-insert" => "SQL dump",
        "mysql-xml" | "psql-html" | "sqlite-html" => "HTML or XML",
        "redis-err" => "error message",
        "redis-csv" => "--column",
        "sqlite-tcl" => "--column 1",
        "sqlite-ascii" => "separator characters",
        "sqlite-column-noheader" => "rtrim",
        _ if name.contains("json") => "jq -r",
        _ if name.starts_with("redis") => "redis-cli --raw",
        _ => "psql -At",
    };
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/key-files/refused");
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(Result::unwrap).collect();
    assert!(files.len() > 40);
    for entry in files {
        let name = entry.file_name().into_string().unwrap();
        for form in saved_forms(&fs::read_to_string(entry.path()).unwrap()).into_iter().step_by(5) {
            let message = read(form, LIST).expect_err(&name);
            assert!(message.contains(advice(&name)), "{name}: {message}");
            assert!(message.contains("--whole-lines"), "{name}: {message}");
        }
        assert!(!read(fs::read(entry.path()).unwrap(), WHOLE_LINES).unwrap().is_empty());
    }
}

#[test]
fn naming_a_column_does_not_get_a_display_through() {
    let displays = [
        " id | email\n----+------\n  1 | ann\n(1 row)\n",
        "  1 | ann\n  2 | bo\n",
        "| id | email |\n|----|-------|\n| 1  | ann   |\n",
        "+----+-------+\n| id | email |\n+----+-------+\n",
        "id|email\n1|ann\n2|bo\n(2 rows)\n",
        "email\nann\n(1 row)\n",
        "email\n-----\nann\n",
        "1,'ann'\n2,'bo'\n",
        "(1,ann)\n(2,bo)\n",
        "[{\"id\":1,\"email\":\"ann\"},\n{\"id\":2,\"email\":\"bo\"}]\n",
    ];
    for display in displays {
        for name in ["1", "2", "email"] {
            read(display, &column(name)).expect_err(display);
        }
    }
    assert_refused("1, ann\n2, bo\n", &column("2"), &["starts with a space"]);
}

#[test]
fn a_telling_line_is_refused_however_late_it_comes() {
    for (line, part) in [
        ("(10000 rows)", "row count"),
        ("(10000 Zeilen)", "row count"),
        ("10000 rows selected.", "row count"),
        ("10000 rows in set (0.01 sec)", "row count"),
        ("+------+", "for display"),
        ("└──────┘", "for display"),
        ("ORA-01555: snapshot too old", "error message"),
        ("ERROR:  canceling statement", "error message"),
        ("ERROR 2013 (HY000) at line 1: Lost connection", "error message"),
        ("Msg 1205, Level 13, State 51", "error message"),
        ("corp\\\\dee", "--input-format copy"),
        ("two\\nlines", "--input-format copy"),
        ("\\N", "--input-format copy"),
        ("NULL", "null"),
        ("\"lee, ann\"", "--column 1"),
        ("\"first of two lines", "--column 1"),
        ("{\"email\":\"ann\"}", "JSON Lines"),
    ] {
        assert_refused(format!("{}{line}\nlast\n", many_keys()), LIST, &["line 10001 ", part]);
    }
    assert_refused(many_keys() + " a\n bb\n c\n", LIST, &["line 10003 ", "starts with a space"]);
    assert_refused(
        "abcd\n".repeat(10_000) + "abc \nabcd\n",
        LIST,
        &["line 10001 ", "end in spaces"],
    );
}

#[test]
fn ordinary_lists_are_read_as_they_are() {
    let lists: [&[&str]; 10] = [
        &["https://a.example/?q=a|b", "https://b.example/(1)", "http://[::1]/", "//c.example/--x"],
        &[
            "\"lee, ann\"@example.com",
            "o'neil@example.com",
            "<tracy@example.com>",
            "+44 20 7946 0000",
        ],
        &["/srv/a b/c", "./-rf", "/*", "~/(1) copy.txt", "[draft] a.txt"],
        &["C:\\temp\\new.txt", "D:\\backup\\\\x"],
        &["\\\\nas\\team\\reports", "\\\\nas\\home"],
        &["corp\\tom", "corp\\nick", "corp\\dee", "corp\\ruth"],
        &["{3f2504e0-4f89-11d3-9a0c-0305e82c3301}", "3f2504e0-4f89-11d3-9a0c-0305e82c3301"],
        &["null", "Null", "-", "--", "-1", "N/A", "'tis", "ERROR", "€5", "\"", "1) apples"],
        &["(555) 010-0000", "12 rue Haute", "3 rows of seats", "[2026-05-01 10:00] INFO up"],
        &["Ann Lee", "Bo  Diaz", "Cy Young ", "INSERT INTO SLOT B", "COPY ROOM"],
    ];
    for keys in lists {
        assert_keys(keys.join("\n"), LIST, keys);
    }
}

#[test]
fn free_text_may_hold_anything_but_a_table_at_its_top() {
    let free_text = &Args { is_free_text: true, ..Args::default() };
    let log = [
        "==========",
        "May  1 10:00 | ERROR | cannot open a\\\\b",
        "May  1 10:01 | INFO | (3 rows)",
        "   at one",
        "   at two",
        "   at three",
        "{\"level\":\"info\"}",
        "+-------+",
        "NULL",
    ];
    assert_keys(log.join("\n"), free_text, &log);
    assert_keys(log[1..3].join("\n"), free_text, &log[1..3]);
    assert_refused("id,name\n1,Ann\n", free_text, &["line 1", "commas"]);
    assert_refused(" email\n-------\n ann\n", free_text, &["line 2", "psql -At"]);
    assert_refused("+-----+\n| ann |\n", free_text, &["line 1", "psql -At"]);
}
