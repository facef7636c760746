//! Values that users pick by name, in any letter case.

/// Why a word is not one of the choices.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{word:?} is not {what}: the choices are {choices}")]
pub struct ChoiceError {
    word: String,
    what: &'static str,
    choices: String,
}

impl ChoiceError {
    #[doc(hidden)]
    pub fn new(word: &str, what: &'static str, choices: &[&str]) -> Self {
        Self { word: word.to_owned(), what, choices: choices.join(", ") }
    }
}

/// A value in a file, with quotes or without, so that either gets the list of choices.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(untagged, expecting = "give a word or a whole number")]
pub enum Word {
    /// With quotes.
    Text(String),
    /// Without.
    Number(i64),
    /// Without, and past 63 bits.
    Large(u64),
}

impl std::fmt::Display for Word {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Large(number) => number.fmt(f),
        }
    }
}

/// Declares an enum whose names serve its messages, the command line and configuration files.
macro_rules! choices {
    ($(#[$meta:meta])* $name:ident, $what:literal {
        $($(#[$doc:meta])* $variant:ident $(= $code:literal)? => $text:literal,)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(into = "&str", try_from = "crate::types::Word")]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant $(= $code)?,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        impl From<$name> for &str {
            fn from(value: $name) -> Self {
                match value {
                    $($name::$variant => $text,)*
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad((*self).into())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::types::ChoiceError;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                let named = |value: &Self| word.trim().eq_ignore_ascii_case((*value).into());
                let found = Self::ALL.iter().copied().find(named);
                found.ok_or_else(|| Self::Err::new(word, $what, &[$($text),*]))
            }
        }

        #[doc(hidden)]
        impl TryFrom<$crate::types::Word> for $name {
            type Error = $crate::types::ChoiceError;

            fn try_from(word: $crate::types::Word) -> Result<Self, Self::Error> {
                word.to_string().parse()
            }
        }
    };
}

pub(crate) use choices;
