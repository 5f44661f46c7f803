//! A filter's name as an argument.

use std::ffi::OsString;
use std::fmt;

use maybed_protocol::escape_name;

/// A name of any bytes. It displays escaped, so that a terminal acts on none of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterName(pub Vec<u8>);

impl From<OsString> for FilterName {
    fn from(argument: OsString) -> Self {
        Self(argument.into_encoded_bytes())
    }
}

impl AsRef<[u8]> for FilterName {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for FilterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape_name(&self.0))
    }
}
