//! The words that name an enum's values.

/// Implements `ALL`, `WORDS`, `Display` and `FromStr`, in any letter case, from one list of words.
macro_rules! words {
    ($type:ident, $option:literal: $($variant:ident = $word:literal),+) => {
        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// The word for each value.
            pub const WORDS: &[&str] = &[$($word),+];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::OptionError;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                $(if word.eq_ignore_ascii_case($word) { return Ok(Self::$variant); })+
                let valid = format!("one of {}", Self::WORDS.join(", "));
                Err($crate::SettingsError::new($option, valid).into())
            }
        }
    };
}
pub(crate) use words;
