//! Combines bloomd's settings file with maybed's own sources of settings.

use crate::compat::bloomd::BloomdFile;
use crate::config::{Config, ConfigError, Sources};

impl Config {
    /// The defaults, changed by what the sources say.
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        let bloomd = sources.bloomd_file.as_ref().map(|path| BloomdFile::apply(path, &mut config));
        let bloomd = bloomd.transpose()?;
        config.apply_sources(sources)?;
        bloomd.map(|file| file.finish(&mut config)).transpose()?;
        config.warn_of_settings_without_effect();
        Ok(config)
    }
}
