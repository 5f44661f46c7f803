//! The glob patterns of Redis's `KEYS` and `SCAN`.

/// Whether `name` matches `pattern`, in which `*` is any run of bytes, `?` any one, `[a-c]` and
/// `[^a-c]` one of a set, and `\` makes the next byte literal.
///
/// The time is at worst the product of the two lengths.
pub fn glob_matches(mut pattern: &[u8], mut name: &[u8]) -> bool {
    // Only the latest star ever needs to take more: it can absorb whatever an earlier one could.
    let mut latest_star = None;
    loop {
        if let [b'*', after_star @ ..] = pattern {
            pattern = after_star;
            latest_star = Some((pattern, name));
            continue;
        }
        let [byte, after_byte @ ..] = name else { return pattern.is_empty() };
        if let Some(rest) = match_one(pattern, *byte) {
            (pattern, name) = (rest, after_byte);
        } else if let Some((after_star, [_, shorter @ ..])) = latest_star {
            (pattern, name) = (after_star, shorter);
            latest_star = Some((pattern, name));
        } else {
            return false;
        }
    }
}

/// What every name that matches `pattern` begins with.
pub fn glob_prefix(pattern: &[u8]) -> &[u8] {
    pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default()
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', set @ ..] => {
            let (found, rest) = search_set(set, byte);
            (!found, rest)
        }
        [b'[', set @ ..] => search_set(set, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

/// Whether `byte` is in the set, and what follows the set. An unclosed set runs to the end.
fn search_set(mut set: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (one_end, other_end, rest) = match set {
            [] => return (found, set),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from, to, rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (one_end.min(other_end)..=one_end.max(other_end)).contains(&&byte);
        set = rest;
    }
}
