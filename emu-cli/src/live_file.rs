//! A file that is rewritten while a command runs, since a job that hangs is ended by SIGKILL.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::message::Failure;
use crate::outputs::identity;

#[derive(Clone)]
pub struct LiveFile {
    file: Arc<File>,
    path: PathBuf,
    /// "the counters to run.json"
    description: String,
    /// It is a pipe or a terminal, or has the command's output too.
    is_stream: bool,
}

fn unwritable(description: &str, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot write {description}: {error}"))
}

impl LiveFile {
    /// What the file holds is kept until it is written.
    pub fn open(what: &str, path: &Path) -> Result<Self, Failure> {
        let description = format!("{what} to {}", path.display());
        let file = File::options().create(true).write(true).truncate(false).open(path);
        let file = file.map_err(|error| unwritable(&description, error))?;
        let own = identity(file.metadata());
        let output = [io::stdout().as_fd(), io::stderr().as_fd()]
            .into_iter()
            .filter_map(|fd| fd.try_clone_to_owned().ok().map(File::from))
            .find(|output| own.is_some() && identity(output.metadata()) == own);
        let is_stream = own.is_none() || output.is_some();
        Ok(Self { file: output.unwrap_or(file).into(), path: path.into(), description, is_stream })
    }

    /// Takes out what an earlier run has left.
    pub fn clear(&self) {
        // A file that cannot be written is reported when there is something to write.
        let _ = (!self.is_stream).then(|| self.file.set_len(0));
    }

    /// Writes whatever `news` gives, now and after each interval. A stream is written only at the end.
    pub fn follow(
        &self,
        interval: Duration,
        mut news: impl FnMut() -> Option<String> + Send + 'static,
    ) -> Result<Following, Failure> {
        let (file, (end, ended)) = (self.clone(), mpsc::channel());
        // Only the last write's failure is reported.
        let mut refresh =
            move || _ = (!file.is_stream).then(&mut news).flatten().map(|text| file.replace(&text));
        refresh();
        let thread = emu_transport::os::thread::spawn("rdma-emu-file", move || {
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                refresh();
            }
        });
        let thread = thread.map_err(|error| unwritable(&self.description, error))?;
        Ok(Following { file: self.clone(), thread, end })
    }

    /// Writes over the old text, so that the file is never empty and needs no second one beside it.
    fn replace(&self, text: &str) -> io::Result<()> {
        let old_length = self.file.metadata()?.len();
        // Spaces keep a shorter text valid until the file has been cut.
        let padding = " ".repeat((old_length as usize).saturating_sub(text.len()).min(text.len()));
        self.file.write_all_at(format!("{text}{padding}").as_bytes(), 0)?;
        self.file.set_len(text.len() as u64)
    }
}

/// A [`LiveFile`] that is being kept up to date.
pub struct Following {
    file: LiveFile,
    thread: JoinHandle<()>,
    end: Sender<()>,
}

impl Following {
    pub fn finish(self, text: &str) -> Result<(), Failure> {
        drop(self.end);
        let _ = self.thread.join();
        let written = match self.file.is_stream {
            true => (&*self.file.file).write_all(text.as_bytes()),
            // The command may have removed the file, or put another in its place.
            false if identity(self.file.path.metadata()) != identity(self.file.file.metadata()) => {
                std::fs::write(&self.file.path, text)
            }
            false => self.file.replace(text),
        };
        written.map_err(|error| unwritable(&self.file.description, error))
    }
}
