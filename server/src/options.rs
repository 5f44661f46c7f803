//! From the options that a caller gives to a new filter, with the server's defaults, and back.

use maybed_engine::{Definition, Durability, NewFilter, Status, millis};
use maybed_filter::{Defaults, Settings};
use maybed_protocol::{Error, ErrorCode, Options, SyncMode, lease_ms};

use crate::config::Config;

/// The settings that `options` ask for, with the defaults in `config` for the rest.
pub fn settings_from_options(options: &Options, config: &Config) -> Result<Settings, Error> {
    let defaults = Defaults { capacity: config.default_capacity, prob: config.default_prob };
    Settings::from_options(options, defaults, |secret| {
        getrandom::fill(secret).map_err(|error| {
            Error::new(ErrorCode::Overloaded, format!("the system gave no random seed: {error}"))
        })
    })
}

pub fn new_filter(options: &Options, config: &Config, now_ms: u64) -> Result<NewFilter, Error> {
    let in_memory = options.in_memory.unwrap_or(config.in_memory && options.sync.is_none());
    let durability = match (in_memory, options.sync) {
        (true, Some(_)) => return Err(bad_arguments("sync does not go with in_memory=1")),
        (true, None) => Durability::Memory,
        (false, None) => Durability::ServerDefault,
        (false, Some(SyncMode::Disk)) => Durability::Disk,
        (false, Some(SyncMode::Os)) => Durability::Os,
    };
    let expires_at_ms = match options.ttl.map(millis) {
        Some(0) => return Err(bad_arguments("ttl must be at least 1ms")),
        ttl_ms => ttl_ms.map(|ttl_ms| now_ms.saturating_add(ttl_ms)),
    };
    Ok(NewFilter {
        definition: Definition { settings: settings_from_options(options, config)?, durability },
        expires_at_ms,
        status: if options.loading == Some(true) { Status::Loading } else { Status::Ready },
        tag: options.tag,
        lease_ms: options.mirror.map(lease_ms).transpose()?,
    })
}

/// The options that would make such a filter again.
pub fn options_of(definition: &Definition) -> Options {
    Options {
        in_memory: Some(definition.durability == Durability::Memory),
        sync: match definition.durability {
            Durability::Disk => Some(SyncMode::Disk),
            Durability::Os => Some(SyncMode::Os),
            Durability::ServerDefault | Durability::Memory => None,
        },
        ..definition.settings.to_options()
    }
}

fn bad_arguments(message: &str) -> Error {
    Error::new(ErrorCode::BadArguments, message)
}
