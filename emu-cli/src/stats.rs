//! `--stats`: the host's counters as JSON, laid out as sysfs has them.

use crate::message::Failure;
use emu_verbs::{Host, Port};
use serde_json::{Value, json};
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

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
        let file = File::options().create(true).append(true).open(path);
        Ok(Self(file.map_err(|error| unwritable(path, error))?, path.to_owned()))
    }

    /// Whether `path` leads to the same regular file.
    pub fn is(&self, path: &Path) -> bool {
        let identity = |file: io::Result<Metadata>| {
            file.ok().filter(Metadata::is_file).map(|file| (file.dev(), file.ino()))
        };
        identity(path.metadata()).is_some_and(|other| Some(other) == identity(self.0.metadata()))
    }

    pub fn write(mut self, host: &Host) -> Result<(), Failure> {
        let stats = counters(host, |_| json!({}));
        // A pipe or a terminal cannot be emptied, and need not be.
        let _ = self.0.set_len(0);
        self.0
            .write_all(format!("{stats:#}\n").as_bytes())
            .map_err(|error| unwritable(&self.1, error))
    }
}
