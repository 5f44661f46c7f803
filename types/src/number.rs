//! Numbers as people type them: `10M`, `1e6`, `1_000_000`, `1%`, `1/1000`.
//!
//! Digits are never rounded on the way, so `0.1%` is the same float as `0.001`, and a count is
//! exact or refused.

use std::fmt::Display;
use std::ops::RangeInclusive;

/// Room for a float that is printed with all its digits.
const MAX_WORD_BYTES: usize = 256;
const A_COUNT: &str = "a whole number, such as 250000, 250_000, 2.5e5 or 250k";
const A_REAL: &str = "a number, such as 0.001, 1e-3, 0.1% or 1/1000";

/// A word that is not the number that was wanted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it must be {valid}")]
pub struct NumberError {
    /// What it must be, to follow "must be".
    pub valid: String,
}

/// Reads a whole number from 0 and below 2^64.
pub fn parse_count(word: &str) -> Result<u64, NumberError> {
    parse_count_in(word, 0..=u64::MAX)
}

/// Reads a whole number within a range.
pub fn parse_count_in<T>(word: &str, range: RangeInclusive<T>) -> Result<T, NumberError>
where
    T: TryFrom<u64> + PartialOrd + Display,
{
    let decimal = Decimal::read(word, A_COUNT)?;
    if has_thousands_point(word) {
        return Err(must_be(format!(
            "a whole number without a point, which may mark thousands or decimals: write {} or {}",
            word.replace('.', "_"),
            word.split('.').next().unwrap_or_default()
        )));
    }
    if word.ends_with('%') || !decimal.is_whole() {
        return Err(must_be(A_COUNT));
    }
    let count = decimal.to_count().and_then(|count| T::try_from(count).ok());
    count
        .filter(|count| range.contains(count))
        .ok_or_else(|| must_be(format!("a whole number from {} to {}", range.start(), range.end())))
}

/// Reads a finite number, which may also be a percentage or a fraction.
pub fn parse_real(word: &str) -> Result<f64, NumberError> {
    let real = match word.split_once('/') {
        None => Decimal::read(word, A_REAL)?.to_real(),
        Some((part, whole)) => parse_term(part.trim())? / parse_term(whole.trim())?,
    };
    if real.is_finite() { Ok(real) } else { Err(must_be(A_REAL)) }
}

/// Nobody divides by `1.000` to mean one.
fn parse_term(word: &str) -> Result<f64, NumberError> {
    match has_thousands_point(word) {
        true => parse_count(word).map(|count| count as f64),
        false => Decimal::read(word, A_REAL).map(|decimal| decimal.to_real()),
    }
}

/// `digits` times ten to the `exponent`. The digits do not end in 0, so zero has none.
struct Decimal {
    is_negative: bool,
    digits: String,
    exponent: i32,
}

impl Decimal {
    fn read(word: &str, valid: &str) -> Result<Self, NumberError> {
        let word = Some(word).filter(|word| word.len() <= MAX_WORD_BYTES).unwrap_or_default();
        Self::parse(word).ok_or_else(|| must_be(ambiguity(word).unwrap_or(valid)))
    }

    fn parse(word: &str) -> Option<Self> {
        let scale = match word.as_bytes().last()? {
            b'%' => -2,
            b'k' | b'K' => 3,
            b'M' => 6,
            b'g' | b'G' => 9,
            b't' | b'T' => 12,
            _ => 0,
        };
        let word = &word[..word.len() - usize::from(scale != 0)];
        let (mantissa, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
        let unsigned = mantissa.strip_prefix(['+', '-']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (digits_of(whole)?, digits_of(fraction)?);
        let all = Some(whole + &fraction).filter(|all| !all.is_empty())?;
        let digits = all.trim_end_matches('0');
        let shift = (all.len() - digits.len()) as i32 - fraction.len() as i32;
        Some(Self {
            is_negative: mantissa.starts_with('-'),
            digits: digits.to_owned(),
            exponent: i32::from(exponent.parse::<i16>().ok()?) + scale + shift,
        })
    }

    fn is_whole(&self) -> bool {
        self.digits.is_empty() || self.exponent >= 0
    }

    fn to_count(&self) -> Option<u64> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let power = 10_u64.checked_pow(self.exponent.try_into().ok()?)?;
        self.digits.parse::<u64>().ok()?.checked_mul(power).filter(|_| !self.is_negative)
    }

    fn to_real(&self) -> f64 {
        let sign = if self.is_negative { "-" } else { "" };
        format!("{sign}0{}e{}", self.digits, self.exponent).parse().unwrap_or(f64::NAN)
    }
}

/// The digits of a run, which may have single underscores between them.
fn digits_of(run: &str) -> Option<String> {
    let is_group = |group: &str| !group.is_empty() && group.bytes().all(|b| b.is_ascii_digit());
    (run.is_empty() || run.split('_').all(is_group)).then(|| run.replace('_', ""))
}

/// `1.000` is a thousand in much of the world.
fn has_thousands_point(word: &str) -> bool {
    word.trim_start_matches('+').split_once('.').is_some_and(|(before, after)| {
        (1..=3).contains(&before.len())
            && !before.starts_with('0')
            && after.len() == 3
            && before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_digit())
    })
}

/// What to write in place of a word that has two readings.
fn ambiguity(word: &str) -> Option<&'static str> {
    let is_number = |word: &str| Decimal::parse(word).is_some();
    if word.contains(',') && is_number(&word.replace(',', "")) {
        Some(
            "written without commas, which may mark thousands or decimals: write 1_000 for a thousand, and a point before decimals",
        )
    } else if word.strip_suffix('m').is_some_and(is_number) {
        Some("written without m, which may mean millions or thousandths: write M for millions")
    } else if word.strip_suffix(['b', 'B']).is_some_and(is_number) {
        Some("written without B, which may mean billions or bytes: write G for billions")
    } else {
        None
    }
}

fn must_be(valid: impl Into<String>) -> NumberError {
    NumberError { valid: valid.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact() {
        for word in "2500000 +2500000 2_500_000 2.5e6 25E+5 2.5M 2500k 0.0025G 2500000.0 2500000. \
                     2500000.000 25000000e-1 2.500M"
            .split(' ')
        {
            assert_eq!(parse_count(word), Ok(2_500_000), "{word}");
        }
        // No float holds these.
        assert_eq!(parse_count("1.8446744073709551615e19"), Ok(u64::MAX));
        assert_eq!(parse_count("9007.199254740993T"), Ok((1 << 53) + 1));
        assert_eq!(["0", "0.0", "0e-999", "0.000"].map(parse_count), [const { Ok(0) }; 4]);
    }

    #[test]
    fn a_count_that_is_inexact_or_has_two_readings_is_refused_with_the_cause() {
        for (words, cause) in [
            ("1.5 1.2345k 1e-1 100% 4/2", "such as 250000"),
            (" . _1 1_ 1__0 1_.0 1e e5 k 1kk 10Mi 0x10 inf ١ 1é 1e99999", "such as 250000"),
            ("18446744073709551616 1e20 1e32767 -1", "from 0 to 18446744073709551615"),
            ("20.000", "write 20_000 or 20"),
            ("20.500", "write 20_500 or 20"),
            ("1,000 1,5k", "commas"),
            ("10m", "write M"),
            ("1B 2b", "write G"),
        ] {
            for word in words.split(' ') {
                let error = parse_count(word).unwrap_err().to_string();
                assert!(error.contains(cause), "{word}: {error}");
            }
        }
        assert_eq!(
            parse_count_in("1k", 1..=255_u8).unwrap_err().valid,
            "a whole number from 1 to 255"
        );
    }

    #[test]
    fn every_way_to_write_a_share_gives_the_same_float() {
        for word in ["0.001", ".001", "1e-3", "1.0E-3", "0.1%", "1/1000", "1 / 1k", "0.001_0"] {
            assert_eq!(parse_real(word), Ok(0.001), "{word}");
        }
        // Dividing by 100 would give another float for many of these.
        for n in 0..10_000 {
            let percent = format!("{}.{:02}%", n / 100, n % 100);
            assert_eq!(parse_real(&percent), Ok(format!("0.{n:04}").parse().unwrap()), "{percent}");
        }
        for word in
            ["", "%", "nan", "inf", "1e999", "1/0", "0/0", "1/2/3", "1%%", "0,01", "1/1.000"]
        {
            assert!(parse_real(word).is_err(), "{word}");
        }
    }
}
