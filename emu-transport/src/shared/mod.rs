//! What a host shares with its processes: its state, each socket's credits and counters, and the
//! reasons for dropped packets. It all lives in one piece of shared memory.

pub mod cluster;
pub(crate) mod credit_terms;
pub(crate) mod deferred_ack;
pub(crate) mod drop_reasons;
pub mod findings;
pub(crate) mod flag;
pub(crate) mod host_state;
mod journal;
mod memory;
pub mod ranges;
pub(crate) mod segments;
mod socket_state;
pub mod view;

pub(crate) use memory::{SharedMemory, SocketStates};
pub(crate) use socket_state::{SocketId, SocketState};
