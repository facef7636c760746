//! An agent stands beside a RoCEv2 implementation and carries out the orders of `rdma-emu conform`.
//!
//! [`protocol`] has what passes between the two, and [`serve`] is an agent for any device that
//! libibverbs drives.
//!
//! This crate is internal to rdma-emu and changes with it. The protocol does not.

mod agent;
pub mod protocol;

pub use agent::{Choice, Error, serve};
