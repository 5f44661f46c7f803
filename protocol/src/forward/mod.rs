//! How one node passes decoded requests to another, and gets their replies.
//!
//! Requests and replies travel as postcard, which names variants and fields by their position.
//! Nodes of two versions meet in a rolling upgrade, so add variants at the end and reorder nothing.
//! Keys go around postcard, so that they are copied as one block and borrowed on decoding.
//!
//! ```text
//! request = record, followed by a record for each part if it is a transaction or a batch
//! record  = parts: u32, keys: u32, where each key ends: u32..., the keys' bytes,
//!           the length of the fields: u32, the fields
//! ```
//!
//! Numbers are little-endian. Input is a whole message: bytes that end early are an error.

mod bounds;
mod replies;

pub use self::replies::{decode_reply, encode_reply};
use crate::{
    Error, ErrorCode, FilterOp, KeyRequest, Keys, MAX_TRANSACTION_COMMANDS, Request, ScriptCall,
    ScriptOp, Span,
};

const NUMBER_BYTES: usize = size_of::<u32>();

/// Appends one request.
pub fn encode(request: &Request, out: &mut Vec<u8>) {
    let parts = match request {
        Request::Transaction(parts) | Request::Batch(parts) => &parts[..],
        _ => &[],
    };
    write_number(parts.len(), out);
    write_keys(keys_of(request), out);
    let start = out.len() + NUMBER_BYTES;
    write_number(0, out);
    write_fields(request, out);
    let length = (out.len() - start) as u32;
    out[start - NUMBER_BYTES..start].copy_from_slice(&length.to_le_bytes());
    parts.iter().for_each(|part| encode(part, out));
}

/// Reads what [`encode`] wrote.
#[derive(Debug, Default)]
pub struct Decoder {
    /// The keys of all records of the request. The request borrows them.
    spans: Vec<Span>,
}

/// A record whose fields are yet to be read.
struct Record<'a> {
    parts: usize,
    key_ends: &'a [[u8; NUMBER_BYTES]],
    key_bytes: &'a [u8],
    fields: &'a [u8],
}

impl Decoder {
    /// The request at the start of `input`, and how many bytes it takes. It is within the bounds
    /// that the callers' protocols keep, except for its total size, which `input` bounds.
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<(Request<'a>, usize), Error> {
        // The first pass marks the keys, since no request can borrow the spans until all are there.
        self.spans.clear();
        let mut rest = input;
        let first = Record::take(&mut rest)?;
        if first.parts > MAX_TRANSACTION_COMMANDS {
            return Err(malformed("a transaction is too long"));
        }
        first.mark_keys(&mut self.spans)?;
        let mut part_bytes = rest;
        for _ in 0..first.parts {
            Record::take(&mut rest)?.mark_keys(&mut self.spans)?;
        }

        let mut spans = &self.spans[..];
        let mut request = first.read(&mut spans)?;
        if let Request::Transaction(parts) | Request::Batch(parts) = &mut request {
            parts.reserve_exact(first.parts);
            for _ in 0..first.parts {
                parts.push(Record::take(&mut part_bytes)?.read(&mut spans)?);
            }
        }
        bounds::check(&request)?;
        Ok((request, input.len() - rest.len()))
    }
}

impl<'a> Record<'a> {
    fn take(input: &mut &'a [u8]) -> Result<Self, Error> {
        let parts = take_number(input)?;
        let table_bytes = take_number(input)?.saturating_mul(NUMBER_BYTES);
        let (key_ends, _) = take_bytes(input, table_bytes)?.as_chunks();
        let last_end = key_ends.last().map_or(0, |end| u32::from_le_bytes(*end));
        let key_bytes = take_bytes(input, last_end as usize)?;
        let field_bytes = take_number(input)?;
        Ok(Self { parts, key_ends, key_bytes, fields: take_bytes(input, field_bytes)? })
    }

    fn mark_keys(&self, spans: &mut Vec<Span>) -> Result<(), Error> {
        let (mut start, mut are_in_order) = (0, true);
        spans.extend(self.key_ends.iter().map(|end| {
            let end = u32::from_le_bytes(*end);
            are_in_order &= start <= end;
            Span { start: std::mem::replace(&mut start, end), end }
        }));
        if are_in_order { Ok(()) } else { Err(malformed("its keys overlap")) }
    }

    /// Takes this record's spans from the start of `spans`.
    fn read(&self, spans: &mut &'a [Span]) -> Result<Request<'a>, Error> {
        let (own, rest) = spans.split_at(self.key_ends.len());
        *spans = rest;
        let (mut request, surplus) = postcard::take_from_bytes(self.fields).map_err(malformed)?;
        let takes_keys = keys_mut(&mut request).map(|keys| *keys = Keys::new(self.key_bytes, own));
        let has_surplus = !surplus.is_empty()
            || (takes_keys.is_none() && !own.is_empty())
            || (self.parts > 0 && !matches!(request, Request::Transaction(_) | Request::Batch(_)));
        if has_surplus { Err(malformed("it has surplus parts")) } else { Ok(request) }
    }
}

/// The list of a request, which postcard skips. No request has two.
macro_rules! list_in {
    ($request:expr) => {
        match $request {
            Request::Keys(KeyRequest { keys, .. })
            | Request::DropExisting { names: keys }
            | Request::CountExisting { names: keys }
            | Request::Which { keys, .. }
            | Request::Script(
                ScriptOp::Run(ScriptCall { words: keys, .. }) | ScriptOp::Exists { digests: keys },
            )
            | Request::FilterOp(FilterOp::Merge { sources: keys, .. }) => Some(keys),
            Request::FilterOp(
                FilterOp::Shrink { .. }
                | FilterOp::Compare { .. }
                | FilterOp::Copy { .. }
                | FilterOp::Export { .. }
                | FilterOp::ExportRead { .. }
                | FilterOp::Import { .. }
                | FilterOp::ImportWrite { .. }
                | FilterOp::DumpRead { .. }
                | FilterOp::DumpWrite { .. }
                | FilterOp::Layers { .. },
            )
            | Request::Create { .. }
            | Request::Drop { .. }
            | Request::DropAll
            | Request::CountFilters
            | Request::List { .. }
            | Request::Scan(_)
            | Request::Info { .. }
            | Request::Close { .. }
            | Request::Clear { .. }
            | Request::Flush { .. }
            | Request::FlushLater
            | Request::Rename { .. }
            | Request::Expire { .. }
            | Request::Persist { .. }
            | Request::Ttl { .. }
            | Request::Ready { .. }
            | Request::Unready { .. }
            | Request::SetPosition { .. }
            | Request::SetLease { .. }
            | Request::Mirror { .. }
            | Request::Rebuild { .. }
            | Request::Promote { .. }
            | Request::AcceptLoss
            | Request::Reset { .. }
            | Request::Stats
            | Request::Topology { .. }
            | Request::Auth { .. }
            | Request::Transaction(_)
            | Request::Batch(_)
            | Request::Nothing
            | Request::Script(ScriptOp::Load { .. } | ScriptOp::Flush)
            | Request::Shards(_)
            | Request::Nodes(_) => None,
        }
    };
}

fn keys_of<'a>(request: &Request<'a>) -> Keys<'a> {
    list_in!(request).copied().unwrap_or_default()
}

fn keys_mut<'r, 'a>(request: &'r mut Request<'a>) -> Option<&'r mut Keys<'a>> {
    list_in!(request)
}

fn write_keys(keys: Keys<'_>, out: &mut Vec<u8>) {
    write_number(keys.len(), out);
    let table = out.len();
    let key_bytes: usize = keys.iter().map(<[u8]>::len).sum();
    out.resize(table + keys.len() * NUMBER_BYTES + key_bytes, 0);
    let (ends, block) = out[table..].split_at_mut(keys.len() * NUMBER_BYTES);
    let mut end = 0;
    for (key, slot) in keys.iter().zip(ends.as_chunks_mut().0) {
        block[end..end + key.len()].copy_from_slice(key);
        end += key.len();
        *slot = (end as u32).to_le_bytes();
    }
}

fn write_fields(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out))
        .expect("every list has a known length, and a vector takes any bytes");
}

fn write_number(number: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(number as u32).to_le_bytes());
}

fn take_number(input: &mut &[u8]) -> Result<usize, Error> {
    let (number, rest) = input.split_first_chunk().ok_or_else(|| malformed("it ends early"))?;
    *input = rest;
    Ok(u32::from_le_bytes(*number) as usize)
}

fn take_bytes<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], Error> {
    input.split_off(..length).ok_or_else(|| malformed("it ends early"))
}

#[cold]
fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Malformed, format!("A message from another node is not valid: {cause}"))
}
