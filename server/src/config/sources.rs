//! Gathers settings from the file, then variables, then flags, so that the later win.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::{Spanned, Value};

use super::{Config, SETTINGS, Setting, User, users};

const VARIABLE_PREFIX: &str = "MAYBED_";
const CONFIG_VARIABLE: &str = "MAYBED_CONFIG";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where settings come from.
#[derive(Default)]
pub struct Sources {
    /// bloomd's INI file, which every other source overrides.
    pub bloomd_file: Option<PathBuf>,
    /// A TOML file. Without one, `MAYBED_CONFIG` may name it.
    pub file: Option<PathBuf>,
    /// The process's environment.
    pub variables: Vec<(String, String)>,
    /// The flags' values, by the names of their settings.
    pub flags: Vec<(&'static str, String)>,
}

/// A setting that is unknown or bad, or a file that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    place: String,
    problem: String,
}

/// A value for a setting, and where it was found.
struct Assignment {
    name: String,
    text: String,
    place: String,
}

impl ConfigError {
    pub(crate) fn new(place: impl ToString, problem: impl ToString) -> Self {
        Self { place: place.to_string(), problem: problem.to_string() }
    }
}

impl Config {
    /// Applies the file, the variables and the flags.
    pub(crate) fn apply_sources(&mut self, sources: &Sources) -> Result<(), ConfigError> {
        let named = sources.variables.iter().find(|(variable, _)| variable == CONFIG_VARIABLE);
        if let Some(path) = sources.file.as_deref().or(named.map(|(_, path)| Path::new(path))) {
            let (assignments, users) = from_file(path)?;
            self.apply(&assignments)?;
            (self.users, self.file) = (users, Some(path.into()));
        }
        for (variable, _) in sources.variables.iter().filter(|pair| is_meant_as_port(pair)) {
            self.warnings.push(format!(
                "{variable} has no effect: MAYBED_LISTEN and MAYBED_HTTP take a host and a port"
            ));
        }
        self.apply(&sources.variables.iter().filter_map(from_variable).collect::<Vec<_>>())?;
        self.apply(&sources.flags.iter().map(from_flag).collect::<Result<Vec<_>, _>>()?)
    }

    /// Changes one setting. Fails with what its value must be.
    pub(crate) fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        (setting(name).expect("callers name settings that exist").apply)(self, text)
    }

    /// Applies all that one source says.
    fn apply(&mut self, assignments: &[Assignment]) -> Result<(), ConfigError> {
        for Assignment { name, text, place } in assignments {
            let Some(setting) = setting(name) else {
                let known: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
                let problem = format!("unknown setting {name:?}; there are {}", known.join(", "));
                return Err(ConfigError::new(place, problem));
            };
            if assignments.iter().any(|other| other.name.strip_suffix("_file") == Some(name)) {
                return Err(ConfigError::new(
                    place,
                    format!("set {name} or {name}_file, not both"),
                ));
            }
            (setting.apply)(self, text)
                .map_err(|valid| ConfigError::new(place, format!("{name} must be {valid}")))?;
        }
        Ok(())
    }
}

/// The text of a small file that a person wrote.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| ConfigError::new(path.display(), error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(ConfigError::new(path.display(), "the file is over the limit of 1 MiB"));
    }
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let problem = format!("it is not valid {}; save it as UTF-8", encoding.name());
        return Err(ConfigError::new(path.display(), problem));
    }
    Ok(text.into_owned())
}

/// Whether it looks like a space and is not one, as often in text from a web page.
pub fn is_unusual_space(character: char) -> bool {
    character.is_whitespace() && !character.is_ascii()
}

fn from_file(path: &Path) -> Result<(Vec<Assignment>, Vec<User>), ConfigError> {
    let text = read_text(path)?;
    let line_index =
        |offset: usize| text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let place = |offset: usize| format!("{}, line {}", path.display(), line_index(offset) + 1);
    // Only the parser's message is passed on: the line that it would quote may hold a secret.
    let mut table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_index(offset)).unwrap_or_default();
        let cause = match line.contains(is_unusual_space) {
            true => "the line holds a no-break or other unusual space",
            false => error.message(),
        };
        ConfigError::new(place(offset), format!("not valid TOML: {cause}"))
    })?;
    let users = table.remove("users").map(|users| users::parse(path, &users)).transpose()?;
    // Finding a line takes a pass over the file, and any more than these include an unknown one.
    let assignments = table.iter().take(SETTINGS.len() + 1).map(|(name, value)| {
        let (place, name) = (place(name.span().start), name.get_ref().clone());
        let text = match value {
            Value::String(text) => text.clone(),
            // As a number, `1.50` or `1_000` would lose characters.
            _ if setting(&name).is_some_and(Setting::is_secret) => {
                return Err(ConfigError::new(place, format!("{name} must be in quotes")));
            }
            Value::Array(items)
                if setting(&name).is_some_and(Setting::is_list)
                    && let Some(items) =
                        items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() =>
            {
                items.join(",")
            }
            Value::Integer(number) => number.to_string(),
            Value::Float(number) => number.to_string(),
            Value::Boolean(switch) => switch.to_string(),
            Value::Datetime(_) | Value::Array(_) | Value::Table(_) => {
                let problem = format!(
                    "{name:?} is not a setting with one value; the only sections are [users.NAME]"
                );
                return Err(ConfigError { place, problem });
            }
        };
        Ok(Assignment { name, text, place })
    });
    Ok((assignments.collect::<Result<_, _>>()?, users.unwrap_or_default()))
}

fn from_variable((variable, text): &(String, String)) -> Option<Assignment> {
    let name = variable.strip_prefix(VARIABLE_PREFIX)?;
    (variable != CONFIG_VARIABLE && !belongs_to_others(name)).then(|| Assignment {
        name: name.to_ascii_lowercase(),
        text: text.clone(),
        place: format!("variable {variable}"),
    })
}

fn from_flag((name, text): &(&str, String)) -> Result<Assignment, ConfigError> {
    let place = format!("flag --{}", name.replace('_', "-"));
    if setting(name).is_some_and(Setting::is_secret) {
        let problem = format!(
            "every user of the machine can read a process's arguments; \
            use the {place}-file, or the variable {VARIABLE_PREFIX}{}",
            name.to_ascii_uppercase()
        );
        return Err(ConfigError { place, problem });
    }
    Ok(Assignment { name: (*name).to_owned(), text: text.clone(), place })
}

fn setting(name: &str) -> Option<&'static Setting> {
    SETTINGS.iter().find(|setting| setting.name == name)
}

/// The command line's own variables, and those that Kubernetes sets for services whose names start
/// with `maybed`.
fn belongs_to_others(name: &str) -> bool {
    matches!(name, "SERVER" | "TLS_CA" | "USER")
        || name.split('_').any(|word| word == "PORT" || word == "SERVICE")
}

/// Kubernetes sets variables of the same names, but to a URL.
fn is_meant_as_port((variable, text): &(String, String)) -> bool {
    let name = variable.strip_prefix(VARIABLE_PREFIX);
    matches!(name, Some("PORT" | "LISTEN_PORT" | "HTTP_PORT")) && !text.contains("://")
}
