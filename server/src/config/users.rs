//! Named users: the `[users.NAME]` sections of the settings file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use bytesize::ByteSize;
use maybed_protocol::{MAX_NAME_BYTES, has_prefix};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{Config, ConfigError, MissingFilters, PasswordSource, Sources, values};

/// The user of `password` and `read_only_password`. Redis's clients send it when they have none.
pub const DEFAULT_USER: &str = "default";
const MAX_USERS: usize = 1000;
const MAX_USER_BYTES: usize = 64;
/// Every request is compared with each.
const MAX_PREFIXES: usize = 64;

/// One section of the file.
#[derive(Clone, Debug)]
pub struct User {
    /// What it gives with its password.
    pub name: String,
    /// Where its password comes from.
    pub password: PasswordSource,
    /// Which filters it may use.
    pub prefixes: Prefixes,
    /// What it may do with them.
    pub right: Right,
    /// The quota of those filters, whoever uses them.
    pub max_memory_bytes: Option<u64>,
    /// In place of the server's setting.
    pub missing_filters: Option<MissingFilters>,
}

/// What a caller may do with its filters. Each right includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    /// Only to give a password.
    None,
    /// To check keys, and to list and describe filters.
    Check,
    /// To create filters, and to add and remove keys.
    Add,
    /// Everything else.
    Manage,
}

/// The beginnings of some names. They are sorted, and none begins with another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Prefixes(Vec<Prefix>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Prefix {
    bytes: Vec<u8>,
    /// Its first eight bytes as a number, and the bits of that number which they fill.
    head: u64,
    mask: u64,
}

impl Prefixes {
    /// Those that cover every name.
    pub fn all() -> Self {
        Self(vec![Prefix::new("")])
    }

    /// Whether they cover every name.
    #[inline]
    pub fn is_all(&self) -> bool {
        matches!(&self.0[..], [only] if only.bytes.is_empty())
    }

    /// Whether the name begins with one of them.
    #[inline]
    pub fn cover(&self, name: &[u8]) -> bool {
        self.0.iter().any(|prefix| prefix.begins(name))
    }

    /// Whether a name can begin both with `prefix` and with one of them.
    pub fn overlap(&self, prefix: &[u8]) -> bool {
        self.cover(prefix) || self.iter().any(|own| own.starts_with(prefix))
    }

    /// Each of them.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|prefix| &prefix.bytes[..])
    }

    fn parse(value: &Value) -> Result<Self, String> {
        let words = value.as_array().and_then(|all| all.iter().map(Value::as_str).collect());
        let mut words: Vec<&str> = words
            .filter(|words: &Vec<_>| (1..=MAX_PREFIXES).contains(&words.len()))
            .ok_or(format!(r#"a list of 1 to {MAX_PREFIXES} texts, such as ["shop:"]"#))?;
        if words == ["*"] {
            return Ok(Self::all());
        }
        // An empty one may come from a template's unset variable, and would cover every filter.
        if words.iter().any(|it| it.is_empty() || it.len() > MAX_NAME_BYTES || it.contains('*')) {
            return Err(r#"the plain beginnings of names, or ["*"] for every filter"#.to_owned());
        }
        words.sort_unstable();
        words.dedup_by(|longer, shorter| longer.starts_with(*shorter));
        Ok(Self(words.into_iter().map(Prefix::new).collect()))
    }
}

impl Prefix {
    fn new(text: &str) -> Self {
        let (bytes, word) = (text.as_bytes(), |word, byte| word << 8 | u64::from(byte));
        let first = || bytes.iter().copied().take(8).rev();
        Self {
            bytes: bytes.into(),
            head: first().fold(0, word),
            mask: first().map(|_| 0xff).fold(0, word),
        }
    }

    /// Each command of a mixed pipeline comes here, and a call of memcmp would show in its speed.
    #[inline]
    fn begins(&self, name: &[u8]) -> bool {
        match name.first_chunk() {
            Some(first) if u64::from_le_bytes(*first) & self.mask != self.head => false,
            Some(_) if self.bytes.len() <= 8 => true,
            _ => has_prefix(name, &self.bytes),
        }
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Check => "check",
            Self::Add => "add",
            Self::Manage => "manage",
        })
    }
}

impl Config {
    /// Whether callers must give a password.
    pub(crate) fn needs_password(&self) -> bool {
        self.password.is_some() || !self.users.is_empty()
    }

    /// These settings, with the users that the file has now. All of the file must be valid.
    pub(crate) fn with_users_read_again(&self) -> Result<Self, ConfigError> {
        let mut read = Self::default();
        read.apply_sources(&Sources { file: self.file.clone(), ..Sources::default() })?;
        let config = Self { users: read.users, ..self.clone() };
        config.check_group()?;
        Ok(config)
    }

    /// Each quota once, with its prefixes. A name is under at most one, and all fit together.
    pub(crate) fn quotas(&self) -> Result<Vec<(&Prefixes, u64)>, ConfigError> {
        let (mut quotas, mut owners) = (Vec::new(), BTreeMap::new());
        for user in &self.users {
            let Some(quota) = user.max_memory_bytes.map(|it| (&user.prefixes, it)) else {
                continue;
            };
            if !quotas.contains(&quota) {
                quotas.push(quota);
                owners.extend(user.prefixes.iter().map(|prefix| ((prefix, &user.name), ())));
            }
        }
        let sorted: Vec<_> = owners.into_keys().collect();
        if let Some([(_, first), (_, second)]) =
            sorted.windows(2).find(|pair| pair[1].0.starts_with(pair[0].0))
        {
            let problem = format!(
                "the prefixes of {first} and {second} overlap, so a filter would have two quotas. \
                Give max_memory to one of them"
            );
            return Err(ConfigError::new("users", problem));
        }
        let total = quotas.iter().map(|(_, bytes)| *bytes).fold(0, u64::saturating_add);
        if total > self.max_memory_bytes {
            let problem = format!(
                "their quotas add up to {}, and the server's max_memory is {}, so one team would \
                evict another's filters",
                ByteSize(total),
                ByteSize(self.max_memory_bytes)
            );
            return Err(ConfigError::new("users", problem));
        }
        Ok(quotas)
    }
}

/// Reads the file's `users`.
pub(super) fn parse(path: &Path, users: &Value) -> Result<Vec<User>, ConfigError> {
    let form = format!("users are up to {MAX_USERS} sections, each like [users.shop]");
    let bad_form = || ConfigError::new(path.display(), &form);
    let sections = users.as_table().filter(|all| all.len() <= MAX_USERS).ok_or_else(bad_form)?;
    let user = |(name, section): (&String, &Value)| {
        parse_user(name, section.as_table().ok_or_else(bad_form)?).map_err(|problem| {
            ConfigError::new(format!("{}, user {name:?}", path.display()), problem)
        })
    };
    sections.iter().map(user).collect()
}

fn parse_user(name: &str, section: &Table) -> Result<User, String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    if !(1..=MAX_USER_BYTES).contains(&name.len()) || !name.bytes().all(is_plain) {
        return Err(format!("a name is 1 to {MAX_USER_BYTES} letters, digits and any of -._"));
    }
    if name == DEFAULT_USER {
        return Err("that name is for password and read_only_password".to_owned());
    }
    if section.contains_key("password") && section.contains_key("password_file") {
        return Err("set password or password_file, not both".to_owned());
    }
    let (mut password, mut prefixes, mut right) = (None, None, None);
    let (mut max_memory_bytes, mut missing_filters) = (None, None);
    for (key, value) in section {
        let text = || value.as_str().ok_or_else(|| "in quotes".to_owned());
        let outcome = match key.as_str() {
            "password" => text().and_then(values::password).map(|it| password = it),
            "password_file" => text().and_then(values::password_file).map(|it| password = it),
            "prefixes" => Prefixes::parse(value).map(|it| prefixes = Some(it)),
            "right" => text().and_then(parse_right).map(|it| right = Some(it)),
            "max_memory" => {
                let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                values::memory(&text).map(|it| max_memory_bytes = Some(it))
            }
            "missing_filters" => {
                text().and_then(values::missing_filters).map(|it| missing_filters = Some(it))
            }
            _ => {
                return Err(format!(
                    "unknown setting {key:?}; a user has password, password_file, prefixes, right, \
                    max_memory and missing_filters. The server's settings go above all sections"
                ));
            }
        };
        outcome.map_err(|valid| format!("{key} must be {valid}"))?;
    }
    let prefixes = prefixes.ok_or(r#"it needs prefixes, such as ["shop:"]"#)?;
    if prefixes.is_all() && max_memory_bytes.is_some() {
        return Err("it has every filter, so its quota is the server's max_memory".to_owned());
    }
    Ok(User {
        name: name.to_owned(),
        password: password.ok_or("it needs password or password_file")?,
        prefixes,
        right: right.ok_or("it needs a right: check, add or manage")?,
        max_memory_bytes,
        missing_filters,
    })
}

fn parse_right(text: &str) -> Result<Right, String> {
    let mut rights = [Right::Check, Right::Add, Right::Manage].into_iter();
    let found = rights.find(|right| text.eq_ignore_ascii_case(&right.to_string()));
    found.ok_or_else(|| "check, add or manage".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_begins_exactly_the_names_that_start_with_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut word = || -> String {
                (0..random.usize(..12))
                    .map(|_| if random.u8(..8) == 0 { '\0' } else { 'a' })
                    .collect()
            };
            let (prefix, name) = (word(), word());
            assert_eq!(Prefix::new(&prefix).begins(name.as_bytes()), name.starts_with(&prefix));
        }
    }
}
