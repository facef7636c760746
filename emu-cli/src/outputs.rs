//! Where a story goes: the terminal, and the files of `--pcap` and `--html`.

use crate::message::Failure;
use clap::builder::{PathBufValueParser, TypedValueParser};
use emu_teach::Style;
use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

impl From<emu_teach::Error> for Failure {
    fn from(error: emu_teach::Error) -> Self {
        let message = emu_teach::printable(&error.to_string());
        match error {
            emu_teach::Error::Input(_) => Self::Usage(message),
            _ => Self::Setup(message),
        }
    }
}

/// The style that suits a stream: its width and colours if it is a terminal.
pub fn style(stream: impl AsFd + IsTerminal, all: bool) -> Style {
    let (mut style, variable) = (Style::default(), |name| std::env::var(name).unwrap_or_default());
    let width = rustix::termios::tcgetwinsize(&stream).ok().map(|size| size.ws_col.into());
    style.columns = width.filter(|&width| width > 0).unwrap_or(style.columns);
    style.color =
        stream.is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
    style.all = all;
    style
}

/// Reads the name of a file to write.
pub fn file_name() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str() == "-" {
        true => Err("standard output is in use: name a file, or ./- for one of that name"),
        false => Ok(path),
    })
}

/// What tells a regular file from every other.
pub type Identity = Option<(u64, u64)>;

pub fn identity(file: io::Result<Metadata>) -> Identity {
    file.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
}

/// A file that is known to be writable. It keeps what it holds until it is written, and if it was
/// made for this and is never written, it goes again.
pub struct Output {
    file: File,
    path: PathBuf,
    is_ours: bool,
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot write {}: {error}", path.display()))
}

impl Output {
    /// Opens the file of `flag`, unless it is among `taken`, to which it is added.
    pub fn open(
        flag: &str,
        path: Option<&Path>,
        taken: &mut Vec<Identity>,
    ) -> Result<Option<Self>, Failure> {
        let Some(path) = path else { return Ok(None) };
        if identity(path.metadata()).is_some_and(|own| taken.contains(&Some(own))) {
            let reason = "is an input or another output: give it a file of its own";
            return Err(Failure::Usage(format!("{flag} {} {reason}", path.display())));
        }
        let is_ours = path.symlink_metadata().is_err();
        let file = File::options()
            .create(true)
            .append(true)
            .open(path)
            .map_err(|error| unwritable(path, error))?;
        taken.push(identity(file.metadata()));
        Ok(Some(Self { file, path: path.into(), is_ours }))
    }

    pub fn write(mut self, bytes: &[u8]) -> Result<(), Failure> {
        // A pipe or a terminal cannot be emptied, and need not be.
        let _ = self.file.set_len(0);
        self.file.write_all(bytes).map_err(|error| unwritable(&self.path, error))?;
        self.is_ours = false;
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_ours {
            let _ = fs::remove_file(&self.path);
        }
    }
}
