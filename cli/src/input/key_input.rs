//! Keys from arguments or files, in batches of bounded size.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{thread, vec};

use anyhow::bail;
use maybed_client::Batch;
use maybed_client::blocking::Client;

use crate::files::paths::{is_stream, shown};
use crate::input::key_file::{self, KeyReader};
use crate::input::key_source;

const MAX_BATCH_BYTES: usize = 512 << 10;
const MAX_BATCH_KEYS: usize = 32 << 10;
/// Enough that the server has work while it waits for the disk.
const MAX_BATCHES_IN_FLIGHT: usize = 16;

/// Keys as arguments, or from files.
#[derive(clap::Args)]
#[group(id = "key_input")]
pub struct Args {
    /// The keys. Put -- before them if one starts with a dash or is the name of a file
    #[arg(value_name = "KEY", required_unless_present = "files")]
    #[arg(conflicts_with_all = ["files", "column", "input_format", "separator", "whole_lines"])]
    keys: Vec<OsString>,

    /// Take the keys from a file, or from standard input with -
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    reading: key_file::Args,
}

impl Args {
    /// Fails if a key was probably meant as a file, whose own keys would then be missed.
    pub fn require_no_file_as_key(&self) -> anyhow::Result<()> {
        let is_file =
            |path: &&Path| is_stream(path) || path.metadata().is_ok_and(|it| !it.is_dir());
        // clap does not tell which arguments followed `--`.
        let quoted = std::env::args_os().skip_while(|word| word != "--").skip(1).count();
        let unquoted = self.keys.iter().take(self.keys.len().saturating_sub(quoted));
        match unquoted.map(Path::new).find(is_file).map(shown) {
            Some(file) => bail!(
                "{file} names a file: give `--file {file}` for the keys in it, or `-- {file}` if \
                 that name is the key"
            ),
            None => Ok(()),
        }
    }

    pub fn batches(self) -> Batches {
        Batches { arguments: self.keys, ..Batches::of_files(self.files, self.reading) }
    }
}

/// Many byte strings in one buffer.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.ends
            .iter()
            .scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }

    fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    fn is_full(&self) -> bool {
        self.bytes.len() >= MAX_BATCH_BYTES || self.ends.len() >= MAX_BATCH_KEYS
    }
}

/// Consecutive keys of one file.
#[derive(Default)]
pub struct KeyBatch {
    pub keys: Strings,
    /// The line or row of each key, after [`Batches::with_lines`].
    pub lines: Strings,
    /// A table's header, in its first batch.
    pub header: Option<Vec<u8>>,
}

/// An iterator that ends a batch early rather than hold its keys while a pipe pauses.
pub struct Batches {
    arguments: Vec<OsString>,
    files: vec::IntoIter<PathBuf>,
    reading: key_file::Args,
    reader: Option<KeyReader>,
    keeps_lines: bool,
}

impl Batches {
    pub fn of_files(files: Vec<PathBuf>, reading: key_file::Args) -> Self {
        let files = files.into_iter();
        Self { arguments: Vec::new(), files, reading, reader: None, keeps_lines: false }
    }

    pub fn of_reader(reader: KeyReader) -> Self {
        Self { reader: Some(reader), ..Self::of_files(Vec::new(), key_file::Args::default()) }
    }

    pub fn with_lines(self) -> Self {
        Self { keeps_lines: true, ..self }
    }

    /// Makes a call for each batch and hands on the answers in order. Reading, the server's work
    /// and `take` overlap, and the server may see the batches in another order.
    pub fn pipeline(
        self,
        client: &Client,
        call: impl Fn(&Strings) -> Batch + Send + 'static,
        mut take: impl FnMut(&Strings, &[bool]) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (started, in_flight) = mpsc::sync_channel(MAX_BATCHES_IN_FLIGHT);
        let runtime = client.runtime().clone();
        // The thread is not scoped, because after a failure it may be blocked on a pipe.
        let reader = thread::Builder::new().name("reader".to_owned()).spawn(move || {
            for batch in self {
                let keys = batch?.keys;
                if started.send((runtime.spawn(call(&keys)), keys)).is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        })?;
        for (answers, keys) in in_flight {
            take(&keys, &client.runtime().block_on(answers)??)?;
        }
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn read(&mut self) -> Result<Option<KeyBatch>, key_file::Error> {
        let mut batch = KeyBatch::default();
        self.arguments.drain(..).for_each(|key| batch.keys.push(key.as_encoded_bytes()));
        while batch.keys.ends.is_empty() && batch.header.is_none() {
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None => {
                    let Some(file) = self.files.next() else { return Ok(None) };
                    let reader = key_source::open(&file, &self.reading)?;
                    batch.header = reader.header().map(<[u8]>::to_vec);
                    reader
                }
            };
            while let Some(entry) = reader.next_entry()? {
                batch.keys.push(entry.key);
                if self.keeps_lines {
                    batch.lines.push(entry.line);
                }
                if batch.keys.is_full() || batch.lines.is_full() || reader.may_wait() {
                    self.reader = Some(reader);
                    break;
                }
            }
        }
        Ok(Some(batch))
    }
}

impl Iterator for Batches {
    type Item = Result<KeyBatch, key_file::Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
