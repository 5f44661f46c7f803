//! What the `BF.*` and `CF.*` commands have in common.

use super::call::{Call, CommandError, Outcome, Parsed};
use super::format::{Format, KeyStyle};
use super::writer::{WRONG_TYPE, Writer};
use crate::{
    AfterRefusal, Family, FilterInfo, IfMissing, KeyOp, KeyRequest, Keys, Options, Reply, Request,
    batch,
};

pub(super) const MAX_CAPACITY: u64 = 1 << 30;
pub(super) const MAX_EXPANSION: u16 = 1 << 15;
pub(super) const CHECK: KeyCommand =
    KeyCommand { op: KeyOp::Check, family: None, style: KeyStyle::Plain };

/// What a command does with its keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct KeyCommand {
    pub(super) op: KeyOp,
    /// Checks have none: they answer truthfully on every kind.
    pub(super) family: Option<Family>,
    pub(super) style: KeyStyle,
}

impl KeyCommand {
    /// The request with Redis's treatment of a missing filter and of a refused key.
    #[inline]
    pub(super) fn request<'a>(self, name: &'a [u8], keys: Keys<'a>) -> KeyRequest<'a> {
        let Self { op, family, .. } = self;
        let if_missing = match (op, family) {
            (KeyOp::Check | KeyOp::Count, _) => IfMissing::AnswerNo,
            (KeyOp::Add | KeyOp::AddNew, Some(family)) => IfMissing::CreateDefault(family),
            _ => IfMissing::Fail,
        };
        let after_refusal = match family {
            Some(Family::Cuckoo) => AfterRefusal::Continue,
            _ => AfterRefusal::Stop,
        };
        KeyRequest { op, name, keys, if_missing, after_refusal, family }
    }

    /// A run of single-key commands.
    #[inline(always)]
    pub(super) fn run<'a>(self, name: &'a [u8], keys: Keys<'a>) -> Parsed<'a> {
        (Request::Keys(self.singles(name, keys)), Format::Each(keys.len(), self.style))
    }

    /// The request for single-key commands, of which a refused one does not stop the next.
    #[inline(always)]
    fn singles<'a>(self, name: &'a [u8], keys: Keys<'a>) -> KeyRequest<'a> {
        KeyRequest { after_refusal: AfterRefusal::Continue, ..self.request(name, keys) }
    }

    /// The request of one command of a batch.
    #[inline]
    pub(super) fn in_batch<'a>(
        command: &batch::Command<Self>,
        name: &'a [u8],
        keys: Keys<'a>,
    ) -> Request<'a> {
        Request::Keys(match command.is_list {
            true => command.verb.request(name, keys),
            false => command.verb.singles(name, keys),
        })
    }

    /// Reads `BF.INSERT` and its like. `read_option` is given each word before `ITEMS` but
    /// `NOCREATE`, and takes its value.
    pub(super) fn insert<'a>(
        self,
        call: &mut Call<'a, '_>,
        mut options: Options,
        mut read_option: impl FnMut(&[u8], &mut Call, &mut Options) -> Result<(), CommandError>,
    ) -> Outcome<'a> {
        let name = call.name()?;
        let (defaults, mut may_create) = (options.clone(), true);
        while let Some(keyword) = call.keyword() {
            match keyword.get() {
                b"items" => break,
                b"nocreate" => may_create = false,
                option => read_option(option, call, &mut options)?,
            }
        }
        if call.rest.is_empty() {
            return Err(CommandError::arity(call.command));
        }
        let mut request = self.request(name, call.rest);
        if !may_create {
            request.if_missing = IfMissing::Fail;
        } else if options != defaults {
            request.if_missing = IfMissing::Create(Box::new(options));
        }
        Ok((Request::Keys(request), Format::Array(self.style)))
    }
}

/// Renders a filter's description, if the filter is of the command's family.
pub(super) fn info_format(
    family: Family,
    write: impl Fn(&FilterInfo, &mut Writer) + Send + Sync + 'static,
) -> Format {
    Format::custom(move |reply, out| match reply {
        Reply::Info(info) if info.kind.family() == family => write(info, out),
        Reply::Info(_) => out.error_line(WRONG_TYPE),
        _ => out.failure(reply),
    })
}

/// A `*.RESERVE`.
pub(super) fn create(name: &[u8], options: Options, family: Family) -> Outcome<'_> {
    Ok((Request::Create { name, options: Box::new(options), family: Some(family) }, Format::OK))
}
