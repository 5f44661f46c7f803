//! The `BF.*` commands. Their errors are RedisBloom's, which callers match on.

use super::call::{Call, CommandError, Outcome, UNKNOWN_ARGUMENT};
use super::format::KeyStyle;
use super::key_command::{KeyCommand, MAX_CAPACITY, MAX_EXPANSION, create, info_format};
use super::writer::{Version, Writer};
use crate::{Family, FilterInfo, KeyOp, Options, Request, State};

pub(super) const ADD: KeyCommand =
    KeyCommand { op: KeyOp::Add, family: Some(Family::Bloom), style: KeyStyle::Plain };

/// Redis lowers higher error rates to this.
const MAX_ERROR_RATE: f64 = 0.25;

/// The keywords and labels of `BF.INFO`. Some clients refuse any other field.
const INFO_FIELDS: [(&[u8], &str); 5] = [
    (b"capacity", "Capacity"),
    (b"size", "Size"),
    (b"filters", "Number of filters"),
    (b"items", "Number of items inserted"),
    (b"expansion", "Expansion rate"),
];

pub(super) fn reserve<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let name = call.name()?;
    let mut options = Options::redis_defaults(Family::Bloom);
    let outside = "ERR error rate must be in the range (0.000000, 1.000000)";
    options.prob = Some(error_rate(call, "ERR bad error rate", outside)?);
    let outside = "ERR capacity must be in the range [1, 1073741824]";
    options.capacity = Some(call.integer_in(1..=MAX_CAPACITY, "ERR bad capacity", outside)?);
    let mut growth = Growth::default();
    while let Some(keyword) = call.keyword() {
        let grow = match keyword.get() {
            b"nonscaling" => 0,
            b"expansion" if call.rest.is_empty() => return Err("ERR no expansion".into()),
            b"expansion" => {
                let outside = "ERR expansion must be in the range [0, 32768]";
                call.integer_in(0..=MAX_EXPANSION, "ERR bad expansion", outside)?
            }
            _ => return Err(UNKNOWN_ARGUMENT.into()),
        };
        growth.set(grow, &mut options)?;
    }
    create(name, options, Family::Bloom)
}

pub(super) fn insert<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let mut growth = Growth::default();
    ADD.insert(call, Options::redis_defaults(Family::Bloom), |option, call, options| {
        match option {
            b"capacity" => {
                let bad = "Bad capacity";
                options.capacity = Some(call.integer_in(1..=MAX_CAPACITY, bad, bad)?);
            }
            b"error" => options.prob = Some(error_rate(call, "Bad error rate", "Bad error rate")?),
            b"expansion" => {
                let bad = "Bad expansion";
                growth.set(call.integer_in(0..=MAX_EXPANSION, bad, bad)?, options)?;
            }
            b"nonscaling" => growth.set(0, options)?,
            _ => return Err(UNKNOWN_ARGUMENT.into()),
        }
        Ok(())
    })
}

pub(super) fn info<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let name = call.name()?;
    let asked = call
        .keyword()
        .map(|keyword| INFO_FIELDS.iter().position(|(field, _)| *field == keyword.get()));
    let format = info_format(Family::Bloom, move |info, out| match asked {
        None => {
            out.map(INFO_FIELDS.len());
            (0..INFO_FIELDS.len()).for_each(|field| write_field(info, field, true, out));
        }
        Some(Some(field)) if out.version == Version::Two => {
            out.array(1);
            write_field(info, field, false, out);
        }
        Some(Some(field)) => {
            out.map(1);
            write_field(info, field, true, out);
        }
        Some(None) => out.error_line("Invalid information value"),
    });
    Ok((Request::Info { name, has_details: false }, format))
}

pub(super) fn card<'a>(call: &mut Call<'a, '_>) -> Outcome<'a> {
    let format = info_format(Family::Bloom, |info, out| match info.state {
        State::Damaged => out.error_line("ERR the filter is damaged, so its size is not known"),
        _ => out.integer(info.size),
    });
    Ok((
        Request::Info { name: call.name()?, has_details: false },
        format.if_missing(|out| out.integer(0)),
    ))
}

fn write_field(info: &FilterInfo, field: usize, labelled: bool, out: &mut Writer) {
    let expansion = (info.grow > 0).then_some(info.grow.into());
    let values = [
        Some(info.capacity),
        Some(info.bytes),
        Some(info.layers.into()),
        Some(info.size),
        expansion,
    ];
    if labelled {
        out.status(INFO_FIELDS[field].1);
    }
    match values[field] {
        Some(value) => out.integer(value),
        None => out.null(),
    }
}

fn error_rate(
    call: &mut Call,
    if_not: &'static str,
    if_outside: &'static str,
) -> Result<f64, CommandError> {
    let rate = str::from_utf8(call.word()?).ok().and_then(|word| word.parse::<f64>().ok());
    match rate.filter(|rate| !rate.is_nan()) {
        Some(rate) if rate > 0.0 && rate < 1.0 => Ok(rate.min(MAX_ERROR_RATE)),
        Some(_) => Err(if_outside.into()),
        None => Err(if_not.into()),
    }
}

/// Notices a command that asks for a filter both to grow and not to.
#[derive(Default)]
struct Growth {
    grows: Option<bool>,
}

impl Growth {
    fn set(&mut self, grow: u16, options: &mut Options) -> Result<(), CommandError> {
        if *self.grows.get_or_insert(grow > 0) != (grow > 0) {
            return Err("Nonscaling filters cannot expand".into());
        }
        options.grow = Some(grow);
        Ok(())
    }
}
