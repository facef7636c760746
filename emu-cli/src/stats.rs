//! `--stats`: the host's counters as JSON, laid out as sysfs has them.

use crate::message::Failure;
use emu_verbs::{Host, Port};
use serde_json::{Value, json};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

/// How often the file is written while the command runs. A job that hangs is ended by SIGKILL.
const INTERVAL: Duration = Duration::from_millis(500);

/// Each port's counters, beside what `describe` says of it.
pub fn counters(host: &Host, describe: impl Fn(&Port) -> Value) -> Value {
    let mut stats = json!({ "format": FORMAT, "seed": host.seed() });
    for device in host.devices() {
        for port in device.ports() {
            let entry = &mut stats["devices"][device.name()]["ports"][port.number().to_string()];
            *entry = describe(&port);
            for (directory, name, value) in port.counters().files() {
                entry[directory][name] = value.into();
            }
        }
    }
    stats
}

pub struct StatsFile {
    file: File,
    path: PathBuf,
    /// It is a pipe or a terminal, or has the command's output too.
    is_stream: bool,
}

/// What tells one regular file from another.
fn identity(file: io::Result<Metadata>) -> Option<(u64, u64)> {
    file.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
}

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot write the counters to {}: {error}", path.display()))
}

impl StatsFile {
    /// Finds a bad path before anything runs. What the file holds is kept until it is written.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = File::options().create(true).write(true).truncate(false).open(path);
        let file = file.map_err(|error| unwritable(path, error))?;
        let own = identity(file.metadata());
        let output = [io::stdout().as_fd(), io::stderr().as_fd()]
            .into_iter()
            .filter_map(|fd| fd.try_clone_to_owned().ok().map(File::from))
            .find(|output| own.is_some() && identity(output.metadata()) == own);
        let is_stream = own.is_none() || output.is_some();
        Ok(Self { file: output.unwrap_or(file), path: path.to_owned(), is_stream })
    }

    /// Whether `path` leads to the same regular file.
    pub fn is(&self, path: &Path) -> bool {
        identity(path.metadata()).is_some_and(|other| Some(other) == identity(self.file.metadata()))
    }

    /// Keeps the file up to date from now on. A stream is written only at the end.
    pub fn follow(self, host: &Host) -> Result<Following, Failure> {
        let (host, path, (end, ended)) = (host.clone(), self.path.clone(), mpsc::channel());
        let is_regular = !self.is_stream;
        // Only the last write's failure is reported.
        let refresh = move |stats: &Self, host: &Host| _ = is_regular.then(|| stats.replace(host));
        refresh(&self, &host);
        let follow = move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                refresh(&self, &host);
            }
            match is_regular {
                true => self.replace(&host),
                false => (&self.file).write_all(text(&host).as_bytes()),
            }
        };
        let thread = emu_transport::os::thread::spawn("rdma-emu-stats", follow);
        Ok(Following { thread: thread.map_err(|error| unwritable(&path, error))?, end, path })
    }

    /// Writes over the old text, so that the file is never empty and needs no second one beside it.
    fn replace(&self, host: &Host) -> io::Result<()> {
        let (text, old_length) = (text(host), self.file.metadata()?.len());
        // Counters can be cleared. Spaces keep a shorter text valid until the file has been cut.
        let padding = " ".repeat((old_length as usize).saturating_sub(text.len()).min(text.len()));
        self.file.write_all_at(format!("{text}{padding}").as_bytes(), 0)?;
        self.file.set_len(text.len() as u64)
    }
}

fn text(host: &Host) -> String {
    format!("{:#}\n", counters(host, |_| json!({})))
}

/// A [`StatsFile`] that is being kept up to date.
pub struct Following {
    thread: JoinHandle<io::Result<()>>,
    end: Sender<()>,
    path: PathBuf,
}

impl Following {
    /// Writes the final counters.
    pub fn finish(self) -> Result<(), Failure> {
        drop(self.end);
        let written =
            self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")));
        written.map_err(|error| unwritable(&self.path, error))
    }
}
