//! A 16-byte key for a URL, from which one can still ask whether a token was in it.
//!
//! The first 4 bytes are a hash of the whole URL. The other 12 are a Bloom filter of its tokens.
//! People store these keys, so the hashes and the layout must never change.

use std::fmt;
use std::str::FromStr;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const FILTER_BITS: u32 = 96;
/// Eleven would be best for six tokens, but would fill up sooner on longer URLs.
const BITS_PER_TOKEN: u32 = 8;

/// The key of a URL. It prints as 32 hexadecimal digits, and parses from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TokenKey(u128);

impl TokenKey {
    /// Makes the key of a URL, or of any other text.
    pub fn new(url: &[u8]) -> Self {
        let hash = u128::from(xxh3_64(url) as u32);
        Self((hash << FILTER_BITS) | bits_of_text(url))
    }

    /// Whether the URL may have had this token, in any letter case. False is certain.
    ///
    /// Text of several tokens, such as `my-shop`, asks for all of them, and text of none is
    /// always there.
    pub fn has(self, token: &[u8]) -> bool {
        let bits = bits_of_text(token);
        self.0 & bits == bits
    }

    /// The probability that [`has`](Self::has) is true for a token that the URL lacked.
    pub fn rate(self) -> f64 {
        let set = (self.0 & ((1 << FILTER_BITS) - 1)).count_ones();
        let draw = |drawn| f64::from(set.saturating_sub(drawn)) / f64::from(FILTER_BITS - drawn);
        (0..BITS_PER_TOKEN).map(draw).product()
    }

    /// The key as bytes, in the order in which it prints.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }
}

/// The lower-cased runs of letters and digits in `text`, in any script.
pub fn tokens(text: &[u8]) -> Vec<String> {
    // Sigma has two lower-case forms, chosen by its neighbours, which a lone token does not have.
    let lower = String::from_utf8_lossy(text).to_lowercase().replace('ς', "σ");
    let runs = lower.split(|character: char| !character.is_alphanumeric());
    runs.filter(|run| !run.is_empty()).map(str::to_owned).collect()
}

fn bits_of_text(text: &[u8]) -> u128 {
    tokens(text).iter().fold(0, |bits, token| bits | bits_of_token(token))
}

/// Always `BITS_PER_TOKEN` different bits, which lowers the rate and makes `rate` exact.
fn bits_of_token(token: &str) -> u128 {
    let digest = xxh3_64(token.as_bytes()).to_le_bytes();
    let (mut bits, mut draw) = (0_u128, 0);
    while bits.count_ones() < BITS_PER_TOKEN {
        bits |= 1 << (xxh3_64_with_seed(&digest, draw) % u64::from(FILTER_BITS));
        draw += 1;
    }
    bits
}

impl fmt::Display for TokenKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.0)
    }
}

/// Text that is not a token key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a token key is 32 hexadecimal digits")]
pub struct ParseTokenKeyError;

impl FromStr for TokenKey {
    type Err = ParseTokenKeyError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() != 32 || text.starts_with('+') {
            return Err(ParseTokenKeyError);
        }
        u128::from_str_radix(text, 16).map(Self).map_err(|_| ParseTokenKeyError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key_with(token_count: usize, url: usize) -> (TokenKey, Vec<String>) {
        let tokens: Vec<String> = (0..token_count).map(|index| format!("u{url}t{index}")).collect();
        (TokenKey::new(tokens.join("/").as_bytes()), tokens)
    }

    /// The observed and the reported rate, over 1,000 keys.
    fn rates_with(token_count: usize) -> (f64, f64) {
        let (mut hits, mut reported) = (0, 0.0);
        for url in 0..1000 {
            let (key, _) = key_with(token_count, url);
            hits += (0..500).filter(|probe| key.has(format!("u{url}x{probe}").as_bytes())).count();
            reported += key.rate();
        }
        (hits as f64 / 500_000.0, reported / 1000.0)
    }

    #[test]
    fn a_shop_is_not_a_bank() {
        let key = TokenKey::new(b"docs.my-shop.example");
        assert!(key.has(b"shop") && key.has(b"SHOP") && key.has(b"my-shop"));
        assert!(!key.has(b"bank") && !key.has(b"my-bank") && !key.has(b"sho"));
    }

    #[test]
    fn the_layout_is_pinned() {
        let key = TokenKey::new(b"docs.my-shop.example");
        assert_eq!(key.to_string(), "10ea256913400534018c880c0e80f001");
        assert_eq!(key.to_string().to_uppercase().parse(), Ok(key));
        assert_eq!(TokenKey::from_bytes(key.to_bytes()), key);
        for text in ["", "abc", &"g".repeat(32), &format!("+{:031}", 0)] {
            assert_eq!(text.parse::<TokenKey>(), Err(ParseTokenKeyError));
        }
    }

    #[test]
    fn a_million_urls_have_distinct_keys() {
        // Swapping the two numbers leaves the tokens the same, so only the hash tells those apart.
        let url = |index: u32| format!("https://shop.example/{}/{}", index / 1000, index % 1000);
        let mut keys: Vec<_> = (0..1_000_000).map(|i| TokenKey::new(url(i).as_bytes())).collect();
        keys.sort_unstable();
        keys.dedup();
        assert_eq!(keys.len(), 1_000_000);
    }

    #[test]
    fn a_token_that_went_in_is_never_denied() {
        for url in 0..2000 {
            let (key, tokens) = key_with(1 + url % 40, url);
            assert!(tokens.iter().all(|token| key.has(token.as_bytes())), "{tokens:?}");
        }
        let url = "https://BÜCHER.example/ΟΔΟΣ.html?İstanbul=東京_2026".as_bytes();
        let key = TokenKey::new(&[url, b"\xfflast"].concat());
        for token in ["bücher", "ΟΔΟΣ", "οδος", "İstanbul", "東京", "2026", "last"] {
            assert!(key.has(token.as_bytes()), "{token}");
        }
    }

    #[test]
    fn six_tokens_stay_under_one_in_a_thousand() {
        let (observed, reported) = rates_with(6);
        println!("six tokens: observed {observed}, reported {reported}");
        assert!(observed < 0.001 && reported < 0.001, "{observed} {reported}");
    }

    #[test]
    fn each_key_reports_its_own_rate() {
        for token_count in [12, 30] {
            let (observed, reported) = rates_with(token_count);
            println!("{token_count} tokens: observed {observed}, reported {reported}");
            assert!((observed / reported - 1.0).abs() < 0.05, "{observed} {reported}");
        }
        assert_eq!(TokenKey::new(b"://").rate(), 0.0);
        assert_eq!(key_with(500, 0).0.rate(), 1.0);
    }
}
