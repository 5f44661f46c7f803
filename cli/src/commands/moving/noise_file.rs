//! The private file that keeps `--min-rate`'s noise the same from one export to the next.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufReader};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use maybed_filter::Noise;

use crate::files::paths::{folder_of, replace, shown};
use crate::output;

/// Runs `work` with the noise in the file, which is made if need be. Returns once what `work`
/// changed is stored.
pub fn with_noise<T>(
    path: Option<&Path>,
    work: impl FnOnce(&mut Noise) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let path = path.map_or_else(default_path, |path| Ok(path.to_owned()))?;
    let path = fs::canonicalize(&path).unwrap_or(path);
    // Two first exports at once would otherwise make two secrets, and keep one.
    let folder = File::open(folder_of(&path)).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = folder.with_context(|| shown(folder_of(&path)))?;

    let stored = read(&path).with_context(|| {
        format!("cannot read the noise in {}; restore it from a copy", shown(&path))
    })?;
    let mut noise = stored.clone().map_or_else(new_secret, Ok)?;
    let result = work(&mut noise)?;
    if stored.as_ref() != Some(&noise) {
        let private = Some(Permissions::from_mode(0o600));
        replace(&path, private, |temp_file| Ok(serde_json::to_writer(temp_file, &noise)?))?;
    }
    if stored.is_none() {
        output::remark(format_args!(
            "the secret of the noise is now in {}. Keep it, and keep it private: two exports with \
             different noise give each other away",
            shown(&path)
        ));
    }
    Ok(result)
}

fn default_path() -> anyhow::Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let folder = state.context("there is no home directory: give --noise-file")?.join("maybed");
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    made.with_context(|| format!("cannot make {}: give --noise-file", shown(&folder)))?;
    Ok(folder.join("noise.json"))
}

fn read(path: &Path) -> anyhow::Result<Option<Noise>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => Ok(Some(serde_json::from_reader(BufReader::new(file?))?)),
    }
}

fn new_secret() -> anyhow::Result<Noise> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("the system gave no secret: {error}"))?;
    Ok(Noise::new(secret))
}
