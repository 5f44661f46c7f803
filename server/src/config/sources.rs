//! Gathers settings from the file, then variables, then flags, so that the later win.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::{Spanned, Value};

use super::{Config, SETTINGS, Setting};

const VARIABLE_PREFIX: &str = "MAYBED_";
const CONFIG_VARIABLE: &str = "MAYBED_CONFIG";
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Where settings come from.
#[derive(Default)]
pub struct Sources {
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

impl Setting {
    /// Its flag, without the leading dashes.
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }
}

impl Config {
    /// The defaults, changed by what the sources say.
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let named = sources.variables.iter().find(|(variable, _)| variable == CONFIG_VARIABLE);
        if let Some(path) = sources.file.as_deref().or(named.map(|(_, path)| Path::new(path))) {
            config.apply_file(path)?;
        }
        for (variable, text) in &sources.variables {
            let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
            if variable != CONFIG_VARIABLE && !belongs_to_others(name) {
                config.apply(&name.to_ascii_lowercase(), text, format!("variable {variable}"))?;
            }
        }
        for (name, text) in &sources.flags {
            config.apply(name, text, format!("flag --{}", name.replace('_', "-")))?;
        }
        Ok(config)
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let about_file =
            |problem: String| ConfigError { place: path.display().to_string(), problem };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| about_file(error.to_string()))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(about_file("a settings file may be up to 1 MiB".to_owned()));
        }
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            return Err(about_file(format!(
                "it is not valid {}; save it as UTF-8",
                encoding.name()
            )));
        }
        let place = |offset: usize| {
            let line = text.as_bytes().iter().take(offset).filter(|byte| **byte == b'\n').count();
            format!("{}, line {}", path.display(), line + 1)
        };
        // Only the parser's message is passed on: the line that it would quote may hold a secret.
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(&text).map_err(|error| {
            let place = place(error.span().map_or(0, |span| span.start));
            ConfigError { place, problem: format!("not valid TOML: {}", error.message()) }
        })?;
        table.iter().try_for_each(|(name, value)| {
            let (place, name) = (place(name.span().start), name.get_ref());
            let text = match value {
                Value::String(text) => text.clone(),
                Value::Integer(number) => number.to_string(),
                Value::Float(number) => number.to_string(),
                Value::Boolean(switch) => switch.to_string(),
                Value::Datetime(_) | Value::Array(_) | Value::Table(_) => {
                    let problem =
                        format!("{name:?} is not a setting with one value; there are no sections");
                    return Err(ConfigError { place, problem });
                }
            };
            self.apply(name, &text, place)
        })
    }

    fn apply(&mut self, name: &str, text: &str, place: String) -> Result<(), ConfigError> {
        let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) else {
            let known: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
            let problem = format!("unknown setting {name:?}; there are {}", known.join(", "));
            return Err(ConfigError { place, problem });
        };
        (setting.apply)(self, text)
            .map_err(|valid| ConfigError { place, problem: format!("{name} must be {valid}") })
    }
}

/// The command line's own variable, and those that Kubernetes sets for services whose names start
/// with `maybed`.
fn belongs_to_others(name: &str) -> bool {
    name == "SERVER" || name.split('_').any(|word| word == "PORT" || word == "SERVICE")
}
