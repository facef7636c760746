//! `--stats`: the host's counters as JSON, laid out as sysfs has them.

use crate::message::Failure;
use emu_verbs::Host;
use serde_json::json;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Raised only for a change that an older reader would misread.
const FORMAT: u32 = 1;

pub struct StatsFile(File, PathBuf);

fn unwritable(path: &Path, error: io::Error) -> Failure {
    Failure::Setup(format!("cannot write the counters to {}: {error}", path.display()))
}

impl StatsFile {
    /// Creates the file, so that a bad path is found before anything runs.
    pub fn create(path: &Path) -> Result<Self, Failure> {
        Ok(Self(File::create(path).map_err(|error| unwritable(path, error))?, path.to_owned()))
    }

    pub fn write(mut self, host: &Host) -> Result<(), Failure> {
        let mut stats = json!({ "format": FORMAT, "seed": host.seed() });
        for device in host.devices() {
            for port in 1..=device.port_count() {
                for (directory, name, value) in device.port_counters(port)?.files() {
                    stats["devices"][device.name()]["ports"][port.to_string()][directory][name] =
                        value.into();
                }
            }
        }
        self.0
            .write_all(format!("{stats:#}\n").as_bytes())
            .map_err(|error| unwritable(&self.1, error))
    }
}
