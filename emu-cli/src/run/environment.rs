//! The variables that give a command its devices.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use emu_transport::os::ROOT_VARIABLE;
use emu_transport::os::pinning::memlock::{self, Store};
use emu_verbs::{ADDRESS_VARIABLE, Host};

use crate::library::Library;

/// Open MPI prefers UCX only on the devices whose drivers this names, and the default is `mlx*` alone.
const MPI_DEVICES: &str = "OMPI_MCA_opal_common_ucx_devices";

/// gcc's AddressSanitizer insists on being the first library. ThreadSanitizer would end a forked child
/// that opens the device, since the device's threads have made its parent a threaded program.
const SANITIZER_OPTIONS: [(&str, &str); 2] =
    [("ASAN_OPTIONS", "verify_asan_link_order=0"), ("TSAN_OPTIONS", "die_after_fork=0")];

pub type Variables = Vec<(OsString, OsString)>;

/// Those that are the same on every node of a cluster. `root` is the directory for emulated files.
pub fn common(library: &Library, root: &Path) -> Variables {
    let mut variables: Variables =
        library.environment().map(|(name, value)| (name.into(), value)).into();
    variables.push((ROOT_VARIABLE.into(), root.into()));
    for (name, ours) in SANITIZER_OPTIONS {
        // Of two settings, the later wins.
        let mut options = OsString::from(ours);
        options.extend(std::env::var_os(name).into_iter().flat_map(|own| [":".into(), own]));
        variables.push((name.into(), options));
    }
    if std::env::var_os(MPI_DEVICES).is_none() {
        variables.push((MPI_DEVICES.into(), "any".into()));
    }
    variables
}

/// Gives a command this host, and this process the locked-memory limit that the command inherits.
pub fn set_host(command: &mut Command, host: &Host) {
    command.env(ADDRESS_VARIABLE, host.address().to_string());
    let variable = OsStr::from_bytes(memlock::VARIABLE.to_bytes());
    match Store::start(host.memlock()) {
        Some(resource) => command.env(variable, resource),
        None => command.env_remove(variable),
    };
}
