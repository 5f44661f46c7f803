use maybed_protocol::{Decoder, MAX_TRANSACTION_COMMANDS, Request};

use crate::harness::{Transcript, check_any_input, converse};

pub fn encode(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", words.len()).into_bytes();
    for word in words.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    bytes
}

/// Commands are separated by semicolons, and their words by spaces.
fn script(commands: &str) -> Vec<u8> {
    commands.split("; ").flat_map(|line| encode(&line.split(' ').collect::<Vec<_>>())).collect()
}

fn talk(commands: &str) -> Transcript {
    check_any_input(&script(commands), 4096)
}

/// With `|` for each line's end.
fn replies(commands: &str) -> String {
    String::from_utf8(talk(commands).output).unwrap().replace("\r\n", "|")
}

#[test]
fn upcoming_names_are_those_of_the_next_short_commands() {
    let upcoming = |earlier: &str, commands: &str, most| {
        let (mut decoder, input, mut names) = (Decoder::new(0, 4096), script(commands), Vec::new());
        decoder.decode(&script(earlier)).ok().flatten().unwrap();
        let bytes = decoder.upcoming_names(&input, most, &mut names);
        (String::from_utf8(names.join(&b' ')).unwrap(), bytes)
    };
    let short = "EXISTS a z; PING; bf.add b k; EVAL s 1 c k; EVAL s 0 k; EVAL s 1; TTL; EXPIRE d 5";
    let all = ("a b c d".to_owned(), script(short).len());
    assert_eq!(upcoming("PING", &format!("{short}; BF.MADD e 1 2 3 4 5 6 7 8; TTL f"), 32), all);
    assert_eq!(upcoming("PING", short, 2), ("a".to_owned(), script("EXISTS a z; PING").len()));
    assert_eq!(upcoming("MULTI", short, 32), (String::new(), 0));
}

#[test]
fn key_commands_word_their_answers_as_redisbloom_does() {
    for (commands, two, three) in [
        ("BF.EXISTS f 1; BF.EXISTS f 2", ":1|:0|", "#t|#f|"),
        (
            "bf.add f !; bf.add f 1",
            "-ERR non scaling filter is full|:1|",
            "-ERR non scaling filter is full|#t|",
        ),
        (
            "BF.MADD f 2 ! 1",
            "*2|:0|-ERR non scaling filter is full|",
            "*2|#f|-ERR non scaling filter is full|",
        ),
        ("CF.ADD f 2; CF.ADD f !", ":1|-Filter is full|", "#t|-Filter is full|"),
        ("CF.INSERT f ITEMS 2 ! 1", "*3|:1|:-1|:1|", "*3|#t|#f|#t|"),
        ("CF.INSERTNX f ITEMS 2 ! 1", "*3|:0|:-1|:1|", "*3|:0|:-1|:1|"),
        ("CF.DEL missing 1; CF.COUNT f 1", "-Not found|:2|", "-Not found|:2|"),
        ("BF.INFO f items", "*1|:3|", "%1|+Number of items inserted|:3|"),
        ("MAYBED multi f 1 2; MAYBED ttl f", "*2|:1|:0|:90|", "*2|#t|#f|:90|"),
    ] {
        assert_eq!(replies(commands), two);
        assert_eq!(replies(&format!("HELLO 3; {commands}")), replies("HELLO 3") + three);
    }
}

#[test]
fn inserts_and_counts_that_differ_only_in_their_key_share_a_request() {
    for (command, [two, three], requests) in [
        (
            "BF.INSERT f ERROR 0.1 ITEMS",
            [
                "*1|:0|*1|-ERR non scaling filter is full|*1|:1|",
                "*1|#f|*1|-ERR non scaling filter is full|*1|#t|",
            ],
            1,
        ),
        ("CF.INSERT f ITEMS", ["*1|:1|*1|:-1|*1|:1|", "*1|#t|*1|#f|*1|#t|"], 1),
        (
            "CF.INSERTNX missing NOCREATE ITEMS",
            ["-ERR not found|-ERR not found|-ERR not found|"; 2],
            1,
        ),
        ("CF.COUNT f", [":2|:3|:4|"; 2], 1),
        ("CF.INSERTNX f ITEMS 1", ["*2|:1|:0|*2|:1|:-1|*2|:1|:1|"; 2], 3),
    ] {
        let commands = format!("{command} 2; {command} !!; {command} 111");
        assert_eq!(replies(&commands), two);
        assert_eq!(replies(&format!("HELLO 3; {commands}")), replies("HELLO 3") + three);
        let mut decoded = 0;
        converse(&script(&commands), 4096, || usize::MAX, |_| decoded += 1);
        assert_eq!(decoded, requests, "{command}");
    }
    // The last word is no key here.
    assert_eq!(replies("BF.INSERT f ERROR 1; BF.INSERT f ERROR 1"), "-Bad error rate|".repeat(2));
}

#[test]
fn missing_damaged_and_foreign_filters_get_redis_answers() {
    let missing = "BF.CARD missing; TYPE missing; TTL missing; EXPIRE missing 1; RENAME missing f";
    assert_eq!(replies(missing), ":0|+none|:-2|:0|-ERR no such key|");
    assert!(replies("BF.CARD damaged").starts_with("-ERR"));
    for command in ["BF.INFO cuckoo", "BF.CARD cuckoo", "CF.INFO f", "CF.COMPACT f"] {
        assert!(replies(command).starts_with("-WRONGTYPE"), "{command}");
    }
}

#[test]
fn times_keep_their_units() {
    let ttls = replies("TTL f; PTTL f; EXPIRETIME f; PEXPIRETIME f");
    assert_eq!(ttls, ":89|:89400|:1800000001|:1800000000600|");
    let requests = talk("EXPIRE f 2; PEXPIRE f -2; EXPIREAT f 2; PEXPIREAT f 2").requests;
    let expected = ["InMs(2000)", "InMs(-2)", "AtMs(2000)", "AtMs(2)"];
    assert_eq!(requests.len(), expected.len());
    assert!(requests.iter().zip(expected).all(|(request, expiry)| request.contains(expiry)));
    assert_eq!(
        replies("EXPIRE f 9223372036854775807"),
        "-ERR invalid expire time in 'expire' command|"
    );
}

#[test]
fn a_name_is_never_taken_for_an_option_and_a_high_error_rate_is_lowered() {
    let request = &talk("BF.RESERVE nonscaling 0.9 10").requests[0];
    assert!(request.contains("prob: Some(0.25), grow: Some(2)"), "{request}");
    assert_eq!(replies("BF.RESERVE f 0.1 10 BOGUS"), "-Unknown argument received|");
}

#[test]
fn a_callers_words_cannot_break_an_error_line() {
    let output = check_any_input(&encode(&["a\r\n+OK"]), 4096).output;
    assert_eq!(output, b"-ERR unknown command 'a\\x0d\\x0a+OK'\r\n");
}

#[test]
fn a_transaction_runs_nothing_until_exec_and_then_answers_each_command() {
    let queued = "MULTI; BF.ADD f 1; BF.ADD f 2; BF.ADD f 1 1; BF.ADD g 1; PING; CF.ADD g 2";
    assert!(talk(queued).requests.is_empty());
    let exec = "*6|:1|:0|-ERR wrong number of arguments for 'bf.add' command|:1|+PONG|:1|";
    assert_eq!(replies(&format!("{queued}; EXEC")), format!("+OK|{}{exec}", "+QUEUED|".repeat(6)));
    assert!(talk("MULTI; QUIT").closed);
    for ending in ["DISCARD; EXEC", "NOSUCH; BF.ADD f 1; EXEC", "BF.ADD f; EXEC"] {
        assert!(talk(&format!("{queued}; {ending}")).requests.is_empty(), "{ending}");
    }
}

#[test]
fn neighbours_within_a_transaction_are_coalesced() {
    let input = script("MULTI; BF.ADD f 1; BF.ADD f 2; BF.ADD f 3");
    let (mut decoder, mut rest) = (Decoder::new(1, 4096), &input[..]);
    while let Some(frame) = decoder.decode(rest).unwrap() {
        rest = &rest[frame.consumed..];
    }
    assert!(decoder.held_bytes() > input.len());
    let exec = script("EXEC");
    let request = decoder.decode(&exec).unwrap().unwrap().request;
    let Request::Transaction(requests) = request else { panic!("{request:?}") };
    assert!(matches!(&requests[..], [Request::Keys(request)] if request.keys.len() == 3));
    decoder.shrink();
    assert_eq!(decoder.held_bytes(), 0);
}

#[test]
fn a_transaction_over_a_limit_is_refused_whole() {
    for (command, count, limit, cause) in [
        ("BF.ADD f 1", 200, 4096, "4096 bytes"),
        ("BF.ADD f 1", MAX_TRANSACTION_COMMANDS + 1, 16 << 20, "100000 commands"),
        ("KEYS *", 65, 4096, "64 commands that list"),
    ] {
        let input = [script("MULTI"), script(command).repeat(count), script("EXEC")].concat();
        let transcript = converse(&input, limit, || usize::MAX, |_| ());
        let output = String::from_utf8(transcript.output).unwrap();
        assert!(output.contains(&format!("-ERR a transaction holds at most {cause}")));
        assert!(output.lines().last().unwrap().starts_with("-EXECABORT"));
        assert!(transcript.requests.is_empty());
    }
}

#[test]
fn blank_lines_between_commands_get_no_reply() {
    let input = [script("PING"), b"\r\n\n*0\r\n".to_vec(), script("ECHO x")].concat();
    assert_eq!(check_any_input(&input, 4096).output, b"+PONG\r\n$1\r\nx\r\n");
}

#[test]
fn bad_framing_gets_one_error_and_ends_the_connection() {
    for (input, cause) in [
        ("*99999", "over the limit"),
        ("*1\r\n$99999", "over the limit"),
        ("*1\r\n$-1\r\n", "Protocol error"),
        ("*1\r\n$00", "Protocol error"),
        ("*1\r\n:1\r\n", "Protocol error"),
        ("*1\r\n$1\r\nab\r\n", "Protocol error"),
        ("*0\r\n\rPING\r\n", "Protocol error"),
        ("ECHO 'a\r\n", "unbalanced quotes"),
        (&format!("ECHO {}\n", "a".repeat(4096)), "too big inline request"),
        ("* / HTTP/1.1\r\n", "Protocol error"),
    ] {
        let transcript = check_any_input(input.as_bytes(), 4096);
        let output = String::from_utf8(transcript.output).unwrap();
        assert!(
            transcript.closed && output.lines().count() == 1 && output.contains(cause),
            "{input}"
        );
    }
}

#[test]
fn info_has_what_clients_look_for() {
    let info = replies("INFO");
    for line in ["redis_version:8.", "arch_bits:", "loading:0", "cluster_enabled:1", "db0:keys=2"] {
        assert!(info.contains(line), "{line}");
    }
    assert_eq!(replies("INFO CLUSTER"), "$30|# Cluster|cluster_enabled:1||");
    assert_eq!(replies("CONFIG GET Append*"), "*2|$10|appendonly|$3|yes|");
}

#[test]
fn the_manual_names_every_command() {
    let manual = include_str!("../../../docs/redis.md");
    let list = replies("COMMAND LIST");
    let names: Vec<_> = list.split('|').skip(2).step_by(2).collect();
    assert!(names.len() > 50);
    for name in names {
        assert!(manual.contains(&format!("`{}", name.to_uppercase())), "{name}");
    }
}

#[test]
fn command_tells_what_a_command_does_and_which_words_are_names() {
    let add = "*1|*10|$6|bf.add|:3|*2|+write|+denyoom|:1|:1|:1|*1|+@write|*0|*0|*0|";
    assert_eq!(replies("COMMAND INFO BF.ADD"), add);
    assert!(replies("COMMAND INFO exists").contains("|:-2|*1|+readonly|:1|:-1|:1|"));
    for (command, names) in [
        ("BF.MADD f a b", "*1|$1|f|"),
        ("DEL a b", "*2|$1|a|$1|b|"),
        ("MAYBED create f kind=cuckoo", "*1|$1|f|"),
        ("MAYBED merge to a", "*2|$2|to|$1|a|"),
        ("MAYBED list", "-ERR The command has no key arguments|"),
        ("BF.ADD f", "-ERR Invalid number of arguments specified for command|"),
        ("NOPE f", "-ERR Invalid command specified|"),
    ] {
        assert_eq!(replies(&format!("COMMAND GETKEYS {command}")), names);
    }
    assert_eq!(replies("CLUSTER KEYSLOT {123456789}x"), ":12739|");
}

#[test]
fn the_first_word_decides_whether_lines_are_inline_commands() {
    let output = |input: &str| check_any_input(input.as_bytes(), 4096).output;
    assert_eq!(output("PING\r\nping\n  \r\nECHO 'a b'\n"), b"+PONG\r\n+PONG\r\n$3\r\na b\r\n");
    assert_eq!(output("ECHO a\n*1\r\n$4\r\nPING\r\nPING\n"), b"$1\r\na\r\n+PONG\r\n+PONG\r\n");
    assert_eq!(output("bf.exists f 1\n"), b":1\r\n");
    assert_eq!(output("ping\nPING\n"), b"Pong\nPong\n");
    for shared in [
        "INFO", "MULTI", "AUTH", "RENAME", "EXPIRE", "TTL", "PERSIST", "PINGS", "del f k",
        "Exists f",
    ] {
        assert!(output(&format!("{shared}\n")).starts_with(b"Client Error"), "{shared}");
    }
}

#[test]
fn an_http_request_runs_no_inline_command() {
    for start in ["POST / HTTP/1.1", "COPY /a HTTP/1.1", "*0\r\nPOST", "*0\r\nhost: a"] {
        let transcript = check_any_input(format!("{start}\r\n\r\nPING\r\n").as_bytes(), 4096);
        assert!(transcript.closed && transcript.output.is_empty(), "{start}");
    }
}

#[test]
fn only_a_whole_one_liner_is_read_as_its_command() {
    let decode = |text: &str| {
        let call = |key: &str| encode(&["EVAL", text, "1", "f", key].map(Vec::from));
        let (input, mut decoder) = ([call("a"), call("b")].concat(), Decoder::new(1, 4096));
        decoder.use_scripts(Default::default());
        let frame = decoder.decode(&input).unwrap().unwrap();
        matches!(frame.request, Request::Keys(_)).then(|| frame.format.commands())
    };
    let text = "return redis.call('BF.ADD', KEYS[1], ARGV[1])";
    assert_eq!(decode(text), Some(2));
    assert_eq!(decode(&format!(" {} ;\n", text.replace(", ", ",").replace('\'', "\""))), Some(2));
    for (from, to) in [
        ("return ", "return"),
        ("return", "\nreturn"),
        ("ADD'", "ADD\""),
        ("BF.ADD", "BF.CARD"),
        ("call", "pcall"),
        ("KEYS[1]", "KEYS[11]"),
        ("ARGV[1]", "ARGV[2]"),
        ("ARGV[1]", "KEYS[2]"),
        ("])", "]) == 1"),
        ("])", "]);;"),
    ] {
        assert_eq!(decode(&text.replace(from, to)), None, "{to}");
    }
}
