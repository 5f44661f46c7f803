//! One of bloomd's filters on disk: `config.ini`, and a file for each layer.
//!
//! A layer's length decides where every key's bits lie, and nothing in the layer confirms it. So
//! each length must follow from the settings. Where their rounding may hide the exact length, the
//! saved total must confirm it. Any doubt is damage.

use std::f64::consts::LN_2;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use maybed_filter::{
    Budget, FileError, Filter, ForeignFilter, ForeignHash, ForeignLayer, MAX_CAPACITY, Settings,
};

use super::ini;
use maybed_engine::disk::if_present;

const CONFIG: &str = "config.ini";
const MAX_CONFIG_BYTES: u64 = 64 << 10;
const HEADER_BYTES: u64 = 512;
const MAGIC: u32 = 0xcb10_05dd;
/// bloomd saves probabilities with six decimals, and may have sized layers by the exact ones.
const ROUNDING: f64 = 5e-7;
/// Layers of ours double, whatever bloomd's did.
const GROWTH: u16 = 2;

pub struct Folder {
    path: PathBuf,
    capacity: u64,
    prob: f64,
    scale: u64,
    reduction: f64,
    pub is_in_memory: bool,
    /// The totals of its last flush, which newer layers may have passed.
    pub size: u64,
    bytes: u64,
}

impl Folder {
    /// Reads `config.ini`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut bytes = Vec::new();
        let (file, _) = open_file(path, CONFIG)?;
        file.take(MAX_CONFIG_BYTES).read_to_end(&mut bytes).map_err(naming_file(CONFIG))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let pairs =
            ini::parse(&text).map_err(|line| damaged(CONFIG, format!("is bad at line {line}")))?;
        Ok(Self {
            path: path.to_owned(),
            capacity: field(&pairs, "initial_capacity", |value| {
                (1..=MAX_CAPACITY).contains(value)
            })?,
            prob: field(&pairs, "default_probability", |value| (0.0..1.0).contains(value))?,
            scale: field(&pairs, "scale_size", |value| *value > 0)?,
            reduction: field(&pairs, "probability_reduction", |value| {
                *value > 0.0 && *value < 1.0
            })?,
            is_in_memory: field(&pairs, "in_memory", |value: &u8| *value <= 1)? == 1,
            size: field(&pairs, "size", |_| true)?,
            bytes: field(&pairs, "bytes", |_| true)?,
        })
    }

    /// The settings of a filter that has none of its keys.
    pub fn settings(&self) -> Settings {
        self.describe(Vec::new()).settings()
    }

    pub fn load(&self, budget: &Budget) -> Result<(ForeignFilter, Filter), FileError> {
        let foreign = self.describe(self.layers()?);
        let filter = foreign.adopt(budget, |index, bits| {
            let mut file = File::open(self.path.join(layer_name(index)))?;
            file.seek(SeekFrom::Start(HEADER_BYTES))?;
            file.read_exact(bits)
        })?;
        Ok((foreign, filter))
    }

    fn describe(&self, layers: Vec<ForeignLayer>) -> ForeignFilter {
        let prob = match layers.first() {
            _ if self.prob > 0.0 => self.prob,
            // It was saved as 0, and the first layer's length tells what it was.
            Some(first) => {
                let error = (-8.0 * first.bytes as f64 * LN_2 * LN_2 / self.capacity as f64).exp();
                format!("{:.1e}", error / (1.0 - self.reduction)).parse().unwrap_or(ROUNDING)
            }
            None => ROUNDING,
        };
        let capacity = self.capacity;
        ForeignFilter { hash: ForeignHash::Bloomd, layers, capacity, prob, growth: GROWTH }
    }

    fn layers(&self) -> Result<Vec<ForeignLayer>, FileError> {
        let mut file_count = 0;
        for entry in self.path.read_dir().map_err(FileError::Io)? {
            let name = entry.map_err(FileError::Io)?.file_name();
            file_count = file_count.max(layer_index(&name).map_or(0, |index| index + 1));
        }
        let (mut layers, mut total_bytes, mut flushed_count) = (Vec::new(), 0, 0);
        for index in 0..file_count {
            layers.push(self.layer(index)?);
            total_bytes += layers[index].bytes + HEADER_BYTES;
            if total_bytes == self.bytes {
                flushed_count = layers.len();
            }
        }
        for (index, layer) in layers.iter().enumerate() {
            let [least, exact, most] =
                [ROUNDING, 0.0, -ROUNDING].map(|slack| self.bytes_for(index, self.prob, slack));
            // A probability that was saved as 0 becomes bloomd's default when it restarts.
            let could_be_right = (least..=most).contains(&layer.bytes)
                || layer.bytes >= self.bytes_for(index, 0.0, ROUNDING);
            if layer.bytes != exact && !(index < flushed_count && could_be_right) {
                let length = layer.bytes + HEADER_BYTES;
                let problem = format!("has {length} bytes, which does not fit its settings");
                return Err(damaged(&layer_name(index), problem));
            }
        }
        if total_bytes < self.bytes || layers.is_empty() && self.size > 0 {
            return Err(damaged(&layer_name(file_count), "is missing"));
        }
        Ok(layers)
    }

    fn layer(&self, index: usize) -> Result<ForeignLayer, FileError> {
        let name = layer_name(index);
        let (mut file, length) = open_file(&self.path, &name)?;
        if length <= HEADER_BYTES {
            return Err(damaged(&name, format!("has only {length} bytes")));
        }
        let mut header = [0; 16];
        file.read_exact(&mut header).map_err(naming_file(&name))?;
        let header = u128::from_le_bytes(header);
        let (magic, hashes, size) = (header as u32, (header >> 32) as u32, (header >> 64) as u64);
        if magic != MAGIC {
            return Err(damaged(&name, "does not start as a layer does"));
        }
        let (bytes, capacity) = (length - HEADER_BYTES, self.capacity_of(index));
        let bits = bytes.saturating_mul(8);
        if hashes == 0 || f64::from(hashes) != (LN_2 * bits as f64 / capacity as f64).round() {
            return Err(damaged(
                &name,
                format!("has {length} bytes, which does not fit its hashes"),
            ));
        }
        Ok(ForeignLayer { bytes, modulus: bits / u64::from(hashes), hashes, capacity, size })
    }

    fn capacity_of(&self, index: usize) -> u64 {
        self.capacity.saturating_mul(self.scale.saturating_pow(index as u32))
    }

    /// The length of a layer's bits, if each setting was really `slack` more towards a higher error.
    fn bytes_for(&self, index: usize, prob: f64, slack: f64) -> u64 {
        let first_error = (prob + slack).max(0.0) * (1.0 - self.reduction + slack);
        let error = first_error * (self.reduction + slack).powf(index as f64);
        let bits = (-(self.capacity_of(index) as f64) * error.ln() / (LN_2 * LN_2)).ceil();
        (bits / 8.0).ceil() as u64
    }
}

fn field<T: FromStr>(
    pairs: &[ini::Pair],
    key: &str,
    is_valid: impl Fn(&T) -> bool,
) -> Result<T, FileError> {
    let pair = pairs.iter().rfind(|pair| pair.key == key);
    let value = pair.and_then(|pair| pair.value.parse().ok()).filter(is_valid);
    value.ok_or_else(|| damaged(CONFIG, format!("has no valid {key}")))
}

pub fn layer_index(file_name: &OsStr) -> Option<usize> {
    let digits = file_name.to_str()?.strip_prefix("data.")?.strip_suffix(".mmap")?;
    digits.parse::<u16>().ok().map(usize::from)
}

fn layer_name(index: usize) -> String {
    format!("data.{index:03}.mmap")
}

/// Returns the file and its length. Opening a pipe would never return.
fn open_file(folder: &Path, name: &str) -> Result<(File, u64), FileError> {
    let path = folder.join(name);
    match if_present(path.metadata()).map_err(naming_file(name))? {
        Some(found) if found.is_file() => {
            Ok((File::open(path).map_err(naming_file(name))?, found.len()))
        }
        _ => Err(damaged(name, "is missing")),
    }
}

fn naming_file(name: &str) -> impl Fn(io::Error) -> FileError {
    move |error| FileError::Io(io::Error::new(error.kind(), format!("{name}: {error}")))
}

fn damaged(name: &str, problem: impl std::fmt::Display) -> FileError {
    FileError::Damaged(format!("{name} {problem}"))
}
