//! bloomd's INI file, as settings of ours.

use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::ini::{self, Pair};
use crate::config::{Config, ConfigError, read_text};

/// Where bloomd keeps its filters unless told otherwise, whatever `TMPDIR` says.
const DEFAULT_DATA_DIR: &str = "/tmp/bloomd";
const WRITABLE_BY_ALL: u32 = 0o002;

/// The parts of the file that take effect only after all other sources have been applied.
pub struct BloomdFile {
    path: PathBuf,
    bind_address: Option<IpAddr>,
    has_data_dir: bool,
    ignored: Vec<String>,
}

impl BloomdFile {
    /// Changes `config` by what the file says.
    pub fn apply(path: &Path, config: &mut Config) -> Result<Self, ConfigError> {
        let text = read_text(path)?;
        let at_line = |number: usize, problem: &str| {
            ConfigError::new(format_args!("{}, line {number}", path.display()), problem)
        };
        let pairs = ini::parse(&text).map_err(|number| {
            at_line(number, "it must be `[bloomd]`, `key = value` or a comment")
        })?;
        if let Some(first) = pairs.first().filter(|_| pairs.iter().all(|pair| !pair.is_in_section))
        {
            return Err(at_line(first.line_number, "settings must come after a line `[bloomd]`"));
        }
        let mut file = Self {
            path: path.to_owned(),
            bind_address: None,
            has_data_dir: false,
            ignored: Vec::new(),
        };
        config.data_dir = DEFAULT_DATA_DIR.into();
        for pair in &pairs {
            let refused =
                |valid| at_line(pair.line_number, &format!("{} must be {valid}", pair.key));
            file.apply_pair(pair, config).map_err(refused)?;
        }
        file.ignored.sort_unstable();
        file.ignored.dedup();
        Ok(file)
    }

    /// Checks the final settings against the file, and adds warnings for the log.
    pub fn finish(self, config: &mut Config) -> Result<(), ConfigError> {
        let (path, ip) = (self.path.display(), config.listen.ip());
        if !self.ignored.is_empty() {
            let keys = self.ignored.join(", ");
            config.warnings.push(format!("{path}: these keys mean nothing here: {keys}"));
        }
        if self.bind_address == Some(ip) && config.password.is_none() {
            // Consent to loopback is no consent to expose the HTTP port.
            config.allow_anonymous |= !ip.is_loopback();
            config.warnings.push(format!(
                "{path} sets bind_address, which counts as --allow-anonymous: anyone who can reach \
                 {ip} is served"
            ));
        } else if self.bind_address.is_none() && ip.is_loopback() {
            config.warnings.push(format!(
                "{path} sets no bind_address, so unlike bloomd this server listens only on loopback"
            ));
        }
        if !self.has_data_dir && config.data_dir == Path::new(DEFAULT_DATA_DIR) {
            require_own_folder(&config.data_dir)?;
            config.warnings.push(format!(
                "{path} sets no data_dir, so filters are in {DEFAULT_DATA_DIR}, which the system \
                 may empty: move that folder and set data_dir"
            ));
        }
        Ok(())
    }

    /// Fails with what the value must be.
    fn apply_pair(&mut self, pair: &Pair, config: &mut Config) -> Result<(), String> {
        // bloomd reads a number up to its last digit, which allows this sort of comment too.
        let word = ini::before_comment(pair.value, '#');
        let seconds = || word.parse::<u32>().map(|n| format!("{n}s")).map_err(|_| "whole seconds");
        match if pair.is_in_section { &pair.key } else { "" } {
            "port" | "tcp_port" => config.listen.set_port(word.parse().map_err(|_| "a port")?),
            "bind_address" => {
                let ip = word.parse().map_err(|_| "an IP address")?;
                config.listen = SocketAddr::new(ip, config.listen.port());
                self.bind_address = Some(ip);
            }
            // Taken as they stand, these would name a new and empty directory.
            "data_dir" if pair.value.starts_with(['"', '\'']) || word != pair.value => {
                return Err("a path without quotes or a # comment".into());
            }
            "data_dir" => {
                config.set("data_dir", pair.value)?;
                self.has_data_dir = true;
            }
            "log_level" if word.eq_ignore_ascii_case("critical") => {
                config.set("log_level", "error")?
            }
            key @ ("log_level" | "workers" | "in_memory") => config.set(key, word)?,
            "flush_interval" => config.set("snapshot_interval", &seconds()?)?,
            "cold_interval" => config.set("cold_interval", &seconds()?)?,
            "initial_capacity" => config.set("default_capacity", word)?,
            "default_probability" => config.set("default_prob", word)?,
            _ => self.ignored.push(format!("{:.64}", pair.key.escape_debug().to_string())),
        }
        Ok(())
    }
}

/// Any user can make a folder in shared temporary space, and would then control the files in it.
fn require_own_folder(path: &Path) -> Result<(), ConfigError> {
    use std::os::unix::fs::DirBuilderExt;

    // Making it first leaves no moment in which another user could. If that fails, it shows below.
    let _ = std::fs::DirBuilder::new().mode(0o700).create(path);
    let found = path.symlink_metadata().map_err(|error| ConfigError::new(path.display(), error))?;
    let problem = match () {
        () if found.uid() != rustix::process::geteuid().as_raw() => "belongs to another user",
        () if found.is_dir() && found.mode() & WRITABLE_BY_ALL != 0 => "is writable by every user",
        () => return Ok(()),
    };
    let problem =
        format!("bloomd's default data directory {problem}; set data_dir to use it anyway");
    Err(ConfigError::new(path.display(), problem))
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;
    use crate::config::Sources;

    fn load(text: &str, flags: &[(&'static str, &str)]) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().expect("a file");
        std::fs::write(&file, text).expect("a written file");
        let flags = flags.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        let sources =
            Sources { bloomd_file: Some(file.path().into()), flags, ..Sources::default() };
        let config = Config::load(&sources).and_then(|config| config.check().map(|()| config));
        config.map_err(|error| error.to_string())
    }

    #[test]
    fn the_file_is_read_as_people_write_it() {
        let text = "\u{feff}# ours\r\n[Bloomd]\r\n  TCP_Port: 7000 ; why\r\ndata_dir = /a b;c#d\r\n\
            flush_interval=0 # never\r\ncold_interval = 90\r\nworkers = 3\r\nlog_level = CRITICAL\r\n\
            initial_capacity=20000\r\ndefault_probability=1e-3\r\nin_memory=1\r\nuse_mmap=1\r\n\
            use_mmap=0\r\n[other]\r\nport=1";
        let config = load(text, &[("workers", "5")]).expect("valid");
        assert_eq!(config.listen.to_string(), "127.0.0.1:7000");
        assert_eq!((config.data_dir.to_str(), config.workers), (Some("/a b;c#d"), 5));
        let intervals = [config.snapshot_interval, config.cold_interval];
        assert_eq!(intervals, [0, 90].map(Duration::from_secs));
        assert_eq!((config.default_capacity, config.default_prob), (20_000, 1e-3));
        assert_eq!((config.in_memory, config.log_level), (true, tracing::Level::ERROR));
        assert!(config.warnings[0].ends_with("mean nothing here: port, use_mmap"));
        assert!(config.warnings[1].contains("only on loopback"));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, expected) in [
            ("[bloomd]\n\nport = many", "line 3: port must be a port"),
            ("[bloomd]\ndata_dir /a", "line 2: it must be"),
            ("[bloomd]\ndata_dir = \"/a\"", "line 2: data_dir must be a path without quotes"),
            ("data_dir = /a", "line 1: settings must come after"),
        ] {
            let error = load(text, &[]).expect_err(text);
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn bind_address_allows_anonymous_callers_at_that_address_only() {
        let file = |ip| format!("[bloomd]\ndata_dir=/a\nbind_address={ip}");
        let config = load(&file("0.0.0.0"), &[]).expect("allowed");
        assert_eq!(config.listen.to_string(), "0.0.0.0:8673");
        assert!(config.warnings[0].contains("counts as --allow-anonymous"));
        for flag in ["listen", "http"] {
            let error = load(&file("127.0.0.1"), &[(flag, "0.0.0.0:1")]).expect_err(flag);
            assert!(error.contains("Set a password"), "{error}");
        }
    }

    #[test]
    fn a_folder_in_shared_space_is_made_private_and_must_not_be_open_to_all() {
        let shared = tempfile::tempdir().expect("a folder");
        let path = shared.path().join("bloomd");
        require_own_folder(&path).expect("made");
        assert_eq!(path.metadata().expect("there").mode() & 0o777, 0o700);
        std::fs::set_permissions(&path, Permissions::from_mode(0o777)).expect("changed");
        let error = require_own_folder(&path).expect_err("refused").to_string();
        assert!(error.contains("writable by every user"), "{error}");
    }
}
