//! Whether commits wait for a follower, going by `synchronous_standby_names`.

use postgres_protocol::escape::escape_literal;

/// The standbys that the setting lists, if a commit waits for every one. With fewer, another
/// standby could take a follower's place at any moment.
fn all_awaited(setting: &str) -> Option<Vec<&str>> {
    let (count, list) = match setting.trim().strip_suffix(')').and_then(|s| s.split_once('(')) {
        Some((head, list)) => {
            (head.trim().trim_start_matches(char::is_alphabetic).trim().parse().ok()?, list)
        }
        None => (1, setting),
    };
    let names: Vec<_> = list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    (names.len() <= count && !lists(&names, "*")).then_some(names)
}

fn lists(names: &[&str], wanted: &str) -> bool {
    names.iter().any(|name| name.trim_matches('"').eq_ignore_ascii_case(wanted))
}

pub fn awaits(setting: &str, name: &str) -> bool {
    all_awaited(setting).is_some_and(|names| lists(&names, name))
}

/// A listed standby that is connected twice, and so can stand in for the follower. `connected` has a
/// name on each line.
pub fn repeated<'a>(setting: &str, connected: &'a str, own_name: &str) -> Option<&'a str> {
    let (listed, names) = (all_awaited(setting)?, connected.lines());
    let is_repeated =
        |name: &str| names.clone().filter(|n| n.eq_ignore_ascii_case(name)).count() > 1;
    names.clone().find(|name| *name != own_name && lists(&listed, name) && is_repeated(name))
}

pub fn mentions(setting: &str, name: &str) -> bool {
    setting
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| word.eq_ignore_ascii_case(name))
}

/// The statement that makes commits wait for these too. `None` if the setting cannot say that.
pub fn statement_to_await(setting: &str, wanted: &[String]) -> Option<String> {
    let mut names = all_awaited(setting)?;
    let missing: Vec<_> = wanted.iter().filter(|name| !lists(&names, name)).collect();
    names.extend(missing.into_iter().map(String::as_str));
    let value = escape_literal(&format!("FIRST {} ({})", names.len(), names.join(", ")));
    Some(format!("ALTER SYSTEM SET synchronous_standby_names = {value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_counts_only_where_no_other_can_take_its_place() {
        for setting in ["a", " \"A\" ", "FIRST 2 (b, a)", "any 2(a,b)", "2 (a)"] {
            assert!(awaits(setting, "a"), "{setting}");
        }
        for setting in ["", "b", "aa", "*", "a, b", "FIRST 1 (a, b)", "ANY 2 (a, b, c)", "2 (a, *)"]
        {
            assert!(!awaits(setting, "a"), "{setting}");
        }
    }

    #[test]
    fn only_a_listed_standby_can_take_a_second_place() {
        assert_eq!(repeated("2 (a, b)", "a\nb\nB", "a"), Some("b"));
        assert_eq!(repeated("2 (a, b)", "a\na\nb\nc\nc", "a"), None);
    }

    #[test]
    fn the_advice_keeps_the_standbys_that_commits_wait_for() {
        let advice = |setting| statement_to_await(setting, &["a".into(), "b".into()]);
        assert!(advice("").unwrap().ends_with("= 'FIRST 2 (a, b)'"));
        assert!(advice("2 (\"it's\", a)").unwrap().ends_with("= 'FIRST 3 (\"it''s\", a, b)'"));
        assert_eq!(advice("ANY 1 (x, y)"), None);
    }
}
