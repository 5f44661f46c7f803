//! A typed line as words of any bytes.

use anyhow::{Context, bail, ensure};

/// Splits at white space. A word that starts with a double quote runs to the next one, and may
/// hold `\"`, `\\` and `\xNN`. Nothing else is special, so a URL can be typed as it is.
pub fn split(line: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    let mut rest = line.trim_ascii_start();
    while !rest.is_empty() {
        let word;
        (word, rest) = match rest.strip_prefix(b"\"") {
            Some(inside) => quoted(inside)?,
            None => {
                let end = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
                (rest[..end].to_vec(), &rest[end..])
            }
        };
        words.push(word);
        rest = rest.trim_ascii_start();
    }
    Ok(words)
}

/// The inverse of [`split`] for one word.
pub fn quote(word: &[u8]) -> String {
    let shown = maybed_protocol::escape_name(word);
    if shown.as_bytes() == word && !word.starts_with(b"\"") {
        return shown.into_owned();
    }
    let escape = |&byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    format!("\"{}\"", word.iter().map(escape).collect::<String>())
}

fn quoted(mut rest: &[u8]) -> anyhow::Result<(Vec<u8>, &[u8])> {
    const ESCAPES: &str = r#"in quotes, a backslash must start \", \\ or \xNN"#;
    let digit = |byte: u8| char::from(byte).to_digit(16).context(ESCAPES);
    let mut word = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => bail!("a quote is not closed"),
            [b'"', after @ ..] => {
                let spaced = after.first().is_none_or(u8::is_ascii_whitespace);
                ensure!(spaced, "a closing quote must be followed by a space");
                return Ok((word, after));
            }
            [b'\\', byte @ (b'"' | b'\\'), after @ ..] => (*byte, after),
            [b'\\', b'x', high, low, after @ ..] => {
                ((digit(*high)? * 16 + digit(*low)?) as u8, after)
            }
            [b'\\', ..] => bail!(ESCAPES),
            [byte, after @ ..] => (*byte, after),
        };
        word.push(byte);
    }
}

#[cfg(test)]
mod tests {
    use super::{quote, split};

    #[test]
    fn only_a_leading_quote_is_special() {
        let words = split(br#" b f #a it's a\b 5" "x \"y\"\x0a" "" "#).unwrap();
        let expected = ["b", "f", "#a", "it's", "a\\b", "5\"", "x \"y\"\n", ""];
        assert_eq!(words, expected.map(str::as_bytes));
        for bad in [r#""a"#, r#""a"b"#, r#""\n""#, r#""\xg0""#] {
            assert!(split(bad.as_bytes()).is_err(), "{bad}");
        }
    }

    #[test]
    fn quoted_words_come_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let length = random.usize(..6);
            let word: Vec<u8> =
                (0..length).map(|_| *random.choice(b"ax \"\\\n\xc3\xa9\xff").unwrap()).collect();
            assert_eq!(split(quote(&word).as_bytes()).unwrap(), [word]);
        }
    }
}
