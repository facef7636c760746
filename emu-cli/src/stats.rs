//! `--stats`: the host's counters as JSON, laid out as sysfs has them.

use crate::message::Failure;
use emu_verbs::{Host, Port};
use serde_json::{Value, json};
use std::fs::{File, Metadata};
use std::io::{self, Write};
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

pub struct StatsFile(File, PathBuf);

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot write the counters to {}: {error}", path.display()))
}

impl StatsFile {
    /// Finds a bad path before anything runs. What the file holds is kept until it is written.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let file = File::options().create(true).write(true).truncate(false).open(path);
        Ok(Self(file.map_err(|error| unwritable(path, error))?, path.to_owned()))
    }

    /// Whether `path` leads to the same regular file.
    pub fn is(&self, path: &Path) -> bool {
        let identity = |file: io::Result<Metadata>| {
            file.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
        };
        identity(path.metadata()).is_some_and(|other| Some(other) == identity(self.0.metadata()))
    }

    /// Keeps the file up to date from now on. A pipe or a terminal is written only at the end.
    pub fn follow(self, host: &Host) -> Result<Following, Failure> {
        let (host, path, (end, ended)) = (host.clone(), self.1.clone(), mpsc::channel());
        let is_regular = self.0.metadata().is_ok_and(|file| file.is_file());
        // Only the last write's failure is reported.
        let refresh = move |stats: &Self, host: &Host| _ = is_regular.then(|| stats.replace(host));
        refresh(&self, &host);
        let follow = move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                refresh(&self, &host);
            }
            match is_regular {
                true => self.replace(&host),
                false => (&self.0).write_all(text(&host).as_bytes()),
            }
        };
        let thread = emu_transport::thread::spawn("rdma-emu-stats", follow);
        Ok(Following { thread: thread.map_err(|error| unwritable(&path, error))?, end, path })
    }

    /// Writes over the old text, so that the file is never empty and needs no second one beside it.
    fn replace(&self, host: &Host) -> io::Result<()> {
        let (text, old_length) = (text(host), self.0.metadata()?.len());
        // Counters can be cleared. Spaces keep a shorter text valid until the file has been cut.
        let padding = " ".repeat((old_length as usize).saturating_sub(text.len()).min(text.len()));
        self.0.write_all_at(format!("{text}{padding}").as_bytes(), 0)?;
        self.0.set_len(text.len() as u64)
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
