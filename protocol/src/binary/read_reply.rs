//! The client's side: a frame's body into a reply. Nothing is allocated for bytes that are not there.

use std::time::Duration;

use super::tag;
use crate::{Answer, Answers, Error, ErrorCode, FilterInfo, ListRow, Reply, Ttl, WhichRow};

/// The reply that `body` holds, or `None` if it is not exactly one.
#[inline]
pub(super) fn read_reply(body: &[u8]) -> Option<Reply> {
    let (&tag, rest) = body.split_first()?;
    let mut body = Reader(rest);
    let reply = match tag {
        tag::DONE => Reply::Done,
        tag::ANSWERS => Reply::Answers(Answers { values: body.bitmap()?, refusal: None }),
        tag::REFUSED => {
            let (error, mut values) = (body.error()?, body.bitmap()?);
            values.push(Answer::Refused);
            Reply::Answers(Answers { values, refusal: Some(error) })
        }
        tag::ERROR => Reply::Error(body.error()?),
        tag::NUMBER => Reply::Number(body.number()?),
        tag::BYTES => return Some(Reply::Bytes(rest.to_vec())),
        tag::TEXT => Reply::Text(body.text()?),
        tag::FIELDS => Reply::Fields(body.all(Reader::field)?),
        tag::INFO => Reply::Info(Box::new(FilterInfo::from_fields(body.all(Reader::field)?).ok()?)),
        tag::LIST => Reply::List(body.all(Reader::row)?),
        tag::NAMES => Reply::Names(body.all(|body| body.string().map(<[u8]>::to_vec))?),
        tag::WHICH => Reply::Which(body.all(Reader::which_row)?),
        tag::TTL if rest.is_empty() => Reply::Ttl(None),
        tag::TTL => {
            let remaining = Duration::from_millis(body.number()?);
            Reply::Ttl(Some(Ttl { remaining, at_unix_ms: body.number()? }))
        }
        _ => return None,
    };
    body.0.is_empty().then_some(reply)
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn all<T>(&mut self, read: fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| read(self))).collect()
    }

    fn field(&mut self) -> Option<(String, String)> {
        Some((self.text()?, self.text()?))
    }

    fn row(&mut self) -> Option<ListRow> {
        Some(ListRow {
            name: self.string()?.to_vec(),
            prob: f64::from_bits(self.number()?),
            bytes: self.number()?,
            capacity: self.number()?,
            size: self.number()?,
        })
    }

    fn which_row(&mut self) -> Option<WhichRow> {
        Some(WhichRow {
            name: self.string()?.to_vec(),
            state: self.text()?.parse().ok()?,
            rate: f64::from_bits(self.number()?),
            size: self.number()?,
            bitmap: self.string()?.to_vec(),
        })
    }

    fn error(&mut self) -> Option<Error> {
        Some(Error::new(ErrorCode::from_number(u16::from_le_bytes(self.array()?)), self.text()?))
    }

    #[inline]
    fn bitmap(&mut self) -> Option<Vec<Answer>> {
        let count = self.length()?;
        let bits = self.0.split_off(..count.div_ceil(8))?;
        Some((0..count).map(|i| Answer::from(bits[i / 8] >> (i % 8) & 1 == 1)).collect())
    }

    fn text(&mut self) -> Option<String> {
        str::from_utf8(self.string()?).ok().map(str::to_owned)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.length()?;
        self.0.split_off(..length)
    }

    fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn length(&mut self) -> Option<usize> {
        self.array().map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}
