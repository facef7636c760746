//! What we tell the user. It shares a stream with the command's output, so each line is marked.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

/// Writes to standard error, with `rdma-emu:` before each line.
pub fn say(message: impl Display) {
    let text: String = message.to_string().lines().map(|l| format!("rdma-emu: {l}\n")).collect();
    // One write keeps the command's output out of our lines. If it fails there is no one to tell.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// "1 packet", "2 packets"
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Writes a result to standard output. A reader that has had enough is no failure.
pub fn print(text: &str) -> Result<(), Failure> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::Setup(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Why the program ends without an exit status of the command's.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The command line is wrong.
    #[error("{0}")]
    Usage(String),
    /// Something of our own failed.
    #[error("{0}")]
    Setup(String),
    #[error("cannot run {0:?}: command not found")]
    CommandNotFound(std::ffi::OsString),
    #[error("cannot run {0:?}: {1}")]
    CannotExecute(std::ffi::OsString, std::io::Error),
    #[error("{}", .0.text)]
    Relayed(Relayed),
}

/// A failure in another of our processes.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Relayed {
    pub code: u8,
    pub text: String,
}

impl From<Failure> for Relayed {
    fn from(failure: Failure) -> Self {
        Self { code: failure.code(), text: failure.to_string() }
    }
}

impl From<Relayed> for Failure {
    fn from(relayed: Relayed) -> Self {
        Self::Relayed(relayed)
    }
}

impl Failure {
    /// Tells the user, and gives the exit code.
    pub fn report(self) -> ExitCode {
        say(&self);
        ExitCode::from(self.code())
    }

    /// The exit code. Those above 124 mean what they do for `env`.
    pub fn code(&self) -> u8 {
        match self {
            Self::Usage(_) => 2,
            Self::Setup(_) => 125,
            Self::CannotExecute(..) => 126,
            Self::CommandNotFound(_) => 127,
            Self::Relayed(relayed) => relayed.code,
        }
    }
}

impl From<emu_verbs::Error> for Failure {
    fn from(error: emu_verbs::Error) -> Self {
        use emu_verbs::Error;
        match error {
            Error::Range { .. }
            | Error::Config { .. }
            | Error::Invalid(_)
            | Error::DeviceName { .. }
            | Error::FaultPlace { .. } => Self::Usage(error.to_string()),
            _ => Self::Setup(error.to_string()),
        }
    }
}

impl From<clap::Error> for Failure {
    /// Keeps clap's complaint and its suggestion of a similar name, on one line.
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let complaint = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        let mut line = complaint.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        let mut tips = text.lines().filter_map(|line| line.trim().strip_prefix("tip: "));
        if let Some(tip) = tips.find(|tip| tip.contains("similar")) {
            line = format!("{line}; {tip}");
        }
        Self::Usage(format!("{line} (see --help)"))
    }
}
