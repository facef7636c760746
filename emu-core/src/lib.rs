//! The RoCEv2 protocol of rdma-emu, as plain state machines.
//!
//! Nothing here does I/O, reads a clock or starts a thread. A [`qp::QueuePair`] is handed packets
//! and told the time, and reaches queues, memory and the link through the traits in [`nic`].
//!
//! This crate is internal to rdma-emu and changes with it. Programs use `emu-verbs`, and the types
//! that it exports from here are kept compatible.

#![forbid(unsafe_code)]

pub mod chance;
pub mod cluster;
pub mod cm;
pub mod congestion;
pub mod counter;
pub mod debugging;
pub mod device;
pub mod diagnosis;
pub mod errno;
pub mod fault;
pub mod flow_control;
pub mod mad;
pub mod memory;
pub mod message;
pub mod multicast;
pub mod nic;
pub mod port;
pub mod profile;
pub mod qp;
pub mod reason;
mod requester;
mod responder;
pub mod suppression;
pub mod switch;
pub mod types;
pub mod window;
pub mod wire;
pub mod work;
