//! An open device: a context, its queues and pipelines, and the checks.
//!
//! This layer reaches the world through three traits, and knows no implementation of them: a link
//! sends and receives packets, a [`Runtime`](runtime::Runtime) keeps the time, and a
//! [`HostClient`](host_client::HostClient) carries requests to the host.

pub mod checks;
pub mod cm_channel;
pub mod context;
pub mod destroy_log;
pub mod exit;
pub mod host_client;
pub mod inventory;
pub(crate) mod link;
pub(crate) mod pcap;
pub mod pipeline;
pub mod queues;
pub mod runtime;
pub mod survey;
pub mod trace;
pub mod verb_faults;
