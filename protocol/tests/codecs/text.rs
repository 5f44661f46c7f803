use maybed_protocol::{Decoder, Error, ErrorCode, Kind, Options};

use crate::harness::{Transcript, check_any_input};

const LIMIT: usize = 4096;

fn talk(input: &str) -> Transcript {
    check_any_input(input.as_bytes(), LIMIT)
}

fn replies(input: &str) -> String {
    String::from_utf8(talk(input).output).unwrap()
}

#[test]
fn a_single_key_is_the_rest_of_the_line_and_batches_split_at_spaces() {
    let transcript = talk("SET f red fox \r\nc f  a\nb f a  b \r\nunset f \r\r\n");
    let expected = [
        "Add f [red fox ] Fail",
        "Check f [ a] Fail",
        "Add f [a] Fail",
        "Add f [b] Fail",
        "Remove f [\\r] Fail",
    ];
    assert_eq!(transcript.requests, expected);
    assert_eq!(transcript.output, b"No\nYes\nYes No\nYes\n");
}

#[test]
fn each_command_of_a_run_gets_its_own_refusal_or_error() {
    assert_eq!(replies("s f 1\ns f !\ns f 2\n"), "Yes\nClient Error: full\nNo\n");
    assert_eq!(replies("b f 1 ! 2\n"), "Client Error: full\n");
    assert_eq!(replies(&"c missing 1\n".repeat(3)), "Filter does not exist\n".repeat(3));
    let too_long = format!("c {} 1\n", "n".repeat(1025));
    let error = "Client Error: Bad arguments: a name has at most 1024 bytes\n";
    assert_eq!(replies(&too_long.repeat(2)), error.repeat(2));
}

#[test]
fn mistakes_are_answered_in_bloomds_words_and_run_nothing() {
    let long_name = format!("create {}", "n".repeat(201));
    for (line, error) in [
        ("", "Command not supported"),
        ("frobnicate f", "Command not supported"),
        ("foo", "Command not supported"),
        ("delete f", "Command not supported; did you mean drop?"),
        ("DELET f", "Command not supported; did you mean drop?"),
        ("chekc f k", "Command not supported; did you mean check?"),
        ("add f k", "Command not supported; did you mean set?"),
        ("remove f k", "Command not supported; did you mean unset?"),
        ("rebuild f g in_memory", "Bad arguments: in_memory is not of the form option=value"),
        ("create f grow=1", "Bad arguments: grow must be 0 for a fixed filter, or from 2 to 65535"),
        ("create", "Must provide filter name"),
        ("create ", "Bad filter name"),
        ("create a\tb", "Bad filter name"),
        (&long_name, "Bad filter name"),
        ("check f ", "Must provide filter name and key"),
        ("bulk f ", "Must provide filter name and key"),
        ("drop f now", "Unexpected arguments"),
        ("create f in_memory=true", "Bad arguments: in_memory must be 0 or 1"),
        ("create f 20000", "Bad arguments: 20000 is not of the form option=value"),
    ] {
        let transcript = talk(&format!("{line}\n"));
        assert_eq!(transcript.output, format!("Client Error: {error}\n").as_bytes(), "{line}");
        assert!(transcript.requests.is_empty());
    }
}

#[test]
fn replies_keep_to_what_bloomds_clients_can_read() {
    let rows = "START\nusers 0.001000 2048 1000 3\na\\x20b\\x0a 0.001000 2048 1000 3\nEND\n";
    assert_eq!(replies("list \r\n"), rows);
    let info = "START\ncapacity 1000\nchecks 3\ncheck_hits 1\ncheck_misses 2\nin_memory 1\n\
        page_ins 5\npage_outs 6\nprobability 0.000000\nsets 7\nset_hits 3\nset_misses 4\nsize 3\n\
        storage 2048\nprob 0.000000001\nkind bloom\nstate ready\nlayers 1\nfill 0.25\n\
        rate 2.5e-30\ngrow 2\nsync disk\nremoved 8\nEND\n";
    assert_eq!(replies("info f\n"), info);
    assert_eq!(replies("Ping\nexpire f 1h\nttl f\nquit\nping\n"), "Pong\nDone\n90\nDone\n");
}

#[test]
fn the_manual_names_every_command_and_option_that_help_does() {
    let manual = include_str!("../../../docs/text-protocol.md");
    let help = replies("help\n");
    let commands: Vec<_> = help.lines().filter_map(|line| line.split_once([' ', '|'])).collect();
    assert!(commands.len() > 20);
    for (command, _) in commands {
        assert!(manual.contains(&format!("| `{command}")), "{command}");
    }
    for (option, _) in
        replies("help create\n").lines().skip(2).filter_map(|line| line.split_once('='))
    {
        assert!(manual.contains(&format!("| `{option}=")), "{option}");
    }
}

#[test]
fn a_line_over_the_limit_gets_one_error_and_ends_the_connection() {
    let line = |bytes: usize| format!("s f {}\n", "1".repeat(bytes - 5));
    assert_eq!(replies(&line(LIMIT)), "Yes\n");
    let transcript = talk(&format!("s f 1\n{}ping\n", line(LIMIT + 1)));
    assert_eq!(transcript.output, b"Yes\nClient Error: Request is over the limit of 4096 bytes\n");
    assert!(transcript.closed);
}

#[test]
fn nothing_runs_on_a_connection_that_starts_like_http() {
    let long_url = format!("POST /{} HTTP/1.1", "x".repeat(3 * LIMIT));
    for start in [
        "POST / HTTP/1.1",
        "GET /",
        "OPTIONS * HTTP/1.1",
        "CONNECT localhost:8673 HTTP/1.1",
        "set /f HTTP/1.1",
        "bulk http://localhost/ HTTP/1.0",
        &long_url,
    ] {
        let transcript = talk(&format!("{start}\r\nHost: localhost\r\n\r\ndrop f\n"));
        assert_eq!(transcript, Transcript { closed: true, ..Transcript::default() }, "{start}");
    }
    assert_eq!(replies("set versions HTTP/1.1\nset /f HTTP/1.1\n"), "Yes\nYes\n");
    assert_eq!(replies("bulk /f 1 2\n"), "Yes No\n");
}

#[test]
fn a_last_error_is_in_the_protocol_of_the_first_bytes() {
    let error = Error::new(ErrorCode::Overloaded, "busy");
    let last_reply = |start: &[u8]| Decoder::rejection(start, &error).last_reply;
    assert_eq!(last_reply(b""), b"Client Error: busy\n");
    assert_eq!(last_reply(b"ping\r\n"), b"Client Error: busy\n");
    assert_eq!(last_reply(b"*"), b"-ERR max number of clients reached\r\n");
    assert_eq!(last_reply(b"PING\r\n"), b"-ERR max number of clients reached\r\n");
    assert_eq!(last_reply(b"\xbf"), b"\xbf\x01\x01\0\0\0\x0b\0\0\0\x03\x0f\0\x04\0\0\0busy");
}

#[test]
fn the_help_of_create_names_every_kind_and_option() {
    let help = replies("help create\n");
    assert!(help.contains(&format!("kind={}\n", Kind::WORDS.join("|"))), "{help}");
    let unknown = "colour=red".parse::<Options>().unwrap_err().to_string();
    let (_, options) = unknown.split_once("the options are ").unwrap();
    for option in options.split(", ") {
        assert!(help.contains(&format!("{option}=")), "{option} is not in {help}");
    }
}
