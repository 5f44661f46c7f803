//! The `CF.*` commands. Their errors are RedisBloom's, which callers match on.

use super::call::{Call, CommandError, Outcome, UNKNOWN_ARGUMENT};
use super::format::{Format, KeyStyle};
use super::key_command::{CHECK, KeyCommand, MAX_CAPACITY, MAX_EXPANSION, create, info_format};
use crate::{Family, KeyOp, Options, Request};

pub(super) const ADD: KeyCommand = command(KeyOp::Add, KeyStyle::CuckooAdd);
pub(super) const ADD_NEW: KeyCommand = command(KeyOp::AddNew, KeyStyle::CuckooAddNew);
pub(super) const DELETE: KeyCommand = command(KeyOp::Remove, KeyStyle::CuckooDelete);

const DEFAULT_BUCKET_SIZE: u8 = 2;
const DEFAULT_MAX_ITERATIONS: u16 = 20;

pub(super) fn reserve<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    if !call.rest.len().is_multiple_of(2) {
        return Err(CommandError::arity(call.command));
    }
    let name = call.name()?;
    let capacity = call.integer("Bad capacity")?;
    let mut options = Options::redis_defaults(Family::Cuckoo);
    while let Some(keyword) = call.keyword() {
        match keyword.get() {
            b"bucketsize" => {
                let outside = "BUCKETSIZE: value must be in the range [1, 255]";
                let size = call.integer_in(1..=u8::MAX, "Couldn't parse BUCKETSIZE", outside)?;
                options.bucket_size = Some(size);
            }
            b"maxiterations" => {
                let outside = "MAXITERATIONS: value must be in the range [1, 65535]";
                let most =
                    call.integer_in(1..=u16::MAX, "Couldn't parse MAXITERATIONS", outside)?;
                options.max_iterations = Some(most);
            }
            b"expansion" => {
                let outside = "EXPANSION: value must be in the range [0, 32768]";
                let grow =
                    call.integer_in(0..=MAX_EXPANSION, "Couldn't parse EXPANSION", outside)?;
                options.grow = Some(grow);
            }
            _ => return Err(UNKNOWN_ARGUMENT.into()),
        }
    }
    let least = 2 * u64::from(options.bucket_size.unwrap_or(DEFAULT_BUCKET_SIZE));
    let capacity = capacity.try_into().ok().filter(|n| (least..=MAX_CAPACITY).contains(n));
    let outside = "Capacity must be in the range [2 * BUCKETSIZE, 1073741824]";
    options.capacity = Some(capacity.ok_or(outside)?);
    create(name, options, Family::Cuckoo)
}

pub(super) fn insert<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let defaults = Options::redis_defaults(Family::Cuckoo);
    command(KeyOp::Add, KeyStyle::CuckooInsert).insert(call, defaults, insert_option)
}

pub(super) fn insert_new<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let defaults = Options::redis_defaults(Family::Cuckoo);
    command(KeyOp::AddNew, KeyStyle::CuckooInsertNew).insert(call, defaults, insert_option)
}

pub(super) fn count<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let request = KeyCommand { op: KeyOp::Count, ..CHECK }.request(call.name()?, call.rest);
    Ok((Request::Keys(request), Format::Number))
}

pub(super) fn info<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = info_format(Family::Cuckoo, |info, out| {
        // A counting filter has no buckets, but clients need every field.
        let detail = |word, default: u64| {
            info.detail(word).and_then(|value| value.parse().ok()).unwrap_or(default)
        };
        let bucket_size = detail("bucket_size", DEFAULT_BUCKET_SIZE.into());
        let fields = [
            ("Size", info.bytes),
            ("Number of buckets", detail("buckets", info.capacity.div_ceil(bucket_size.max(1)))),
            ("Number of filters", info.layers.into()),
            ("Number of items inserted", info.size),
            ("Number of items deleted", detail("removed", 0)),
            ("Bucket size", bucket_size),
            ("Expansion rate", info.grow.into()),
            ("Max iterations", detail("max_iterations", DEFAULT_MAX_ITERATIONS.into())),
        ];
        out.map(fields.len());
        for (label, value) in fields {
            out.status(label);
            out.integer(value);
        }
    });
    Ok((Request::Info { name: call.name()?, has_details: true }, format))
}

/// Only confirms that the filter is there.
pub(super) fn compact<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = info_format(Family::Cuckoo, |_, out| out.status("OK"));
    Ok((Request::Info { name: call.name()?, has_details: true }, format))
}

fn insert_option(
    option: &[u8],
    call: &mut Call,
    options: &mut Options,
) -> Result<(), CommandError> {
    if option != b"capacity" {
        return Err(UNKNOWN_ARGUMENT.into());
    }
    let range = 2 * u64::from(DEFAULT_BUCKET_SIZE)..=MAX_CAPACITY;
    let outside = "Capacity must be in the range [cf-bucket-size * 2, 1073741824]";
    options.capacity = Some(call.integer_in(range, "Bad capacity", outside)?);
    Ok(())
}

const fn command(op: KeyOp, style: KeyStyle) -> KeyCommand {
    KeyCommand { op, family: Some(Family::Cuckoo), style }
}
