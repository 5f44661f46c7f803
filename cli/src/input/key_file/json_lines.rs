//! One field of JSON Lines.
//!
//! A string gives its decoded text. A number or a boolean gives its text as written, so that
//! `1.50` and integers beyond 64 bits keep their digits.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Entry;
use super::error::{JsonProblem, Problem, excerpt, quoted_names};
use super::text::{Text, is_blank, whole_lines, without_bom};

pub(super) struct JsonLines {
    text: Text,
    /// `None` if each line is itself a string or a number.
    field: Option<String>,
    key: String,
}

impl JsonLines {
    pub(super) fn new(text: Text, field: Option<String>) -> Self {
        Self { text, field, key: String::new() }
    }

    pub(super) fn next_entry(&mut self) -> Result<Option<Entry<'_>>, Problem> {
        while let Some((length, ending)) = self.text.peek_line()? {
            let key = key_of(&self.text.pending()[..length], self.field.as_deref())
                .map_err(|problem| Problem::Json { line: self.text.line_at(0), problem })?;
            if let Some(key) = key {
                self.key.clear();
                self.key.push_str(&key);
                let line = without_bom(&self.text.consume(length + ending)[..length]);
                return Ok(Some(Entry { key: self.key.as_bytes(), line }));
            }
            self.text.consume(length + ending);
        }
        Ok(None)
    }

    pub(super) fn may_wait(&self) -> bool {
        let mut lines = whole_lines(self.text.pending());
        lines.all(|line| matches!(key_of(line, self.field.as_deref()), Ok(None)))
    }
}

/// `None` for a blank line, a null and a blank string.
fn key_of<'a>(line: &'a [u8], field: Option<&str>) -> Result<Option<Cow<'a, str>>, JsonProblem> {
    let line = without_bom(line);
    if is_blank(line) {
        return Ok(None);
    }
    let line = str::from_utf8(line).map_err(|_| JsonProblem::NotUtf8)?;
    let value = match field {
        Some(path) => lookup(line, path)?,
        None => parse::<&RawValue>(line)?.get(),
    };
    match value.as_bytes().first() {
        Some(b'n') => Ok(None),
        Some(b'"') => Ok(Some(parse::<Name>(value)?.0).filter(|key| !is_blank(key.as_bytes()))),
        Some(b'{' | b'[') => Err(JsonProblem::NotAKey { value: excerpt(value.as_bytes()) }),
        _ => Ok(Some(value.into())),
    }
}

/// The JSON text of the value at `path`, which is a field's name or names joined by dots.
fn lookup<'a>(object: &'a str, path: &str) -> Result<&'a str, JsonProblem> {
    let fields: Fields = parse(object)?;
    if let Some(value) = fields.get(path)? {
        return Ok(value);
    }
    if let Some((outer, inner)) = path.split_once('.') {
        match fields.get(outer)? {
            Some("null") => return Ok("null"),
            Some(value) if value.starts_with('{') => return lookup(value, inner),
            _ => {}
        }
    }
    let found = quoted_names(fields.0.iter().map(|(name, _)| name.0.as_bytes()));
    Err(JsonProblem::MissingField { field: path.to_owned(), found })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, JsonProblem> {
    serde_json::from_str(json).map_err(|error| {
        // The parser sees one line, so its own line number would mislead.
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        JsonProblem::Invalid { cause: excerpt(cause.as_bytes()) }
    })
}

/// A string that is borrowed unless it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's fields, unparsed. A map would hide a repeated name.
struct Fields<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'a> Fields<'a> {
    /// Letter case counts only where it tells two fields apart, as in a table's header.
    fn get(&self, wanted: &str) -> Result<Option<&'a str>, JsonProblem> {
        for is_same in [<str as PartialEq>::eq, str::eq_ignore_ascii_case] {
            let mut matches = self.0.iter().filter(|(name, _)| is_same(&name.0, wanted));
            match (matches.next(), matches.next()) {
                (Some((_, value)), None) => return Ok(Some(value.get())),
                (Some(_), Some(_)) => {
                    return Err(JsonProblem::RepeatedField { field: wanted.to_owned() });
                }
                (None, _) => {}
            }
        }
        Ok(None)
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
