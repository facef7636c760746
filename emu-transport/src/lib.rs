//! Drives rdma-emu's protocol core: pipelines and their queues, links, and the host.
//!
//! The crate is seven layers. Each imports only from those that are listed before it.
//!
//! 1. [`os`]: fork, descriptors, threads, signals, and access to a program's memory.
//! 2. [`ring`]: lock-free queues.
//! 3. [`shared`]: what a host shares with its processes.
//! 4. [`device`]: a context and its pipelines, and the traits that the last two layers implement.
//! 5. [`host`]: the kernel's part, with no I/O.
//! 6. [`net`]: real time, sockets and threads.
//! 7. [`sim`]: virtual time.
//!
//! This crate is internal to rdma-emu and changes with it. Programs use `emu-verbs`, and the types
//! that it exports from here are kept compatible.

pub mod device;
pub mod host;
pub mod net;
pub mod os;
pub mod ring;
pub mod shared;
pub mod sim;
