//! The host: what the kernel is to a real NIC. It owns the ports, the ranges of QP numbers, QP 1 and
//! the connection manager. No data passes through it.
//!
//! Nothing here does I/O, so the real network and the simulator both drive it.

mod config;
mod error;
mod gsi;
mod listener_wait;
mod logic;
mod ranges;

pub use config::{Capture, DEFAULT_SOCKET_BUFFER, DeviceConfig, HostConfig, MIN_SOCKET_BUFFER};
pub use error::HostError;
pub(crate) use gsi::GsiPacket;
pub(crate) use logic::{Logic, Platform};
pub use logic::{MAX_FAULTS, Observer};
pub(crate) use ranges::Ranges;
