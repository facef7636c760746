//! What can go wrong before there is anything to show.

/// Why a scenario, a capture or a peer cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the user gave is wrong. The message says where, and what would be right.
    #[error("{0}")]
    Input(String),
    /// The system refused something.
    #[error("cannot {action}: {error}")]
    #[non_exhaustive]
    Io {
        /// What was tried.
        action: String,
        /// The system's reason.
        error: std::io::Error,
    },
}

/// The result of most calls.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn io(action: impl Into<String>) -> impl FnOnce(std::io::Error) -> Self {
        |error| Self::Io { action: action.into(), error }
    }
}
