//! Drives rdma-emu's protocol core: pipelines and their rings, links, and the host.
//!
//! This crate is internal to rdma-emu and changes with it. Programs use `emu-verbs`, and the types
//! that it exports from here are kept compatible.

mod capture;
mod claim;
pub mod context;
pub mod destroy_log;
mod drop_reasons;
pub mod exit;
pub mod file_claim;
pub mod fork;
pub mod host;
pub mod host_client;
mod host_state;
mod link;
pub mod local_fd;
pub mod log;
#[cfg(test)]
mod models;
pub mod multicast;
pub mod pinning;
pub mod pipeline;
pub mod privilege;
pub mod queues;
pub mod refusal;
mod ring;
pub mod sanitizer;
pub mod scheduling;
mod shared_flag;
mod shared_memory;
pub mod signals;
pub mod sim;
#[cfg_attr(test, path = "sync/model.rs")]
#[cfg_attr(not(test), path = "sync/real.rs")]
mod sync;
pub mod thread;
pub mod trace;
pub mod tsan;
pub mod udp;
pub mod verb_faults;
pub mod view;

/// The environment variable in which a run names the directory for its emulated files.
pub const ROOT_VARIABLE: &str = "RDMA_EMU_ROOT";

/// How many pipelines a device has.
pub const PIPELINES: usize = 2;
/// A pipeline numbers its QPs within one range of 2^14 numbers.
const RANGE_BITS: u32 = 14;
/// The ranges in the 24 bits of a QP number. The first is the host's; the last has multicast's.
const RANGES: u32 = 1 << (24 - RANGE_BITS);

/// The range that holds a QP number.
const fn range_of(qpn: emu_core::types::Qpn) -> u32 {
    qpn.get() >> RANGE_BITS
}

/// The pipeline that serves a range. As on ionic, one bit of a QP's number says which.
const fn lane_of(range: u32) -> usize {
    range as usize % PIPELINES
}
