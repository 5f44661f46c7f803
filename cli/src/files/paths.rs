//! Paths that are given as arguments: reading them, replacing their files and naming them.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PathBufValueParser, TypedValueParser};
use tempfile::NamedTempFile;

/// Whether the path stands for standard input or output.
pub fn is_stream(path: &Path) -> bool {
    path == "-"
}

/// Reads an argument that must be a directory, where `-` would quietly make one of that name.
pub fn directory() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        ensure!(
            !is_stream(&path),
            "a directory is needed, and cannot go through a pipe; export and import take - for one filter"
        );
        Ok(path)
    })
}

/// Opens a file, or standard input for `-`.
pub fn reader(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if is_stream(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) })
}

/// The path for a message, without the control characters that a terminal would act on.
pub fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}

/// Writes a file beside `path`, syncs it and renames it. Without `permissions`, the umask decides.
pub fn replace(
    path: &Path,
    permissions: Option<Permissions>,
    write: impl FnOnce(&NamedTempFile) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let folder = folder_of(path);
    let attempt = || {
        let mut builder = tempfile::Builder::new();
        builder.permissions(permissions.clone().unwrap_or(Permissions::from_mode(0o666)));
        let temp_file = builder.prefix(".maybed-").tempfile_in(folder)?;
        write(&temp_file)?;
        permissions.map(|exact| fs::set_permissions(&temp_file, exact)).transpose()?;
        temp_file.as_file().sync_all()?;
        anyhow::Ok(temp_file.persist(path).map_err(|failure| failure.error)?)
    };
    attempt().with_context(|| format!("{} was not written", shown(path)))?;
    File::open(folder).and_then(|folder| folder.sync_all()).with_context(|| shown(folder))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
