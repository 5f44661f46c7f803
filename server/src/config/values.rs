//! Reading the values of settings. An error says what a valid one looks like.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use maybed_protocol::{parse_count, parse_count_in, parse_duration};

use super::{LogFormat, MissingFilters, PasswordSource};

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "a host and a port, such as 127.0.0.1:8673".to_owned())
}

pub fn host_names(text: &str) -> Result<Vec<String>, String> {
    let is_name =
        |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
    let names: Option<_> = names.map(|name| is_name(name).then(|| name.to_owned())).collect();
    names.ok_or_else(|| "host names without ports, with commas between".to_owned())
}

pub fn log_format(text: &str) -> Result<LogFormat, String> {
    match text.to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("text or json".to_owned()),
    }
}

pub fn missing_filters(text: &str) -> Result<MissingFilters, String> {
    match text.to_ascii_lowercase().as_str() {
        "redis" => Ok(MissingFilters::Redis),
        "error" => Ok(MissingFilters::Error),
        _ => Err("redis or error".to_owned()),
    }
}

pub fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("a path".to_owned()) } else { Ok(text.into()) }
}

pub fn password(text: &str) -> Result<Option<PasswordSource>, String> {
    Ok(Some(PasswordSource::Given(text.parse()?)))
}

pub fn password_file(text: &str) -> Result<Option<PasswordSource>, String> {
    Ok(Some(PasswordSource::File(path(text)?)))
}

pub fn number<T>(text: &str, range: RangeInclusive<T>) -> Result<T, String>
where
    T: TryFrom<u64> + PartialOrd + std::fmt::Display,
{
    parse_count_in(text, range).map_err(|error| error.valid)
}

pub fn memory(text: &str) -> Result<u64, String> {
    size(text, 64 << 10..=1 << 60)
}

pub fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let bytes = match text.ends_with(|last: char| last.is_ascii_alphabetic()) {
        true => text.replace('_', "").parse().ok().map(|ByteSize(bytes)| bytes),
        false => parse_count(text).ok(),
    };
    let bytes = bytes.filter(|bytes| range.contains(bytes));
    let (min, max) = (ByteSize(*range.start()), ByteSize(*range.end()));
    bytes.ok_or_else(|| format!("a size such as 64MiB, from {min} to {max}"))
}

pub fn duration(text: &str) -> Result<Duration, String> {
    // Here zero means never, which no option of a filter allows.
    if matches!(text, "0" | "0ms" | "0s" | "0m" | "0h" | "0d") {
        return Ok(Duration::ZERO);
    }
    parse_duration(text).map_err(|_| "a duration such as 90s or 1h".to_owned())
}

pub fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" => Ok(true),
        "0" | "false" => Ok(false),
        _ => Err("true or false".to_owned()),
    }
}
