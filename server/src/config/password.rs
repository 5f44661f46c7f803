//! A password, which can be compared but never printed.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use subtle::ConstantTimeEq;

use super::sources::{ConfigError, is_unusual_space, read_text};

const MAX_PASSWORD_BYTES: usize = 512;

/// A password. Comparing two takes the same time whatever they hold and however long they are.
#[derive(Clone)]
pub struct Password {
    padded: Box<[u8; MAX_PASSWORD_BYTES]>,
    length: usize,
}

/// Where a password comes from.
#[derive(Clone, Debug)]
pub enum PasswordSource {
    /// A setting.
    Given(Password),
    /// The one line of a file, which is read again on a reload.
    File(PathBuf),
}

impl Password {
    /// Its bytes, for a client that must send them.
    pub fn reveal(&self) -> &[u8] {
        &self.padded[..self.length]
    }

    /// `None` if `bytes` is too long to be a password.
    pub(crate) fn padded(bytes: &[u8]) -> Option<Self> {
        let mut padded = Box::new([0; MAX_PASSWORD_BYTES]);
        padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self { padded, length: bytes.len() })
    }
}

impl FromStr for Password {
    /// What a password must be.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(char::is_control) {
            return Err("one line, without tabs or other control characters".to_owned());
        }
        if text.contains([char::REPLACEMENT_CHARACTER, '\u{FEFF}']) {
            return Err("valid UTF-8, without a byte-order mark inside it".to_owned());
        }
        if text.contains(is_unusual_space) {
            return Err("free of no-break and other unusual spaces".to_owned());
        }
        if text.trim() != text {
            return Err("free of spaces at its start and end".to_owned());
        }
        let password = Self::padded(text.as_bytes()).filter(|_| !text.is_empty());
        password.ok_or_else(|| format!("1 to {MAX_PASSWORD_BYTES} bytes long"))
    }
}

impl PartialEq for Password {
    fn eq(&self, other: &Self) -> bool {
        (self.padded[..].ct_eq(&other.padded[..]) & self.length.ct_eq(&other.length)).into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}

impl PasswordSource {
    /// The password as it is now.
    pub fn read(&self) -> Result<Password, ConfigError> {
        match self {
            Self::Given(password) => Ok(password.clone()),
            Self::File(path) => read_text(path)?.trim().parse().map_err(|valid| {
                ConfigError::new(path.display(), format!("the password must be {valid}"))
            }),
        }
    }
}
