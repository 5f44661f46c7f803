//! A script's result or error reply as RESP, converted as Redis does.

use mlua::{Error, Result, Table, Value};

use crate::bounds::{Stop, Watch};

/// Also what ends a table that contains itself.
const MAX_DEPTH: usize = 64;
/// Of a status or an error, which may be any string that a script has made.
const MAX_LINE_BYTES: usize = 1024;

pub struct Reply<'w> {
    pub bytes: Vec<u8>,
    pub max_bytes: usize,
    pub is_resp3: bool,
    pub watch: &'w Watch,
}

/// An error reply, on its way up a script's stack.
#[derive(Debug)]
pub struct CommandError(pub String);

impl Reply<'_> {
    /// Runs no code of the script's, since it heeds no metatable.
    pub fn write(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Boolean(true) => self.number(b':', 1),
            Value::Integer(number) => self.number(b':', *number),
            Value::Number(number) => self.number(b':', *number as i64),
            Value::String(text) => self.string(&text.as_bytes())?,
            Value::Table(_) if depth >= MAX_DEPTH => {
                return Err(refusal(&format!("ERR a reply nests at most {MAX_DEPTH} tables")));
            }
            Value::Table(table) => self.table(table, depth + 1)?,
            _ if self.is_resp3 => self.bytes.extend_from_slice(b"_\r\n"),
            _ => self.number(b'$', -1),
        }
        self.require_room(0)
    }

    fn table(&mut self, table: &Table, depth: usize) -> Result<()> {
        self.watch.check()?;
        for (field, marker) in [("err", b'-'), ("ok", b'+')] {
            if let Value::String(text) = table.raw_get(field)? {
                write_line(marker, &text.as_bytes(), &mut self.bytes);
                return Ok(());
            }
        }
        match table.raw_get("double")? {
            Value::Integer(number) => return self.double(number as f64),
            Value::Number(number) => return self.double(number),
            _ => {}
        }
        let (start, mut count) = (self.bytes.len(), 0);
        let mut write = |value: Value| {
            count += 1;
            if count % 1024 == 0 {
                self.watch.check()?;
            }
            self.write(&value, depth)
        };
        let marker = if let Value::Table(map) = table.raw_get("map")? {
            map.for_each(|key, value| write(key).and_then(|()| write(value)))?;
            b'%'
        } else if let Value::Table(set) = table.raw_get("set")? {
            set.for_each(|member, _: Value| write(member))?;
            b'~'
        } else {
            table.sequence_values().try_for_each(|element| write(element?))?;
            b'*'
        };
        let elements_bytes = self.bytes.len() - start;
        match (marker, self.is_resp3) {
            (b'%', true) => self.number(marker, count / 2),
            (_, true) => self.number(marker, count),
            (_, false) => self.number(b'*', count),
        }
        self.bytes[start..].rotate_left(elements_bytes);
        Ok(())
    }

    fn double(&mut self, number: f64) -> Result<()> {
        if !self.is_resp3 {
            return self.string(format_number(number).as_bytes());
        }
        write_line(b',', format_number(number).as_bytes(), &mut self.bytes);
        Ok(())
    }

    fn string(&mut self, text: &[u8]) -> Result<()> {
        self.require_room(text.len())?;
        self.number(b'$', text.len());
        self.bytes.extend_from_slice(text);
        self.bytes.extend_from_slice(b"\r\n");
        Ok(())
    }

    fn number(&mut self, marker: u8, number: impl itoa::Integer) {
        write_line(marker, itoa::Buffer::new().format(number).as_bytes(), &mut self.bytes);
    }

    fn require_room(&self, more_bytes: usize) -> Result<()> {
        match self.bytes.len() + more_bytes > self.max_bytes {
            true => Err(self.watch.stop(Stop::Reply)),
            false => Ok(()),
        }
    }
}

/// The error that raises this reply in a script.
pub fn refusal(line: &str) -> Error {
    Error::external(CommandError(line.to_owned()))
}

impl std::fmt::Display for CommandError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for CommandError {}

/// Appends a value of one line, with no byte that could end it early.
pub fn write_line(marker: u8, text: &[u8], out: &mut Vec<u8>) {
    let printable = |byte: &u8| if byte.is_ascii_control() { b' ' } else { *byte };
    out.push(marker);
    out.extend(text.iter().take(MAX_LINE_BYTES).map(printable));
    out.extend_from_slice(b"\r\n");
}

/// A number as Redis words it in a command. Other digits would be another key.
pub fn format_number(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() <= 2_f64.powi(62) {
        return itoa::Buffer::new().format(number as i64).to_owned();
    }
    let scientific = format!("{number:e}").to_lowercase();
    let Some((mantissa, Ok(exponent))) =
        scientific.split_once('e').map(|(mantissa, exponent)| (mantissa, exponent.parse::<i32>()))
    else {
        return scientific;
    };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let is_plain = match exponent - (digits - 1) {
        zeros @ 0.. => zeros < 8,
        decimals => decimals > -7 || exponent.abs() < 4,
    };
    if is_plain { number.to_string() } else { format!("{mantissa}e{exponent:+}") }
}
