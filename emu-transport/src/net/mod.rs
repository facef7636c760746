//! Real time: the shared-memory and UDP links, the progress thread, the host's service and its client.

mod busy_poll;
mod capture_file;
mod capture_spool;
mod capture_trace;
mod client;
mod control;
mod link;
mod machine;
mod net_stats;
mod netlink;
mod other_hosts;
mod peers;
mod progress_thread;
mod routes;
mod runtime;
mod service;
mod shm;
mod stalls;
mod survey;
pub mod udp;
mod watchdog;

pub use capture_file::{CaptureFile, CaptureOutputs};
pub use capture_trace::{Listener, Traced};
pub use client::NetHostClient;
pub use service::HostService;
