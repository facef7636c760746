//! The variables that give a command its devices.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use emu_transport::os::ROOT_VARIABLE;
use emu_transport::os::pinning::memlock::{self, Store};
use emu_verbs::{ADDRESS_VARIABLE, Host};

use crate::library::Library;

/// Open MPI uses UCX only on the devices that this names, and the default is `mlx*` alone.
const MPI_DEVICES: &str = "OMPI_MCA_opal_common_ucx_devices";

/// gcc's AddressSanitizer insists on being the first library. ThreadSanitizer would end a forked child
/// that opens the device, since the device's threads have made its parent a threaded program.
const SANITIZER_OPTIONS: [(&str, &str); 2] =
    [("ASAN_OPTIONS", "verify_asan_link_order=0"), ("TSAN_OPTIONS", "die_after_fork=0")];

pub fn set(command: &mut Command, host: &Host, library: &Library) {
    command.envs(library.environment()).env(ROOT_VARIABLE, library.directory());
    command.env(ADDRESS_VARIABLE, host.address().to_string());
    let variable = OsStr::from_bytes(memlock::VARIABLE.to_bytes());
    match Store::start(host.memlock()) {
        Some(resource) => command.env(variable, resource),
        None => command.env_remove(variable),
    };
    for (name, ours) in SANITIZER_OPTIONS {
        // Of two settings, the later wins.
        let mut options = OsString::from(ours);
        options.extend(std::env::var_os(name).into_iter().flat_map(|own| [":".into(), own]));
        command.env(name, options);
    }
    if std::env::var_os(MPI_DEVICES).is_none() {
        let mut patterns = String::from("mlx*,emu*");
        for device in host.devices().iter().filter(|device| !device.name().starts_with("emu")) {
            patterns += &format!(",{}", device.name());
        }
        command.env(MPI_DEVICES, patterns);
    }
}
