//! The server's side: replies into frames.

use super::{GREETING, LENGTH_BYTES, tag};
use crate::answer_words::{AnswerWords, yes_bits};
use crate::command::ReplyStyle;
use crate::{Answer, Answers, Error, ErrorCode, Reply, batch};

static SINGLE_ANSWERS: AnswerWords = AnswerWords::new(
    &[6, 0, 0, 0, tag::ANSWERS, 1, 0, 0, 0, 0],
    &[6, 0, 0, 0, tag::ANSWERS, 1, 0, 0, 0, 1],
);

/// What a request of this protocol is answered with.
#[derive(Clone, Debug)]
pub(crate) enum Format {
    Greeting { max_request_bytes: usize },
    Reply(ReplyStyle),
}

pub(crate) fn greet(max_request_bytes: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&GREETING);
    write_length(max_request_bytes, out);
}

#[inline]
pub(crate) fn render(style: &ReplyStyle, reply: &Reply, out: &mut Vec<u8>) {
    match style {
        ReplyStyle::Each(commands) => SINGLE_ANSWERS.write_each(
            *commands,
            reply,
            out,
            |error, out| write_frame(out, |out| write_refused(&[], error, out)),
            |error, out| write_frame(out, |out| write_error(tag::ERROR, error, out)),
        ),
        ReplyStyle::Batch(commands) => batch::render(
            commands,
            reply,
            out,
            |_, _| true,
            |command, answers, out| match command.is_list {
                true => write_frame(out, |out| write_answered(answers, out)),
                false => SINGLE_ANSWERS.write(answers, out),
            },
            |command, reply, out| render(&ReplyStyle::of(command), reply, out),
        ),
        _ => write_frame(out, |out| write_body(style.shown(reply), out)),
    }
}

fn write_frame(out: &mut Vec<u8>, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    write_body(out);
    if u32::try_from(out.len() - start).is_err() {
        out.truncate(start + LENGTH_BYTES);
        write_error(tag::ERROR, &Error::new(ErrorCode::TooLarge, "The reply is over 4 GiB"), out);
    }
    let body_bytes = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..][..LENGTH_BYTES].copy_from_slice(&body_bytes.to_le_bytes());
}

fn write_body(reply: &Reply, out: &mut Vec<u8>) {
    match reply {
        Reply::Done => out.push(tag::DONE),
        Reply::Answers(answers) => write_answers(answers, out),
        Reply::Number(number) => {
            out.push(tag::NUMBER);
            write_numbers(&[*number], out);
        }
        Reply::Bytes(bytes) => {
            out.push(tag::BYTES);
            out.extend_from_slice(bytes);
        }
        Reply::Text(text) => {
            out.push(tag::TEXT);
            write_string(text.as_bytes(), out);
        }
        Reply::Fields(fields) => write_fields(tag::FIELDS, fields, out),
        Reply::Info(info) => write_fields(tag::INFO, &info.to_fields(), out),
        Reply::List(rows) => {
            out.push(tag::LIST);
            for row in rows {
                write_string(&row.name, out);
                write_numbers(&[row.prob.to_bits(), row.bytes, row.capacity, row.size], out);
            }
        }
        Reply::Names(names) => {
            out.push(tag::NAMES);
            names.iter().for_each(|name| write_string(name, out));
        }
        Reply::Which(rows) => {
            out.push(tag::WHICH);
            for row in rows {
                write_string(&row.name, out);
                write_string(row.state.to_string().as_bytes(), out);
                write_numbers(&[row.rate.to_bits(), row.size], out);
                write_string(&row.bitmap, out);
            }
        }
        Reply::Ttl(ttl) => {
            out.push(tag::TTL);
            if let Some(ttl) = ttl {
                let remaining_ms = ttl.remaining.as_millis().try_into().unwrap_or(u64::MAX);
                write_numbers(&[remaining_ms, ttl.at_unix_ms], out);
            }
        }
        Reply::Error(_) | Reply::Page { .. } | Reply::Many(_) | Reply::Topology(_) => {
            write_error(tag::ERROR, &reply.failure(), out);
        }
    }
}

fn write_answers(answers: &Answers, out: &mut Vec<u8>) {
    let Some(error) = answers.first_refusal() else { return write_answered(&answers.values, out) };
    let before = answers.values.split(|&value| value == Answer::Refused).next();
    write_refused(before.unwrap_or_default(), &error, out);
}

fn write_answered(answers: &[Answer], out: &mut Vec<u8>) {
    out.push(tag::ANSWERS);
    write_bitmap(answers, out);
}

fn write_refused(before: &[Answer], error: &Error, out: &mut Vec<u8>) {
    write_error(tag::REFUSED, error, out);
    write_bitmap(before, out);
}

fn write_bitmap(values: &[Answer], out: &mut Vec<u8>) {
    write_length(values.len(), out);
    let (octets, rest) = values.as_chunks::<8>();
    out.extend(octets.iter().map(yes_bits));
    if !rest.is_empty() {
        out.push(rest.iter().rev().fold(0, |bits, &value| bits << 1 | value as u8));
    }
}

fn write_error(tag: u8, error: &Error, out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&(error.code as u16).to_le_bytes());
    write_string(error.message.as_bytes(), out);
}

fn write_fields(tag: u8, fields: &[(String, String)], out: &mut Vec<u8>) {
    out.push(tag);
    for (word, value) in fields {
        write_string(word.as_bytes(), out);
        write_string(value.as_bytes(), out);
    }
}

fn write_numbers(numbers: &[u64], out: &mut Vec<u8>) {
    out.extend(numbers.iter().flat_map(|number| number.to_le_bytes()));
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    write_length(bytes.len(), out);
    out.extend_from_slice(bytes);
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(length as u32).to_le_bytes());
}
