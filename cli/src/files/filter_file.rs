//! Filters in files: reading any format, and writing a file whole or not at all.

use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use maybed_filter::{Budget, Compressor, FileFormat, Filter, PlainFile};
use maybed_server::Config;

use crate::files::paths::{is_stream, reader, replace, shown};
use crate::output;

const PRIVATE: u32 = 0o600;

/// The format of a file to write.
#[derive(clap::Args)]
pub struct FormatArgs {
    /// json is for Bloom filters, and is implied by a file named *.json
    #[arg(long, value_parser = ["plain", "json"], conflicts_with = "compress", value_name = "FORMAT")]
    format: Option<String>,

    /// Entropy-code the file, which pays when few bits are set
    #[arg(long)]
    compress: bool,
}

/// A filter file that is about to be written. It overwrites only an empty file or another filter.
pub struct OutputFile {
    path: PathBuf,
    format: FileFormat,
    /// The permissions of the existing file, if there is one.
    permissions: Option<Permissions>,
}

/// The memory budget that a server would have on this machine by default.
pub fn budget() -> Budget {
    Budget::new(Config::default().max_memory_bytes)
}

/// The time by which a window filter's keys age.
pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Reads a file's header. `-` is standard input.
pub fn open(path: &Path, budget: &Budget) -> anyhow::Result<PlainFile<'static>> {
    let source = filter_reader(path).with_context(|| shown(path))?;
    PlainFile::open(source, budget).with_context(|| shown(path))
}

/// Reads a whole filter. `-` is standard input.
pub fn read(path: &Path, budget: &Budget) -> anyhow::Result<Filter> {
    let source = filter_reader(path).with_context(|| shown(path))?;
    Filter::read_any(source, budget).with_context(|| shown(path))
}

/// Someone who moves from Redis may well try its dump, which is not a damaged filter file.
fn filter_reader(path: &Path) -> anyhow::Result<impl Read + use<>> {
    let mut source = BufReader::new(reader(path)?);
    let head = source.fill_buf()?;
    ensure!(
        !head.starts_with(b"REDIS0") && !head.starts_with(b"VALKEY0"),
        "it is a Redis RDB file; start Redis on it and run `maybed migrate`"
    );
    Ok(source)
}

impl FormatArgs {
    pub fn chosen(&self) -> Option<FileFormat> {
        match self.format.as_deref() {
            Some("json") => Some(FileFormat::Json),
            Some(_) => Some(FileFormat::Plain),
            None => self.compress.then_some(FileFormat::Compressed),
        }
    }
}

impl OutputFile {
    /// For a new filter, which takes the place of any that is there. `-` is standard output.
    pub fn new(path: &Path, args: &FormatArgs) -> anyhow::Result<Self> {
        Self::resolve(path, args, false)
    }

    /// For a change to an existing filter, whose format is kept unless a flag gives another.
    pub fn in_place(path: &Path, args: &FormatArgs) -> anyhow::Result<Self> {
        Self::resolve(path, args, true)
    }

    pub fn holds_filter(&self) -> bool {
        self.permissions.is_some() && self.path.metadata().is_ok_and(|found| found.len() > 0)
    }

    pub fn write(&self, filter: &Filter) -> anyhow::Result<()> {
        self.write_with(filter.settings().hasher.is_secret(), |mut out| match self.format {
            FileFormat::Json => Ok(filter.write_json(&mut out)?),
            FileFormat::Plain | FileFormat::Compressed => Ok(filter.write_to(b"", &mut out)?),
        })
    }

    /// Streams the filter, unless the output is JSON, which needs all of it in memory.
    pub fn copy(&self, source: PlainFile, budget: &Budget) -> anyhow::Result<()> {
        if self.format == FileFormat::Json {
            return self.write(&source.load(budget)?);
        }
        let is_secret = source.header().settings().hasher.is_secret();
        self.write_with(is_secret, |mut out| Ok(source.copy_to(&mut out)?))
    }

    fn resolve(path: &Path, args: &FormatArgs, keeps_format: bool) -> anyhow::Result<Self> {
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        ensure!(
            !is_json || args.chosen().is_none_or(|format| format == FileFormat::Json),
            "{} is named as JSON, but --compress and --format plain write a binary file: leave \
             out the flag, or choose another name",
            shown(path)
        );
        let format = if is_json { FileFormat::Json } else { FileFormat::Plain };
        let mut this = Self { path: path.to_owned(), format, permissions: None };
        if !is_stream(path) && path.try_exists().with_context(|| shown(path))? {
            let found = path.metadata()?;
            ensure!(found.is_file(), "{} is not a regular file; - is standard output", shown(path));
            if found.len() > 0 {
                let old = open(path, &budget()).with_context(|| {
                    format!("{} holds no readable filter, so it is not overwritten", shown(path))
                })?;
                this.format = if keeps_format { old.format() } else { format };
            }
            // Renaming onto a link would leave its target as it was.
            (this.path, this.permissions) = (path.canonicalize()?, Some(found.permissions()));
        }
        this.format = args.chosen().unwrap_or(this.format);
        let is_printable = this.format == FileFormat::Json || !io::stdout().is_terminal();
        ensure!(!is_stream(path) || is_printable, "a filter file is not for a terminal");
        Ok(this)
    }

    fn write_with(
        &self,
        is_secret: bool,
        write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let name = if is_stream(&self.path) {
            self.encode(io::stdout().lock(), write)?;
            "the output".to_owned()
        } else {
            let private = is_secret.then(|| Permissions::from_mode(PRIVATE));
            replace(&self.path, private.or(self.permissions.clone()), |temp_file| {
                self.encode(temp_file.as_file(), write)?;
                Ok(PlainFile::open(temp_file.reopen()?, &budget())?.copy_to(&mut io::sink())?)
            })?;
            shown(&self.path)
        };
        if is_secret {
            output::remark(format_args!(
                "{name} holds the filter's secret seed. Whoever reads it can make keys that get a \
                 false Yes, so keep it private"
            ));
        }
        Ok(())
    }

    fn encode(
        &self,
        out: impl Write,
        write: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut out = BufWriter::new(out);
        if self.format == FileFormat::Compressed {
            let mut compressor = Compressor::new(&mut out)?;
            write(&mut compressor)?;
            compressor.finish()?;
        } else {
            write(&mut out)?;
        }
        Ok(out.flush()?)
    }
}
