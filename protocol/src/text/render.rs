//! Replies in bloomd's wording.

use std::borrow::Cow;

use crate::answer_words::AnswerWords;
use crate::command::{ReplyStyle, is_bloomd_message, suggestion_in};
use crate::{
    Answer, Answers, Error, ErrorCode, Fatal, ListRow, Reply, WhichRow, batch, escape_name,
};

static ON_LINES: AnswerWords = AnswerWords::new(b"No\n", b"Yes\n");
static ON_ONE_LINE: AnswerWords = AnswerWords::new(b"No ", b"Yes ");

#[inline]
pub(crate) fn render(style: &ReplyStyle, reply: &Reply, out: &mut Vec<u8>) {
    match style {
        ReplyStyle::Each(commands) => {
            ON_LINES.write_each(*commands, reply, out, write_error, write_error)
        }
        ReplyStyle::Batch(commands) => batch::render(
            commands,
            reply,
            out,
            |_, _| true,
            |command, answers, out| match command.is_list {
                true => write_on_one_line(answers, out),
                false => ON_LINES.write(answers, out),
            },
            |command, reply, out| render(&ReplyStyle::of(command), reply, out),
        ),
        _ => write_reply(style.shown(reply), out),
    }
}

pub(crate) fn fatal(error: &Error) -> Fatal {
    let mut last_reply = Vec::new();
    write_error(error, &mut last_reply);
    Fatal { last_reply }
}

fn write_reply(reply: &Reply, out: &mut Vec<u8>) {
    match reply {
        Reply::Done => write_line("Done", out),
        Reply::Answers(answers) => write_answers(answers, out),
        Reply::Number(number) => write_line(itoa::Buffer::new().format(*number), out),
        Reply::Info(info) => write_fields(&info.to_fields(), out),
        Reply::Fields(fields) => write_fields(fields, out),
        Reply::List(rows) => write_block(rows.iter().map(list_line), out),
        Reply::Names(names) => write_block(names.iter().map(|name| name_line(name)), out),
        Reply::Which(rows) => write_block(rows.iter().map(WhichRow::to_string), out),
        Reply::Ttl(None) => write_line("-1", out),
        Reply::Ttl(Some(ttl)) => {
            write_line(itoa::Buffer::new().format(ttl.remaining.as_millis().div_ceil(1000)), out);
        }
        Reply::Text(text) if text.contains('\n') => write_block(text.lines(), out),
        Reply::Text(line) => write_line(line, out),
        Reply::Bytes(_) => {
            write_error(
                &Error::bad_arguments("text cannot carry a file: use `maybed export`"),
                out,
            );
        }
        Reply::Error(_) | Reply::Page { .. } | Reply::Many(_) | Reply::Topology(_) => {
            write_error(&reply.failure(), out)
        }
    }
}

fn write_answers(answers: &Answers, out: &mut Vec<u8>) {
    if let Some(error) = answers.first_refusal() {
        return write_error(&error, out);
    }
    write_on_one_line(&answers.values, out);
}

#[inline]
fn write_on_one_line(answers: &[Answer], out: &mut Vec<u8>) {
    ON_ONE_LINE.write(answers, out);
    if !answers.is_empty() {
        out.pop();
    }
    out.push(b'\n');
}

/// bloomd's clients read an unknown line as No unless it starts with `Client Error: `.
#[cold]
fn write_error(error: &Error, out: &mut Vec<u8>) {
    let prefix = match error.code {
        ErrorCode::NoSuchFilter => return write_line("Filter does not exist", out),
        ErrorCode::Exists => return write_line("Exists", out),
        ErrorCode::NotClosed => return write_line("Filter is not proxied. Close it first.", out),
        ErrorCode::UnknownCommand => {
            let suggestion = suggestion_in(&error.message).unwrap_or_default();
            return write_line(&format!("Client Error: Command not supported{suggestion}"), out);
        }
        ErrorCode::BadArguments if !is_bloomd_message(&error.message) => {
            "Client Error: Bad arguments: "
        }
        _ => "Client Error: ",
    };
    out.extend_from_slice(prefix.as_bytes());
    error.write_message(out);
    out.push(b'\n');
}

fn list_line(row: &ListRow) -> String {
    let ListRow { name, prob, bytes, capacity, size } = row;
    format!("{} {prob:.6} {bytes} {capacity} {size}", escape_name(name))
}

/// A filter called END must not end the block.
fn name_line(name: &[u8]) -> Cow<'_, str> {
    if name == b"END" { r"\x45ND".into() } else { escape_name(name) }
}

/// Several of bloomd's clients fail on a line that is not exactly two words.
fn write_fields(fields: &[(String, String)], out: &mut Vec<u8>) {
    let lines = fields.iter().map(|(word, value)| {
        format!("{} {}", escape_name(word.as_bytes()), escape_name(value.as_bytes()))
    });
    write_block(lines, out);
}

fn write_block(lines: impl Iterator<Item = impl AsRef<str>>, out: &mut Vec<u8>) {
    write_line("START", out);
    lines.for_each(|line| write_line(line.as_ref(), out));
    write_line("END", out);
}

fn write_line(line: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(line.as_bytes());
    out.push(b'\n');
}
