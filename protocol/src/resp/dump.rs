//! `SCANDUMP` and `LOADCHUNK` of both families, and `BF.DEBUG`.

use super::call::{Call, CommandError, Outcome};
use super::format::Format;
use crate::{Family, FilterOp, MAX_NAME_BYTES, Reply, Request};

const LOAD_CHUNK_START: &[u8] = b"*4\r\n$12\r\nbf.loadchunk\r\n";

/// How far the command at the start of `input` may pass the request limit. RedisBloom's chunks are
/// as long as the default limit, so the other words of `BF.LOADCHUNK` do not count towards it.
#[inline]
pub(crate) fn extra_limit_bytes(input: &[u8]) -> usize {
    let start = input.get(..LOAD_CHUNK_START.len()).filter(|start| start[1] == b'4');
    let loads = start.is_some_and(|start| start.eq_ignore_ascii_case(LOAD_CHUNK_START));
    if loads { MAX_NAME_BYTES + 128 } else { 0 }
}

pub(super) fn scan_dump<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let name = call.name()?;
    let (family, iterator) = iterator(call, "Second argument must be numeric")?;
    let format = Format::custom(|reply, out| match reply {
        Reply::Many(parts) if let [Reply::Number(next), Reply::Bytes(chunk)] = &parts[..] => {
            out.array(2);
            out.integer(*next);
            out.string(chunk);
        }
        _ => out.failure(reply),
    });
    Ok((Request::FilterOp(FilterOp::DumpRead { name, iterator, family }), format))
}

pub(super) fn load_chunk<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let name = call.name()?;
    let (family, iterator) = iterator(call, "ERR Second argument must be numeric")?;
    let request = FilterOp::DumpWrite { name, iterator, chunk: call.word()?, family };
    Ok((Request::FilterOp(request), Format::OK))
}

pub(super) fn debug<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = Format::custom(|reply, out| match reply {
        Reply::Text(text) => out.strings(&text.lines().collect::<Vec<_>>()),
        _ => out.failure(reply),
    });
    Ok((Request::FilterOp(FilterOp::Layers { name: call.name()? }), format))
}

/// The command's family, and its iterator. `bloom_error` is what `BF.*` says of a bad one.
fn iterator(call: &mut Call, bloom_error: &'static str) -> Result<(Family, u64), CommandError> {
    let (family, bad) = match call.command.starts_with("cf.") {
        true => (Family::Cuckoo, "Invalid position"),
        false => (Family::Bloom, bloom_error),
    };
    Ok((family, call.integer_in(0..=u64::MAX, bad, bad)?))
}
