//! Real time: the UDP link, the progress thread, the host's service and its client.

mod busy_poll;
mod capture_spool;
mod client;
mod control;
mod machine;
mod net_stats;
mod netlink;
mod other_hosts;
mod peers;
mod progress_thread;
mod routes;
mod runtime;
mod service;
mod survey;
pub mod udp;

pub use client::NetHostClient;
pub use service::HostService;
