//! A Bloom filter as one JSON document, for readers in other languages.
//! docs/filter-format.md describes every field.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::json_table::DocumentTable;
use crate::bloom::{BloomMetadata, Geometry, Layer, LayerMetadata, StackSettings};
use crate::filter::kinds::Body;
use crate::lines::{LINE_BITS, Lines};
use crate::{Budget, FileError, Filter, Hasher, Kind, Layout, Settings, Shape};

const FORMAT: &str = "maybed-bloom";
/// The version of a document with a table. One without stays at 1.
const VERSION: u32 = 2;
const XXH3: &str = "xxh3-128";
const SIPHASH: &str = "siphash-1-3-128";
/// The document of a filter this large still fits in a JavaScript string.
const MAX_FILTER_BYTES: u64 = 128 << 20;
/// Room for such a document with a line for each number.
const MAX_DOCUMENT_BYTES: u64 = 1 << 30;

/// Why a filter was not written as JSON.
#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    /// The document has no form for it. Nothing was written.
    #[error("{0}; export it as a filter file")]
    Unsuitable(String),
    /// Writing failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Serialize, Deserialize)]
struct Document<'a> {
    format: String,
    version: u32,
    hash: String,
    /// In decimal, since JavaScript's numbers have only 53 bits.
    seed: String,
    secret_seed: bool,
    layout: String,
    capacity: u64,
    prob: f64,
    growth: u16,
    shape: Option<Shape>,
    layers: Vec<DocumentLayer<'a>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    table: Option<DocumentTable<'a>>,
    crc32: u32,
    /// A document may lack it.
    figures_crc32: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct DocumentLayer<'a> {
    bits: u64,
    hashes: u16,
    probes: u8,
    capacity: u64,
    share: f64,
    size: u64,
    words: Cow<'a, [u32]>,
}

impl Filter {
    /// Writes a Bloom filter of up to 128 MiB as a JSON document. `out` should be buffered.
    pub fn write_json(&self, out: &mut impl Write) -> Result<(), JsonError> {
        let Settings { kind, capacity, prob, growth, hasher } = self.settings;
        if self.has_foreign_layers() {
            let cause = "JSON has no form for layers from bloomd or RedisBloom";
            return Err(JsonError::Unsuitable(cause.into()));
        }
        let (Body::Bloom(bloom), Kind::Bloom { layout, shape }) = (&self.body, kind) else {
            let cause = format!("JSON holds only bloom filters, not kind={}", kind.name());
            return Err(JsonError::Unsuitable(cause));
        };
        if self.summary(0).bytes > MAX_FILTER_BYTES {
            return Err(JsonError::Unsuitable("JSON holds only filters of up to 128 MiB".into()));
        }
        let (hash, seed) = match hasher {
            Hasher::Xxh3 { seed, .. } => (XXH3, seed.into()),
            Hasher::SipHash { key } => (SIPHASH, u128::from_le_bytes(key)),
        };
        let mut document = Document {
            format: FORMAT.into(),
            version: if bloom.table().is_some() { VERSION } else { 1 },
            hash: hash.into(),
            seed: seed.to_string(),
            secret_seed: hasher.is_secret(),
            layout: layout.to_string(),
            capacity,
            prob,
            growth,
            shape,
            layers: bloom.layers().iter().map(DocumentLayer::of).collect(),
            table: bloom.table().map(DocumentTable::of),
            crc32: 0,
            figures_crc32: None,
        };
        document.crc32 = document.checksum();
        document.figures_crc32 = Some(document.figures_checksum());
        serde_json::to_writer(&mut *out, &document).map_err(io::Error::from)?;
        Ok(out.write_all(b"\n")?)
    }
}

/// Reads a document, up to the end of `input`.
pub(super) fn read(input: impl BufRead, budget: &Budget) -> Result<Filter, FileError> {
    let mut input = input.take(MAX_DOCUMENT_BYTES);
    let document: Document = match serde_json::from_reader(&mut input) {
        _ if input.limit() == 0 => return Err(damaged("its JSON is longer than 1 GiB")),
        Ok(document) => document,
        Err(error) if error.is_io() => return Err(FileError::Io(error.into())),
        Err(error) if error.is_eof() => return Err(damaged("its JSON is cut short")),
        // The message may quote a string of any length.
        Err(error) => return Err(damaged(format!("in its JSON, {:.200}", error.to_string()))),
    };
    if document.format != FORMAT || document.version == 0 {
        return Err(damaged("it is JSON, but not that of a filter"));
    }
    if document.version > VERSION {
        return Err(FileError::NewerVersion { found: document.version, supported: VERSION });
    }
    if document.crc32 != document.checksum()
        || document.figures_crc32.is_some_and(|crc| crc != document.figures_checksum())
    {
        return Err(damaged("its JSON fails its checksum"));
    }
    let settings =
        document.settings().ok_or_else(|| damaged("its hash, seed or layout is unknown"))?;
    settings.check_ranges().map_err(|error| damaged(error.to_string()))?;
    let stack = StackSettings::of(&settings);
    let layers = document.layers.iter().map(|layer| layer.metadata(stack.layout));
    let layers = layers.collect::<Option<_>>();
    let layers = layers.ok_or_else(|| damaged("a layer's words or hashes do not fit it"))?;
    let metadata =
        BloomMetadata { layers, table: document.table.as_ref().map(DocumentTable::metadata) };
    let line_counts = metadata.line_counts(&stack).map_err(damaged)?;
    let table_arrays = document.table.map_or(Vec::new(), |table| table.arrays);
    let table_words =
        line_counts[document.layers.len()..].iter().map(|lines| lines * LINE_BITS / 32);
    if !table_words.eq(table_arrays.iter().map(|words| words.len() as u64)) {
        return Err(damaged("its table's arrays do not fit it"));
    }
    let mut arrays = Vec::new();
    let all_words = document.layers.into_iter().map(|layer| layer.words).chain(table_arrays);
    for (words, line_count) in all_words.zip(line_counts) {
        let mut lines = Lines::zeroed(line_count, budget)?;
        bytemuck::cast_slice_mut(lines.fill())[..words.len()].copy_from_slice(&words);
        arrays.push(lines);
    }
    let bloom = metadata.restore(settings.prob, &mut arrays.into_iter()).map_err(damaged)?;
    Ok(Filter::from_body(settings, Body::Bloom(bloom), budget.clone()))
}

impl Document<'_> {
    /// Covers all that an answer depends on, in a form that survives reformatting.
    fn checksum(&self) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        crc.update(format!("{} {} {}", self.hash, self.seed, self.layout).as_bytes());
        for layer in &self.layers {
            crc.update(format!(" {} {} {} ", layer.bits, layer.hashes, layer.probes).as_bytes());
            crc.update(bytemuck::cast_slice(&layer.words));
        }
        if let Some(table) = &self.table {
            table.add_to(&mut crc);
        }
        crc.finalize()
    }

    /// Covers the rest, on which the ceiling of later layers and the secrecy of the seed depend.
    /// Each is taken as an `f64`, the one number that every reader of JSON has.
    fn figures_checksum(&self) -> u32 {
        let (bits, hashes) = self.shape.map_or((0, 0), |shape| (shape.bits, shape.hashes));
        let (secret, capacity) = (u8::from(self.secret_seed).into(), self.capacity as f64);
        let settings =
            [secret, capacity, self.prob, self.growth.into(), bits as f64, hashes.into()];
        let layers =
            self.layers.iter().flat_map(|it| [it.capacity as f64, it.share, it.size as f64]);
        let table = self.table.iter().flat_map(DocumentTable::figures);
        let bytes: Vec<u8> =
            settings.into_iter().chain(layers).chain(table).flat_map(f64::to_le_bytes).collect();
        crc32fast::hash(&bytes)
    }

    fn settings(&self) -> Option<Settings> {
        let hasher = match self.hash.as_str() {
            XXH3 => Hasher::Xxh3 { seed: self.seed.parse().ok()?, secret: self.secret_seed },
            SIPHASH => Hasher::SipHash { key: self.seed.parse::<u128>().ok()?.to_le_bytes() },
            _ => return None,
        };
        let layout = *Layout::ALL.iter().find(|layout| layout.to_string() == self.layout)?;
        let Self { capacity, prob, growth, shape, .. } = *self;
        Some(Settings { kind: Kind::Bloom { layout, shape }, capacity, prob, growth, hasher })
    }
}

impl<'a> DocumentLayer<'a> {
    fn of(layer: &'a Layer) -> Self {
        let LayerMetadata { geometry, capacity, share, size } = layer.metadata;
        let Geometry { bits, probes, probe_bits, .. } = geometry;
        let words = &bytemuck::cast_slice(&layer.lines)[..bits.div_ceil(32) as usize];
        let hashes = u16::from(probes) * u16::from(probe_bits);
        Self { bits, hashes, probes, capacity, share, size, words: words.into() }
    }

    fn metadata(&self, layout: Layout) -> Option<LayerMetadata> {
        let Self { bits, hashes, probes, capacity, share, size, .. } = *self;
        let probe_bits = hashes.checked_div(probes.into())?.try_into().ok()?;
        let geometry = Geometry { layout, bits, probes, probe_bits };
        (hashes.is_multiple_of(probes.into()) && self.words.len() as u64 == bits.div_ceil(32))
            .then_some(LayerMetadata { geometry, capacity, share, size })
    }
}

fn damaged(cause: impl Into<String>) -> FileError {
    FileError::Damaged(cause.into())
}
