//! The tree that stands for `/sys/class/infiniband` under a run.
//!
//! It gives the names. The library gives a counter's value when its file is opened.

use crate::message::Failure;
use emu_verbs::Host;
use std::fs;
use std::path::{Path, PathBuf};

/// The library reads this too.
const ROOT_VARIABLE: &str = "RDMA_EMU_ROOT";

/// Makes the tree under `root`, and returns the variable that leads the library to it.
pub fn create(root: &Path, host: &Host) -> Result<(&'static str, PathBuf), Failure> {
    let failed = |error| {
        Failure::Setup(format!("cannot make the sysfs tree in {}: {error}", root.display()))
    };
    for device in host.devices() {
        for port in 1..=device.port_count() {
            let place = root.join(format!("sys/class/infiniband/{}/ports/{port}", device.name()));
            for (directory, name, _) in device.port_counters(port)?.files() {
                let directory = place.join(directory);
                fs::create_dir_all(&directory)
                    .and_then(|()| fs::write(directory.join(name), ""))
                    .map_err(failed)?;
            }
        }
    }
    Ok((ROOT_VARIABLE, root.to_owned()))
}
