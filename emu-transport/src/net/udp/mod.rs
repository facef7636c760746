//! RoCEv2 on UDP sockets.

pub(super) mod flow_control;
pub(super) mod inbox;
mod kernel_features;
mod link;
mod outbox;
mod plain;
pub(super) mod probe;
mod reader;
pub(super) mod steering;
pub(super) mod sys;

pub(super) use kernel_features::can_segment;
pub(super) use link::UdpLink;
pub use plain::PlainSocket;
