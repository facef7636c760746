//! Runs programs under the built `rdma-emu`, as an ordinary user would.
//!
//! Everything here panics on failure, showing the command and all of its output.
//!
//! ```no_run
//! use spec_tests::harness::{Hosts, Lab};
//!
//! let lab = Lab::new();
//! assert!(lab.run("ibv_devices").stdout.contains("emu0"));
//! lab.pair(Hosts::Two, "ibv_rc_pingpong -g 0");
//! ```

mod c_program;
mod duet;
mod guest;
mod job;
mod lab;
mod network;
mod pair;
pub mod perftest;
mod stage;
mod tcp;

pub use c_program::rdma_core_65;
pub use duet::CM_LISTENS;
pub use guest::{AS_NOBODY, Guest};
pub use job::{Job, Output};
pub use lab::Lab;
pub use network::SocketTables;
pub use pair::Hosts;
pub use tcp::free_port;
