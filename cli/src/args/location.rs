//! Whether a command's filters are on a server or in files. Only a flag decides, never a name.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::anyhow;
use maybed_client::blocking::Client;
use maybed_client::{Error, ErrorCode};

use crate::args::connect;
use crate::args::filter_name::FilterName;

#[derive(clap::Args)]
#[group(id = "location")]
pub struct Args {
    /// The filters are files, and no server is used
    #[arg(long)]
    pub offline: bool,

    #[command(flatten)]
    server: connect::Args,
}

impl Args {
    /// Runs `work` on the server. If the server or the filter is not found, and `name` is a file,
    /// the error suggests `--offline`.
    pub fn on_server<T>(
        &self,
        name: &FilterName,
        work: impl FnOnce(&Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.server.connect().and_then(|client| work(&client)).map_err(|error| {
            let is_missing = error.downcast_ref().is_some_and(|cause: &Error| {
                matches!(cause, Error::Connect { .. })
                    || cause.code() == Some(ErrorCode::NoSuchFilter)
            });
            match is_missing && name.as_path().is_file() {
                true => anyhow!("{error:#}\nTo use the file {name}, add --offline."),
                false => error,
            }
        })
    }
}

impl FilterName {
    /// What the argument means with `--offline`.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}
