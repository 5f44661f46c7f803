//! Names, globs and options.

use std::time::Duration;

use maybed_protocol::{
    Error, ErrorCode, Options, escape_name, glob_matches, glob_prefix, parse_duration,
};

#[test]
fn only_names_that_text_cannot_carry_are_escaped() {
    for name in ["users", "a\\b:{c}*", "grüße", "日本語"] {
        assert_eq!(escape_name(name.as_bytes()), name);
    }
    assert_eq!(escape_name(b"a b\r\n\x1b\xff"), r"a\x20b\x0d\x0a\x1b\xff");
    assert_eq!(escape_name("é\u{2028}".as_bytes()), r"é\xe2\x80\xa8");
    assert_eq!(escape_name(b""), "\"\"");
}

#[test]
fn globs_match_as_in_redis() {
    for (pattern, matching, other) in [
        ("", "", "a"),
        ("a*", "a", "ba"),
        ("*ab*c", "aabbcc", "aabcb"),
        ("h?llo", "hello", "hllo"),
        ("h[ae]llo", "hallo", "hillo"),
        ("h[^e]llo", "hallo", "hello"),
        ("[c-a]", "b", "d"),
        (r"\*", "*", "a"),
        (r"[\]]", "]", "\\"),
        ("[ab", "b", "[ab"),
        ("a\\", "a\\", "a"),
    ] {
        assert!(glob_matches(pattern.as_bytes(), matching.as_bytes()), "{pattern}");
        assert!(!glob_matches(pattern.as_bytes(), other.as_bytes()), "{pattern}");
    }
    // Backtracking into every star would never finish this.
    assert!(!glob_matches(("*a".repeat(100) + "b").as_bytes(), &[b'a'; 1024]));
}

#[test]
fn options_print_as_they_were_read() {
    let words = "kind=counting capacity=5 prob=1e-12 grow=0 in_memory=1 sync=os hash=siphash \
        seed=random ttl=90s loading=0 layout=partitioned bits=64 hashes=3 scheme=bh window=1500ms \
        bucket_size=4 max_iterations=9";
    assert_eq!(
        words
            .to_uppercase()
            .replace("90S", "90s")
            .replace("MS", "ms")
            .parse::<Options>()
            .unwrap()
            .to_string(),
        words
    );
    assert_eq!("seed=1 seed=2".parse::<Options>().unwrap().to_string(), "seed=2");
}

#[test]
fn bad_options_are_refused_by_name() {
    for word in [
        "prob=",
        "prob=nan",
        "capacity=20000abc",
        "capacity=-1",
        "kind=x",
        "ttl=0",
        "bucket_size=0",
        "max_iterations=0",
        "colour=red",
    ] {
        let error = Error::from(word.parse::<Options>().unwrap_err());
        assert_eq!(error.code, ErrorCode::BadArguments);
        assert!(error.message.contains(word.split('=').next().unwrap()), "{error}");
    }
}

#[test]
fn durations_have_units_or_are_seconds() {
    for word in ["5400", "5_400", "5.4e3", "5400s", "90m", "1h30m"] {
        assert_eq!(parse_duration(word), Ok(Duration::from_secs(5400)));
    }
    for word in [
        "",
        "-1",
        "soon",
        "10M",
        "5.400",
        "101y",
        "18446744073709551615",
        "18446744073709551615s1000ms",
    ] {
        assert!(parse_duration(word).is_err(), "{word}");
    }
}

#[test]
fn whatever_matches_a_pattern_begins_with_its_prefix() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word =
        || Vec::from_iter((0..random.usize(..5)).filter_map(|_| random.choice(*br"aab*?[]\")));
    for (pattern, name) in (0..100_000).map(|_| (word(), word())) {
        assert!(!glob_matches(&pattern, &name) || name.starts_with(glob_prefix(&pattern)));
    }
    assert_eq!(glob_prefix(b"user:1*:a"), b"user:1");
}
