//! What a process is privileged to do with an RDMA device.

use rustix::thread::{CapabilitySet, capabilities};

/// The inode of the first user namespace (`PROC_USER_INIT_INO`).
const FIRST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Whether the calling thread has a capability where that counts: in the first user namespace.
pub fn has_capability(capability: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
        && rustix::fs::stat("/proc/self/ns/user")
            .ok()
            .is_none_or(|namespace| namespace.st_ino == FIRST_USER_NAMESPACE)
}

/// Whether the calling thread may bind a port number below 1024.
pub(crate) fn may_bind_privileged_ports() -> bool {
    has_capability(CapabilitySet::NET_BIND_SERVICE)
}
